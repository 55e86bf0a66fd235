"""Files that a graph reads, and that travel with its model."""

import itertools
import os
import weakref
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from opsmith.checkpoints.files import listing
from opsmith.checkpoints.state import file_header
from opsmith.core.dtypes import String
from opsmith.core.graph import Graph
from opsmith.core.importing import split_tensor_name
from opsmith.core.meta_graphs import ASSETS_KEY
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.shapes import Shape
from opsmith.engine.helper_nodes import new_node
from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import AssetFileDef, GraphDef
from opsmith.saved_model import layout

_TEXT_TABLES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")

_loaded: weakref.WeakKeyDictionary[Graph, dict[str, str]] = weakref.WeakKeyDictionary()
"""For each graph of a loaded model, the path that each asset's tensor was fed."""


class Asset(NamedTuple):
    tensor: Output[Any]
    source: str
    name: str
    """Its name in the model's `assets` folder."""


def find_in_model(graph: Graph, folder: str) -> dict[str, str]:
    """The path for each asset's tensor, by name."""
    paths = {}
    for asset in _declared(graph):
        path = layout.asset_path(folder, asset)
        if not os.path.exists(path):
            parent = os.path.join(folder, layout.ASSETS)
            found = os.listdir(parent) if os.path.isdir(parent) else []
            raise FileError(
                f"{path} is missing; the model's assets are {listing(found)}"
            )
        paths[graph.output(asset.tensor_info.name).name] = path
    _loaded[graph] = paths
    return paths


def _declared(graph: Graph) -> list[AssetFileDef]:
    header = file_header(graph)
    for packed in graph._collections.stored(ASSETS_KEY, "any_list"):
        stored = header.collection_def[ASSETS_KEY].any_list.value.add()
        stored.ParseFromString(packed.SerializeToString())
    return layout.assets_of(header)


def find_in_graph(
    graph: Graph, given: Iterable[object], used: Collection[Operation]
) -> list[Asset]:
    """Those of a loaded model, those given, and the files of the tables in `used`."""
    if isinstance(given, Operand | str) or not isinstance(given, Iterable):
        raise OpsmithTypeError(f"assets are a list of constants, not {given!r:.60}")
    sources = {graph.output(name): x for name, x in _loaded.get(graph, {}).items()}
    table_files = [
        op.inputs[1]
        for op in sorted(used, key=lambda op: op._index)
        if op.type in _TEXT_TABLES and op.inputs[1].op.type == "Const"
    ]
    for operand in (*given, *graph.get_collection("asset_filepaths"), *table_files):
        if not isinstance(operand, Operand) or operand.op.env is not graph:
            raise OpsmithTypeError(
                f"an asset is a constant of the session's graph, not {operand!r:.60}"
            )
        if operand._output not in sources:
            sources[operand._output] = _path_in(operand)
    names: dict[str, str] = {}
    for tensor, source in sources.items():
        if not os.path.isfile(source):
            raise FileError(f"{tensor.op._label}: the asset {source} is not a file")
        if source not in names:
            names[source] = _unique(os.path.basename(source), names.values())
    return [Asset(tensor, source, names[source]) for tensor, source in sources.items()]


def _path_in(operand: Operand[Any]) -> str:
    op = operand.op
    if op.type != "Const" or operand.dtype is not String or op.get_attr("value").ndim:
        raise OpsmithTypeError(
            f"{op._label}: an asset is a constant that holds one path"
        )
    return os.path.abspath(os.fsdecode(op.get_attr("value").item()))


def _unique(name: str, taken: Collection[str]) -> str:
    name = name.encode(errors="replace").decode()
    stem, extension = os.path.splitext(name)
    numbered = (f"{stem}_{number}{extension}" for number in itertools.count(1))
    return next(x for x in itertools.chain([name], numbered) if x not in taken)


def keep_paths(
    graph_def: GraphDef,
    prefix: str,
    assets: Iterable[Asset],
    serving: set[Operation],
    starting: set[Operation],
) -> list[str]:
    """Loaders feed an asset's path to the init op alone. So where a signature needs it,
    the init op puts it in a variable. Gives the nodes that do so.
    """
    assigns = []
    for number, asset in enumerate(assets):
        readers = [op for op in serving if asset.tensor in op.inputs]
        if not readers:
            continue
        variable = f"{prefix}asset{number}"
        read, assign = f"{variable}/read", f"{variable}/assign"
        for op in readers:
            if op in starting:
                raise OpsmithValueError(
                    f"{op._label} reads an asset for both an init op and a signature; "
                    "give each an op of its own"
                )
            node = graph_def.node[op._index]
            source = asset.tensor.op.name, asset.tensor.index
            node.input[:] = [
                read if split_tensor_name(x) == source else x for x in node.input
            ]
        graph_def.node.extend(
            [
                new_node(
                    variable,
                    "VarHandleOp",
                    dtype=String,
                    shape=Shape(),
                    shared_name=variable,
                ),
                new_node(
                    assign,
                    "AssignVariableOp",
                    variable,
                    asset.tensor.name,
                    dtype=String,
                ),
                new_node(read, "ReadVariableOp", variable, dtype=String),
            ]
        )
        assigns.append(assign)
    return assigns
