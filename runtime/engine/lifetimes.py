"""When C objects are deleted, and when they must not be touched."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable

from opsmith.engine.library import Pointer, ffi
from opsmith.errors import FailedPreconditionError

# A thread whose innermost frame is in one of these modules is inside TensorFlow.
_RUNNERS = "opsmith.engine.run_calls", "opsmith.engine.eager_context"

_has_threads = False
_lost_threads = False
_may_delete = True


class _IdentityRef(weakref.ref[Pointer]):
    """Equals only itself, since cffi finds two pointers to one address equal."""

    __slots__ = ()
    __hash__ = object.__hash__
    __eq__ = object.__eq__


# Dropping an entry deletes its object, and then lets go of what that needed. No Python
# code runs for this, since a KeyboardInterrupt raised in a finalizer would be lost.
_owned: dict[weakref.ref[Pointer], tuple[object, Pointer]] = {}


def own(
    pointer: Pointer,
    delete: Callable[[Pointer], None],
    needs: object = None,
    argument: Pointer = None,
) -> Pointer:
    """Deletes the C object once nothing holds `pointer`, and keeps `needs` until then.

    `delete` gets `argument`, by default the same address. The cycle collector does not
    track a plain pointer, so this comes after every `__del__` that could still use it,
    unlike with `ffi.gc` alone.
    """
    if _may_delete:
        deleter = ffi.gc(argument or ffi.cast("void*", pointer), delete)
        _owned[_IdentityRef(pointer, _owned.pop)] = needs, deleter
    return pointer


def _stop_deleting() -> None:
    """TensorFlow's threads are gone after a fork, and may still be at work at exit."""
    global _may_delete
    _may_delete = False
    for _, deleter in list(_owned.values()):
        ffi.gc(deleter, None)


@atexit.register
def _prepare_exit() -> None:
    """TensorFlow's static destructors crash a run that is still under way.

    So with such a run, the process ends straight after Python's own clean-up.
    """
    _stop_deleting()
    frames = sys._current_frames().values()
    if any(frame.f_globals.get("__name__") in _RUNNERS for frame in frames):
        import ctypes

        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):  # Unlike `atexit`, it passes the exit status on.
            libc.on_exit(libc._exit, None)


def need_threads() -> None:
    """Call before using TensorFlow's threads. Raises in a fork, which has lost them."""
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
