"""The arguments of the commands that read a model."""

from pathlib import Path
from typing import Annotated

import typer

ModelArgument = Annotated[
    Path, typer.Argument(help="A GraphDef, a MetaGraphDef or a SavedModel.")
]
TagOption = Annotated[
    list[str] | None,
    typer.Option(help="Take the meta graph with these tags. May be repeated."),
]
PackageOption = Annotated[
    list[str] | None,
    typer.Option(
        help="A generated package with custom ops: its folder, or the name that "
        "imports it. May be repeated."
    ),
]
