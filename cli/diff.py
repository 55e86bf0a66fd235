"""`opsmith diff`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import op_defs, title
from opsmith.cli.terminal import JsonOption, count, print_json, say

if TYPE_CHECKING:
    from opsmith.compat.diff import Change, RegistryDiff


def diff(
    old: Annotated[
        Path, typer.Argument(help="A registry folder, an OpList or an op library.")
    ],
    new: Annotated[
        Path | None,
        typer.Argument(help="Another. The default is the bundled registry."),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List the ops that differ, and what each change breaks."""
    from opsmith.compat.diff import diff_registries
    from opsmith.generator.sources import read_sources

    new_paths = [new] if new else []
    before, after = read_sources([old]), read_sources(new_paths)
    found = diff_registries(op_defs(before), op_defs(after), before.graph_def_version)
    if as_json:
        releases = {"old_release": before.release, "new_release": after.release}
        print_json(releases | asdict(found))
    else:
        _print_sections(found)
        say(f"{title(before, [old])} -> {title(after, new_paths)}: {_summary(found)}")


def _print_sections(found: "RegistryDiff") -> None:
    if found.added:
        say("Added")
        say(textwrap.indent(textwrap.fill(", ".join(found.added), 86), "  ") + "\n")
    if found.removed:
        say("Removed")
        for name, change in found.removed.items():
            say(f"  {name}{_verdict(change)}")
        say()
    if found.changed:
        say("Changed")
        for name, changes in found.changed.items():
            for change in changes:
                say(f"  {name}: {change.description}{_verdict(change)}")
        say()


def _verdict(change: "Change") -> str:
    broken = ["graphs"] * change.breaks_graph + ["callers"] * change.breaks_caller
    return f"  [breaks {' and '.join(broken)}]" if broken else ""


def _summary(found: "RegistryDiff") -> str:
    changes = [*found.removed.values()]
    changes += [change for each in found.changed.values() for change in each]
    if not changes and not found.added:
        return "no differences"
    return (
        f"{count(len(found.added), 'op')} added, {len(found.removed):,} removed, "
        f"{len(found.changed):,} changed\n"
        f"Breaking changes: {sum(c.breaks_graph for c in changes):,} for graphs, "
        f"{sum(c.breaks_caller for c in changes):,} for callers"
    )
