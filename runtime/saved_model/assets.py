"""Files that a graph reads, and that travel with its model."""

import collections
import contextlib
import hashlib
import itertools
import os
import weakref
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from opsmith.core.graph import Graph
from opsmith.core.importing import split_tensor_name
from opsmith.core.meta_graphs import ASSETS_KEY, file_header
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.engine.helper_nodes import new_node
from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import AssetFileDef, GraphDef, NodeDef
from opsmith.saved_model import layout
from opsmith.values.dtypes import String
from opsmith.values.shapes import Shape
from opsmith.wording import listing

TEXT_TABLES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")


class Asset(NamedTuple):
    tensor: Output[Any]
    source: str
    name: str
    """Its name in the model's `assets` folder."""


_loaded: weakref.WeakKeyDictionary[Graph, dict[str, tuple[str, str, bytes]]] = (
    weakref.WeakKeyDictionary()
)
"""For each graph of a loaded model, the source, name and digest of each asset's tensor."""


def find_in_model(graph: Graph, folder: str) -> list[Asset]:
    found = []
    for declared in _declared(graph):
        path = layout.asset_path(folder, declared)
        if not os.path.exists(path):
            parent = os.path.join(folder, layout.ASSETS)
            names = os.listdir(parent) if os.path.isdir(parent) else []
            raise FileError(
                f"{path} is missing; the model's assets are {listing(names)}"
            )
        tensor = graph.output(declared.tensor_info.name)
        found.append(Asset(tensor, path, declared.filename))
    _loaded[graph] = {
        x.tensor.name: (x.source, x.name, _digest(x.source)) for x in found
    }
    return found


def _digest(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return b""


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
    sources, names = {}, {}
    for key, (source, name, digest) in _loaded.get(graph, {}).items():
        sources[graph.output(key)], names[source] = source, name
        if _digest(source) != digest:
            raise FileError(
                f"{source} has changed or gone since the model was loaded, so the "
                "export would not have the model's asset"
            )
    table_files = [
        op.inputs[1]
        for op in sorted(used, key=lambda op: op._index)
        if op.type in TEXT_TABLES and op.inputs[1].op.type == "Const"
    ]
    for operand in (*given, *graph.get_collection("asset_filepaths"), *table_files):
        if not isinstance(operand, Operand) or operand.op.env is not graph:
            raise OpsmithTypeError(
                f"an asset is a constant of the session's graph, not {operand!r:.60}"
            )
        if operand._output not in sources:
            sources[operand._output] = _path_in(operand)
    taken = set(names.values())
    for tensor, source in sources.items():
        if not os.path.isfile(source):
            raise FileError(f"{tensor.op._label}: the asset {source} is not a file")
        if source not in names:
            names[source] = _unique(os.path.basename(source), taken)
            taken.add(names[source])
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


def check_apart(assets: Iterable[Asset], shared: Iterable[Operation]) -> None:
    """`shared` are the ops that both the init op and a signature run."""
    tensors = {asset.tensor for asset in assets}
    for op in sorted(shared, key=lambda op: op._index):
        if not tensors.isdisjoint(op.inputs):
            raise OpsmithValueError(
                f"{op._label} reads an asset for both an init op and a signature; "
                "give each an op of its own"
            )


def keep_paths(
    graph_def: GraphDef, prefix: str, assets: Iterable[Asset], nodes: Iterable[NodeDef]
) -> list[str]:
    """Loaders feed an asset's path to the init op alone. So where one of a signature's
    `nodes` needs it, the init op puts it in a variable. Gives the nodes that do so.
    """
    uses = collections.defaultdict(list)
    for node in nodes:
        for position, name in enumerate(node.input):
            uses[split_tensor_name(name)].append((node, position))
    assigns = []
    for number, asset in enumerate(assets):
        readers = uses[asset.tensor.op.name, asset.tensor.index]
        if not readers:
            continue
        variable = f"{prefix}asset{number}"
        read, assign = f"{variable}/read", f"{variable}/assign"
        for node, position in readers:
            node.input[position] = read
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
