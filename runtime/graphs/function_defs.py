"""A FunctionDef's body as ops, and ops as a FunctionDef's body."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.core.forms import OpForm
from opsmith.core.inputs import check_constant_dtype
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, encode_op, form_of, schema_of
from opsmith.core.registry import bundled_registry
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import Backend
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition, Library
from opsmith.graphs.loading import load_nodes
from opsmith.graphs.walking import ancestors, build_order
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import FunctionDef, NodeDef, OpDef
from opsmith.protos.op_kinds import CALLS
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import TensorName, parse_input
from opsmith.values.attrs import AttrPlaceholder, attr_to_proto
from opsmith.values.dtypes import DType, dtype_of_number
from opsmith.wording import labelled, node_label


class FunctionGraph(OpGraph):
    """Holds the ops of one function just as they are written, attr placeholders too."""

    is_function = True

    def __init__(self, around: Backend, callees: Iterable[Definition]) -> None:
        super().__init__(around.registry, around.layers, Library(around.library))
        self.producer = around.producer
        self.library.add_all(callees)

    def check_placeholders(self, attr_names: frozenset[str]) -> None:
        pass

    def new_argument(self, name: str, dtype: type[DType]) -> Output[Any]:
        """A tensor that stands for an argument. Its op is not among the graph's."""
        node = NodeDef(op="Placeholder", attr={"dtype": attr_to_proto(dtype)})
        form = OpForm(bundled_registry()["Placeholder"], node)
        return Operation(
            self.env, (form, name, (), (), "", b"", None, None), 0
        ).outputs[0]


class FunctionOps(NamedTuple):
    ops: list[Operation]
    """In `build_order`."""
    arguments: Sequence[Output[Any]] = ()
    results: Sequence[Output[Any]] = ()


def read_function(
    definition: Definition, around: Backend, binding: OpForm | None = None
) -> FunctionOps:
    """Loads a function into a graph of its own, which finds ops as `around` does.

    `binding` gives the function's attrs their values. With none, they stay
    placeholders, and each argument must be one tensor.
    """
    proto, graph = definition.proto, FunctionGraph(around, definition.callees)
    arguments = {}
    for arg, spec in zip(
        proto.signature.input_arg, definition.schema.inputs, strict=True
    ):
        dtypes = binding.dtypes_of([spec]) if binding else [dtype_of_argument(arg)]
        arguments[arg.name] = [graph.new_argument(arg.name, dtype) for dtype in dtypes]

    def resolve(
        name: TensorName, ops: Mapping[str, Operation]
    ) -> Sequence[Output[Any]]:
        if name.output is None and name.source in arguments:
            return name.among(arguments[name.source])
        if name.output is not None and name.source in ops:
            return name.among(ops[name.source].output_list(name.output))
        raise OpsmithValueError(f"it has no tensor {str(name)!r:.200}")

    nodes = list(proto.node_def)
    if binding and proto.signature.attr:
        nodes = [bind_node(copy_of(node), binding) for node in nodes]
    ops = load_nodes(graph, nodes, resolve, definition)
    names = [proto.ret.get(arg.name, "") for arg in proto.signature.output_arg]
    results = [x for name in names for x in resolve(parse_input(name, True), ops)]
    flat = list(itertools.chain.from_iterable(arguments.values()))
    return FunctionOps(build_order(graph.ops, {x.op for x in flat}), flat, results)


def ops_that_run(body: FunctionOps, proto: FunctionDef, caller: str) -> list[Operation]:
    """Those of a function's ops that TensorFlow runs, for a caller of this type.

    A partitioned call drops even a stateful op, unless `control_ret` leads to it.
    """
    listed = set(proto.control_ret.values())
    roots = [x.op for x in body.results] + [
        op
        for op in body.ops
        if op.name in listed
        or (caller not in CALLS and schema_of(op).op_def.is_stateful)
    ]
    needed = set(ancestors(roots))
    return [op for op in body.ops if op in needed]


def write_function(
    proto: FunctionDef,
    body: FunctionOps,
    controls: Mapping[Operation, Iterable[Operation]] | None = None,
) -> None:
    """Fills in the nodes and `ret` of a function that has its signature.

    `controls`, if given, take the place of each op's own control inputs.
    """
    names = {argument: argument.op.name for argument in body.arguments}
    for op in body.ops:
        for output_name, span in form_of(op).output_spans.items():
            for index, output in enumerate(op.outputs[span]):
                names[output] = f"{op.name}:{output_name}:{index}"
    for op in body.ops:
        waits_for = controls[op] if controls else op.control_inputs
        inputs = [names[x] for x in op.inputs] + [f"^{x.name}" for x in waits_for]
        node = proto.node_def.add()
        node.MergeFromString(encode_op(op))
        node.input[:] = inputs
    for arg, result in zip(proto.signature.output_arg, body.results, strict=True):
        proto.ret[arg.name] = names[result]


def bind_node(node: NodeDef, binding: OpForm) -> NodeDef:
    """Replaces the node's attr placeholders with the values in `binding`."""
    for value in values_in(node.attr):
        if value.placeholder:
            value.CopyFrom(binding.attr(value.placeholder))
    check_constant(node)
    return node


def check_constant(node: NodeDef) -> None:
    """TensorFlow aborts if it evaluates a constant whose value has another dtype."""
    if node.op == "Const" and "value" in node.attr and "dtype" in node.attr:
        with labelled(node_label(node.name, node.op)):
            if number := node.attr["dtype"].type:
                check_constant_dtype(node.attr["value"], dtype_of_number(number))


def dtype_of_argument(arg: OpDef.ArgDef) -> type[DType]:
    if attr := arg.type_attr or arg.type_list_attr:
        return AttrPlaceholder(attr).dtype
    return dtype_of_number(arg.type)


def argument_def(name: str, dtype: type[DType]) -> OpDef.ArgDef:
    if dtype.number:
        return OpDef.ArgDef(name=name, type=dtype.number)
    return OpDef.ArgDef(name=name, type_attr=dtype.name)
