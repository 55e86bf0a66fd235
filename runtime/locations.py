"""Finds the user's lines that make an op, cheaply enough to do it for every op."""

import contextlib
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any, NamedTuple, TypeAlias

from opsmith.errors import OpsmithError
from opsmith.wording import relabelled

Location: TypeAlias = tuple[Any, ...]
"""The user's calls that led to an op, the innermost first, as code and an offset in it
for each: `(code, offset, code, offset, ...)`. Lines are worked out only for a message.

An op of a gradient has one more item at the end, the `ForwardOp` that it is for.
"""

ForwardOp: TypeAlias = tuple[Location | None, str, str]
"""The location, type and name of an op whose gradient is being built."""

forward_op = ContextVar[ForwardOp | None]("forward_op", default=None)

MAX_CALLS = 10
_MAX_ITEMS = 2 * MAX_CALLS
_MAX_LATEST = 256

_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__)
_OURS, _INSTALLED, _USERS = "ours", "installed", "user's"
_hidden_packages = {"opsmith", "contextlib"}  # contextlib runs our `with` blocks.
_kinds: dict[str, str] = {}
"""Whose code each file holds."""
_latest: dict[int, tuple[list[Any], list[str], Location]] = {}
"""The newest calls, their files and their location, by the innermost call's offset."""


def hide_package(name: str) -> None:
    """Marks a package's code as ours, so that errors point at its callers."""
    _hidden_packages.add(name)
    _kinds.clear()


def user_location() -> Location | None:
    """The lines that are not ours, up to where a library called the user's code.

    Looking at a frame is slow, so this skips its caller and the one before. Only
    functions that users cannot call directly may call it.
    """
    frame: FrameType | None = sys._getframe(3)
    calls: list[Any] = []
    files: list[str] = []  # Code objects can be equal although their files differ.
    has_users = False
    while frame is not None:
        code = frame.f_code
        file = code.co_filename
        try:
            kind = _kinds[file]
        except KeyError:
            kind = _classify(frame)
        if kind is not _OURS:
            if kind is _USERS:
                has_users = True
            elif has_users:  # What is left is a test runner, a notebook or the like.
                break
            calls.append(code)
            calls.append(frame.f_lasti)
            files.append(file)
            if len(calls) == _MAX_ITEMS:
                break
        frame = frame.f_back
    if not calls:
        return None
    if forward := forward_op.get():
        return *calls, forward
    # The turns of a loop share one tuple, which spares memory and the collector.
    latest = _latest.get(calls[1])
    if latest is not None and calls == latest[0] and files == latest[1]:
        return latest[2]
    if len(_latest) >= _MAX_LATEST:
        _latest.clear()
    location = tuple(calls)
    _latest[calls[1]] = calls, files, location
    return location


def _classify(frame: FrameType) -> str:
    module, path = f"{frame.f_globals.get('__name__')}.", frame.f_code.co_filename
    if any(module.startswith(f"{name}.") for name in _hidden_packages):
        kind = _OURS
    elif path.startswith(("<frozen ", _STANDARD_LIBRARY)) or "-packages" in path:
        kind = _INSTALLED
    else:
        kind = _USERS
    return _kinds.setdefault(path, kind)


def line_of(location: Location) -> int:
    code, offset = location[:2]
    lines = (line for start, end, line in code.co_lines() if start <= offset < end)
    return next(lines, None) or int(code.co_firstlineno)


def format_location(location: Location | None) -> str | None:
    """The innermost line, as `model.py:14`."""
    if location is None:
        return None
    return f"{os.path.basename(location[0].co_filename)}:{line_of(location)}"


def origin_of(location: Location | None) -> str:
    """The lines that end a message about an op: its outer calls, and its forward op."""
    if location is None:
        return ""
    text = "".join(
        f"\n  from {format_location(location[at:])}, in {location[at].co_name}"
        for at in range(2, len(location) - 1, 2)
    )
    if len(location) % 2:
        forward = location[-1]
        text += f"\n  in the gradient of {op_label(*forward)}{origin_of(forward[0])}"
    return text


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
