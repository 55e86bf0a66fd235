"""A `TF_Graph`. Its nodes are known here only by name, and can never be taken out."""

import functools
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from opsmith.core.forms import OpForm
from opsmith.engine.library import Pointer, ffi, lend_buffer, lib
from opsmith.engine.lifetimes import new_graph, own
from opsmith.engine.status import call, error_of, new_status
from opsmith.protos.messages import FunctionDef, GraphDef, NodeDef, VersionDef
from opsmith.values.shapes import UNKNOWN_RANK, Shape

Endpoint: TypeAlias = tuple[str, int]
"""A node's name and the index of one of its outputs, or CONTROL."""
CONTROL = -1

EncodedAttrs: TypeAlias = list[tuple[bytes, bytes]]


class NativeGraph:
    """Only one thread may use it at a time. A call that raises adds no node."""

    def __init__(self, versions: VersionDef) -> None:
        self.pointer = own(new_graph(), lib.TF_DeleteGraph)
        self._status = new_status()
        self._header = GraphDef(versions=versions).SerializeToString()
        # An op with no shape function then has outputs of unknown shape.
        lib.TF_SetRequireShapeInferenceFns(self.pointer, False)
        self.import_nodes(b"", {})

    def __contains__(self, name: str) -> bool:
        return bool(lib.TF_GraphOperationByName(self.pointer, name.encode()))

    def operation(self, name: str) -> Pointer:
        operation = lib.TF_GraphOperationByName(self.pointer, name.encode())
        if not operation:  # TensorFlow would crash on the null pointer.
            raise KeyError(name)
        return operation

    def output(self, endpoint: Endpoint) -> tuple[Pointer, int]:
        return self.operation(endpoint[0]), endpoint[1]

    def shape(self, endpoint: Endpoint) -> Shape:
        output, status = self.output(endpoint), self._status
        rank = lib.TF_GraphGetTensorNumDims(self.pointer, output, status)
        if rank <= 0:
            return Shape() if rank == 0 else UNKNOWN_RANK
        sizes = ffi.new("int64_t[]", rank)
        lib.TF_GraphGetTensorShape(self.pointer, output, sizes, rank, status)
        return Shape([None if size < 0 else size for size in sizes])

    def add_function(self, function: FunctionDef, gradient: FunctionDef | None) -> None:
        handle = _import_function(function)
        gradient_handle = ffi.NULL if gradient is None else _import_function(gradient)
        call(lib.TF_GraphCopyFunction, self.pointer, handle, gradient_handle)

    def import_nodes(self, nodes: bytes, present: dict[Endpoint, str]) -> None:
        """Adds a GraphDef's nodes, in time that grows with the whole graph.

        `present` maps each input that is not among them to a node of this graph.
        """
        options = lib.TF_NewImportGraphDefOptions()
        own(options, lib.TF_DeleteImportGraphDefOptions)
        lib.TF_ImportGraphDefOptionsSetValidateColocationConstraints(options, False)
        for (name, index), source in present.items():
            if index == CONTROL:
                lib.TF_ImportGraphDefOptionsRemapControlDependency(
                    options, name.encode(), self.operation(source)
                )
            else:
                lib.TF_ImportGraphDefOptionsAddInputMapping(
                    options, name.encode(), index, self.output((source, index))
                )
        encoded = nodes + self._header
        call(lib.TF_GraphImportGraphDef, self.pointer, lend_buffer(encoded), options)

    def add_node(
        self,
        form: OpForm,
        name: str,
        inputs: Sequence[Endpoint],
        controls: Iterable[str],
        device: str,
        tensor_attrs: bytes,
    ) -> None:
        """Adds one node in constant time. TensorFlow does not check its name or attrs."""
        sources = [self.output(endpoint) for endpoint in inputs]
        waits_for = [self.operation(control) for control in controls]
        attrs = _attrs_of_form(form)
        if tensor_attrs:
            attrs = attrs + attrs_of(NodeDef.FromString(tensor_attrs))
        schema, status = form.schema, self._status
        node = lib.TF_NewOperation(self.pointer, schema.name.encode(), name.encode())
        for arg, span in zip(schema.inputs, form.input_spans.values(), strict=True):
            if arg.is_list:
                lib.TF_AddInputList(node, sources[span], span.stop - span.start)
            else:
                lib.TF_AddInput(node, sources[span.start])
        for operation in waits_for:
            lib.TF_AddControlInput(node, operation)
        if device:
            lib.TF_SetDevice(node, device.encode())
        for attr, value in attrs:
            lib.TF_SetAttrValueProto(node, attr, value, len(value), status)
        if not lib.TF_FinishOperation(node, status):
            raise error_of(status)

    def clear_attr(self, name: str, attr: str) -> None:
        """Frees an attr's memory. No session may be shown the node after this."""
        call(lib.TF_ClearAttr, self.pointer, self.operation(name), attr.encode())

    def narrow_shape(self, endpoint: Endpoint, shape: Shape) -> None:
        if shape.rank is not None:
            sizes = [-1 if size is None else size for size in shape]
            output = self.output(endpoint)
            call(lib.TF_GraphSetTensorShape, self.pointer, output, sizes, len(sizes))


def attrs_of(node: NodeDef) -> EncodedAttrs:
    """A node's attrs as the C API takes them: each name, and its AttrValue."""
    return [(name.encode(), node.attr[name].SerializeToString()) for name in node.attr]


@functools.lru_cache(maxsize=4096)
def _attrs_of_form(form: OpForm) -> EncodedAttrs:
    return attrs_of(form.node)


def _import_function(function: FunctionDef) -> Pointer:
    encoded = function.SerializeToString()
    handle = call(lib.TF_FunctionImportFunctionDef, encoded, len(encoded))
    return own(handle, lib.TF_DeleteFunction)
