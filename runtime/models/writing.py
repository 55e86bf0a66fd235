"""Writes a converted model beside its place, where it can be checked before it moves in."""

import contextlib
import os
from collections.abc import Callable, Iterator

from opsmith.api.graph import Graph
from opsmith.api.session import Session
from opsmith.errors import FileError, OpsmithError
from opsmith.files.drafts import draft_folder, write_atomically
from opsmith.files.stamps import check_replaceable, foreign_file, stamp_of, stamped
from opsmith.graphs.backend import graph_of
from opsmith.models.opening import Model, open_model
from opsmith.protos.messages import ConfigProto, GraphDef
from opsmith.protos.model_files import encode_message, read_model
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.saved_model import folders, layout
from opsmith.saved_model.applied_state import Origin
from opsmith.saved_model.model import SavedModel
from opsmith.saved_model.signature_defs import SignatureLike
from opsmith.saved_model.signatures import Signature
from opsmith.state.holders import holders_of
from opsmith.wording import listing

_COMMENT = "# {}"


def is_graph_file(path: str) -> bool:
    return path.lower().endswith((".pb", ".pbtxt"))


def check_target(path: str, source: str) -> None:
    """Raises unless `path` is free, or holds what an earlier conversion or export wrote."""
    target, origin = os.path.realpath(path), os.path.realpath(source)
    if os.path.basename(origin).startswith("saved_model.pb"):
        origin = os.path.dirname(origin)
    if os.path.commonpath([target, origin]) in (target, origin):
        raise FileError(
            f"{path}: that would write over the input; choose another --out"
        )
    if not is_graph_file(path):
        folders.check_replaceable(target)
        if os.path.exists(target) and os.listdir(target) and not _is_our_export(target):
            raise foreign_file(path)
    elif path.lower().endswith(".pbtxt"):
        check_replaceable(path, _COMMENT)
    elif os.path.exists(path) and not _is_our_binary(path):
        raise foreign_file(path)


@contextlib.contextmanager
def written(model: Model, path: str) -> Iterator[Callable[[], Model]]:
    """Gives a way to read the draft back. It becomes `path` unless the block raises."""
    if is_graph_file(path):
        graph_def = _graph_def(model, path)
        data = encode_message(path, graph_def)
        yield lambda: _read_back(graph_def, model)
        is_text = path.lower().endswith(".pbtxt")
        write_atomically(
            {path: stamped(data, _COMMENT) if is_text else data + _stamp(data)}
        )
        return
    target = os.path.realpath(path)
    signatures = {name: _signature(model, name) for name in model.signatures}
    with draft_folder(target) as work:
        draft = os.path.join(work, "model")
        tags = model.tags or ["serve"]
        SavedModel.export(draft, model.session(), signatures, tags=tags, prune=True)
        yield lambda: open_model(file := read_model(draft), file.meta_graphs[0])
        folders.publish(draft, target)


def _signature(model: Model, name: str) -> SignatureLike:
    """The file's own message also has a method, defaults, and sparse or ragged tensors."""
    if (definition := model.definition(name)) is not None:
        origin = Origin(graph_of(model.graph), [definition], model.session)
        return Signature(name, definition, origin)
    inputs, outputs = model.signatures[name]
    return model.tensors(inputs), model.tensors(outputs)


def _graph_def(model: Model, path: str) -> GraphDef:
    graph = graph_of(model.graph)
    if state := [holder.op.name for holder in holders_of(graph) if not holder.is_table]:
        raise FileError(
            f"{path}: a GraphDef has no place for the values of {listing(state)}; add "
            "--freeze, or write a SavedModel by naming a folder"
        )
    graph_def = model.graph.to_graph_def()
    # TensorFlow's own session must be told to fill the tables, and this name is the custom.
    steps = [f"^{op.name}" for op in graph.init_ops if op.inputs]
    if steps and layout.TABLES_OP not in graph.ops_by_name:
        node = graph_def.node.add(name=layout.TABLES_OP, op="NoOp", input=steps)
        node.attr[INIT_ATTR].b = True
    return graph_def


def _read_back(graph_def: GraphDef, model: Model) -> Model:
    graph, config = Graph.load(graph_def), ConfigProto(allow_soft_placement=True)
    return Model(graph, model.signatures, lambda: Session(graph, config=config))


def _stamp(data: bytes) -> bytes:
    """More of a GraphDef: an entry in its list of source files, which nothing reads."""
    stamp = GraphDef()
    stamp.debug_info.files.append(stamp_of(data))
    return stamp.SerializeToString()


def _is_our_binary(path: str) -> bool:
    if not os.path.isfile(path):
        return False
    with open(path, "rb") as file:
        content = file.read()
    data = content[: -len(_stamp(b""))]
    return not content or content == data + _stamp(data)


def _is_our_export(folder: str) -> bool:
    """TensorFlow names the commit that it was built from, and an export of ours does not."""
    try:
        info = read_model(folder).meta_graphs[0].meta_info_def
    except OpsmithError:
        return False
    return bool(info.tensorflow_version) and not info.tensorflow_git_version
