"""The names that TensorFlow gives to the parts of a SavedModel."""

import os
import re
from collections.abc import Iterable
from typing import Any

from opsmith.core.operation import Operation
from opsmith.errors import OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import ASSETS_KEY, file_header
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import AssetFileDef, GraphDef, MetaGraphDef
from opsmith.protos.parsing import as_message
from opsmith.protos.tensor_names import parse_input
from opsmith.state.variable_defs import variable_definitions

GRAPH_FILE = "saved_model.pb"
ASSETS = "assets"
CHECKPOINT = os.path.join("variables", "variables")

INIT_SIGNATURE = "__saved_model_init_op"
RESERVED_SIGNATURES = (INIT_SIGNATURE, "__saved_model_train_op")
TABLES_OP = "init_all_tables"
INIT_COLLECTIONS = ("saved_model_main_op", "legacy_init_op")

_TASK_PART = re.compile(r"(?:^|/)((?:job|replica|task):[^/]*)")
_LOCAL_TASK = {"job:localhost", "replica:0", "task:0"}
_ANONYMOUS_TABLE = re.compile(
    "Anonymous((Mutable(Dense)?)?HashTable|MutableHashTableOfTensors)"
).fullmatch


def is_name(value: object) -> bool:
    """Whether it can be a tag, or the name of a signature or of one of its tensors."""
    return isinstance(value, str) and value != "" and value.isprintable()


def tag_list(tags: object) -> list[str]:
    listed = (
        list(tags)
        if isinstance(tags, Iterable) and not isinstance(tags, str)
        else [tags]
    )
    if not all(map(is_name, listed)):
        raise OpsmithValueError(f"tags are one or more names, not {tags!r:.60}")
    return sorted(set(map(str, listed)))


def fit_for_session(meta_graph: MetaGraphDef) -> None:
    """Changes what `tf.saved_model.load` can serve, but a local session cannot."""
    graph_def = meta_graph.graph_def
    devices = {node.device for _, node in all_nodes(graph_def)}
    if any(set(_TASK_PART.findall(x)) - _LOCAL_TASK for x in devices):
        leave_cluster(graph_def)
    # TensorFlow 2 makes each table once. A session would make these anew in every run.
    for node in graph_def.node if meta_graph.object_graph_def.nodes else ():
        if match := _ANONYMOUS_TABLE(node.op):
            node.op = f"{match[1]}V2"


def leave_cluster(graph_def: GraphDef) -> None:
    """A model is loaded into one process, whatever tasks it was trained on."""
    for _, node in all_nodes(graph_def):
        if node.device:
            node.device = _TASK_PART.sub("", node.device)


def init_ops_of(graph: OpGraph) -> list[Operation]:
    """The op that a loader runs after the restore, and those of imported models."""
    signatures = file_header(graph).signature_def
    names = [x.name for x in signatures[INIT_SIGNATURE].outputs.values()]
    main, legacy = (graph.collections.stored(x, "node_list") for x in INIT_COLLECTIONS)
    ops = (graph.operation(parse_input(x).source) for x in names + (main or legacy))
    return list(dict.fromkeys(ops))


def listed_initializers(graph: OpGraph) -> list[Operation]:
    """What fills the tables and local variables of a model that names no init op."""
    local = variable_definitions(graph, "local_variables").values()
    names = graph.collections.stored("table_initializer", "node_list")
    names += [definition.initializer_name for definition in local]
    return [graph.operation(parse_input(name).source) for name in names if name]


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
