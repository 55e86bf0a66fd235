"""When C objects are deleted, and when they must not be touched."""

import os
import weakref
from collections.abc import Callable

from opsmith.engine.library import Pointer, ffi
from opsmith.errors import FailedPreconditionError

_has_threads = False
_lost_threads = False


def own(pointer: Pointer, delete: Callable[[Pointer], None], *needs: object) -> Pointer:
    """Deletes the C object once nothing holds `pointer`. It outlives no `needs`.

    The cycle collector does not track a plain pointer, so this comes after every
    `__del__` that could still use it, unlike with `ffi.gc`. Nothing is deleted at exit,
    when TensorFlow's threads may still be at work.
    """
    twin = ffi.cast(ffi.typeof(pointer), pointer)
    weakref.finalize(pointer, _delete, delete, twin, needs).atexit = False
    return pointer


def _delete(delete: Callable[[Pointer], None], pointer: Pointer, _: object) -> None:
    if not _lost_threads:
        delete(pointer)


def need_threads() -> None:
    """Call before anything that uses TensorFlow's threads: a fork leaves them behind."""
    global _has_threads
    if _lost_threads:
        raise FailedPreconditionError(
            "TensorFlow cannot run in a process that was forked after it started; "
            'use multiprocessing\'s "spawn" method, or fork before the first Session '
            "or Eager"
        )
    _has_threads = True


def is_forked() -> bool:
    return _lost_threads


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = _has_threads


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
