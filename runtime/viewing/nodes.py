"""A graph's or a function's nodes, with just what a picture shows of them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from opsmith.core.importing import split_tensor_name
from opsmith.core.schema import suggestion
from opsmith.core.tensors import tensor_from_proto
from opsmith.errors import OpsmithError, OpsmithLookupError
from opsmith.protos.messages import GraphDef, NodeDef, OpDef, TensorProto
from opsmith.viewing import facts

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
    linker = _Linker(graph_def, graph_def.node, op_defs)
    for proto, node in linker.nodes.values():
        for text in proto.input:
            name, index = split_tensor_name(text)
            linker.link(node, name, "", index)
    return _simplified([node for _, node in linker.nodes.values()])


def function_nodes(
    graph_def: GraphDef, name: str, op_defs: Mapping[str, OpDef]
) -> list[Node]:
    functions = {each.signature.name: each for each in graph_def.library.function}
    if name not in functions:
        hint = suggestion(name, functions) or "; `opsmith inspect` lists them"
        raise OpsmithLookupError(f"there is no function {name!r}{hint}")
    function = functions[name]
    linker = _Linker(graph_def, function.node_def, op_defs)
    arguments = {}
    for arg in function.signature.input_arg:
        dtype = arg.type_attr or arg.type_list_attr or facts.dtype_name(arg.type)
        role: Role = "variable" if dtype == "resource" else "input"
        source = Node(arg.name, "argument", role, [], size=0)
        arguments[arg.name] = Edge(source, dtype, False)
    results = {
        Node(key, "result", "output", [], size=0): key for key in sorted(function.ret)
    }
    for node, inputs in [
        *((node, list(proto.input)) for proto, node in linker.nodes.values()),
        *((node, [function.ret[key]]) for node, key in results.items()),
    ]:
        for text in inputs:
            path, index = split_tensor_name(text)
            if path in arguments:
                node.edges.append(arguments[path])
            elif path.startswith("^") and path[1:] in arguments:
                node.edges.append(Edge(arguments[path[1:]].source, None, True))
            else:
                op_name, _, arg_name = path.partition(":")
                linker.link(node, op_name, arg_name, index)
    body = [node for _, node in linker.nodes.values()]
    return _simplified([*(x.source for x in arguments.values()), *body, *results])


class _Linker:
    def __init__(
        self,
        graph_def: GraphDef,
        protos: Iterable[NodeDef],
        op_defs: Mapping[str, OpDef],
    ) -> None:
        producer = graph_def.versions.producer
        self.nodes = {each.name: (each, _node(each, producer)) for each in protos}
        self._op_defs = dict(op_defs)
        for function in graph_def.library.function:
            self._op_defs[function.signature.name] = function.signature

    def link(self, node: Node, name: str, arg_name: str, index: int) -> None:
        """An input that the file lacks is named in the box of the node that needs it."""
        is_control, name = name.startswith("^"), name.removeprefix("^")
        if name not in self.nodes:
            node.details.append(f"missing input: {name}")
            return
        proto, source = self.nodes[name]
        op_def = None if is_control else self._op_defs.get(proto.op)
        dtype = facts.output_dtype(proto, op_def, arg_name, index) if op_def else None
        node.edges.append(Edge(source, dtype, is_control))


def _node(proto: NodeDef, producer: int) -> Node:
    role: Role = "op"
    details = list(facts.called_functions(proto))
    if proto.op in facts.INPUT_OPS + facts.VARIABLE_OPS:
        role = "input" if proto.op in facts.INPUT_OPS else "variable"
        details = [facts.spell_sizes(facts.declared_sizes(proto, producer))]
    elif proto.op == "Const" and "value" in proto.attr:
        role, details = "constant", [_value(proto.attr["value"].tensor)]
    return Node(proto.name, proto.op, role, details, proto.device)


def _value(tensor: TensorProto) -> str:
    sizes = facts.sizes_of(tensor.tensor_shape)
    if math.prod(size or 1 for size in (sizes or [])[:64]) <= _MAX_SHOWN_VALUES:
        try:
            array = tensor_from_proto(tensor)
        except OpsmithError:
            pass
        else:
            return " ".join(np.array2string(array, precision=4, separator=", ").split())
    return f"shape {facts.spell_sizes(sizes)}"


def _simplified(nodes: list[Node]) -> list[Node]:
    return _absorb_constants(_absorb_reads(nodes))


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
    uses = Counter(edge.source for node in nodes for edge in node.edges)
    absorbed = set()
    for node in nodes:
        for source, _, is_control in node.edges:
            is_own = _is_named_under(source, node) and uses[source] == 1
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
