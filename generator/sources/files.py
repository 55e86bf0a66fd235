"""Reads one path: a registry folder, an OpList or an op library."""

import os
import re
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet

from opsmith.engine.probing import probe_library
from opsmith.errors import FileError
from opsmith.files.reading import read_bytes
from opsmith.generator.sources.bundled import (
    BUNDLED_REGISTRY,
    GROUPS,
    MESSAGES,
    RAW_OPS,
)
from opsmith.generator.sources.catalog import Catalog, SourceOp, check_op_count
from opsmith.protos.file_kinds import LIBRARY_MAGIC, describe
from opsmith.protos.messages import OpList
from opsmith.protos.model_files import SAVED_MODEL_FILES
from opsmith.protos.parsing import parse_message, read_message
from opsmith.protos.registry_folder import (
    BINARY_OPS,
    MANIFEST,
    MAX_REGISTRY_BYTES,
    TEXT_OPS,
    check_data_files,
    read_json_object,
    read_registry_folder,
)

_ANY_SOURCE = "a registry folder, an OpList or an op library"
_GROUP_NAME = re.compile(r"[a-z][a-z0-9_]{0,63}")


def read_source(path: Path) -> Catalog:
    if os.path.isdir(path):
        return _read_folder(path)
    if _is_library(path):
        library = Path(os.path.abspath(path))
        op_list = probe_library(path)
        _check_ops(op_list, str(path))
        return Catalog(
            tuple(SourceOp(op, str(path), library=library) for op in op_list.op)
        )
    return _read_op_list(path)


def _is_library(path: Path) -> bool:
    if not os.path.isfile(path):  # what is read from a pipe is gone
        return False
    try:
        with path.open("rb") as file:
            return file.read(4) in LIBRARY_MAGIC
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None


def _read_op_list(path: Path) -> Catalog:
    data = read_bytes(path, MAX_REGISTRY_BYTES)
    found = describe(data)
    if found not in (None, "an OpList"):
        hint = "; give it to --api-defs" if found == "an ApiDef file" else ""
        raise FileError(f"{path}: this is {found}, not {_ANY_SOURCE}{hint}")
    op_list = parse_message(data, OpList, path)
    _check_ops(op_list, str(path))
    return Catalog(_source_ops(op_list, str(path), BUNDLED_REGISTRY, {}))


def _read_folder(folder: Path) -> Catalog:
    check_data_files(folder)
    if not os.path.exists(folder / MANIFEST):
        if any(os.path.exists(folder / name) for name in SAVED_MODEL_FILES):
            raise FileError(f"{folder}: this is a SavedModel, not {_ANY_SOURCE}")
        raise FileError(
            f"{folder}: not a registry folder: it has no {MANIFEST}; "
            "`opsmith registry pull` makes one"
        )
    registry = read_registry_folder(folder)
    origin = str(folder / (TEXT_OPS if (folder / TEXT_OPS).exists() else BINARY_OPS))
    _check_ops(registry.op_list, origin)
    libraries = {
        name: Path(os.path.normpath(folder.resolve() / library))
        for library, names in registry.libraries.items()
        for name in names
    }
    ops = _source_ops(registry.op_list, origin, folder, libraries)
    dtypes = _read_dtypes(folder / MESSAGES) if (folder / MESSAGES).exists() else None
    return Catalog(ops, registry.release, registry.graph_def_version, dtypes=dtypes)


def _source_ops(
    op_list: OpList, origin: str, folder: Path, libraries: dict[str, Path]
) -> tuple[SourceOp, ...]:
    """What `folder` does not say of an op, the bundled registry may."""
    groups_file, raw_ops_file = (
        (folder if (folder / name).exists() else BUNDLED_REGISTRY) / name
        for name in (GROUPS, RAW_OPS)
    )
    groups = read_groups(groups_file)
    raw_ops = set(
        _names(read_json_object(raw_ops_file).get("ops"), raw_ops_file, "ops")
    )
    return tuple(
        SourceOp(
            op,
            origin,
            groups.get(op.name),
            library=libraries.get(op.name),
            in_raw_ops=op.name in raw_ops,
        )
        for op in op_list.op
    )


def _names(value: object, path: Path, key: str) -> list[str]:
    if not isinstance(value, list) or not all(type(name) is str for name in value):
        raise FileError(f"{path}: {key!r} must be a list of op names")
    return value


def _read_dtypes(path: Path) -> frozenset[int] | None:
    for file in read_message(path, FileDescriptorSet).file:
        for enum in file.enum_type:
            if (file.package, enum.name) == ("tensorflow", "DataType"):
                return frozenset(value.number for value in enum.value)
    return None


def _check_ops(op_list: OpList, origin: str) -> None:
    if not op_list.op:
        raise FileError(f"{origin}: it defines no ops")
    check_op_count(len(op_list.op), origin)
    for position, op in enumerate(op_list.op, 1):
        if not op.name:
            raise FileError(f"{origin}: op number {position} has no name")


def read_groups(path: Path) -> dict[str, str]:
    """The group of each op, from a file that lists the ops of each group."""
    groups: dict[str, str] = {}
    for group, names in read_json_object(path).items():
        if not _GROUP_NAME.fullmatch(group):
            raise FileError(
                f"{path}: the group {group[:80]!r} must be named like a module: up "
                "to 64 small letters, digits and underscores, a letter first"
            )
        for name in _names(names, path, group):
            if groups.setdefault(name, group) != group:
                raise FileError(
                    f"{path}: op {name} is in both {groups[name]!r} and {group!r}"
                )
    return groups
