"""Finds the user's lines that make an op, cheaply enough to do it for every op."""

import contextlib
import dataclasses
import itertools
import os
import sys
from collections.abc import Iterator
from contextvars import ContextVar
from types import CodeType, FrameType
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
_MAX_STEPS = 4096

_STANDARD_LIBRARY = os.path.dirname(contextlib.__file__)
_hidden_packages = {"opsmith", "contextlib"}  # contextlib runs our `with` blocks.
_is_ours: dict[str, bool] = {}
"""By file."""


@dataclasses.dataclass(slots=True)
class _Step:
    """One call in the tree of all the call chains seen lately.

    Following the tree costs half as much as making a location, and ops that come from
    the same calls share one tuple.
    """

    code: CodeType | None
    location: Location | None
    """That of the chain up to here."""
    is_last: bool = False
    callers: "dict[int | tuple[int, int], _Step]" = dataclasses.field(
        default_factory=dict
    )
    """By the call's offset or, if other code has taken that, by it and the code's id."""


_root = _Step(None, None)
_step_numbers = itertools.count(1)


def hide_package(name: str) -> None:
    """Marks a package's code as ours, so that errors point at its callers."""
    _hidden_packages.add(name)
    _is_ours.clear()
    _root.callers.clear()


def user_location() -> Location | None:
    """The lines that are not ours, up to where a library called the user's code.

    Looking at a frame is slow, so this skips its caller and the one before. Only
    functions that users cannot call directly may call it.
    """
    frame: FrameType | None = sys._getframe(3)
    while frame is not None and _is_ours.get(frame.f_code.co_filename):
        frame = frame.f_back
    step = _root
    while frame is not None:
        caller = step.callers.get(frame.f_lasti)
        if caller is None or caller.code is not frame.f_code:
            caller = _caller_of(step, frame)
        step = caller
        if step.is_last:
            break
        frame = frame.f_back
    if (forward := forward_op.get()) is None or step.location is None:
        return step.location
    return *step.location, forward


def _caller_of(step: _Step, frame: FrameType) -> _Step:
    code, offset = frame.f_code, frame.f_lasti
    key = (offset, id(code)) if offset in step.callers else offset
    caller = step.callers.get(key)
    if caller is None or caller.code is not code:
        if next(_step_numbers) % _MAX_STEPS == 0:
            _root.callers.clear()
        caller = step.callers[key] = _new_step(step.location or (), frame)
    return caller


def _new_step(inner: Location, frame: FrameType) -> _Step:
    code = frame.f_code
    if (is_ours := _is_ours.get(code.co_filename)) is None:
        module = f"{frame.f_globals.get('__name__')}."
        is_ours = any(module.startswith(f"{name}.") for name in _hidden_packages)
        _is_ours[code.co_filename] = is_ours
    if is_ours:
        return _Step(code, inner or None)
    if _is_installed(code) and not all(map(_is_installed, inner[::2])):
        # What is left is a test runner, a notebook or the like.
        return _Step(code, inner, is_last=True)
    location = *inner, code, frame.f_lasti
    return _Step(code, location, is_last=len(location) == 2 * MAX_CALLS)


def _is_installed(code: CodeType) -> bool:
    path = code.co_filename
    return path.startswith(("<frozen ", _STANDARD_LIBRARY)) or "-packages" in path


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
