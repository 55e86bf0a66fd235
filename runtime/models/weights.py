"""Finds, without TensorFlow, where a model's files have the values for a network."""

import os
from collections.abc import Mapping
from pathlib import Path

from opsmith.decompiler.signatures import Weights
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.models.networks import load_part
from opsmith.models.parts import part_for
from opsmith.protos.messages import MetaGraphDef, OpDef
from opsmith.protos.model_files import ModelFile
from opsmith.protos.op_kinds import VARIABLES
from opsmith.protos.tensor_names import parse_input
from opsmith.saved_model import layout
from opsmith.state.file_savers import FileSaver, Source
from opsmith.viewing.parameters import copies_a_weight


def weights_of(
    file: ModelFile,
    meta_graph: MetaGraphDef,
    network: MetaGraphDef,
    op_defs: Mapping[str, OpDef],
    module: Path,
) -> Weights:
    """A MetaGraphDef's checkpoint is the one that has its name, less `.meta`."""
    folder, name = os.path.split(os.path.realpath(file.path))
    checkpoint = name.removesuffix(".pbtxt").removesuffix(".meta")
    assets = {}
    for asset in network.asset_file_def:
        assets[parse_input(asset.tensor_info.name).source] = layout.asset_path(
            "", asset
        )
    return Weights(
        Path(os.path.relpath(folder, module.resolve().parent)).as_posix(),
        layout.CHECKPOINT if file.kind == "SavedModel" else checkpoint,
        _sources(meta_graph, network, op_defs),
        assets,
    )


def _sources(
    meta_graph: MetaGraphDef, network: MetaGraphDef, op_defs: Mapping[str, OpDef]
) -> dict[str, list[Source]]:
    """What the file's own saver would read. With none, the keys are the ops' names."""
    types = {node.name: node.op for node in network.graph_def.node}
    if not (restore := meta_graph.saver_def.restore_op_name):
        collection = meta_graph.collection_def
        has_values = "variables" in collection or "trainable_variables" in collection
        names = [name for name, op in types.items() if op in VARIABLES and has_values]
        return {name: [Source(name, "")] for name in names}
    copies = [x.name for x in meta_graph.graph_def.node if copies_a_weight(x)]
    graph = graph_of(load_part(part_for(meta_graph, [restore, *copies]), op_defs))
    saver, sources = FileSaver(graph, "", meta_graph), {}
    for op in saver.resources:
        if types.get(op.name) == op.type:
            found = sources[op.name] = saver.sources.get(op, [])
            if op.type in VARIABLES and not found:  # The oldest savers go by names.
                found.append(Source(op.name, ""))
            if len(found) != (1 if op.type in VARIABLES else 2):
                raise OpsmithValueError(
                    f"the saver restores {op.name!r:.200} in a way of its own; decompile "
                    "the whole model, without --signature"
                )
    return sources
