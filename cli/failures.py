"""Ends a command that fails with a message and an exit code, not a traceback."""

import contextlib
import io
import os
import sys
from typing import Any

import typer
from typer.core import TyperGroup

from opsmith.cli.terminal import warn
from opsmith.errors import OpsmithError

# 1 is for a command that ran and found something: a difference, a problem.
FAILED = 2
INTERRUPTED = 130
PIPE_CLOSED = 141


class ReportingGroup(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except KeyboardInterrupt:
            warn("interrupted")
            raise typer.Exit(INTERRUPTED) from None
        except BrokenPipeError:
            _discard_output()
            raise typer.Exit(PIPE_CLOSED) from None
        except OpsmithError as error:
            warn(f"error: {error}")
        except OSError as error:
            place = f"{error.filename}: " if error.filename else ""
            warn(f"error: {place}{error.strerror or error}")
            _discard_output()
        raise typer.Exit(FAILED)


def _discard_output() -> None:
    """Keeps Python from failing again when it flushes the output at exit."""
    with contextlib.suppress(io.UnsupportedOperation):
        output = sys.stdout.fileno()
        os.dup2(os.open(os.devnull, os.O_WRONLY), output)
