"""Makes ops of the nodes of a graph or a function. Nothing that a node holds is lost."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.protos.parsing import without_fields
from opsmith.protos.tensor_names import TensorName, parse_input
from opsmith.wording import node_label, relabelled

MAX_UNUSED_OUTPUTS = 1_000_000
"""A few bytes can declare many outputs. This bounds those past ten a node."""

_IS_INIT = AttrValue(b=True)

Resolver: TypeAlias = Callable[
    [TensorName, Mapping[str, Operation]], Sequence[Output[Any]]
]
"""Gives the tensors that an input names, given the new ops by name."""


def split_node(node: NodeDef, schema: OpSchema) -> tuple[NodeDef, bytes]:
    """What a form holds of the node, and the op's own bytes."""
    shared = NodeDef(op=node.op)
    rest = without_fields(node, "name", "op", "input", "device")
    for name in node.attr:
        if name not in schema.tensor_attrs:
            # That an op is an init op is a field of its own.
            if name != INIT_ATTR or node.attr[name] != _IS_INIT:
                shared.attr[name].CopyFrom(node.attr[name])
            del rest.attr[name]
    return shared, rest.SerializeToString()


def load_nodes(
    graph: OpGraph,
    nodes: Sequence[NodeDef],
    resolve: Resolver,
    function: Definition | None = None,
) -> dict[str, Operation]:
    """Adds the nodes, which are those of `function` if given, or raises and adds none."""
    ops: dict[str, Operation] = {}
    inputs: list[list[TensorName]] = []
    forms = _Forms(graph)
    locations = function.locations if function else {}
    spare_outputs = MAX_UNUSED_OUTPUTS
    try:
        # Two passes, since files list nodes in any order, and loops are cycles.
        for position, node in enumerate(nodes, len(graph.ops)):
            name = node.name
            if not name or name in ops or name in graph.ops_by_name:
                raise OpsmithValueError(
                    "another op has this name" if name else "it has no name"
                )
            inputs.append([parse_input(x, function is not None) for x in node.input])
            form, own_bytes, is_init = forms.of(node, () if function else inputs[-1])
            spare_outputs += 10 - len(form.output_dtypes)
            if spare_outputs < 0:
                raise OpsmithValueError(
                    f"the graph is past the limit of {MAX_UNUSED_OUTPUTS:,} outputs "
                    "and ten a node"
                )
            fields = (
                form,
                name,
                (),
                (),
                node.device,
                own_bytes,
                None,
                locations.get(name),
            )
            op = ops[name] = Operation(graph.env, fields, position)
            op.is_init = is_init
        for node, names in zip(nodes, inputs, strict=True):
            _connect(ops[node.name], names, ops, resolve)
    except OpsmithError as error:
        raise relabelled(error, node_label(node.name, node.op)) from None
    graph.add_loaded(ops.values())
    return ops


class _Forms:
    """Most nodes differ from an earlier one only in name, inputs and device."""

    def __init__(self, graph: OpGraph) -> None:
        self._graph = graph
        self._forms: dict[Hashable, OpForm] = {}
        self._parts: dict[Hashable, tuple[OpForm, bytes, bool]] = {}

    def of(
        self, node: NodeDef, inputs: Sequence[TensorName]
    ) -> tuple[OpForm, bytes, bool]:
        """The node's form, its own bytes, and whether it is an init op."""
        schema = self._graph.schema(node.op)
        zeros = tuple([i for i, name in enumerate(inputs) if name.position == 0])
        if schema.tensor_attrs:
            return self._split(node, schema, zeros)
        key = without_fields(node, "name", "input", "device").SerializeToString(), zeros
        if key not in self._parts:
            self._parts[key] = self._split(node, schema, zeros)
        return self._parts[key]

    def _split(
        self, node: NodeDef, schema: OpSchema, zeros: tuple[int, ...]
    ) -> tuple[OpForm, bytes, bool]:
        graph, (shared, own_bytes) = self._graph, split_node(node, schema)
        key = shared.SerializeToString(), zeros
        if key not in self._forms:
            if schema.removed_in <= graph.producer:
                raise OpsmithValueError(
                    f"the op was removed in GraphDef version {schema.removed_in}, and "
                    f"this graph has version {graph.producer}; Graph.load keeps a "
                    "file's version"
                )
            form = self._forms[key] = OpForm(schema, shared, True, zeros)
            declared = {n: form.attrs[n] for n in form.attrs if n in schema.attrs}
            if form.placeholders and any(x.placeholder for x in values_in(declared)):
                graph.check_placeholders(form.placeholders)
        is_init = INIT_ATTR in node.attr and node.attr[INIT_ATTR].b
        return self._forms[key], own_bytes, is_init


def _connect(
    op: Operation,
    names: Sequence[TensorName],
    ops: Mapping[str, Operation],
    resolve: Resolver,
) -> None:
    inputs: list[Output[Any]] = []
    controls: list[Operation] = []
    for name in names:
        if name.is_control and name.source in ops:
            controls.append(ops[name.source])
        elif name.is_control:
            controls += [output.op for output in resolve(name, ops)]
        elif controls:
            raise OpsmithValueError(
                f"its input {str(name)!r:.200} follows a control input"
            )
        else:
            inputs += resolve(name, ops)
    if len(inputs) != (expected := form_of(op).input_count):
        raise OpsmithValueError(f"it takes {expected} inputs, but has {len(inputs)}")
    op.inputs, op.control_inputs = tuple(inputs), tuple(controls)
