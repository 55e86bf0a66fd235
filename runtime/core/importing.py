"""Adds a GraphDef's nodes to a graph. Each keeps its bytes, so nothing is lost."""

import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

from opsmith.core.forms import OpForm
from opsmith.core.names import check_name
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.renaming import add_prefix, rename_clashing_functions
from opsmith.core.scope import Scope
from opsmith.errors import (
    OpsmithError,
    OpsmithLookupError,
    OpsmithTypeError,
    OpsmithValueError,
)
from opsmith.protos.messages import FunctionDef, GraphDef, NodeDef
from opsmith.protos.op_kinds import INIT_ATTR, LAST_WITHOUT_SCALAR_PLACEHOLDERS
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import parse_input
from opsmith.wording import relabelled

if TYPE_CHECKING:
    from opsmith.core.graph import Graph


MAX_UNUSED_OUTPUTS = 1_000_000
"""A few bytes can declare many outputs. This bounds those past ten a node."""

_TENSOR_NAME = re.compile(r"(.*):([0-9]{1,9})", re.DOTALL)


class ImportedOperation(Operation):
    __slots__ = ("_node",)
    _node: bytes

    def _encode(self) -> bytes:
        return self._node

    def _replace_input(self, index: int, output: Output[Any]) -> None:
        super()._replace_input(index, output)
        node = self.node_def
        node.input[index] = output.name.removesuffix(":0")
        self._node = node.SerializeToString()


def split_tensor_name(name: str) -> tuple[str, int]:
    match = _TENSOR_NAME.fullmatch(name) if ":" in name else None
    return (match[1], int(match[2])) if match else (name, 0)


def output_of(op: Operation, index: int) -> Output[Any]:
    if index >= len(op.outputs):
        raise OpsmithLookupError(
            f"{op.type} {op.name!r} has {len(op.outputs)} outputs, so none at {index}"
        )
    return op.outputs[index]


def load_graph_def(graph: "Graph", graph_def: GraphDef) -> None:
    """Makes an empty graph the same as `graph_def`, versions and all."""
    graph._header = _header_of(graph_def)
    graph._producer = graph_def.versions.producer
    _add_all(graph, graph_def, {})


def import_graph_def(
    graph: "Graph", source: GraphDef, prefix: str, input_map: Mapping[str, Operand[Any]]
) -> dict[str, Operation]:
    if not isinstance(prefix, str):
        raise OpsmithTypeError(f"a prefix is a str, not {prefix!r:.60}")
    _check_input_map(graph, source, input_map)
    graph_def = GraphDef()
    graph_def.CopyFrom(source)
    if source.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS < graph._producer:
        upgrade_placeholders(graph_def.node)
    if prefix:
        *outer, last = map(check_name, prefix.removesuffix("/").split("/"))
        prefix = graph._names.claim("".join(f"{part}/" for part in outer), last) + "/"
        add_prefix(graph_def, prefix)
    rename_clashing_functions(graph_def.library, graph_def.node, graph._functions)
    with graph._transaction():
        replacements = {
            split_tensor_name(prefix + name): operand._read(Scope(graph))
            for name, operand in input_map.items()
        }
        ops = _add_all(graph, graph_def, replacements)
        if graph._check_shapes:
            for op in ops.values():
                graph._mirror().check(op)
    for gradient in graph_def.library.gradient:
        if gradient not in graph._header.library.gradient:
            graph._header.library.gradient.append(gradient)
    for custom in graph_def.library.registered_gradients:
        if custom not in graph._header.library.registered_gradients:
            graph._header.library.registered_gradients.append(custom)
    return {name.removeprefix(prefix): op for name, op in ops.items()}


def _check_input_map(graph: "Graph", source: GraphDef, input_map: object) -> None:
    if not isinstance(input_map, Mapping):
        raise OpsmithTypeError(f"input_map is a mapping, not {input_map!r:.60}")
    names = {node.name for node in source.node} if input_map else set()
    for name, operand in input_map.items():
        if not isinstance(name, str):
            raise OpsmithTypeError(f"input_map's keys are names, not {name!r:.60}")
        if (node := parse_input(name).source) not in names:
            raise OpsmithLookupError(f"input_map: the GraphDef has no node {node!r}")
        if not isinstance(operand, Operand):
            raise OpsmithTypeError(f"input_map[{name!r}] is not an operand")
        if operand.op.env is not graph:
            raise OpsmithValueError(f"input_map[{name!r}] is in another graph")


def upgrade_placeholders(nodes: Iterable[NodeDef]) -> None:
    """Spells out the unknown rank that an old graph's `shape {}` means."""
    for node in nodes:
        if node.op == "Placeholder" and "shape" in node.attr:
            shape = node.attr["shape"].shape
            if not shape.dim:
                shape.unknown_rank = True


