"""Makes ops of the nodes of a graph or a function. Nothing that a node holds is lost."""

import functools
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
from opsmith.protos.op_defs import removal_of
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.protos.parsing import without_fields
from opsmith.protos.tensor_names import TensorName, parse_input
from opsmith.wording import node_label, relabelled

MAX_UNUSED_OUTPUTS = 1_000_000
"""A few bytes can declare many outputs, so a file may have ten a node and this many."""

_IS_INIT = AttrValue(b=True)

Resolver: TypeAlias = Callable[
    [TensorName, Mapping[str, Operation]], Sequence[Output[Any]]
]
"""Gives the tensors that an input names, given the new ops by name."""


def split_node(node: NodeDef, schema: OpSchema) -> tuple[dict[str, AttrValue], bytes]:
    """The node's attrs that a form holds, and the op's own bytes."""
    rest = without_fields(node, "name", "op", "input", "device")
    attrs, own = node.attr, rest.attr
    shared = {name: attrs[name] for name in attrs if name not in schema.tensor_attrs}
    for name in shared:
        del own[name]
    if shared.get(INIT_ATTR) == _IS_INIT:  # An op has a field of its own for this.
        del shared[INIT_ATTR]
    return shared, rest.SerializeToString()


def load_nodes(
    graph: OpGraph,
    nodes: Sequence[NodeDef],
    resolve: Resolver,
    function: Definition | None = None,
    producer: int | None = None,
) -> dict[str, Operation]:
    """Adds the nodes, which are those of `function` if given, or raises and adds none.

    `producer` is the GraphDef version that they were written in, if not the graph's.
    """
    ops: dict[str, Operation] = {}
    inputs: list[list[TensorName]] = []
    forms = _Forms(graph, graph.producer if producer is None else producer)
    in_function = function is not None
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
            names: list[TensorName] = []
            zeros = []
            for text in node.input:
                names.append(source := parse_input(text, in_function))
                if source.position == 0 and not in_function:
                    zeros.append(len(names) - 1)
            inputs.append(names)
            form, own_bytes, is_init = forms.of(node, frozenset(zeros))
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

    def __init__(self, graph: OpGraph, producer: int) -> None:
        self._graph = graph
        self._producer = producer
        self._schema = functools.cache(graph.schema)
        self._forms: dict[Hashable, OpForm] = {}
        self._parts: dict[Hashable, tuple[OpForm, bytes, bool]] = {}

    def of(self, node: NodeDef, zeros: frozenset[int]) -> tuple[OpForm, bytes, bool]:
        """The node's form, its own bytes, and whether it is an init op."""
        schema = self._schema(node.op)
        if schema.tensor_attrs:
            return self._split(node, schema, zeros)
        key = without_fields(node, "name", "input", "device").SerializeToString(), zeros
        return self._parts.get(key) or self._parts.setdefault(
            key, self._split(node, schema, zeros)
        )

    def _split(
        self, node: NodeDef, schema: OpSchema, zeros: frozenset[int]
    ) -> tuple[OpForm, bytes, bool]:
        graph, (attrs, own_bytes) = self._graph, split_node(node, schema)
        key = schema, zeros, *attrs, *[x.SerializeToString() for x in attrs.values()]
        if key not in self._forms:
            if schema.removed_in <= self._producer:
                raise OpsmithValueError(
                    removal_of(schema.op_def, self._producer, graph.registry.op_defs)
                )
            form = OpForm(schema, NodeDef(op=node.op, attr=attrs), True, zeros)
            # A placeholder in an attr that the op does not have is TensorFlow's to judge.
            declared = {name: attrs[name] for name in attrs if name in schema.attrs}
            if form.placeholders and any(x.placeholder for x in values_in(declared)):
                graph.check_placeholders(form.placeholders)
            self._forms[key] = form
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
        if name.is_control:
            source = ops.get(name.source)  # If there is none, it names an argument.
            controls += [source] if source else [x.op for x in resolve(name, ops)]
        elif controls:
            raise OpsmithValueError(
                f"its input {str(name)!r:.200} follows a control input"
            )
        else:
            inputs += resolve(name, ops)
    if len(inputs) != (expected := form_of(op).input_count):
        raise OpsmithValueError(f"it takes {expected} inputs, but has {len(inputs)}")
    op.inputs, op.control_inputs = tuple(inputs), tuple(controls)
