"""`opsmith draw`."""

from pathlib import Path
from typing import Annotated

import typer

from opsmith.cli.models import (
    ModelArgument,
    PackageOption,
    TagOption,
    chosen_graph,
    shown_network,
)
from opsmith.cli.terminal import count, say
from opsmith.errors import FileError

_COMMENTS = {".svg": "<!-- {} -->", ".dot": "// {}", ".gv": "// {}"}


def draw(
    model: ModelArgument,
    out: Annotated[Path, typer.Option(help="The .svg or .dot file to write.")],
    depth: Annotated[
        int | None,
        typer.Option(
            min=0,
            help="How many levels of scopes are open. By default, as many as stay "
            "readable.",
        ),
    ] = None,
    function: Annotated[
        str | None, typer.Option(help="Draw the body of this library function.")
    ] = None,
    package: PackageOption = None,
    tag: TagOption = None,
    signature: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help='Draw this signature as its layers, or for "" the whole graph. By '
            "default, a TensorFlow 2 model's main signature is drawn.",
        ),
    ] = None,
) -> None:
    """Draw a model's graph with Graphviz."""
    from opsmith.decompiler.packages import Packages
    from opsmith.files.drafts import write_atomically
    from opsmith.files.stamps import check_replaceable, stamped
    from opsmith.models.parts import signature_part, wrapped_signature
    from opsmith.protos.model_files import read_model
    from opsmith.viewing.drawing import Picture
    from opsmith.viewing.layers import network_nodes
    from opsmith.viewing.nodes import graph_nodes

    suffix = out.suffix.lower()
    if suffix not in _COMMENTS:
        raise FileError(
            f"{out}: the name must end in .svg or .dot; Graphviz makes other formats "
            "from a .dot file, as in `dot -Tpng`"
        )
    check_replaceable(out, _COMMENTS[suffix])
    meta_graph = chosen_graph(read_model(model), tag)
    op_defs = Packages(package or []).registry.op_defs
    if signature is None and function is None:
        signature = wrapped_signature(meta_graph)
    if signature and function is None:
        network = shown_network(meta_graph, signature, op_defs, with_shapes=True)
        nodes = network_nodes(network, op_defs)
    else:
        part = signature_part(meta_graph, signature) if signature else meta_graph
        nodes = graph_nodes(part.graph_def, op_defs, function)
    picture = Picture(nodes, depth, as_layers=bool(signature) and function is None)
    text = picture.to_svg() if suffix == ".svg" else picture.to_dot()
    write_atomically({out: stamped(text.encode(), _COMMENTS[suffix])})
    ops = count(sum(node.size for node in nodes), "op")
    origin = f" of signature {signature!r}" if signature else ""
    say(f"wrote {out}: {ops}{origin}, drawn as {picture.box_count:,}")
