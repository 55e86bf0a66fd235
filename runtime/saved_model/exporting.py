"""Checks a session's graph, and writes it as a SavedModel."""

import itertools
import os
import shutil
from collections.abc import Iterable, Mapping

from opsmith.checkpoints import running, state
from opsmith.checkpoints.nodes import SaverNodes
from opsmith.checkpoints.saving import holders_to_save
from opsmith.checkpoints.state import Holder
from opsmith.core.devices import DeviceSpec
from opsmith.core.graph import Graph
from opsmith.core.meta_graphs import ASSETS_KEY
from opsmith.core.operation import Operation
from opsmith.engine.helper_nodes import new_node
from opsmith.engine.library import release
from opsmith.engine.session import Session
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.protos import messages
from opsmith.protos.drafts import draft_folder, local_path
from opsmith.protos.messages import GraphDef, MetaGraphDef, SignatureDef, VariableDef
from opsmith.protos.parsing import StrPath
from opsmith.saved_model import assets, folders, init_ops, layout, signatures
from opsmith.saved_model.assets import Asset


def export(
    path: StrPath,
    session: Session,
    given_signatures: Mapping[str, object],
    tags: Iterable[str],
    given_assets: Iterable[object],
) -> None:
    target = os.path.realpath(local_path(path))
    if not isinstance(session, Session):
        raise OpsmithTypeError(f"expected a Session, not {session!r:.60}")
    graph, tags = session.graph, _checked_tags(tags)
    definitions, serving = _define_signatures(graph, given_signatures)
    folders.check_replaceable(target)
    graph.validate()
    holders = holders_to_save(session)
    saved = {holder.op for holder in holders}
    _check_all_saved(graph, saved)
    init = init_ops.plan(graph, saved)
    init_ops.check_tables(serving, init, saved)
    files = assets.find_in_graph(graph, given_assets, init.ops | serving)
    try:
        fed = {asset.tensor.op for asset in files}
        signatures.check_fed(init.ops - fed, "no loader feeds")
    except OpsmithError as error:
        raise type(error)(f"the model's init op: {error}") from None

    meta_graph, prefix = _bare_meta_graph(graph, tags), _free_prefix(graph)
    for name, definition in definitions.items():
        meta_graph.signature_def[name].CopyFrom(definition)
    _rename_outputs_if_needed(meta_graph, prefix, graph)
    init_ops.wire(meta_graph.graph_def, init)
    steps = assets.keep_paths(meta_graph.graph_def, prefix, files, serving, init.ops)
    _add_init_op(meta_graph, prefix, [*steps, *[op.name for op in init.steps]], files)
    if holders:
        _add_saver(meta_graph, prefix, holders, graph)
    model = messages.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])

    with draft_folder(target) as work:
        draft = os.path.join(work, "model")
        with running.as_file_errors(f"{path}: cannot write"):
            _write_files(draft, model, session, holders, files)
        folders.publish(draft, target)


def _checked_tags(tags: object) -> list[str]:
    listed = (
        list(tags)
        if isinstance(tags, Iterable) and not isinstance(tags, str)
        else [tags]
    )
    if not listed or not all(
        isinstance(x, str) and x and x.isprintable() for x in listed
    ):
        raise OpsmithValueError(f"tags are one or more names, not {tags!r:.60}")
    return sorted(set(map(str, listed)))


def _define_signatures(
    graph: Graph, given: Mapping[str, object]
) -> tuple[dict[str, SignatureDef], set[Operation]]:
    if not isinstance(given, Mapping):
        raise OpsmithTypeError(
            f"signatures are a dict of name: (inputs, outputs), not {given!r:.60}"
        )
    definitions, serving = {}, set()
    for name, signature in given.items():
        is_name = isinstance(name, str) and name and name.isprintable()
        if not is_name or name in layout.RESERVED_SIGNATURES:
            raise OpsmithValueError(f"{name!r:.60} cannot be the name of a signature")
        definitions[name], ops = signatures.define(name, signature, graph)
        serving |= ops
    return definitions, serving


def _check_all_saved(graph: Graph, saved: set[Operation]) -> None:
    for op in state.restored_by_file(graph):
        if op not in saved:
            raise OpsmithValueError(
                f"{op._label}: the loaded model restores this resource, but only "
                "variables and tables can be exported"
            )


def _free_prefix(graph: Graph) -> str:
    """A model that was exported before has the nodes of that export."""
    taken = {name.partition("/")[0] for name in graph._ops_by_name}
    names = (f"export_{number}" for number in itertools.count(1))
    return next(name for name in names if name not in taken) + "/"


