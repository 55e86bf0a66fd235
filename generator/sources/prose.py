"""Gives a stock op that has no prose of its own the prose of the bundled registry."""

import functools
import re
from dataclasses import replace

from opsmith.generator.sources.api_defs import read_api_defs
from opsmith.generator.sources.bundled import BUNDLED_REGISTRY, GROUPS, PROSE
from opsmith.generator.sources.catalog import SourceOp
from opsmith.generator.sources.files import read_groups
from opsmith.protos.messages import ApiDef, OpDef
from opsmith.protos.parsing import copy_of

# The example is the end of a description, from its first prompt on.
_EXAMPLE = re.compile(r"^>>> .*|\Z", re.M | re.S)


def with_bundled_prose(source: SourceOp) -> SourceOp:
    group = _bundled_groups().get(source.op_def.name)
    if group is None or source.library or source.op_def.summary:
        return source
    prose = _prose_of(group).get(source.op_def.name)
    if prose is None:
        return source
    op_def = copy_of(source.op_def)
    op_def.summary = prose.summary
    remarks = _EXAMPLE.sub("", prose.description)
    op_def.description = op_def.description or remarks.strip()
    # The example may not run if the op has other arguments, as in an older release,
    # or if an ApiDef has changed them.
    runs = _describe_arguments(op_def, prose) and source.api_def is None
    example = prose.description.removeprefix(remarks) if runs else ""
    return replace(source, op_def=op_def, example=example)


@functools.cache
def _bundled_groups() -> dict[str, str]:
    return read_groups(BUNDLED_REGISTRY / GROUPS)


@functools.cache
def _prose_of(group: str) -> dict[str, ApiDef]:
    """A release that was just pulled may have groups and ops that have no prose yet."""
    path = BUNDLED_REGISTRY / PROSE / f"{group}.pbtxt"
    api_defs = read_api_defs(path) if path.exists() else ()
    return {api_def.graph_op_name: api_def for api_def in api_defs}


def _describe_arguments(op_def: OpDef, prose: ApiDef) -> bool:
    """Fills in the descriptions, and tells whether each found its argument."""
    all_found = True
    for defined, described in (
        (op_def.input_arg, prose.in_arg),
        (op_def.output_arg, prose.out_arg),
        (op_def.attr, prose.attr),
    ):
        texts = {entry.name: entry.description for entry in described}
        for part in defined:
            text = texts.pop(part.name, "")
            part.description = part.description or text
        all_found &= not texts
    return all_found
