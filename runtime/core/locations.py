"""Finds the user's line that makes an op, cheaply enough to do it for every op."""

import contextlib
import os
import sys
from collections.abc import Iterator
from types import CodeType, FrameType
from typing import NamedTuple

from opsmith.errors import OpsmithError
from opsmith.wording import relabelled

Location = tuple[CodeType, int]
"""Code and an offset in it. The line number is worked out only for a message."""

_hidden_packages = {"opsmith", "contextlib"}  # contextlib runs our `with` blocks.
_is_hidden: dict[str, bool] = {}


def hide_package(name: str) -> None:
    """Marks a package's code as ours, so that errors point at its callers."""
    _hidden_packages.add(name)
    _is_hidden.clear()


def user_location() -> Location | None:
    """The innermost line that is not ours.

    Looking at a frame is slow, so this skips its caller and the one before. Only
    functions that users cannot call directly may call it.
    """
    frame: FrameType | None = sys._getframe(3)
    while frame is not None:
        code = frame.f_code
        hidden = _is_hidden.get(code.co_filename)
        if hidden is None:
            module = f"{frame.f_globals.get('__name__')}."
            hidden = any(module.startswith(f"{name}.") for name in _hidden_packages)
            _is_hidden[code.co_filename] = hidden
        if not hidden:
            return code, frame.f_lasti
        frame = frame.f_back
    return None


def format_location(location: Location | None) -> str | None:
    if location is None:
        return None
    code, offset = location
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return f"{os.path.basename(code.co_filename)}:{next(lines, code.co_firstlineno)}"


def op_label(location: Location | None, op_type: str, name: str) -> str:
    """How messages name an op: `model.py:14: MatMul 'linear/MatMul'`."""
    place = format_location(location)
    return f"{place}: {op_type} {name!r}" if place else f"{op_type} {name!r}"


class Subject(NamedTuple):
    """The op or construct that the user's current line is making."""

    kind: str
    name: str

    def label(self) -> str:
        return op_label(user_location(), self.kind, self.name)

    @contextlib.contextmanager
    def blamed(self, part: str = "") -> Iterator[None]:
        """Starts the message of any of our errors in the block with the label."""
        try:
            yield
        except OpsmithError as error:
            raise relabelled(error, self.label() + f": {part}" * bool(part)) from None
