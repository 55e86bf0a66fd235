"""What the system says of this process's threads. Only Linux says anything."""

import contextlib
import os
import threading
import time
from collections.abc import Container
from typing import NamedTuple

_FOLDER = "/proc/self/task"
_POLL_SECONDS = 0.0002
_LONGEST_WAIT_SECONDS = 5


class Thread(NamedTuple):
    name: str
    is_asleep: bool


def list_threads() -> dict[str, Thread]:
    """By their ids."""
    threads = {}
    for number in os.listdir(_FOLDER) if os.path.isdir(_FOLDER) else ():
        # The thread may have ended by now.
        with (
            contextlib.suppress(OSError),
            open(f"{_FOLDER}/{number}/stat", "rb") as file,
        ):
            start, _, state = os.fsdecode(file.read()).rpartition(") ")
            threads[number] = Thread(start.partition("(")[2], state.startswith("S"))
    return threads


def wait_until_asleep(ignored: Container[str]) -> bool:
    """Waits a while for all other threads to fall asleep. Gives whether they did."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while (threads := list_threads()) and time.monotonic() < deadline:
        python = {str(each.native_id) for each in threading.enumerate()}
        new = [x for n, x in threads.items() if n not in ignored and n not in python]
        if all(each.is_asleep for each in new):
            return True
        time.sleep(_POLL_SECONDS)
    return False
