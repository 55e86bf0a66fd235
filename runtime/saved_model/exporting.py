"""Checks a session's graph, and writes it as a SavedModel."""

import os
import shutil
import warnings
from collections.abc import Iterable, Mapping

from opsmith.api.session import Session, runner_of
from opsmith.engine.library import release
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithValueError
from opsmith.files.drafts import draft_folder
from opsmith.files.reading import StrPath, local_path
from opsmith.protos import messages
from opsmith.saved_model import (
    assembling,
    assets,
    folders,
    init_ops,
    layout,
    parts,
    signature_defs,
)
from opsmith.saved_model.assets import Asset
from opsmith.saved_model.excess import describe_excess
from opsmith.state.checkpoints import running
from opsmith.state.holders import Holder
from opsmith.wording import expect, labelled


def export(
    path: StrPath,
    session: Session,
    given_signatures: Mapping[str, object],
    tags: Iterable[str],
    given_assets: Iterable[object],
    prune: bool | None,
) -> None:
    target = os.path.realpath(local_path(path))
    expect(session, Session, "expected a Session")
    expect(prune, bool | None, "prune is a bool")
    runner = runner_of(session)
    graph, tags = runner.graph, layout.tag_list(tags)
    if not tags:
        raise OpsmithValueError("tags are one or more names, not none")
    definitions, serving = signature_defs.define_all(graph, given_signatures)
    folders.check_replaceable(target)
    declared = assets.declared_in(graph, given_assets)
    if prune:
        part = parts.pruned(runner, definitions, serving)
    else:
        part = parts.whole(runner, definitions, serving)
    init = init_ops.plan(part.graph, part.own(x.op for x in part.holders))
    used = init.ops | part.own(serving)
    kept = [x for x in declared if x.op.name in part.graph.ops_by_name]
    files = assets.find_in_graph(
        part.graph, [part.graph.output(x.name) for x in kept], used
    )
    with labelled("the model's init op"):
        fed = {asset.tensor.op for asset in files}
        signature_defs.check_fed(init.ops - fed, "no loader feeds")
    for definition in definitions.values():
        signature_defs.add_defaults(definition, runner, {op.name for op in fed})
    if prune is None and (excess := describe_excess(part, definitions)):
        warnings.warn(excess, stacklevel=3)

    meta_graph = assembling.assemble(part, definitions, serving, init, files)
    info = meta_graph.meta_info_def
    info.tags[:] = tags
    info.tensorflow_version, info.tensorflow_git_version = release(), ""
    model = messages.SavedModel(saved_model_schema_version=1, meta_graphs=[meta_graph])

    with draft_folder(target) as work:
        draft = os.path.join(work, "model")
        with running.as_file_errors(f"{path}: cannot write"):
            _write_files(draft, model, runner, part.holders, files)
        folders.publish(draft, target)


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
