"""Reads ApiDef files, and merges them as TensorFlow does: the later one wins."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer

from opsmith.errors import FileError
from opsmith.files.reading import decode_text, read_bytes
from opsmith.generator.sources.catalog import Catalog, SourceOp
from opsmith.protos.file_kinds import describe
from opsmith.protos.messages import ApiDef, ApiDefs, OpDef
from opsmith.protos.parsing import is_text, parse_message, parse_text
from opsmith.protos.registry_folder import MAX_REGISTRY_BYTES

Part = TypeVar("Part", ApiDef.Arg, ApiDef.Attr)

_SUFFIXES = (".pbtxt", ".txtpb", ".textproto", ".txt")
_HEREDOC = re.compile(r"""([^:#"']*:)\s*<<(\w+)\s*""")


def attach_api_defs(catalog: Catalog, paths: Sequence[Path]) -> Catalog:
    """Each path is an ApiDef file, or a folder of them."""
    found: dict[str, list[tuple[Path, ApiDef]]] = defaultdict(list)
    for path in paths:
        for file in _files_in(path) if os.path.isdir(path) else [path]:
            for api_def in read_api_defs(file):
                found[api_def.graph_op_name].append((file, api_def))
    ops = tuple(_attach(op, found.pop(op.op_def.name, [])) for op in catalog.ops)
    return replace(catalog, ops=ops, unused_api_defs=tuple(sorted(found)))


def read_api_defs(path: Path) -> Sequence[ApiDef]:
    data = read_bytes(path, MAX_REGISTRY_BYTES)
    if is_text(data):
        found = describe(data)
        if found not in (None, "an ApiDef file", "an OpList"):
            raise FileError(f"{path}: this is {found}, not an ApiDef file")
        text = _quote_heredocs(decode_text(data, path), path)
        api_defs = parse_text(text, ApiDefs, path).op
    else:
        api_defs = parse_message(data, ApiDefs, path).op
    for position, api_def in enumerate(api_defs, 1):
        if not api_def.graph_op_name:
            raise FileError(f"{path}: ApiDef number {position} has no graph_op_name")
    return api_defs


def _files_in(folder: Path) -> list[Path]:
    try:
        entries = sorted(e for e in folder.iterdir() if not e.name.startswith("."))
    except OSError as error:
        raise FileError(f"{folder}: {error.strerror}") from None
    files = [entry for entry in entries if _is_api_def_name(entry.name.lower())]
    if not files:
        inside = [str(entry) for entry in entries if entry.is_dir()]
        hint = f"; did you mean {' or '.join(inside[:3])}?" if inside else ""
        raise FileError(f"{folder}: the folder has no ApiDef files (*.pbtxt){hint}")
    return files


def _is_api_def_name(name: str) -> bool:
    if name.endswith(".txt"):  # not README.txt
        return name.startswith("api_def")
    return name.endswith(_SUFFIXES)


def _quote_heredocs(text: str, path: Path) -> str:
    """Turns each `field: <<END ... END` into a string, keeping the line numbers."""
    result = []
    lines = enumerate(re.split(r"\r\n|\r|\n", text), 1)
    for number, line in lines:
        opening = _HEREDOC.fullmatch(line)
        if opening is None:
            result.append(line)
            continue
        field, marker = opening.groups()
        ending = re.compile(rf"{marker}(\s*(?:[,;}}#].*)?)")
        body = []
        for _, inner in lines:
            if closing := ending.fullmatch(inner):
                break
            body.append(inner)
        else:
            raise FileError(
                f"{path}:{number}: the text that <<{marker} opens is never closed; "
                f"{marker} must stand at the start of a line"
            )
        quoted = json.dumps("\n".join(body), ensure_ascii=False)
        result += [f"{field} {quoted}", *[""] * len(body), closing[1]]
    return "\n".join(result)


def _attach(op: SourceOp, layers: Sequence[tuple[Path, ApiDef]]) -> SourceOp:
    if not layers:
        return op
    merged = ApiDef(graph_op_name=op.op_def.name)
    for file, api_def in layers:
        _check_names(api_def, op.op_def, f"{file}: op {op.op_def.name}")
        _merge_into(merged, api_def, op.op_def)
    origin = ", ".join(dict.fromkeys(str(file) for file, _ in layers))
    return replace(op, api_def=merged, api_def_origin=origin)


def _check_names(api_def: ApiDef, op_def: OpDef, place: str) -> None:
    for kind, described, defined in (
        ("input", api_def.in_arg, op_def.input_arg),
        ("output", api_def.out_arg, op_def.output_arg),
        ("attr", api_def.attr, op_def.attr),
    ):
        names = [part.name for part in defined]
        for part in described:
            if part.name not in names:
                raise FileError(
                    f"{place}: it has no {kind} {part.name!r}; "
                    f"its {kind}s are: {', '.join(names) or 'none'}"
                )
    inputs = [argument.name for argument in op_def.input_arg]
    if api_def.arg_order and sorted(api_def.arg_order) != sorted(inputs):
        raise FileError(
            f"{place}: arg_order must name each input once: {', '.join(inputs)}"
        )


def _merge_into(merged: ApiDef, layer: ApiDef, op_def: OpDef) -> None:
    merged.visibility = layer.visibility or merged.visibility
    merged.summary = layer.summary or merged.summary
    merged.deprecation_message = layer.deprecation_message or merged.deprecation_message
    merged.deprecation_version = layer.deprecation_version or merged.deprecation_version
    merged.description = layer.description or merged.description
    if layer.description_prefix or layer.description_suffix:
        middle = merged.description or op_def.description
        pieces = layer.description_prefix, middle, layer.description_suffix
        merged.description = "\n".join(filter(None, pieces))
    if layer.endpoint:
        del merged.endpoint[:]
        merged.endpoint.extend(layer.endpoint)
    if layer.arg_order:
        merged.arg_order[:] = layer.arg_order
    _merge_parts(merged.in_arg, layer.in_arg)
    _merge_parts(merged.out_arg, layer.out_arg)
    _merge_parts(merged.attr, layer.attr)


def _merge_parts(
    merged: "RepeatedCompositeFieldContainer[Part]", layer: Iterable[Part]
) -> None:
    for part in layer:
        target = next((old for old in merged if old.name == part.name), None)
        if target is None:
            target = merged.add()
        for field, _ in part.ListFields():  # a default replaces; it does not extend
            target.ClearField(field.name)
        target.MergeFrom(part)
