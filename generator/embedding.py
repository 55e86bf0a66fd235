"""The data files that make a generated package a registry too, and reading them."""

import json
import os
from collections.abc import Sequence
from pathlib import Path

from opsmith.errors import FileError
from opsmith.generator.model import PackageModel
from opsmith.generator.modelling import build_model
from opsmith.generator.selection import select
from opsmith.generator.sources import Catalog, SourceOp
from opsmith.protos import registry_folder
from opsmith.protos.messages import ApiDef, ApiDefs, OpList
from opsmith.protos.op_defs import without_prose
from opsmith.protos.parsing import read_message

API_DEFS = "api_defs.pb"
DEFAULT_TARGET = "opsmith"


def library_paths(catalog: Catalog, folder: Path) -> dict[str, list[str]]:
    """The names of each op library's ops, by its path from the package."""
    libraries: dict[str, list[str]] = {}
    for source in catalog.ops:
        if source.library is not None:
            path = os.path.relpath(source.library.resolve(), folder.resolve())
            libraries.setdefault(Path(path).as_posix(), []).append(source.op_def.name)
    return libraries


def data_files(
    catalog: Catalog, chosen: Sequence[SourceOp], folder: Path, target: str
) -> dict[str, bytes]:
    """Every op of the catalog is embedded, so that graphs with any of them load."""
    manifest = {
        "format": registry_folder.FORMAT,
        "release": catalog.release,
        "graph_def_version": catalog.graph_def_version,
        "libraries": library_paths(catalog, folder),
    }
    if target != DEFAULT_TARGET:
        manifest["target"] = target
    files = {
        registry_folder.MANIFEST: json.dumps(manifest, indent=2).encode() + b"\n",
        registry_folder.BINARY_OPS: _encode_op_defs(catalog),
    }
    if api_defs := _encode_api_defs(catalog, chosen):
        files[API_DEFS] = api_defs
    return files


def model_of_package(folder: Path) -> PackageModel:
    """The names, parameters and defaults of a generated package's classes.

    Prose and groups are not stored, so `module` and the docs say nothing.
    """
    if target := registry_folder.read_manifest(folder).get("target"):
        raise FileError(
            f"{folder}: it was generated with --target {target!s:.40}, so it has no "
            "classes; give a package of the default target"
        )
    registry = registry_folder.read_registry_folder(folder)
    api_defs = {}
    if (folder / API_DEFS).exists():
        stored = read_message(folder / API_DEFS, ApiDefs)
        api_defs = {api_def.graph_op_name: api_def for api_def in stored.op}
    sources = tuple(
        SourceOp(op_def, str(folder), None, api_defs.get(op_def.name), None)
        for op_def in registry.op_list.op
    )
    catalog = Catalog(sources, registry.release, registry.graph_def_version)
    return build_model(catalog, select(catalog).ops)


def _encode_op_defs(catalog: Catalog) -> bytes:
    names = {source.op_def.name for source in catalog.ops}
    op_list = OpList(op=[without_prose(each.op_def, names) for each in catalog.ops])
    return op_list.SerializeToString(deterministic=True)


def _encode_api_defs(catalog: Catalog, chosen: Sequence[SourceOp]) -> bytes:
    """What shaped the classes besides their OpDefs. An op with no class is SKIP."""
    names = {source.op_def.name for source in chosen}
    api_defs = ApiDefs()
    for source in catalog.ops:
        name = source.op_def.name
        if name in names and source.api_def is not None:
            api_def = api_defs.op.add()
            api_def.CopyFrom(source.api_def)
            api_def.graph_op_name = name
            api_def.summary = api_def.description = ""
            api_def.description_prefix = api_def.description_suffix = ""
            for entries in api_def.in_arg, api_def.out_arg, api_def.attr:
                for entry in entries:
                    entry.description = ""
        elif name not in names and not name.startswith("_"):
            api_defs.op.add(graph_op_name=name, visibility=ApiDef.SKIP)
    return api_defs.SerializeToString(deterministic=True)
