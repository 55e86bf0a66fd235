"""Files that a graph reads, and that travel with its model."""

import contextlib
import hashlib
import os
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import Operation, label_of
from opsmith.engine.helper_nodes import new_node
from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import consumers, in_graph_order
from opsmith.protos.messages import GraphDef, MetaGraphDef, NodeDef
from opsmith.protos.tensor_names import free_name, parse_input
from opsmith.saved_model import layout
from opsmith.state.variable_defs import variable_definitions
from opsmith.values.dtypes import String
from opsmith.values.shapes import Shape
from opsmith.wording import listing

TEXT_TABLES = ("InitializeTableFromTextFile", "InitializeTableFromTextFileV2")


class Asset(NamedTuple):
    tensor: Output[Any]
    source: str
    name: str
    """Its name in the model's `assets` folder."""


def find_in_model(graph: OpGraph, meta_graph: MetaGraphDef, folder: str) -> list[Asset]:
    found = []
    for declared in layout.assets_of(meta_graph):
        path = layout.asset_path(folder, declared)
        if not os.path.exists(path):
            parent = os.path.join(folder, layout.ASSETS)
            names = os.listdir(parent) if os.path.isdir(parent) else []
            raise FileError(
                f"{path} is missing; the model's assets are {listing(names)}"
            )
        tensor = graph.output(declared.tensor_info.name)
        found.append(Asset(tensor, path, declared.filename))
    graph.assets = {x.tensor: (x.source, x.name, _digest(x.source)) for x in found}
    return found


def _digest(path: str) -> bytes:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return hashlib.file_digest(file, "sha256").digest()
    return b""


def declared_in(graph: OpGraph, given: Iterable[object]) -> list[Output[Any]]:
    """The tensors that the user or the graph's collection calls assets."""
    if isinstance(given, Operand | str) or not isinstance(given, Iterable):
        raise OpsmithTypeError(f"assets are a list of constants, not {given!r:.60}")
    tensors = []
    for operand in (*given, *graph.collections.get("asset_filepaths")):
        if not isinstance(operand, Operand) or operand.op.env is not graph.env:
            raise OpsmithTypeError(
                f"an asset is a constant of the session's graph, not {operand!r:.60}"
            )
        tensors.append(output_of(operand))
    return tensors


def path_variables(graph: OpGraph) -> set[Operation]:
    """The variables in which a loaded model keeps its assets' paths.

    They are not saved, since a path must be set anew wherever the model is.
    """
    listed = variable_definitions(graph, "variables")
    return {
        op.inputs[0].op
        for op in (graph.ops if graph.assets else ())
        if op.type in ("Assign", "AssignVariableOp") and op.inputs[1] in graph.assets
        if op.inputs[0].op.name not in listed
    }


def find_in_graph(
    graph: OpGraph, given: Iterable[Output[Any]], used: Collection[Operation]
) -> list[Asset]:
    """The assets of a loaded model, those given, and the files of the tables in `used`."""
    sources, names, taken = {}, {}, set[str]()
    for tensor, (source, name, digest) in graph.assets.items():
        if not graph.holds(tensor.op):  # A failure has rolled it back.
            continue
        sources[tensor] = source
        if source not in names:  # Two applied models may have files of one name.
            names[source] = _unique(name, taken)
            taken.add(names[source])
        if _digest(source) != digest:
            raise FileError(
                f"{source} has changed or gone since the model was loaded, so the "
                "export would not have the model's asset"
            )
    table_files = [
        op.inputs[1]
        for op in in_graph_order(used)
        if op.type in TEXT_TABLES and op.inputs[1].op.type == "Const"
    ]
    for tensor in (*given, *table_files):
        if tensor not in sources:
            sources[tensor] = _path_in(tensor)
    for tensor, source in sources.items():
        if not os.path.isfile(source):
            raise FileError(f"{label_of(tensor.op)}: the asset {source} is not a file")
        if source not in names:
            names[source] = _unique(os.path.basename(source), taken)
            taken.add(names[source])
    return [Asset(tensor, source, names[source]) for tensor, source in sources.items()]


def _path_in(operand: Operand[Any]) -> str:
    op = operand.op
    if op.type != "Const" or operand.dtype is not String or op.get_attr("value").ndim:
        raise OpsmithTypeError(
            f"{label_of(op)}: an asset is a constant that holds one path"
        )
    return os.path.abspath(os.fsdecode(op.get_attr("value").item()))


def _unique(name: str, taken: Collection[str]) -> str:
    name = name.encode(errors="replace").decode()
    stem, extension = os.path.splitext(name)
    return free_name(stem, taken, extension) if name in taken else name


def check_apart(assets: Iterable[Asset], shared: Iterable[Operation]) -> None:
    """`shared` are the ops that both the init op and a signature run."""
    tensors = {asset.tensor for asset in assets}
    for op in in_graph_order(shared):
        if not tensors.isdisjoint(op.inputs):
            raise OpsmithValueError(
                f"{label_of(op)} reads an asset for both an init op and a signature; "
                "give each an op of its own"
            )


def keep_paths(
    graph_def: GraphDef, prefix: str, assets: Iterable[Asset], nodes: Iterable[NodeDef]
) -> list[str]:
    """Passes assets' paths to the signatures' `nodes` through variables.

    Loaders feed a path only to the init op, so that op must store it. Gives the names
    of the nodes that assign the variables.
    """
    uses = consumers(nodes, lambda node: map(_tensor_in, node.input))
    assigns = []
    for number, asset in enumerate(assets):
        if not (readers := uses[path := asset.tensor.name]):
            continue
        variable = f"{prefix}asset{number}"
        read, assign = f"{variable}/read", f"{variable}/assign"
        for node in readers:
            node.input[:] = [read if _tensor_in(x) == path else x for x in node.input]
        attrs = {"dtype": String, "shape": Shape(), "shared_name": variable}
        graph_def.node.extend(
            [
                new_node(variable, "VarHandleOp", **attrs),
                new_node(assign, "AssignVariableOp", variable, path, dtype=String),
                new_node(read, "ReadVariableOp", variable, dtype=String),
            ]
        )
        assigns.append(assign)
    return assigns


def _tensor_in(text: str) -> str:
    """An input's name, always with its index."""
    return text if parse_input(text).position is not None else f"{text}:0"
