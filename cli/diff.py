"""`opsmith diff`."""

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.models import PackageOption, SampleOption, TagOption, opened
from opsmith.cli.registries import locate, op_defs, title
from opsmith.cli.terminal import JsonOption, count, print_json, say
from opsmith.errors import OpsmithError, OpsmithValueError

if TYPE_CHECKING:
    from opsmith.compat.diff import Change, RegistryDiff


def diff(
    old: Annotated[
        Path,
        typer.Argument(help="A registry folder, an OpList, an op library or a model."),
    ],
    new: Annotated[
        Path | None,
        typer.Argument(help="Another. For a registry, the default is the bundled one."),
    ] = None,
    sample: SampleOption = None,
    package: PackageOption = None,
    tag: TagOption = None,
    as_json: JsonOption = False,
) -> None:
    """Compare two registries' ops, or two models' signatures, ops, weights and outputs."""
    if _is_model(old):
        from opsmith.cli.model_diff import print_model_diff
        from opsmith.models.comparing import diff_models

        if new is None:
            raise OpsmithValueError(
                f"{old} is a model, so name another to compare it with"
            )
        models = [opened(path, tag, package) for path in (old, new)]
        print_model_diff(diff_models(models[0], models[1], sample or ()), as_json)
    elif sample or package or tag:
        raise OpsmithValueError(
            f"--sample, --package and --tag are for models, and {old} is none"
        )
    else:
        _diff_registries(locate(old), new and locate(new), as_json)


def _is_model(path: Path) -> bool:
    from opsmith.protos.model_files import read_model

    try:
        return any(each.graph_def.node for each in read_model(path).meta_graphs)
    except OpsmithError:
        return False


def _diff_registries(old: Path, new: Path | None, as_json: bool) -> None:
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