def _header_of(graph_def: GraphDef) -> GraphDef:
    header = GraphDef()
    header.CopyFrom(graph_def)
    header.ClearField("node")
    if header.HasField("library"):
        header.library.ClearField("function")
    return copy_of(header)  # frees the nodes' memory


def _add_all(
    graph: "Graph",
    graph_def: GraphDef,
    replacements: Mapping[tuple[str, int], Output[Any]],
) -> dict[str, Operation]:
    graph._add_functions(_detached(f) for f in graph_def.library.function)
    ops: dict[str, ImportedOperation] = {}
    forms: dict[tuple[object, ...], OpForm] = {}
    spare_outputs = MAX_UNUSED_OUTPUTS
    node = NodeDef()
    try:
        # Two passes, since files list nodes in any order, and loops are cycles.
        for node in graph_def.node:
            if not node.name or node.name in ops or node.name in graph._ops_by_name:
                raise OpsmithValueError(
                    "another op has this name" if node.name else "it has no name"
                )
            form = form_of(graph, node, forms)
            spare_outputs += 10 - len(form.output_dtypes)
            if spare_outputs < 0:
                raise OpsmithValueError(
                    f"the graph is past the limit of {MAX_UNUSED_OUTPUTS:,} outputs and ten a node"
                )
            ops[node.name] = ImportedOperation(
                graph, form, node.name, (), (), node.device, b"", None, None
            )
        for node in graph_def.node:
            _connect(ops[node.name], node, ops, replacements)
    except OpsmithError as error:
        raise relabelled(error, f"node {node.name!r:.200} ({node.op:.100})") from None
    _check_replacements(replacements, ops)
    for node, op in zip(graph_def.node, ops.values(), strict=True):
        op._index = len(graph._ops)
        graph._ops.append(op)
        graph._ops_by_name[op.name] = op
        graph._names.reserve(op.name)
        if op.type == "VarHandleOp":  # A new variable's shared_name is its op's name.
            graph._names.reserve(op._attr("shared_name").s.decode(errors="replace"))
        if INIT_ATTR in node.attr and node.attr[INIT_ATTR].b:
            graph._mark_init(op)
    return dict(ops)


def _detached(function: FunctionDef) -> FunctionDef:
    """A copy, since a part of a message keeps the whole alive."""
    return copy_of(function)


def form_of(
    graph: "Graph", node: NodeDef, forms: dict[tuple[object, ...], OpForm]
) -> OpForm:
    schema = graph._schema(node.op)
    attrs = node.attr
    names = [
        name
        for name in schema.attrs
        if name in attrs and name not in schema.tensor_attrs
    ]
    key = (schema, *[(name, attrs[name].SerializeToString()) for name in names])
    if key not in forms:
        if schema.removed_in <= graph._producer:
            raise OpsmithValueError(
                f"the op was removed in GraphDef version {schema.removed_in}, and this "
                f"graph has version {graph._producer}; Graph.load keeps a file's version"
            )
        form = OpForm(schema, NodeDef(op=node.op, attr={n: attrs[n] for n in names}))
        if form.placeholders:
            graph._check_placeholders(form.placeholders)
        forms[key] = form
    return forms[key]


def _connect(
    op: ImportedOperation,
    node: NodeDef,
    ops: Mapping[str, Operation],
    replacements: Mapping[tuple[str, int], Output[Any]],
) -> None:
    inputs, controls = [], []
    for position, name in enumerate(node.input):
        source, index = split_tensor_name(name.removeprefix("^"))
        if source not in ops:
            raise OpsmithValueError(f"its input {name!r:.200} is not in the GraphDef")
        if name.startswith("^"):
            controls.append(ops[source])
        elif controls:
            raise OpsmithValueError(f"its input {name!r:.200} follows a control input")
        elif (source, index) in replacements:
            inputs.append(replacements[source, index])
            node.input[position] = inputs[-1].name.removesuffix(":0")
        else:
            inputs.append(output_of(ops[source], index))
    expected = sum(map(op._form.count_of, op._schema.inputs))
    if len(inputs) != expected:
        raise OpsmithValueError(f"it takes {expected} inputs, but has {len(inputs)}")
    op.inputs, op.control_inputs = tuple(inputs), tuple(controls)
    op._node = node.SerializeToString()


def _check_replacements(
    replacements: Mapping[tuple[str, int], Output[Any]], ops: Mapping[str, Operation]
) -> None:
    for (name, index), new in replacements.items():
        old = output_of(ops[name], index)
        if old.dtype is not new.dtype:
            raise OpsmithTypeError(
                f"input_map: {old.name!r} is {old.dtype.name}, but {new.name!r} is "
                f"{new.dtype.name}"
            )
