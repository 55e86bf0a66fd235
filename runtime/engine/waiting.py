"""Keeps Ctrl-C working during a call that may never return.

Python handles signals only on the main thread, between its own instructions. So such
a call goes to another thread, while the main one waits.
"""

import queue
import threading
from collections.abc import Callable
from typing import Any, Generic, TypeVar

T = TypeVar("T")

_GRACE_SECONDS = 0.2  # work that is nearly done is not cut off half-way
_CANCEL_SECONDS = 0.5
_POLL_SECONDS = 0.1  # a signal that another thread receives wakes no lock


class _Job(Generic[T]):
    result: T

    def __init__(self, work: Callable[[], T]) -> None:
        self.work = work
        self.error: BaseException | None = None
        self.is_done = False
        self._running = threading.Lock()
        self._running.acquire()

    def run(self) -> None:
        try:
            self.result = self.work()
        except BaseException as error:
            self.error = error

    def finish(self) -> None:
        self.is_done = True
        self._running.release()

    def wait(self, seconds: float) -> bool:
        return self.is_done or self._running.acquire(timeout=seconds)


_idle_workers: list[queue.SimpleQueue[_Job[Any]]] = []


def on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def call_interruptibly(work: Callable[[], T], cancel: Callable[[], object]) -> T:
    """Gives `work()`. If a signal's handler raises first, calls `cancel` and raises that.

    Work that ignores `cancel` is left to end by itself, so it must own what it uses.
    """
    job = _Job(work)
    try:
        _start(job)
        while not job.wait(_POLL_SECONDS):
            pass
    except BaseException:
        if not job.wait(_GRACE_SECONDS):
            _start(_Job(cancel))
            job.wait(_CANCEL_SECONDS)
        raise
    if job.error is None:
        return job.result
    try:
        raise job.error
    finally:
        job.error = None  # or the traceback and the job keep each other


def _start(job: _Job[T]) -> None:
    if not _idle_workers:
        jobs = queue.SimpleQueue[_Job[Any]]()
        threading.Thread(
            target=_serve, args=[jobs], name="opsmith", daemon=True
        ).start()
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
