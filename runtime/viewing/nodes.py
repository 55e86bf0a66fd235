"""A graph's or a function's nodes, with just what a picture shows of them."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from opsmith.errors import OpsmithError, OpsmithLookupError
from opsmith.graphs.walking import consumers
from opsmith.protos.data_types import sizes_of
from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import FunctionDef, GraphDef, NodeDef, OpDef, TensorProto
from opsmith.protos.op_kinds import INPUTS, VARIABLES
from opsmith.protos.tensor_names import parse_input
from opsmith.values.tensors import tensor_from_proto
from opsmith.viewing import declared
from opsmith.wording import did_you_mean

Role = Literal["op", "input", "output", "variable", "constant"]

_MAX_SHOWN_VALUES = 4


class Edge(NamedTuple):
    source: "Node"
    label: str | None
    """The dtype and shape. None for a control edge, and if neither is known."""
    is_control: bool
    tensor: tuple[str | None, int] = None, 0
    """Which of the source's outputs this is."""


@dataclass(eq=False)
class Node:
    name: str
    op: str
    role: Role
    details: list[str]
    device: str = ""
    edges: list[Edge] = field(default_factory=list)
    size: int = 1
    """How many ops it stands for: itself, and the constants and reads that it absorbed."""
    has_scopes: bool = True
    """False if its name is a key, which may be that of a layer by chance."""


def graph_nodes(
    graph_def: GraphDef,
    op_defs: Mapping[str, OpDef],
    function: str | None = None,
    results: Mapping[str, str] | None = None,
) -> list[Node]:
    """The graph's nodes, or those of one function with its arguments and results.

    `results` are tensors of the graph to show as results, by their keys.
    """
    functions = {each.signature.name: each for each in graph_def.library.function}
    if function is not None and function not in functions:
        hint = did_you_mean(function, functions) or "; `opsmith inspect` lists them"
        raise OpsmithLookupError(f"there is no function {function!r}{hint}")
    op_defs = {**op_defs, **{name: x.signature for name, x in functions.items()}}
    body = FunctionDef() if function is None else functions[function]
    protos = {
        x.name: x for x in (graph_def.node if function is None else body.node_def)
    }
    nodes = {name: _node(x, graph_def.versions.producer) for name, x in protos.items()}
    arguments = {}
    for arg in body.signature.input_arg:
        dtype = declared.argument_dtype(arg)
        role: Role = "variable" if dtype == "resource" else "input"
        arguments[arg.name] = Node(arg.name, "argument", role, [], size=0), dtype
    inputs: dict[Node, Iterable[str]] = {nodes[n]: x.input for n, x in protos.items()}
    for key, text in sorted((results or body.ret).items()):
        inputs[Node(key, "result", "output", [], size=0, has_scopes=False)] = [text]
    for node, texts in inputs.items():
        for name in (parse_input(text, function is not None) for text in texts):
            if name.output is None and name.source in arguments:
                source, label = arguments[name.source]
            elif name.source in nodes:
                source = nodes[name.source]
                op_def = op_defs.get(source.op, OpDef())
                label = declared.output_type(protos[name.source], op_def, name)
            else:
                node.details.append(f"missing input: {name.source}")
                continue
            label, tensor = None if name.is_control else label, (
                name.output,
                name.position or 0,
            )
            node.edges.append(Edge(source, label, name.is_control, tensor))
    every = [*[node for node, _ in arguments.values()], *inputs]
    return _absorb_constants(_absorb_reads(every))


def _node(proto: NodeDef, producer: int) -> Node:
    role: Role = "op"
    details = [function.name for function in functions_in(proto.attr)]
    if proto.op in INPUTS + VARIABLES:
        role = "input" if proto.op in INPUTS else "variable"
        details = [declared.spell_sizes(declared.declared_sizes(proto, producer))]
    elif proto.op == "Const" and "value" in proto.attr:
        role, details = "constant", [_value(proto.attr["value"].tensor)]
    return Node(proto.name, proto.op, role, details, proto.device)


def _value(tensor: TensorProto) -> str:
    sizes = sizes_of(tensor.tensor_shape)
    if math.prod(size or 1 for size in (sizes or [])[:64]) <= _MAX_SHOWN_VALUES:
        with contextlib.suppress(OpsmithError):
            array = tensor_from_proto(tensor)
            return " ".join(np.array2string(array, precision=4, separator=", ").split())
    return f"shape {declared.spell_sizes(sizes)}"


def _is_named_under(source: Node, node: Node) -> bool:
    return source.name.rpartition("/")[0] == node.name


def _absorb_reads(nodes: list[Node]) -> list[Node]:
    """A read named `op/x` that nothing waits for becomes an edge from its variable."""
    awaited = {edge.source for node in nodes for edge in node.edges if edge.is_control}
    variables = {}
    for node in nodes:
        for read, *_ in node.edges:
            if (
                read.op == "ReadVariableOp"
                and _is_named_under(read, node)
                and read not in awaited
                and read not in variables
                and len(read.edges) == 1
                and read.edges[0].source.role == "variable"
            ):
                variables[read] = read.edges[0].source
                node.size += 1
    for node in nodes:
        node.edges = [
            edge._replace(source=variables.get(edge.source, edge.source))
            for edge in node.edges
        ]
    return [node for node in nodes if node not in variables]


def _absorb_constants(nodes: list[Node]) -> list[Node]:
    """A constant named `op/x` that only `op` uses becomes a line of that op's box."""
    users = consumers(nodes, lambda node: [edge.source for edge in node.edges])
    absorbed = set()
    for node in nodes:
        for source, _, is_control, _ in node.edges:
            is_own = _is_named_under(source, node) and len(users[source]) == 1
            is_literal = source.role == "constant" and not source.edges
            if is_own and is_literal and not is_control:
                absorbed.add(source)
                name = source.name.rpartition("/")[2]
                node.details.append(f"{name}: {source.details[0]}")
                node.size += 1
    for node in nodes:
        node.edges = [edge for edge in node.edges if edge.source not in absorbed]
    return [node for node in nodes if node not in absorbed]
