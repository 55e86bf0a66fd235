"""`opsmith generate`."""

import enum
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import RegistryOption
from opsmith.cli.terminal import count, progress_bar, say
from opsmith.files.packages import find_package, is_import_name

if TYPE_CHECKING:
    from opsmith.generator.pipeline import Report

_NAMES_SHOWN = 6


class Target(enum.StrEnum):
    opsmith = enum.auto()
    tensorflow = enum.auto()


def generate(
    registry: RegistryOption = None,
    target: Annotated[
        Target,
        typer.Option(
            help="Write classes for opsmith's graphs, or functions on tf.Tensors."
        ),
    ] = Target.opsmith,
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
        Path,
        typer.Option(
            metavar="DIR", help="The package to write: its folder, or its dotted name."
        ),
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
    """Write a Python package with a typed class or function for each op."""
    from opsmith.generator import pipeline
    from opsmith.generator.sources import read_sources

    out = _folder_of(out)
    catalog = read_sources(
        registry or [], from_tensorflow=from_tensorflow, api_defs=api_defs or []
    )
    with progress_bar() as progress:
        report = pipeline.generate(
            catalog,
            out,
            target=target.value,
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


def _folder_of(out: Path) -> Path:
    """`a.b` is `a/b` if `a` is a package here, or if `a.b` was generated before."""
    from opsmith.generator.stamps import STAMPS

    parent, _, name = str(out).rpartition(".")
    if os.path.lexists(out) or not parent or not is_import_name(str(out)):
        return out
    if (found := find_package(str(out))) and Path(found, STAMPS).exists():
        return Path(found)
    # Nothing new is written into another's package, such as one in site-packages.
    if (found := find_package(parent)) and Path(found, "__init__.py").exists():
        here = Path(found).resolve().is_relative_to(Path.cwd())
        if here and not Path(found).resolve().is_relative_to(sys.prefix):
            return Path(found, name)
    return out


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
    if "." in (name := out.resolve().name) or not is_import_name(name):
        say(f"{out}: rename the folder before use, as `import {name}` is not Python")
