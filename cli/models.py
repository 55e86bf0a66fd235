"""The arguments of the commands that read a model."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.terminal import warn
from opsmith.errors import OpsmithError, OpsmithLookupError

if TYPE_CHECKING:
    from opsmith.models.opening import Model
    from opsmith.protos.messages import MetaGraphDef, OpDef
    from opsmith.protos.model_files import ModelFile

ModelArgument = Annotated[
    Path, typer.Argument(help="A GraphDef, a MetaGraphDef or a SavedModel.")
]
TagOption = Annotated[
    list[str] | None,
    typer.Option(
        help='Take the meta graph with these tags, or for "" the one with none. '
        "May be repeated."
    ),
]
PackageOption = Annotated[
    list[str] | None,
    typer.Option(
        help="A generated package with custom ops: its folder, or the name that "
        "imports it. May be repeated."
    ),
]
SignatureOption = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Take only what this signature and the model's init op need.",
    ),
]
SampleOption = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=FILE",
        help="Run on this input's .npy file, or on an .npz file of several, and not on "
        "made-up values. May be repeated.",
    ),
]


def opened(path: Path, tags: list[str] | None, packages: list[str] | None) -> "Model":
    from opsmith.models.opening import open_model
    from opsmith.protos.model_files import read_model

    if packages:
        from opsmith.decompiler.packages import Packages

        Packages(packages)  # Reading a package makes its ops known to every graph.
    file = read_model(path)
    return open_model(file, chosen_graph(file, tags))


def shown_network(
    meta_graph: "MetaGraphDef",
    signature: str,
    op_defs: "Mapping[str, OpDef]",
    with_shapes: bool = False,
) -> "MetaGraphDef":
    """A signature's network or, if its nodes make no graph, those nodes as they are."""
    from opsmith.models.networks import network_of
    from opsmith.models.parts import signature_part

    try:
        return network_of(meta_graph, signature, op_defs, with_shapes=with_shapes)
    except OpsmithError as error:
        part = signature_part(meta_graph, signature)
        warn(f"note: the signature's nodes are shown as the file has them: {error}")
        return part


def chosen_graph(file: "ModelFile", tags: list[str] | None) -> "MetaGraphDef":
    """The one that the `--tag` options choose or, given none, the only one."""
    try:
        return file.select([tag for tag in tags if tag] if tags else None)
    except OpsmithLookupError as error:
        if all(each.meta_info_def.tags for each in file.meta_graphs):
            raise
        raise OpsmithLookupError(f'{error}; --tag "" chooses []') from None


def chosen_graphs(file: "ModelFile", tags: list[str] | None) -> "list[MetaGraphDef]":
    """The one that the `--tag` options choose or, given none, all."""
    return [chosen_graph(file, tags)] if tags else list(file.meta_graphs)
