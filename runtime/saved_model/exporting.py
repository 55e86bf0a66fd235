"""Checks a session's graph, and writes it as a SavedModel."""

import os
import shutil
from collections.abc import Iterable, Mapping

from opsmith.api.session import Session, runner_of
from opsmith.core.operation import Operation, label_of
from opsmith.engine.library import release
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithValueError
from opsmith.files.drafts import draft_folder
from opsmith.files.reading import StrPath, local_path
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.protos import messages
from opsmith.saved_model import (
    assembling,
    assets,
    folders,
    init_ops,
    layout,
    signature_defs,
)
from opsmith.saved_model.assets import Asset
from opsmith.state.checkpoints import running
from opsmith.state.checkpoints.saving import holders_to_save
from opsmith.state.file_savers import FileSaver
from opsmith.state.holders import Holder
from opsmith.wording import expect, labelled


def export(
    path: StrPath,
    session: Session,
    given_signatures: Mapping[str, object],
    tags: Iterable[str],
    given_assets: Iterable[object],
) -> None:
    target = os.path.realpath(local_path(path))
    expect(session, Session, "expected a Session")
    runner = runner_of(session)
    graph, tags = runner.graph, layout.tag_list(tags)
    if not tags:
        raise OpsmithValueError("tags are one or more names, not none")
    definitions, serving = signature_defs.define_all(graph, given_signatures)
    folders.check_replaceable(target)
    session.graph.validate()
    holders = holders_to_save(runner)
    holders += init_ops.tables_to_save(graph, holders)
    saved = {holder.op for holder in holders}
    _check_all_saved(graph, saved)
    init = init_ops.plan(graph, saved)
    holders += init_ops.tables_filled_by_hand(runner, serving, init, saved)
    files = assets.find_in_graph(graph, given_assets, init.ops | serving)
    with labelled("the model's init op"):
        fed = {asset.tensor.op for asset in files}
        signature_defs.check_fed(init.ops - fed, "no loader feeds")
    for definition in definitions.values():
        signature_defs.add_defaults(definition, runner, fed)

    meta_graph = assembling.assemble(graph, definitions, serving, init, holders, files)
    info = meta_graph.meta_info_def
    info.tags[:] = tags
    info.tensorflow_version, info.tensorflow_git_version = release(), ""
    model = messages.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])

    with draft_folder(target) as work:
        draft = os.path.join(work, "model")
        with running.as_file_errors(f"{path}: cannot write"):
            _write_files(draft, model, runner, holders, files)
        folders.publish(draft, target)


def _check_all_saved(graph: OpGraph, saved: set[Operation]) -> None:
    for op in FileSaver(graph, "", file_header(graph)).resources:
        if op not in saved:
            raise OpsmithValueError(
                f"{label_of(op)}: the loaded model restores this resource, but only "
                "variables and tables can be exported"
            )


def _write_files(
    folder: str,
    model: messages.SavedModel,
    runner: Runner,
    holders: list[Holder],
    files: list[Asset],
) -> None:
    checkpoint = os.path.join(folder, layout.CHECKPOINT)
    os.makedirs(os.path.dirname(checkpoint))
    if holders:
        running.write(runner, holders, checkpoint)
    for name, source in {asset.name: asset.source for asset in files}.items():
        copy = os.path.join(folder, layout.ASSETS, name)
        os.makedirs(os.path.dirname(copy), exist_ok=True)
        shutil.copyfile(source, copy)
    with open(os.path.join(folder, layout.GRAPH_FILE), "xb") as file:
        file.write(model.SerializeToString(deterministic=True))
