"""`opsmith decompile`."""

from pathlib import Path
from typing import Annotated

import typer

from opsmith.cli.models import (
    ModelArgument,
    PackageOption,
    SignatureOption,
    TagOption,
    chosen_graph,
)
from opsmith.cli.terminal import count, progress_bar, say, warn


def decompile(
    model: ModelArgument,
    out: Annotated[
        Path,
        typer.Option(
            help="The .py file to write. Large constants go in a .npz beside it."
        ),
    ],
    package: PackageOption = None,
    tag: TagOption = None,
    signature: SignatureOption = None,
) -> None:
    """Write a model as a Python module whose build(scope) makes the graph again.

    With --signature, the module has one typed function from operands to results.
    """
    from opsmith.decompiler import module, reading, signatures, writing
    from opsmith.decompiler.packages import Packages
    from opsmith.errors import FileError, OpsmithError
    from opsmith.models import networks, parts, weights
    from opsmith.protos.model_files import read_model
    from opsmith.saved_model import layout

    writing.check_target(out)
    file = read_model(model)
    meta_graph, packages = chosen_graph(file, tag), Packages(package or [])
    try:
        with progress_bar() as progress:
            if signature:
                registry = packages.registry
                part = parts.signature_part(meta_graph, signature)
                reading.check_ops_known(part.graph_def, registry)
                layout.fit_for_session(whole := meta_graph)
                meta_graph = networks.network_of(whole, signature, registry.op_defs)
                files = weights.weights_of(
                    file, whole, meta_graph, registry.op_defs, out
                )
                decompiled = signatures.decompile_signature(
                    meta_graph, files, packages, progress
                )
            else:
                decompiled = module.decompile(meta_graph, packages, progress)
    except OpsmithError as error:
        raise FileError(f"{file.path}: {error}") from None
    written = writing.write_module(out, decompiled)
    for note in decompiled.notes:
        warn(f"note: {note}")
    graph_def = meta_graph.graph_def
    say(
        f"wrote {' and '.join(map(str, written))}: {count(len(graph_def.node), 'op')}, "
        f"{count(len(graph_def.library.function), 'function')}"
    )
