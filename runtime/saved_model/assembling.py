"""Adds to a graph's MetaGraphDef what a SavedModel's loaders look for."""

import itertools
from collections.abc import Mapping

from opsmith.core.operation import Operation
from opsmith.engine.helper_nodes import new_node
from opsmith.graphs.collections import VARIABLE_KEYS
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import ASSETS_KEY, to_meta_graph_def
from opsmith.graphs.saved_gradients import note_wirings
from opsmith.protos.messages import MetaGraphDef, SignatureDef
from opsmith.protos.tensor_names import free_name, parse_input
from opsmith.saved_model import assets, init_ops, layout
from opsmith.saved_model.assets import Asset
from opsmith.saved_model.fed_gradients import take_rows_from_inputs
from opsmith.saved_model.parts import Part
from opsmith.state.checkpoints.nodes import SaverNodes
from opsmith.state.holders import Holder
from opsmith.state.resource_variable import variable_def
from opsmith.state.variable_defs import variable_definitions


def assemble(
    part: Part,
    definitions: Mapping[str, SignatureDef],
    serving: set[Operation],
    init: init_ops.InitPlan,
    files: list[Asset],
) -> MetaGraphDef:
    """`serving` are the ops of the session's graph that the signatures run."""
    graph, serving = part.graph, part.own(serving)
    meta_graph, prefix = _bare_meta_graph(graph), _free_prefix(graph)
    graph_def = meta_graph.graph_def
    for name, definition in definitions.items():
        meta_graph.signature_def[name].CopyFrom(part.renamed(definition))
    _add_output_nodes(meta_graph, prefix, graph, files)
    take_rows_from_inputs(graph_def, prefix, part.source, definitions.values())
    init_ops.wire(graph_def, init)
    assets.check_apart(files, serving & init.ops)
    unused = graph.ops_by_name.keys() - {op.name for op in serving}
    readers = [node for node in graph_def.node if node.name not in unused]
    steps = assets.keep_paths(graph_def, prefix, files, readers)
    _add_init_op(meta_graph, prefix, [*steps, *[op.name for op in init.steps]], files)
    if graph is not part.source:
        _drop_notes(meta_graph)
    if part.holders:
        _add_saver(meta_graph, prefix, part.holders, part.source)
    else:
        # Nothing is saved, and a loader wants a checkpoint if any variable is listed.
        meta_graph.collection_def.pop("variables", None)
    return meta_graph


def _free_prefix(graph: OpGraph) -> str:
    """A prefix for the new nodes. The graph may have those of an earlier export."""
    taken = {name.partition("/")[0] for name in graph.ops_by_name}
    return free_name("export", taken) + "/"


def _bare_meta_graph(graph: OpGraph) -> MetaGraphDef:
    """The graph's MetaGraphDef, without the stale parts of a file it was loaded from."""
    meta_graph = to_meta_graph_def(graph, strip_default_attrs=True)
    note_wirings(meta_graph.graph_def.library, meta_graph.object_graph_def, graph)
    for field in ("object_graph_def", "signature_def", "asset_file_def", "saver_def"):
        meta_graph.ClearField(field)
    for key in (*layout.INIT_COLLECTIONS, ASSETS_KEY, "savers"):
        meta_graph.collection_def.pop(key, None)
    meta_graph.meta_info_def.ClearField("stripped_op_list")
    layout.leave_cluster(meta_graph.graph_def)
    return meta_graph


def _drop_notes(meta_graph: MetaGraphDef) -> None:
    """Keeps the collections by which TensorFlow knows variables, branches and loops."""
    needed = {*VARIABLE_KEYS, *layout.INIT_COLLECTIONS, "cond_context", "while_context"}
    for key in meta_graph.collection_def.keys() - needed:
        del meta_graph.collection_def[key]
    meta_graph.graph_def.ClearField("debug_info")


