"""What the registry commands share: their option, and reading what it names."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.files.packages import path_or_package

if TYPE_CHECKING:
    from opsmith.generator.sources import Catalog
    from opsmith.protos.messages import OpDef


def locate(path: Path) -> Path:
    """A registry may be a generated package, and so be given by its dotted name."""
    return Path(path_or_package(path))


def locate_each(paths: list[Path] | None) -> list[Path]:
    return [locate(path) for path in paths or ()]


RegistryOption = Annotated[
    list[Path] | None,
    typer.Option(
        "--registry",
        metavar="PATH",
        callback=locate_each,
        help="A registry folder, an OpList, an op library, or a generated package's "
        "folder or dotted name. May be repeated. The default is the bundled registry.",
    ),
]


def op_defs(catalog: "Catalog") -> "dict[str, OpDef]":
    return {op.op_def.name: op.op_def for op in catalog.ops}


def read_release(paths: Sequence[Path]) -> "Catalog":
    """The release that `--registry` names. Op libraries add to the bundled one."""
    from opsmith.generator.sources import read_sources
    from opsmith.generator.sources.catalog import merge_catalogs

    catalog = read_sources(paths)
    if all(op.library for op in catalog.ops):
        return merge_catalogs([catalog, read_sources([])])
    return catalog


def title(catalog: "Catalog", paths: Sequence[Path]) -> str:
    """What to call a registry in a report."""
    if catalog.release:
        return f"TensorFlow {catalog.release}"
    return " and ".join(map(str, paths))
