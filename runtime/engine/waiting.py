"""Keeps Ctrl-C working during a call that may take long, or never return.

Python handles signals only on the main thread, between its own instructions. So such
a call goes to another thread, while the main one waits.
"""

import _thread
import functools
import queue
import re
import threading
from collections.abc import Callable, Iterable
from time import monotonic
from typing import Any, Generic, TypeVar

from opsmith.core.forms import OpForm
from opsmith.core.registry import library_ops
from opsmith.graphs.library import Library

T = TypeVar("T")

_QUICK_SECONDS = 0.05  # Work that takes longer can afford a change of threads.
_GRACE_SECONDS = 0.1  # Work that ends within this time is not cancelled.
_CANCEL_SECONDS = 0.3  # Ctrl-C waits this long for cancelled work to end.
_POLL_SECONDS = 0.1  # A signal that reaches another thread does not end a wait.

# Ops that loop, or wait for other steps, processes or input.
_WAITS = re.compile(
    r"^(Stateless|_)?While$|^(For|LoopCond|Batch|Unbatch|ReduceDataset|RecordInput|ReadFile)$"
    r"|^(Queue|Barrier|Reader|Rpc|Collective|Mutex|Infeed|Outfeed|Remote|DatasetTo)"
    r"|Iterator|Accumulator|Stage|Unstage|Recv|^BatchFunction$|^SaveDataset"
).search


def may_wait(forms: Iterable[OpForm], library: Library) -> bool:
    """Whether running these ops might never end, so that Ctrl-C has to cancel them."""
    return any(
        _WAITS(name) or name in library_ops and library_ops[name].op_def.is_stateful
        for name in library.op_types(forms) - library.keys()
    )


class _Job(Generic[T]):
    """Work that another thread runs, and its result or error."""

    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.is_done = False
        self._running = threading.Lock()
        self._running.acquire()
        self._claim = threading.Lock()

    def run(self) -> None:
        try:
            if self._claim.acquire(blocking=False):
                self.result = self.work()
        except BaseException as error:
            self.error = error

    def withdraw(self) -> bool:
        """Keeps the work from starting. Gives False if it has started already."""
        return self._claim.acquire(blocking=False)

    def finish(self) -> None:
        self.is_done = True
        self._running.release()

    def wait(self, seconds: float) -> bool:
        return self.is_done or self._running.acquire(timeout=seconds)

    def join(self) -> None:
        while not self.wait(_POLL_SECONDS):
            pass

    def outcome(self) -> T:
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            self.error = None  # Otherwise the job and the traceback form a cycle.


class Pace:
    """Remembers whether a piece of work is quick enough to run on the main thread."""

    __slots__ = ("quick_size", "has_ended")

    def __init__(self) -> None:
        self.quick_size = -1
        """The size of input up to which it should end quickly."""
        self.has_ended = False

    def check(self, start: float) -> None:
        """Call after running without a `Waiter`. If it was slow, the next run uses one."""
        if monotonic() - start > _QUICK_SECONDS:
            self.quick_size = -1


class Waiter:
    """Makes the calls of one session or context.

    A signal's handler may raise while work is under way. That work is then left to end
    by itself, so it must own what it uses.
    """

    def __init__(self) -> None:
        self.unfinished: _Job[Any] | None = None
        """Work that Ctrl-C left running. Call `catch_up` before starting any other."""
        self._cancelled: _Job[Any] | None = None

    def call_finite(self, work: Callable[[], T], pace: Pace, size: int = 0) -> T:
        """Gives `work()`, which may take long, and notes its pace."""
        job = _Job(functools.partial(_measure, work, pace, size))
        if not hears_signals():
            return job.work()
        try:
            _start(job)
            job.join()
        except BaseException:
            if not job.withdraw():
                self.unfinished = job
            raise
        return job.outcome()

    def call_endless(self, work: Callable[[], T], cancel: Callable[[], object]) -> T:
        """Gives `work()`, which may never end unless `cancel` is called."""
        job = _Job(work)
        try:
            _start(job)
            job.join()
        except BaseException:
            if not job.withdraw() and not job.wait(_GRACE_SECONDS):
                self._cancelled = job
                _start(_Job(cancel))
                job.wait(_CANCEL_SECONDS)
            raise
        return job.outcome()

    def catch_up(self) -> None:
        """Waits for the `unfinished` work, so that effects keep their order."""
        if (job := self.unfinished) is not None:
            job.join()
            self.unfinished = None

    def drain(self) -> None:
        """Catches up, and waits for the last cancelled work, which may still be running."""
        self.catch_up()
        if self._cancelled is not None:
            self._cancelled.join()


def hears_signals() -> bool:
    """Whether this is the main thread, and others can still run: at exit they cannot."""
    main = threading.main_thread()
    return threading.get_ident() == main.ident and main.is_alive()


def _measure(work: Callable[[], T], pace: Pace, size: int) -> T:
    start = monotonic()
    result = work()
    pace.quick_size = 2 * size if monotonic() - start < _QUICK_SECONDS else -1
    pace.has_ended = True
    return result


_idle_workers: list[queue.SimpleQueue[_Job[Any]]] = []


def _start(job: _Job[T]) -> None:
    if not _idle_workers:
        jobs = queue.SimpleQueue[_Job[Any]]()
        # `Thread.start` waits on a lock, and Ctrl-C in that wait can raise RuntimeError.
        _thread.start_new_thread(_serve, (jobs,))
    else:
        jobs = _idle_workers.pop()
    jobs.put(job)


def _serve(jobs: queue.SimpleQueue[_Job[Any]]) -> None:
    while True:
        job = jobs.get()
        job.run()
        _idle_workers.append(jobs)
        job.finish()
        del job
