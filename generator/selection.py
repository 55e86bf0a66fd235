"""Decides which ops get a class, and records why each of the others does not."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from opsmith.errors import OpsmithLookupError, OpsmithValueError
from opsmith.generator.sources import Catalog, SourceOp
from opsmith.protos.familiar_names import did_you_mean_op
from opsmith.protos.messages import ApiDef

INTERNAL = "internal to TensorFlow (the name starts with _)"
NOT_INCLUDED = "not matched by --only"
EXCLUDED = "matched by --exclude"
SKIPPED = "marked SKIP by an ApiDef"


@dataclass(frozen=True)
class Selection:
    ops: tuple[SourceOp, ...]
    left_out: dict[str, list[str]]
    """The names of the other ops, by reason."""


def select(
    catalog: Catalog,
    only: Sequence[str] = (),
    exclude: Sequence[str] = (),
    out_of_reach: Mapping[str, str] | None = None,
) -> Selection:
    """`out_of_reach` gives the reason for each op that the target cannot offer."""
    names = [source.op_def.name for source in catalog.ops]
    included = _matches(names, only, "--only") if only else set(names)
    excluded = _matches(names, exclude, "--exclude")
    ops = []
    left_out: dict[str, list[str]] = {}
    for name, source in zip(names, catalog.ops, strict=True):
        if name.startswith("_"):
            reason = INTERNAL
        elif name not in included:
            reason = NOT_INCLUDED
        elif name in excluded:
            reason = EXCLUDED
        elif source.api_def is not None and source.api_def.visibility == ApiDef.SKIP:
            reason = SKIPPED
        elif out_of_reach and name in out_of_reach:
            reason = out_of_reach[name]
        else:
            ops.append(source)
            continue
        left_out.setdefault(reason, []).append(name)
    if not ops:
        counts = "; ".join(f"{len(each)} {why}" for why, each in left_out.items())
        raise OpsmithValueError(f"no op is left to generate: {counts or 'none given'}")
    return Selection(tuple(ops), left_out)


def _matches(names: list[str], options: Sequence[str], flag: str) -> set[str]:
    found: set[str] = set()
    for pattern in (part.strip() for option in options for part in option.split(",")):
        matches = [name for name in names if fnmatch.fnmatchcase(name, pattern)]
        if not matches:
            hint = did_you_mean_op(pattern, names, str)
            raise OpsmithLookupError(f"{flag} {pattern!r} matches no op{hint}")
        found.update(matches)
    return found
