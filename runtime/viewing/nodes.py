"""A graph's or a function's nodes, with just what a picture shows of them."""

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
    dtype: str | None
    """None if the op is unknown."""
    is_control: bool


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


def graph_nodes(graph_def: GraphDef, op_defs: Mapping[str, OpDef]) -> list[Node]:
    return _linked_nodes(graph_def, None, op_defs)


def function_nodes(
    graph_def: GraphDef, name: str, op_defs: Mapping[str, OpDef]
) -> list[Node]:
    functions = {each.signature.name: each for each in graph_def.library.function}
    if name not in functions:
        hint = did_you_mean(name, functions) or "; `opsmith inspect` lists them"
        raise OpsmithLookupError(f"there is no function {name!r}{hint}")
    return _linked_nodes(graph_def, functions[name], op_defs)


def _linked_nodes(
    graph_def: GraphDef, function: FunctionDef | None, op_defs: Mapping[str, OpDef]
) -> list[Node]:
    """Those of the function, with its arguments and results, or else of the graph."""
    signatures = {f.signature.name: f.signature for f in graph_def.library.function}
    op_defs, whole = {**op_defs, **signatures}, function or FunctionDef()
    protos = {x.name: x for x in (function.node_def if function else graph_def.node)}
    nodes = {name: _node(x, graph_def.versions.producer) for name, x in protos.items()}
    arguments = {}
    for arg in whole.signature.input_arg:
        dtype = declared.argument_dtype(arg)
        role: Role = "variable" if dtype == "resource" else "input"
        arguments[arg.name] = Node(arg.name, "argument", role, [], size=0), dtype
    inputs: dict[Node, Iterable[str]] = {nodes[n]: x.input for n, x in protos.items()}
    for key, text in sorted(whole.ret.items()):
        inputs[Node(key, "result", "output", [], size=0)] = [text]
    for node, texts in inputs.items():
        for name in (parse_input(text, function is not None) for text in texts):
            if name.output is None and name.source in arguments:
                source, dtype = arguments[name.source]
            elif name.source in nodes:
                source = nodes[name.source]
                op_def = op_defs.get(source.op, OpDef())
                dtype = declared.output_dtype(protos[name.source], op_def, name)
            else:
                node.details.append(f"missing input: {name.source}")
                continue
            is_control = name.is_control
            node.edges.append(Edge(source, None if is_control else dtype, is_control))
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
        try:
            array = tensor_from_proto(tensor)
        except OpsmithError:
            pass
        else:
            return " ".join(np.array2string(array, precision=4, separator=", ").split())
    return f"shape {declared.spell_sizes(sizes)}"


def _is_named_under(source: Node, node: Node) -> bool:
    return source.name.rpartition("/")[0] == node.name


def _absorb_reads(nodes: list[Node]) -> list[Node]:
    """A read named `op/x` that nothing waits for becomes an edge from its variable."""
    awaited = {edge.source for node in nodes for edge in node.edges if edge.is_control}
    variables = {}
    for node in nodes:
        for read, _, _ in node.edges:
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
        for source, _, is_control in node.edges:
            is_own = _is_named_under(source, node) and len(users[source]) == 1
            if (
                is_own
                and source.role == "constant"
                and not (is_control or source.edges)
            ):
                absorbed.add(source)
                name = source.name.rpartition("/")[2]
                node.details.append(f"{name}: {source.details[0]}")
                node.size += 1
    for node in nodes:
        node.edges = [edge for edge in node.edges if edge.source not in absorbed]
    return [node for node in nodes if node not in absorbed]
