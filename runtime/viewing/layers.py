"""Shows a signature's network as its layers, each with the weights that it uses."""

import os
import re
from collections.abc import Mapping, Sequence

from opsmith.graphs.walking import consumers, walk
from opsmith.protos.messages import MetaGraphDef, OpDef
from opsmith.protos.tensor_names import components, parse_input
from opsmith.viewing.folding import MAX_BOXES, Box, by_scope
from opsmith.viewing.nodes import Edge, Node, graph_nodes

MAX_LAYERS = 1000
_MAX_LAYER_OPS = 4
_READS = ("ReadVariableOp", "Identity")
_PLUMBING = (*_READS, "IdentityN", "NoOp")
_SIZES = ("Shape", "ShapeN", "Size", "Rank")
_is_table = re.compile(r"(Mutable(Dense)?)?HashTable").match
_only_moves_values = re.compile(
    "Identity|ReadVariable|Reshape|Squeeze|ExpandDims|Transpose|Cast|StridedSlice|Pack|TensorList"
).match


def network_nodes(network: MetaGraphDef, op_defs: Mapping[str, OpDef]) -> list[Node]:
    """The nodes from the inputs to the outputs of the network's one signature."""
    (signature,) = network.signature_def.values()
    carried = {x.name: x for x in network.meta_info_def.stripped_op_list.op}
    results = {key: x.name for key, x in components(signature.outputs.items())}
    nodes = graph_nodes(network.graph_def, {**carried, **op_defs}, results=results)
    keys = {
        parse_input(x.name).source: k for k, x in components(signature.inputs.items())
    }
    inputs = [x for x in nodes if x.role == "input" and x.name in keys]
    for node in inputs:
        node.name, node.op, node.details = keys[node.name], "input", []
        node.has_scopes = False
    nodes = _flow_of_values(nodes, inputs)
    users = consumers(nodes, _sources)
    for node in nodes:
        if _is_table(node.op):
            node.role, node.details = "variable", ["(table)"]
        is_captured = node.role == "constant" and "/" not in node.name
        if is_captured or _is_weight(node):
            _move_to_layer(node, users)
    for node in nodes:  # A weight shows its own shape, so its edges need no label.
        node.edges = [
            x._replace(label=None) if _is_weight(x.source) else x for x in node.edges
        ]
    return nodes


def _sources(node: Node) -> list[Node]:
    return [edge.source for edge in node.edges]


def _flow_of_values(nodes: list[Node], inputs: list[Node]) -> list[Node]:
    """Leaves out what fills the tables, control edges, and `Identity` ops in no layer."""
    results = [node for node in nodes if node.role == "output"]
    needed = walk(results, _sources)
    # A result may itself be a NoOp, which says nothing without its control edges.
    fetched = {source for node in results for source in _sources(node)}
    for node in needed:
        if not (node.op == "NoOp" and node in fetched):
            node.edges = [_before_identity(x) for x in node.edges if not x.is_control]
    work = [node for node in needed if node.role == "op" and node.op not in _PLUMBING]
    shown = set(walk([*inputs, *results, *work], _sources))
    return [node for node in nodes if node in shown]


def _before_identity(edge: Edge) -> Edge:
    source, (_, index) = edge.source, edge.tensor
    is_loose = source.op in ("Identity", "IdentityN") and "/" not in source.name
    if not is_loose or index >= len(source.edges):
        return edge
    return source.edges[index]._replace(label=edge.label or source.edges[index].label)


def _move_to_layer(node: Node, users: Mapping[Node, list[Node]]) -> None:
    """Names a weight under the scope that uses it, which its own name may not say."""
    reached = walk([node], lambda x: users[x] if x is node or x.op in _READS else ())
    reads = [x for x in reached if x.op in _READS]
    scopes = [
        x.name.split("/")[:-1] for x in reached if x is not node and x.op not in _READS
    ]
    if not (scope := list(os.path.commonprefix(scopes))):
        return
    *own, last = node.name.split("/")
    # A scope that both have is the layer. Those inside it are steps of its work.
    shared = [index for index, part in enumerate(scope) if part in own]
    if shared:
        scope = scope[: shared[-1] + 1]
        last = "/".join([*own[own.index(scope[-1]) + 1 :], last])
    old, node.name = node.name, "/".join([*scope, last])
    for read in reads:
        if read.name.startswith(f"{old}/"):
            read.name = node.name + read.name.removeprefix(old)


def fold_layers(nodes: Sequence[Node]) -> Box | None:
    """A box for each layer, in frames for those that hold layers, such as a base model.

    Gives None if the network is not made of layers, or of too many.
    """
    root = by_scope(nodes)
    _open(root)
    boxes = list(root.visible())
    loose = [x for x in boxes if x.node and x.node.role == "op"]
    layers = [x for x in boxes if not x.node]
    if (
        not layers
        or len(boxes) > MAX_LAYERS
        or len(loose) > MAX_BOXES + 4 * len(layers)
    ):
        return None
    users = consumers(nodes, lambda x: () if x.op in _SIZES else _sources(x))
    flow = set(walk([x for x in nodes if x.role == "input"], users.__getitem__))
    places = {node: place for place, node in enumerate(nodes)}
    for box in layers:
        ops = sorted((x for x in box.nodes() if x.role == "op"), key=places.__getitem__)
        types = list(dict.fromkeys(x.op for x in [x for x in ops if x in flow] or ops))
        types = [x for x in types if not _only_moves_values(x)] or types
        if len(types) > _MAX_LAYER_OPS:
            types[_MAX_LAYER_OPS - 2 : -1] = ["…"]
        box.layer_ops = types
    return root


def _open(box: Box) -> None:
    box.is_open = True
    for child in box.children:  # A scope with just a constant is no layer.
        match child.children:
            case [Box(label, Node(role="constant") as constant)]:
                child.label += f"/{label}"
                child.node, child.children = constant, []
    scopes = [x for x in box.children if not x.node]
    for scope in scopes:
        inner = [x for x in scope.children if not x.node]
        if sum(map(_has_weights, inner)) > 1 or (
            len(scopes) == 1 and _has_layers(scope)
        ):
            _open(scope)


def _is_weight(node: Node) -> bool:
    """A variable, a table, or a constant that is too large to show its values."""
    is_large = node.role == "constant" and node.details[0].startswith("shape ")
    return is_large or node.role == "variable"


def _has_weights(box: Box) -> bool:
    return any(map(_is_weight, box.nodes()))


def _has_layers(box: Box) -> bool:
    """Whether a scope with no weights of its own is only a wrapper around others."""
    return all(not x.node or x.node.role == "constant" for x in box.children)


def weights_of(box: Box) -> list[str]:
    """A line for each weight in the box."""
    weights = list(filter(_is_weight, box.nodes()))
    paths = [x.name.split("/") for x in weights]
    start = len(os.path.commonprefix([path[:-1] for path in paths]))
    return sorted(
        f"{'/'.join(path[start:])} {x.details[0].removeprefix('shape ')}"
        for x, path in zip(weights, paths, strict=True)
    )
