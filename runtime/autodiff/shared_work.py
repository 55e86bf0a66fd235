"""Builds what several rules need, such as a tensor's shape, once in a backward pass."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Builder = TypeVar("Builder", bound=Callable[..., Any])
Result = TypeVar("Result")

PATH = "path"
"""The key of a pass's steps and producer, for rules that must know of other ops."""

_results: ContextVar[dict[Hashable, Any]] = ContextVar("shared gradient work")


@contextlib.contextmanager
def shared_work() -> Iterator[None]:
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def once(key: Hashable, build: Callable[[], Result]) -> Result:
    """Remembers what `build` gives, until the pass ends."""
    results = _results.get()
    result: Result | None = results.get(key)
    if result is None:
        result = results[key] = build()
    return result


def shared(build: Builder) -> Builder:
    """Remembers `build(ops, *args)` for each environment, until the pass ends."""

    @functools.wraps(build)
    def remembered(ops: Any, *args: Hashable) -> Any:
        return once((build, ops.env, args), lambda: build(ops, *args))

    return cast(Builder, remembered)
