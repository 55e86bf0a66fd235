"""When C objects are deleted, and when they must not be touched."""

import atexit
import os
import sys
import weakref
from collections.abc import Callable, Collection

from opsmith.engine.library import Pointer, ffi, lib
from opsmith.engine.threads import list_threads, wait_until_asleep
from opsmith.errors import FailedPreconditionError

# A thread whose innermost frame is in one of these modules is inside TensorFlow.
_RUNNERS = "opsmith.engine.run_calls", "opsmith.engine.eager_context"

# The start of the names of the threads that all of a process's runs share.
OP_POOL = "tf_Compute"
_POOLS = OP_POOL, "tf_numa_"

_has_graph = False
_is_starting = False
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


class _Hold(_IdentityRef):
    __slots__ = ("things",)
    things: Collection[object]


_holds: set[weakref.ref[Pointer]] = set()


def hold(pointer: Pointer, things: Collection[object]) -> None:
    """Keeps `things` for as long as something holds `pointer`."""
    reference = _Hold(pointer, _holds.discard)
    reference.things = things
    _holds.add(reference)


def held_by(pointer: Pointer) -> list[object]:
    references = weakref.getweakrefs(pointer)
    return [x for each in references if type(each) is _Hold for x in each.things]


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


def new_graph() -> Pointer:
    """A `TF_Graph`, which the caller deletes.

    The first starts a thread that a fork can do without. But the thread takes a lock as
    it starts, and a child forked at that moment could never start a thread of its own.
    """
    global _has_graph, _is_starting
    if _has_graph:
        return lib.TF_NewGraph()
    create = lib.TF_NewGraph
    _is_starting, earlier = True, list_threads()
    graph = create()
    _is_starting, _has_graph = not wait_until_asleep(earlier), True
    return graph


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


def _prepare_fork() -> None:
    """TensorFlow's Python may have started the threads, without a word to us."""
    global _has_threads
    if not _has_threads and "tensorflow" in sys.modules:
        _has_threads = any(x.name.startswith(_POOLS) for x in list_threads().values())


def _note_fork() -> None:
    global _lost_threads
    _lost_threads = _has_threads or _is_starting
    if _lost_threads:
        _stop_deleting()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_prepare_fork, after_in_child=_note_fork)
