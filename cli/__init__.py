"""The `opsmith` command. Each command imports what it needs when it runs."""

import io
import sys

import typer

from opsmith.cli.check import check
from opsmith.cli.convert import convert
from opsmith.cli.decompile import decompile
from opsmith.cli.diff import diff
from opsmith.cli.draw import draw
from opsmith.cli.failures import ReportingGroup
from opsmith.cli.generate import generate
from opsmith.cli.inspect import inspect
from opsmith.cli.list_ops import list_ops
from opsmith.cli.pull import pull
from opsmith.cli.run import run
from opsmith.cli.serve import serve
from opsmith.cli.show import show

__all__ = ["main"]

app = typer.Typer(
    cls=ReportingGroup,
    help="Typed Python classes for every TensorFlow op, generated from OpDefs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(generate)
app.command("list")(list_ops)
app.command()(show)
app.command()(diff)
app.command()(check)
app.command()(inspect)
app.command()(draw)
app.command()(decompile)
app.command()(convert)
app.command()(run)
app.command()(serve)

registry = typer.Typer(help="Make registry folders.", no_args_is_help=True)
registry.command()(pull)
app.add_typer(registry, name="registry")


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    app(prog_name="opsmith")
