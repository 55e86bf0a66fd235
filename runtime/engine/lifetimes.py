"""When C objects are deleted, and when they must not be touched."""

import atexit
import os
import weakref
from collections.abc import Callable

from opsmith.engine.library import Pointer, ffi
from opsmith.errors import FailedPreconditionError

_has_threads = False
_lost_threads = False
_may_delete = True


class _Watch(weakref.ref[Pointer]):
    """Does the work of `weakref.finalize` in half its time, which eager ops feel."""

    __slots__ = ("delete", "twin", "needs")
    delete: Callable[[Pointer], None]
    twin: Pointer
    needs: object


_watches: dict[int, _Watch] = {}


def own(
    pointer: Pointer, delete: Callable[[Pointer], None], needs: object = None
) -> Pointer:
    """Deletes the C object once nothing holds `pointer`, and keeps `needs` until then.

    The cycle collector does not track a plain pointer, so this comes after every
    `__del__` that could still use it, unlike with `ffi.gc`.
    """
    watch = _Watch(pointer, _delete)
    watch.delete, watch.twin, watch.needs = delete, ffi.cast("void*", pointer), needs
    _watches[id(watch)] = watch
    return pointer


def _delete(watch: _Watch) -> None:
    if _may_delete:
        watch.delete(watch.twin)
        del _watches[id(watch)]


@atexit.register
def _stop_deleting() -> None:
    """TensorFlow's threads are gone after a fork, and may still be at work at exit."""
    global _may_delete
    _may_delete = False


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
    if _lost_threads:
        _stop_deleting()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_note_fork)
