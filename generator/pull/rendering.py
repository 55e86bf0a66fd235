"""Turns a wheel into the files of a registry folder: facts only, in a fixed order."""

import io
import json
from collections import defaultdict
from collections.abc import Iterator, Sequence

from google.protobuf import text_format

from opsmith.engine.probing import Wheel
from opsmith.generator.pull.descriptors import extract_descriptors
from opsmith.generator.sources.bundled import GROUPS, MESSAGES, RAW_OPS
from opsmith.generator.sources.groups import group_of
from opsmith.generator.sources.wrappers import find_raw_ops, find_wrappers
from opsmith.protos.messages import OpDef, OpList
from opsmith.protos.op_defs import without_prose
from opsmith.protos.registry_folder import (
    BINARY_OPS,
    FORMAT,
    MANIFEST,
    TEXT_OPS,
    digest_of,
)


def render_registry(wheel: Wheel) -> dict[str, bytes]:
    by_name = {op.name: op for op in wheel.op_list.op}
    ops = [without_prose(by_name[name], by_name) for name in sorted(by_name)]
    for op in ops:
        op.DiscardUnknownFields()  # the text form cannot hold them
    text = "".join(_op_lines(ops)).encode()
    binary = OpList(op=ops).SerializeToString(deterministic=True)
    wrappers = find_wrappers(wheel.folder)
    groups = defaultdict(list)
    for op in ops:
        if group := group_of(op.name, wrappers.get(op.name)):
            groups[group].append(op.name)
    manifest = {
        "format": FORMAT,
        "release": wheel.release,
        "graph_def_version": wheel.graph_def_version,
        "digest": digest_of(text, binary),
    }
    return {
        MANIFEST: _json(manifest),
        TEXT_OPS: text,
        BINARY_OPS: binary,
        GROUPS: _json(dict(sorted(groups.items()))),
        RAW_OPS: _json({"ops": sorted(find_raw_ops(wheel.folder) & by_name.keys())}),
        MESSAGES: extract_descriptors(wheel.folder).SerializeToString(),
    }


def _json(value: object) -> bytes:
    return f"{json.dumps(value, indent=2)}\n".encode()


def _op_lines(ops: Sequence[OpDef]) -> Iterator[str]:
    """A text OpList with one line for each argument and attr, to read well in diffs."""
    for op in ops:
        yield "op {\n"
        for field, value in op.ListFields():
            is_list = isinstance(value, Sequence) and not isinstance(value, str)
            for item in value if is_list else [value]:
                line = io.StringIO()
                text_format.PrintField(
                    field,
                    item,
                    line,
                    as_one_line=True,
                    use_short_repeated_primitives=True,
                )
                yield f"  {line.getvalue().rstrip()}\n"
        yield "}\n"
