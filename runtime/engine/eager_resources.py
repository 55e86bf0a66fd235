"""Frees the tables, queues and the like of an eager context once nothing can use them."""

import contextlib
import itertools
import re
import weakref
from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.registry import Registry, library_ops
from opsmith.engine.eager_context import EagerContext, Kernel
from opsmith.engine.library import Pointer, ffi
from opsmith.engine.lifetimes import held_by, hold
from opsmith.errors import EngineError
from opsmith.graphs.library import Library
from opsmith.protos.messages import FunctionDef, NodeDef, OpDef
from opsmith.protos.op_kinds import UNSET
from opsmith.values.dtypes import Resource, Variant

# Ops that keep a handle, or its name, where we cannot follow it.
_KEEPS = re.compile(
    r"MakeIterator|IteratorInit|ToStringHandle|ToGraph|Serialize|RegisterDataset|PyFunc"
).search
_HANDLE_NUMBERS = {Resource.number, Variant.number}


def makes_resource(form: OpForm) -> bool:
    """Whether each run of the op should give a new resource, as each op of a graph has."""
    if Resource not in form.output_dtypes or "shared_name" not in form.schema.attrs:
        return False
    name = form.attr("shared_name").s
    # Variables with no name are one variable, as in a graph.
    is_variable = form.schema.name == "VarHandleOp"
    return name.startswith(UNSET.encode()) if is_variable else not name


def may_keep_handles(form: OpForm, library: Library, registry: Registry) -> bool:
    """Whether the op, or a function that it runs, may store a handle that it is given."""

    def keeps(node: NodeDef) -> bool:
        if _KEEPS(node.op) or node.op in library_ops:
            return True
        if node.op in library or not registry.knows(node.op):
            return False
        schema = registry[node.op]
        types = {x for each in node.attr.values() for x in (each.type, *each.list.type)}
        is_store = schema.op_def.is_stateful and not schema.function_attrs
        return is_store and not types.isdisjoint(_HANDLE_NUMBERS)

    functions = library.called_by_forms([form])
    return any(map(keeps, [form.node, *[x for f in functions for x in f.node_def]]))


class _Lease:
    """Each tensor that may contain a resource's handle holds the resource's lease."""


class EagerResources:
    """A kernel keeps its resource, and TensorFlow drops a kernel only with its function.

    So each resource is made by a function of its own, which is removed along with it.
    """

    def __init__(self, context: EagerContext) -> None:
        self._context = context
        self._numbers = itertools.count()
        self._leased: dict[weakref.ref[_Lease], tuple[str, list[Pointer]]] = {}
        """The function that made each resource, and the handles that it gave."""
        self.dropped: list[weakref.ref[_Lease]] = []
        self._kept: set[_Lease] = set()
        self._destroy = Kernel("DestroyResourceOp", [], 0)

    def make(
        self, form: OpForm, inputs: Sequence[Any], device: str, tensor_attrs: bytes
    ) -> list[Pointer]:
        """Runs an op that `makes_resource`."""
        context, name = self._context, f"unnamed_{next(self._numbers)}"
        function = _function_of(form, f"_opsmith_{name}", name, inputs)
        function.node_def[0].MergeFromString(tensor_attrs)
        context.add_function(function)
        lease = _Lease()
        made: list[Pointer] = []
        self._leased[weakref.ref(lease, self.dropped.append)] = (
            function.signature.name,
            made,
        )
        kernel = Kernel(function.signature.name, [], len(form.output_dtypes))
        handles = context.execute(kernel, inputs, device, b"")
        pairs = zip(handles, form.output_dtypes, strict=True)
        made += [handle for handle, dtype in pairs if dtype is Resource]
        # The user gets other pointers, since ours must outlast them.
        aliases = [ffi.cast("TFE_TensorHandle*", handle) for handle in handles]
        for alias, handle in zip(aliases, handles, strict=True):
            hold(alias, [lease, handle])
        return aliases

    def pass_on(self, inputs: Sequence[Any], output: Pointer) -> None:
        """Call for each output that may contain a handle among its op's inputs."""
        if self._leased and (leases := _leases_of(inputs)):
            hold(output, leases)

    def keep(self, form: OpForm, inputs: Sequence[Any]) -> None:
        """Call for an op that `may_keep_handles`. Its resources are then never freed."""
        if self._leased:
            # An iterator that is given a dataset is not itself stored.
            is_start = form.schema.name == "MakeIterator"
            self._kept |= _leases_of(inputs[:1] if is_start else inputs)

    def free_dropped(self) -> None:
        while self.dropped:
            try:
                function, handles = self._leased.pop(self.dropped.pop())
            except IndexError:  # Another thread took it.
                return
            for handle in handles:
                with contextlib.suppress(
                    EngineError
                ):  # The user may have destroyed it.
                    self._context.execute(
                        self._destroy, [SimpleNamespace(_handle=handle)], "", b""
                    )
            self._context.remove_function(function)


def _leases_of(inputs: Sequence[Any]) -> set[_Lease]:
    return {x for each in inputs for x in held_by(each._handle) if type(x) is _Lease}


def _function_of(
    form: OpForm, name: str, node_name: str, inputs: Sequence[Any]
) -> FunctionDef:
    """A function of just this op."""
    function = FunctionDef(signature=OpDef(name=name, is_stateful=True))
    node = function.node_def.add()
    node.CopyFrom(form.node)
    node.name = node_name
    # A declared variable's name stays in front, where error messages find it.
    given_name = node.attr["shared_name"].s
    node.attr["shared_name"].s = (given_name and given_name + b":") + node_name.encode()
    for index, given in enumerate(inputs):
        function.signature.input_arg.add(name=f"x{index}", type=given.dtype.number)
        node.input.append(f"x{index}")
    for output, span in form.output_spans.items():
        for index, dtype in enumerate(form.output_dtypes[span]):
            result = f"y{span.start + index}"
            function.signature.output_arg.add(name=result, type=dtype.number)
            function.ret[result] = f"{node.name}:{output}:{index}"
    return function
