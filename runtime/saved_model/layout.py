"""The names that TensorFlow gives to the parts of a SavedModel."""

import os
from collections.abc import Iterable
from typing import Any

from opsmith.core.graph import Graph
from opsmith.core.importing import split_tensor_name
from opsmith.core.meta_graphs import ASSETS_KEY
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import AssetFileDef, MetaGraphDef
from opsmith.protos.parsing import as_message

GRAPH_FILE = "saved_model.pb"
ASSETS = "assets"
CHECKPOINT = os.path.join("variables", "variables")

INIT_SIGNATURE = "__saved_model_init_op"
RESERVED_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")


def init_op_of(graph: Graph, header: MetaGraphDef) -> Operation | None:
    """The op that a loader runs after the restore."""
    names = []
    if INIT_SIGNATURE in header.signature_def:
        names += [x.name for x in header.signature_def[INIT_SIGNATURE].outputs.values()]
    for key in INIT_COLLECTIONS:
        names += graph._collections.stored(key, "node_list")
    return graph.operation(split_tensor_name(names[0])[0]) if names else None


def assets_of(meta_graph: MetaGraphDef) -> list[AssetFileDef]:
    if meta_graph.asset_file_def or ASSETS_KEY not in meta_graph.collection_def:
        return list(meta_graph.asset_file_def)
    packed: Iterable[Any] = meta_graph.collection_def[ASSETS_KEY].any_list.value
    return [as_message(each.value, AssetFileDef) for each in packed]


def asset_path(folder: str, asset: AssetFileDef) -> str:
    name = asset.filename
    if os.path.isabs(name) or ".." in name.split("/") or "\0" in name or not name:
        raise OpsmithValueError(
            f"the asset {name!r:.200} is outside the model's folder"
        )
    return os.path.join(folder, ASSETS, name)