def _bare_meta_graph(graph: Graph, tags: list[str]) -> MetaGraphDef:
    """Without what a file said of the graph before it was extended."""
    meta_graph = graph.to_meta_graph_def(strip_default_attrs=True)
    for field in ("object_graph_def", "signature_def", "asset_file_def", "saver_def"):
        meta_graph.ClearField(field)
    for key in (*layout.INIT_COLLECTIONS, ASSETS_KEY, "savers"):
        meta_graph.collection_def.pop(key, None)
    info = meta_graph.meta_info_def
    info.ClearField("stripped_op_list")
    info.tags[:] = tags
    info.tensorflow_version, info.tensorflow_git_version = release(), ""
    _leave_cluster(meta_graph.graph_def)
    return meta_graph


def _leave_cluster(graph_def: GraphDef) -> None:
    """A model is loaded into one process, whatever tasks it was trained on."""
    bodies = [function.node_def for function in graph_def.library.function]
    for node in itertools.chain(graph_def.node, *bodies):
        if node.device:
            spec = DeviceSpec.from_string(node.device)
            node.device = str(
                DeviceSpec(device_type=spec.device_type, device_index=spec.device_index)
            )


def _rename_outputs_if_needed(
    meta_graph: MetaGraphDef, prefix: str, graph: Graph
) -> None:
    """tf.saved_model.load renames one of `mul` and `Mul`, then finds outputs by name."""
    if len({name.lower() for name in graph._ops_by_name}) == len(graph._ops):
        return
    infos = (
        info
        for _, signature in sorted(meta_graph.signature_def.items())
        for _, info in sorted(signature.outputs.items())
        if ":" in info.name
    )
    for number, info in enumerate(infos):
        name, dtype = f"{prefix}output{number}", graph.output(info.name).dtype
        meta_graph.graph_def.node.append(new_node(name, "Identity", info.name, T=dtype))
        info.name, info.dtype = f"{name}:0", dtype.number


def _add_init_op(
    meta_graph: MetaGraphDef, prefix: str, steps: list[str], files: list[Asset]
) -> None:
    name = f"{prefix}init"
    controls = [f"^{step}" for step in dict.fromkeys(steps)]
    meta_graph.graph_def.node.append(new_node(name, "NoOp", *controls))
    meta_graph.collection_def[layout.INIT_COLLECTIONS[0]].node_list.value.append(name)
    # tf.saved_model.load takes this for a signature, which may need no placeholder.
    if all(asset.tensor.op.type == "Const" for asset in files):
        signature = meta_graph.signature_def[layout.INIT_SIGNATURE]
        output = signature.outputs[layout.INIT_SIGNATURE]
        output.name, output.tensor_shape.unknown_rank = name, True
    for asset in files:
        entry = meta_graph.asset_file_def.add(filename=asset.name)
        entry.tensor_info.name = asset.tensor.name


def _add_saver(
    meta_graph: MetaGraphDef, prefix: str, holders: list[Holder], graph: Graph
) -> None:
    saver = SaverNodes(prefix, holders, lambda op: op.name, placed=False)
    meta_graph.graph_def.node.extend(saver.add_save().add_restore().nodes)
    meta_graph.saver_def.CopyFrom(SaverNodes.saver_def(prefix))
    # Python lists only the variables of the collections, which TensorFlow 2 omits.
    listed = state.variable_definitions(graph, "variables")
    for holder in holders:
        op = holder.op
        if holder.is_optional or op.name in listed:
            continue
        definition = VariableDef(
            variable_name=f"{op.name}:0",
            initializer_name=saver.assign_name(holder),
            snapshot_name=f"{saver.read_name(holder)}:0",
            is_resource=op.type == "VarHandleOp",
            trainable=op in graph._variables and graph._variables[op].trainable,
        )
        for key in ("variables", "trainable_variables")[: 1 + definition.trainable]:
            stored = meta_graph.collection_def[key].bytes_list.value
            stored.append(definition.SerializeToString())


def _write_files(
    folder: str,
    model: messages.SavedModel,
    session: Session,
    holders: list[Holder],
    files: list[Asset],
) -> None:
    checkpoint = os.path.join(folder, layout.CHECKPOINT)
    os.makedirs(os.path.dirname(checkpoint))
    if holders:
        running.write(session, holders, checkpoint)
    for name, source in {asset.name: asset.source for asset in files}.items():
        os.makedirs(os.path.join(folder, layout.ASSETS), exist_ok=True)
        shutil.copyfile(source, os.path.join(folder, layout.ASSETS, name))
    with open(os.path.join(folder, layout.GRAPH_FILE), "xb") as file:
        file.write(model.SerializeToString(deterministic=True))
