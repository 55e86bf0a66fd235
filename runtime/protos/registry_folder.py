"""Reads a registry folder. A generated package is one too, with binary OpDefs."""

import json
import os
from typing import NamedTuple

from opsmith.errors import FileError
from opsmith.protos.messages import OpList
from opsmith.protos.parsing import StrPath, decode_text, read_bytes, read_message

FORMAT = 1
MANIFEST = "registry.json"
TEXT_OPS = "ops.pbtxt"
BINARY_OPS = "ops.pb"


class RegistryFolder(NamedTuple):
    op_list: OpList
    release: str | None
    graph_def_version: int | None
    libraries: dict[str, list[str]]
    """The names of the ops in each op library, by its path from the folder."""


def read_registry_folder(folder: StrPath) -> RegistryFolder:
    path = os.path.join(folder, MANIFEST)
    try:
        manifest = json.loads(decode_text(read_bytes(path), path))
    except json.JSONDecodeError as error:
        raise FileError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    if not isinstance(manifest, dict) or manifest.get("format") != FORMAT:
        raise FileError(f"{path}: not a registry of format {FORMAT}; upgrade opsmith")
    text = os.path.join(folder, TEXT_OPS)
    ops = text if os.path.exists(text) else os.path.join(folder, BINARY_OPS)
    return RegistryFolder(
        read_message(ops, OpList),
        manifest.get("release"),
        manifest.get("graph_def_version"),
        manifest.get("libraries", {}),
    )
