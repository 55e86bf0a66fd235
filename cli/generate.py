"""`opsmith generate`."""

import keyword
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import RegistryOption
from opsmith.cli.terminal import count, progress_bar, say

if TYPE_CHECKING:
    from opsmith.generator.pipeline import Report

_NAMES_SHOWN = 6


def generate(
    registry: RegistryOption = None,
    from_tensorflow: Annotated[
        bool,
        typer.Option(
            "--from-tensorflow",
            help="Read the installed TensorFlow, with its prose as docstrings.",
        ),
    ] = False,
    api_defs: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="DIR",
            help="Apply the ApiDef files in DIR. May be repeated; a later one wins.",
        ),
    ] = None,
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OPS",
            help="Generate just these op names or globs. May be repeated.",
        ),
    ] = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="OPS", help="Leave out these op names or globs. May be repeated."
        ),
    ] = None,
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The package folder to write.")
    ] = Path("generated"),
    check: Annotated[
        bool,
        typer.Option("--check", help="Write nothing, and exit 1 if a file differs."),
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Discard edits made to generated files.")
    ] = False,
    verbose: Annotated[
        bool, typer.Option("--verbose", help="Name every op that is left out.")
    ] = False,
) -> None:
    """Write a Python package with a typed class for each op."""
    from opsmith.generator import pipeline
    from opsmith.generator.sources import read_sources

    catalog = read_sources(
        registry or [], from_tensorflow=from_tensorflow, api_defs=api_defs or []
    )
    with progress_bar() as progress:
        report = pipeline.generate(
            catalog,
            out,
            only=only or [],
            exclude=exclude or [],
            check=check,
            force=force,
            progress=progress,
        )
    if check and report.differences:
        for name, how in report.differences.items():
            say(f"{out / name}: {how}")
        say(f"{out}: differs in {count(len(report.differences), 'file')}")
        raise typer.Exit(1)
    _print_summary(out, report, catalog.unused_api_defs, verbose)


def _print_summary(
    out: Path, report: "Report", unused_api_defs: Sequence[str], verbose: bool
) -> None:
    def listed(names: Sequence[str]) -> str:
        if verbose or len(names) <= _NAMES_SHOWN:
            return ", ".join(names)
        return f"{', '.join(names[:3])}, ... (--verbose names all)"

    changed = len(report.differences)
    outcome = f"{count(changed, 'file')} changed" if changed else "up to date"
    ops, modules = count(report.classes, "op"), count(report.modules, "module")
    say(f"{out}: {ops} in {modules}; {outcome}")
    for reason, names in report.left_out.items():
        say(f"Left out {count(len(names), 'op')}, {reason}: {listed(names)}")
    if unused_api_defs:
        ignored = count(len(unused_api_defs), "ApiDef")
        say(f"Ignored {ignored} with no such op: {listed(unused_api_defs)}")
    for note in report.notes:
        say(note)
    if not (name := out.resolve().name).isidentifier() or keyword.iskeyword(name):
        say(f"{out}: rename the folder before use, as `import {name}` is not Python")