def _add_output_nodes(
    meta_graph: MetaGraphDef, prefix: str, graph: OpGraph, files: list[Asset]
) -> None:
    """Gives an output an Identity node of its own where some loader needs that.

    The C API cannot fetch a tensor that is fed. tf.saved_model.load renames nodes whose
    names differ only in case, and then cannot find them. And `keep_paths` can supply an
    asset's path only to a node's input.
    """
    has_twins = len({name.lower() for name in graph.ops_by_name}) < len(graph.ops)
    numbers = itertools.count()
    for _, signature in sorted(meta_graph.signature_def.items()):
        fed = {x.name for x in signature.inputs.values()}
        fed.update(asset.tensor.name for asset in files)
        for _, info in sorted(signature.outputs.items()):
            if ":" in info.name and (has_twins or info.name in fed):
                name = f"{prefix}output{next(numbers)}"
                dtype = graph.output(info.name).dtype
                node = new_node(name, "Identity", info.name, T=dtype)
                meta_graph.graph_def.node.append(node)
                info.name, info.dtype = f"{name}:0", dtype.number


def _add_init_op(
    meta_graph: MetaGraphDef, prefix: str, steps: list[str], files: list[Asset]
) -> None:
    name = f"{prefix}init"
    controls = [f"^{step}" for step in dict.fromkeys(steps)]
    meta_graph.graph_def.node.append(new_node(name, "NoOp", *controls))
    meta_graph.collection_def[layout.INIT_COLLECTIONS[0]].node_list.value.append(name)
    # tf.saved_model.load treats this as a signature with no inputs, so it is written
    # only if no asset is a placeholder.
    if all(asset.tensor.op.type == "Const" for asset in files):
        signature = meta_graph.signature_def[layout.INIT_SIGNATURE]
        output = signature.outputs[layout.INIT_SIGNATURE]
        output.name, output.tensor_shape.unknown_rank = name, True
    for asset in files:
        entry = meta_graph.asset_file_def.add(filename=asset.name)
        entry.tensor_info.name = asset.tensor.name


def _add_saver(
    meta_graph: MetaGraphDef, prefix: str, holders: list[Holder], graph: OpGraph
) -> None:
    saver = SaverNodes(prefix, holders, lambda op: op.name, placed=False)
    meta_graph.graph_def.node.extend(saver.add_save().add_restore().nodes)
    meta_graph.saver_def.CopyFrom(SaverNodes.saver_def(prefix))
    variables = [x for x in holders if not (x.is_optional or x.is_table)]
    _list_variables(meta_graph, saver, variables, graph)


def _list_variables(
    meta_graph: MetaGraphDef, saver: SaverNodes, holders: list[Holder], graph: OpGraph
) -> None:
    """TensorFlow's Python finds variables only in collections, and wants initialisers.

    A TensorFlow 2 model has neither, and pruning takes the latter, so the saver's ops
    stand in.
    """
    present = {node.name for node in meta_graph.graph_def.node}

    def is_there(name: str) -> bool:
        return not name or parse_input(name).source in present

    lists = {key: variable_definitions(graph, key) for key in VARIABLE_KEYS}
    trainable = {x.op for x in graph.collections.get("trainable_variables")}
    for holder in holders:
        op = holder.op
        assign, read = saver.assign_name(holder), f"{saver.read_name(holder)}:0"
        if op.name not in lists["variables"]:
            definition = variable_def(op, assign, read, op in trainable)
            for key in VARIABLE_KEYS[: 1 + definition.trainable]:
                lists[key][op.name] = definition
        for listed in (x for x in lists.values() if op.name in x):
            definition = listed[op.name]
            if not is_there(definition.initializer_name):
                definition.initializer_name = assign
                definition.trainable = op in trainable
            if not is_there(definition.initial_value_name):
                definition.initial_value_name = ""
            if not is_there(definition.snapshot_name):
                definition.snapshot_name = read
    for key, listed in lists.items():
        stored = [
            x.SerializeToString()
            for x in listed.values()
            if is_there(x.variable_name) and is_there(x.initializer_name)
        ]
        if stored:
            meta_graph.collection_def[key].bytes_list.value[:] = stored
