"""Reads and writes a GraphDef, a MetaGraphDef or a SavedModel, in text or binary form."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from google.protobuf import text_format
from google.protobuf.message import Message

from opsmith.errors import FileError, OpsmithLookupError
from opsmith.files.drafts import write_atomically
from opsmith.files.reading import StrPath, as_path, decode_text, read_bytes
from opsmith.protos.file_kinds import (
    ModelKind,
    describe,
    parse_binary_model,
    text_model_kind,
)
from opsmith.protos.messages import GraphDef, MetaGraphDef, SavedModel
from opsmith.protos.parsing import is_text, parse_text

SAVED_MODEL_FILES = ("saved_model.pb", "saved_model.pbtxt")
_ANY_MODEL = "a GraphDef, a MetaGraphDef or a SavedModel"


@dataclass(frozen=True)
class ModelFile:
    path: str
    """The file that was read: for a SavedModel, the one inside its folder."""
    kind: ModelKind
    meta_graphs: tuple[MetaGraphDef, ...]
    """There is at least one. A bare GraphDef is wrapped in one that has no tags."""

    def select(self, tags: Iterable[str] | None = None) -> MetaGraphDef:
        """The meta graph with exactly these tags or, given none, the only one."""
        if tags is None:
            if len(self.meta_graphs) == 1:
                return self.meta_graphs[0]
            problem = f"there are {len(self.meta_graphs)} meta graphs"
        else:
            wanted = {tags} if isinstance(tags, str) else set(tags)
            for meta_graph in self.meta_graphs:
                if set(meta_graph.meta_info_def.tags) == wanted:
                    return meta_graph
            problem = f"no meta graph has the tags {sorted(wanted)}"
        choices = " or ".join(
            str(sorted(each.meta_info_def.tags)) for each in self.meta_graphs
        )
        raise OpsmithLookupError(f"{self.path}: {problem}; choose the tags {choices}")


def read_model(path: StrPath) -> ModelFile:
    """Reads a model's file, whatever its extension, or a SavedModel's folder."""
    path = as_path(path)
    file = _file_in(path) if os.path.isdir(path) else path
    return parse_model(read_bytes(file), file)


def parse_model(data: bytes, file: str) -> ModelFile:
    """`file` names the data in errors."""
    model = _parse_text_model(data, file) if is_text(data) else parse_binary_model(data)
    if model is None:
        if found := describe(data):
            raise FileError(f"{file}: this is {found}, not {_ANY_MODEL}")
        raise FileError(
            f"{file}: not {_ANY_MODEL}: it is cut short, damaged, nested more than "
            "100 deep, or another kind of file"
        )
    kind, meta_graphs = model
    if not any(meta_graph.HasField("graph_def") for meta_graph in meta_graphs):
        raise FileError(f"{file}: this {kind} holds no graph; is it cut short?")
    return ModelFile(file, kind, tuple(meta_graphs))


def _parse_text_model(
    data: bytes, file: str
) -> tuple[ModelKind, Sequence[MetaGraphDef]] | None:
    text = decode_text(data, file)
    match kind := text_model_kind(data):
        case "GraphDef":
            return kind, [MetaGraphDef(graph_def=parse_text(text, GraphDef, file))]
        case "MetaGraphDef":
            return kind, [parse_text(text, MetaGraphDef, file)]
        case "SavedModel":
            return kind, parse_text(text, SavedModel, file).meta_graphs
    if describe(data) is None:
        parse_text(text, GraphDef, file)  # If this fails, its error names the line.
        raise FileError(f"{file}: it holds no graph, only blank lines or comments")
    return None


def _file_in(folder: str) -> str:
    if file := _saved_model_file(folder):
        return file
    try:
        names = sorted(os.listdir(folder))
    except OSError as error:
        raise FileError(f"{folder}: {error.strerror}") from None
    inside = [
        path
        for path in (os.path.join(folder, name) for name in names)
        if path.endswith((".pb", ".pbtxt", ".meta")) or _saved_model_file(path)
    ]
    hint = f"; did you mean {' or '.join(inside[:3])}?" if inside else ""
    raise FileError(f"{folder}: not a SavedModel: it has no saved_model.pb{hint}")


def _saved_model_file(folder: str) -> str | None:
    paths = (os.path.join(folder, name) for name in SAVED_MODEL_FILES)
    return next(filter(os.path.exists, paths), None)


def write_message(path: StrPath, message: Message) -> None:
    write_atomically({path: encode_message(path, message)})


def encode_message(path: StrPath, message: Message) -> bytes:
    """The text form if `path` ends in `.pbtxt`, else the binary form."""
    data = message.SerializeToString(deterministic=True)
    if as_path(path).lower().endswith(".pbtxt"):
        known = type(message).FromString(data)
        known.DiscardUnknownFields()
        if known.ByteSize() != len(data):
            raise FileError(
                f"{path}: the text form would lose fields that this release does "
                "not know; save it in binary, under another extension"
            )
        data = text_format.MessageToString(message).encode()
    return data
