"""A graph as a GraphDef."""

from typing import TYPE_CHECKING

from opsmith.core.schema import OpSchema
from opsmith.protos.messages import GraphDef, NodeDef
from opsmith.protos.wire import encode_nodes

if TYPE_CHECKING:
    from opsmith.core.graph import Graph


def to_graph_def(graph: "Graph", strip_default_attrs: bool) -> GraphDef:
    functions = graph._functions.values()
    other_bytes = graph._header.ByteSize() + sum(f.ByteSize() + 6 for f in functions)
    graph_def = GraphDef.FromString(encode_nodes(graph._ops, other_bytes))
    graph_def.MergeFrom(graph._header)
    if functions:
        graph_def.library.function.extend(functions)
    if strip_default_attrs:
        for op, node in zip(graph._ops, graph_def.node, strict=True):
            if op.type not in graph._functions:
                _strip_defaults(node, op._schema)
        for function in graph_def.library.function:
            for node in function.node_def:
                if node.op not in graph._functions and graph.registry.knows(node.op):
                    _strip_defaults(node, graph.registry[node.op])
    return graph_def


def _strip_defaults(node: NodeDef, schema: OpSchema) -> None:
    for name, spec in schema.attrs.items():
        if name in node.attr and node.attr[name] == spec.default:
            del node.attr[name]
