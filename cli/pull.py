"""`opsmith registry pull`."""

from pathlib import Path
from typing import Annotated

import typer

from opsmith.cli.terminal import count, say


def pull(
    out: Annotated[
        Path, typer.Option(metavar="DIR", help="The registry folder to write.")
    ] = Path("ops_registry"),
) -> None:
    """Extract the op registry of the installed TensorFlow."""
    from opsmith.generator.pull import pull_registry

    wheel, changed = pull_registry(out)
    outcome = f"wrote {', '.join(changed)}" if changed else "nothing changed"
    ops = count(len(wheel.op_list.op), "op")
    say(f"{out}: {ops} of TensorFlow {wheel.release}; {outcome}")
