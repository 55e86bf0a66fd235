"""Tells what a file holds from its content, whatever it is called."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, get_args

from google.protobuf.message import DecodeError, Message

from opsmith.protos import messages
from opsmith.protos.messages import GraphDef, MetaGraphDef, OpList, SavedModel
from opsmith.protos.parsing import is_text

ModelKind = Literal["GraphDef", "MetaGraphDef", "SavedModel"]
_MODEL_KINDS: tuple[ModelKind, ...] = get_args(ModelKind)
LIBRARY_MAGIC = (b"\x7fELF", b"\xcf\xfa\xed\xfe", b"\xca\xfe\xba\xbe")

_FOREIGN: dict[tuple[bytes, ...], str] = {
    LIBRARY_MAGIC: "a compiled library",
    (b"\x89HDF",): "an HDF5 file, such as a Keras model",
    (b"PK\x03\x04",): "a zip archive, such as a Keras model",
    (b"\x1f\x8b",): "a gzip archive",
    (b"version https://git-lfs",): "a Git LFS pointer",
    (b"model_checkpoint_path",): "a list of checkpoints",
}
TABLE_FOOTER = bytes.fromhex("57fb808b247547db")
_FIRST_FIELD = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|#[^\r\n]*)*+(\w+)")
_TYPE_NAME = re.compile(r"\w[\w>./-]*")


def describe(data: bytes) -> str | None:
    """What `data` is, as in "a GraphDef", if it is anything that we know."""
    for magic, description in _FOREIGN.items():
        if data.startswith(magic):
            return description
    if data[4:8] == b"TFL3":
        return "a TensorFlow Lite model"
    if data.endswith(TABLE_FOOTER):
        return "a checkpoint's index"
    if is_text(data):
        if _first_field(data) == "op":
            is_api = re.search(rb"(?m)(?:^|\r)[^\r\n\"#]*\bgraph_op_name\s*:", data)
            return "an ApiDef file" if is_api else "an OpList"
        kind = text_model_kind(data)
        return f"a {kind}" if kind else None
    if model := parse_binary_model(data):
        return f"a {model[0]}"
    ops = OpList()
    if _parses(ops, data) and any(_TYPE_NAME.fullmatch(op.name) for op in ops.op):
        return "an OpList"
    return None


def text_model_kind(data: bytes) -> ModelKind | None:
    """The three kinds share no field name, so the first one in the text decides."""
    field = _first_field(data)
    for kind in _MODEL_KINDS:
        if field in getattr(messages, kind).DESCRIPTOR.fields_by_name:
            return kind
    return None


def parse_binary_model(data: bytes) -> tuple[ModelKind, Sequence[MetaGraphDef]] | None:
    """The kind of model that `data` is, and its meta graphs.

    Bytes of one kind often parse as another. A wrong reading shows in its op types,
    which are then serialised messages and start with a control character.
    """
    without_nodes = None
    for kind, message, meta_graphs in _readings(data):
        if any(_has_nodes(meta_graph.graph_def) for meta_graph in meta_graphs):
            return kind, meta_graphs
        if without_nodes is None and _is_empty_model(message, meta_graphs):
            without_nodes = kind, meta_graphs
    return without_nodes


def _readings(
    data: bytes,
) -> Iterator[tuple[ModelKind, Message, Sequence[MetaGraphDef]]]:
    wrapper = MetaGraphDef()
    if _parses(wrapper.graph_def, data):
        yield "GraphDef", wrapper.graph_def, [wrapper]
    wrapper = MetaGraphDef()
    if _parses(wrapper, data):
        yield "MetaGraphDef", wrapper, [wrapper]
    saved_model = SavedModel()
    if _parses(saved_model, data):
        yield "SavedModel", saved_model, saved_model.meta_graphs


def _parses(message: Message, data: bytes) -> bool:
    try:
        message.ParseFromString(data)
    except (DecodeError, UnicodeDecodeError):
        return False
    return True


def _has_nodes(graph: GraphDef) -> bool:
    return any(_TYPE_NAME.fullmatch(node.op) for node in graph.node) or any(
        _TYPE_NAME.fullmatch(function.signature.name)
        for function in graph.library.function
    )


def _is_empty_model(message: Message, meta_graphs: Sequence[MetaGraphDef]) -> bool:
    """Whether this reading has graphs, all empty, and accounts for every byte."""
    if not meta_graphs or not all(each.HasField("graph_def") for each in meta_graphs):
        return False
    if any(m.graph_def.node or m.graph_def.library.function for m in meta_graphs):
        return False
    size = message.ByteSize()
    message.DiscardUnknownFields()
    return message.ByteSize() == size


def _first_field(data: bytes) -> str | None:
    match = _FIRST_FIELD.match(data)
    return match[1].decode() if match else None
