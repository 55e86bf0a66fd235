"""A graph as a GraphDef."""

from collections.abc import Sequence

from opsmith.core.operation import Operation, encode_op, label_of, schema_of
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithValueError
from opsmith.files.reading import MAX_MESSAGE_BYTES
from opsmith.graphs.graph import OpGraph
from opsmith.protos import wire
from opsmith.protos.messages import GraphDef, NodeDef
from opsmith.protos.op_kinds import LAST_WITHOUT_SCALAR_PLACEHOLDERS

_NODE = wire.Headers(wire.GRAPH_NODE)


def encode_nodes(ops: Sequence[Operation], other_bytes: int = 0) -> bytes:
    """A GraphDef that holds just these nodes."""
    nodes = [_NODE[len(node := encode_op(op))] + node for op in ops]
    size = sum(map(len, nodes)) + other_bytes
    if size > MAX_MESSAGE_BYTES:
        largest = sorted(range(len(ops)), key=lambda index: -len(nodes[index]))[:3]
        listed = ", ".join(
            f"{label_of(ops[i])} ({len(nodes[i]):,} bytes)" for i in largest
        )
        raise OpsmithValueError(
            f"the graph takes {size:,} bytes, over protobuf's limit of 2 GB; feed its "
            f"largest constants, or restore them into variables: {listed}"
        )
    return b"".join(nodes)


def to_graph_def(graph: OpGraph, strip_default_attrs: bool) -> GraphDef:
    functions = graph.library.values()
    other_bytes = graph.header.ByteSize() + sum(f.ByteSize() + 6 for f in functions)
    graph_def = GraphDef.FromString(encode_nodes(graph.ops, other_bytes))
    graph_def.MergeFrom(graph.header)
    is_old = graph_def.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
    is_lowered = is_old and graph.producer > LAST_WITHOUT_SCALAR_PLACEHOLDERS
    # The version of an old import must not take a scalar placeholder's shape away.
    if is_lowered and any(map(is_scalar_placeholder, graph_def.node)):
        graph_def.versions.producer = LAST_WITHOUT_SCALAR_PLACEHOLDERS + 1
    if functions:
        graph_def.library.function.extend(functions)
    if strip_default_attrs:
        for op, node in zip(graph.ops, graph_def.node, strict=True):
            if op.type not in graph.library:
                _strip_defaults(node, schema_of(op))
        for function in graph_def.library.function:
            for node in function.node_def:
                if node.op not in graph.library and graph.registry.knows(node.op):
                    _strip_defaults(node, graph.registry[node.op])
    return graph_def


def is_scalar_placeholder(node: NodeDef) -> bool:
    has_shape = node.op == "Placeholder" and "shape" in node.attr
    return has_shape and not node.attr["shape"].shape.ListFields()


def _strip_defaults(node: NodeDef, schema: OpSchema) -> None:
    for name, spec in schema.attrs.items():
        if name in node.attr and node.attr[name] == spec.default:
            del node.attr[name]
