"""A signature's network, for `inspect`, `draw` and `decompile`. TensorFlow is optional."""

import contextlib
from collections.abc import Mapping
from typing import Any

from opsmith import transforms
from opsmith.api.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry
from opsmith.errors import OpsmithError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import infers_shapes, stated_shape
from opsmith.graphs.meta_graphs import load_meta_graph
from opsmith.graphs.walking import sources_of
from opsmith.models import parts
from opsmith.models.unwrapping import Unwrapped
from opsmith.protos.messages import MetaGraphDef, OpDef, TensorInfo
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.tensor_names import components, parse_input
from opsmith.saved_model import layout
from opsmith.transforms.pruning import cut
from opsmith.values.shapes import Shape, shape_to_proto


def network_of(
    meta_graph: MetaGraphDef,
    name: str,
    op_defs: Mapping[str, OpDef],
    *,
    with_shapes: bool = False,
) -> MetaGraphDef:
    """What one signature computes, with its calls inlined and their wrappers gone.

    The result has that one signature, with a key for each part of a sparse tensor, and
    the assets that are still used. What fills its tables is marked as init ops. Inputs,
    variables and tables keep their names.
    """
    whole = load_part(parts.signature_part(meta_graph, name), op_defs)
    source, signature = graph_of(whole), meta_graph.signature_def[name]
    source.loader_ops = [
        source.operation(parse_input(x).source) for x in parts.init_names(meta_graph)
    ]
    inputs, outputs = (
        dict(components(sorted(side.items())))
        for side in (signature.inputs, signature.outputs)
    )
    fed = {key: source.output(info.name).name for key, info in inputs.items()}
    fetched = {key: info.name for key, info in outputs.items()}
    pruned, new_names = cut(transforms.inline(whole), fetched, fed)
    graph = graph_of(pruned)
    arguments = {key: graph.output(new_names.get(x, x)) for key, x in fed.items()}
    results = {key: _end(graph, x) for key, x in fetched.items()}
    unwrapped = Unwrapped(graph, arguments.values(), results.values())

    network = MetaGraphDef(meta_info_def=meta_graph.meta_info_def)
    graph_def, ends = network.graph_def, network.signature_def[name]
    graph_def.versions.CopyFrom(meta_graph.graph_def.versions)
    graph_def.node.extend(map(unwrapped.node, unwrapped.ops))
    graph.header.library.function.extend(graph.library.values())
    graph_def.library.CopyFrom(parts.called_by(graph_def.node, graph.header.library))
    graph.header.library.ClearField("function")
    for new, old, tensors in (
        (ends.inputs, inputs, arguments),
        (ends.outputs, outputs, results),
    ):
        for key, x in tensors.items():
            new[key].CopyFrom(old[key])
            new[key].name = unwrapped.name(x)
    for asset in layout.assets_of(meta_graph):
        op = graph.ops_by_name.get(parse_input(asset.tensor_info.name).source)
        if op is not None and op in unwrapped.ops:
            info = TensorInfo(name=unwrapped.name(op))
            network.asset_file_def.add(tensor_info=info, filename=asset.filename)
    if with_shapes:
        shapes = _shapes(graph, list(unwrapped.ops))
        for op, node in zip(unwrapped.ops, graph_def.node, strict=True):
            node.attr[SHAPES_ATTR].list.ClearField("shape")
            node.attr[SHAPES_ATTR].list.shape.extend(
                shape_to_proto(shapes[x]) for x in op.outputs
            )
    return network


def load_part(part: MetaGraphDef, op_defs: Mapping[str, OpDef]) -> Graph:
    """An op that no package has is read by the OpDef that the file carries for it."""
    carried = {x.name: x for x in part.meta_info_def.stripped_op_list.op}
    graph = Graph(registry=Registry({**carried, **op_defs}, None))
    load_meta_graph(graph_of(graph), part)
    return graph


def _end(graph: OpGraph, name: str) -> Output[Any] | Operation:
    """A signature's output may be an op that is run only for its effect."""
    op = graph.operation(parse_input(name).source)
    return graph.output(name) if op.outputs else op


def _shapes(graph: OpGraph, ops: list[Operation]) -> dict[Output[Any], Shape]:
    """Those that the file states, and for the rest what TensorFlow can infer."""
    shapes = {x: stated_shape(x) for op in ops for x in op.outputs}
    lacking = {op for op in ops if any(shapes[x].rank is None for x in op.outputs)}
    if not (lacking and infers_shapes()):
        return shapes
    with contextlib.suppress(OpsmithError):  # One batch is quickest, if all goes well.
        graph.mirror.hand_over(ops)
    refused: set[Operation] = set()
    for op in graph.ops:
        if not refused.isdisjoint(sources_of(op)):
            refused.add(op)
        elif op in lacking:
            try:
                shapes.update({x: x.shape for x in op.outputs})
            except OpsmithError:
                refused.add(op)
    return shapes
