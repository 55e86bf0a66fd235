"""Builds what several rules need, such as a tensor's shape, once in a backward pass."""

import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar, cast

Builder = TypeVar("Builder", bound=Callable[..., Any])

_results: ContextVar[dict[Hashable, Any]] = ContextVar("shared gradient work")


@contextlib.contextmanager
def shared_work() -> Iterator[None]:
    token = _results.set({})
    try:
        yield
    finally:
        _results.reset(token)


def shared(build: Builder) -> Builder:
    """Remembers `build(ops, *args)` for each environment, until the pass ends."""

    @functools.wraps(build)
    def remembered(ops: Any, *args: Hashable) -> Any:
        results, key = _results.get(), (build, ops.env, args)
        result = results.get(key)
        if result is None:
            result = results[key] = build(ops, *args)
        return result

    return cast(Builder, remembered)
