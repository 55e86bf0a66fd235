"""What the system says of this process's threads. Only Linux says anything."""

import contextlib
import os
import threading
import time
from collections.abc import Container, Iterator
from typing import NamedTuple

_FOLDER = "/proc/self/task"
_POLL_SECONDS = 0.0002
_LONGEST_WAIT_SECONDS = 5
_TICK_FIELDS = slice(11, 13)  # User and system time, counted from the state field.


class Thread(NamedTuple):
    name: str
    is_asleep: bool
    ticks: int
    """How long it has run, in ticks of the system's clock."""


def list_threads() -> dict[str, Thread]:
    """By their ids."""
    threads = {}
    for number in os.listdir(_FOLDER) if os.path.isdir(_FOLDER) else ():
        # The thread may have ended by now.
        with (
            contextlib.suppress(OSError),
            open(f"{_FOLDER}/{number}/stat", "rb") as file,
        ):
            start, _, rest = os.fsdecode(file.read()).rpartition(") ")
            name, fields = start.partition("(")[2], rest.split()
            ticks = sum(map(int, fields[_TICK_FIELDS]))
            threads[number] = Thread(name, fields[:1] == ["S"], ticks)
    return threads


def wait_until_asleep(ignored: Container[str]) -> bool:
    """Waits a while for all other threads to fall asleep. Gives whether they did."""
    for threads in _watch():
        python = {str(each.native_id) for each in threading.enumerate()}
        new = [x for n, x in threads.items() if n not in ignored and n not in python]
        if all(each.is_asleep for each in new):
            return True
    return False


def wait_for_progress(prefix: str) -> None:
    """Waits a while for the threads of this name to get past their next few steps.

    A thread has done so once it sleeps, ends or has run for a whole tick.
    """
    awaited: dict[str, Thread] = {}
    for threads in _watch():
        awaited = {
            number: earlier
            for number, earlier in (awaited or threads).items()
            if earlier.name.startswith(prefix)
            and (now := threads.get(number))
            and not now.is_asleep
            and now.ticks <= earlier.ticks + 1
        }
        if not awaited:
            return


def _watch() -> Iterator[dict[str, Thread]]:
    """Lists the threads again and again, until the longest wait is over."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while (threads := list_threads()) and time.monotonic() < deadline:
        yield threads
        time.sleep(_POLL_SECONDS)
