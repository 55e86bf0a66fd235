"""Reads a registry folder. A generated package is one too, with binary OpDefs."""

import json
import os
from typing import NamedTuple

from opsmith.errors import FileError
from opsmith.files.reading import StrPath, decode_text, read_bytes
from opsmith.protos.messages import OpList
from opsmith.protos.parsing import parse_message

FORMAT = 1
MANIFEST = "registry.json"
TEXT_OPS = "ops.pbtxt"
BINARY_OPS = "ops.pb"
MAX_REGISTRY_BYTES = 32 * 2**20


class RegistryFolder(NamedTuple):
    op_list: OpList
    release: str | None
    graph_def_version: int | None
    libraries: dict[str, list[str]]
    """The names of the ops in each op library, by its path from the folder."""


def read_registry_folder(folder: StrPath) -> RegistryFolder:
    manifest = read_manifest(folder)
    path = os.path.join(folder, MANIFEST)
    release = manifest.get("release")
    if release is not None and not isinstance(release, str):
        raise FileError(f'{path}: "release" must be a string, such as "2.16.2"')
    version = manifest.get("graph_def_version")
    if version is not None and not (type(version) is int and 0 <= version < 2**31):
        raise FileError(f'{path}: "graph_def_version" must be a whole number')
    libraries = manifest.get("libraries", {})
    if not isinstance(libraries, dict) or not all(map(_is_names, libraries.values())):
        raise FileError(f'{path}: "libraries" must map each path to a list of ops')
    op_list = _read_ops(folder, manifest.get("digest"))
    return RegistryFolder(op_list, release, version, libraries)


def digest_of(text: bytes, binary: bytes) -> str:
    """The manifest keeps this, to show that the text and binary OpDefs still agree."""
    import hashlib  # It is slow to load, and a generated package never needs it.

    return hashlib.sha256(text + binary).hexdigest()


def _read_ops(folder: StrPath, digest: object) -> OpList:
    """Reads the binary form, which is quicker, unless it may differ from the text."""
    text_path = os.path.join(folder, TEXT_OPS)
    binary_path = os.path.join(folder, BINARY_OPS)
    if not os.path.exists(binary_path):
        text = read_bytes(text_path, MAX_REGISTRY_BYTES)
        return parse_message(text, OpList, text_path)
    binary = read_bytes(binary_path, MAX_REGISTRY_BYTES)
    if os.path.exists(text_path):
        text = read_bytes(text_path, MAX_REGISTRY_BYTES)
        if digest != digest_of(text, binary):
            return parse_message(text, OpList, text_path)
    return parse_message(binary, OpList, binary_path)


def read_manifest(folder: StrPath) -> dict[str, object]:
    path = os.path.join(folder, MANIFEST)
    manifest = read_json_object(path)
    found = manifest.get("format")
    if type(found) is not int:
        raise FileError(f'{path}: not a registry\'s manifest: it has no "format"')
    if found != FORMAT:
        raise FileError(
            f"{path}: this opsmith reads format {FORMAT}, not {found}; upgrade "
            "opsmith, or pull or generate into another folder"
        )
    return manifest


def read_json_object(path: StrPath) -> dict[str, object]:
    text = decode_text(read_bytes(path, MAX_REGISTRY_BYTES), path)
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise FileError(f"{path}:{error.lineno}: not JSON: {error.msg}") from None
    except (RecursionError, ValueError):
        raise FileError(f"{path}: a value is too long or nests too deep") from None
    if not isinstance(value, dict):
        raise FileError(f"{path}: expected a JSON object")
    return value


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(name, str) for name in value)
