"""Prints what `opsmith diff` finds between two models."""

import math
from collections.abc import Sequence

from opsmith.cli.terminal import count, print_json, print_table, say
from opsmith.models.comparing import Gap, ModelDiff

_MOST_ROWS = 20


def print_model_diff(found: ModelDiff, as_json: bool) -> None:
    if as_json:
        gaps = {
            name: getattr(found, name) for name in ("signatures", "weights", "outputs")
        }
        ops = {name: {"old": old, "new": new} for name, (old, new) in found.ops.items()}
        listed = {name: list(map(_as_json, each)) for name, each in gaps.items()}
        return print_json({**listed, "ops": ops, "notes": found.notes})
    _section("Signatures", list(map(_row, found.signatures)))
    counts = [[name, f"{old:,} -> {new:,}"] for name, (old, new) in found.ops.items()]
    _section("Ops", counts, len(counts))
    by_size = sorted(found.weights, key=lambda gap: -(gap.difference or 0))
    _section("Weights", list(map(_row, by_size)))
    _section("Outputs", list(map(_row, found.outputs)))
    for note in found.notes:
        say(note[0].upper() + note[1:])
    changed = [x for x in found.outputs if x.difference != 0 or x.old != x.new]
    parts = [
        count(len(each), noun)
        for each, noun in [
            (found.signatures, "signature tensor"),
            (found.ops, "op type"),
            (found.weights, "weight"),
            (changed, "output"),
        ]
        if each
    ]
    say(f"Differences: {', '.join(parts)}" if parts else "No differences found")


def _section(title: str, rows: Sequence[Sequence[str]], most: int = _MOST_ROWS) -> None:
    if rows:
        say(title)
        print_table(rows[:most], "  ")
        if len(rows) > most:
            say(f"  and {len(rows) - most:,} more (--json has all)")
        say()


def _row(gap: Gap) -> list[str]:
    if gap.old is None or gap.new is None:
        return [gap.name, gap.old or gap.new or "", "removed" if gap.old else "added"]
    layout = gap.old if gap.old == gap.new else f"{gap.old} -> {gap.new}"
    if gap.difference is None:
        return [gap.name, layout, ""]
    return [
        gap.name,
        layout,
        f"differs by {gap.difference:.3g}" if gap.difference else "equal",
    ]


def _as_json(gap: Gap) -> dict[str, object]:
    is_infinite = gap.difference is not None and math.isinf(gap.difference)
    return gap._asdict() | ({"difference": "inf"} if is_infinite else {})
