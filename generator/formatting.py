"""Formats Python files with black, on all cores."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool

from opsmith.errors import OpsmithError

STYLE = "black 26"
"""Part of every file's stamp. black's output changes only with its major version."""

Progress = Callable[[int, int], None]
"""Takes the characters done so far, and their total."""

# Less text than this is formatted in the time that workers would take to start.
_SMALL = 100_000


def format_files(texts: Mapping[str, str], progress: Progress) -> dict[str, str]:
    total = sum(map(len, texts.values()))
    workers = min(len(texts), _cores())
    formatted: dict[str, str] = {}
    done = 0

    def finish(name: str, text: str) -> None:
        nonlocal done
        formatted[name] = text
        done += len(texts[name])
        progress(done, total)

    if texts:
        progress(0, total)
    if total < _SMALL or workers == 1:
        for name, text in texts.items():
            finish(name, format_text(name, text))
        return formatted
    # Not fork: the progress bar has a thread.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=_follow_parent)
    try:
        largest_first = sorted(texts, key=lambda name: -len(texts[name]))
        jobs = {pool.submit(format_text, n, texts[n]): n for n in largest_first}
        for job in as_completed(jobs):
            finish(jobs[job], job.result())
    except BrokenProcessPool:
        raise OpsmithError("a formatting process died; is memory short?") from None
    finally:
        pool.shutdown(wait=len(formatted) == len(texts), cancel_futures=True)
    return formatted


def format_text(name: str, text: str) -> str:
    import black  # Slow to import, and a rerun has nothing to format.

    mode = black.Mode({black.TargetVersion.PY311}, is_pyi=name.endswith(".pyi"))
    return black.format_str(text, mode=mode)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _follow_parent() -> None:
    """Makes a worker end, quietly, on Ctrl-C and when its parent is killed."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    if (parent := multiprocessing.parent_process()) is not None:

        def watch() -> None:
            parent.join()
            os._exit(1)

        threading.Thread(target=watch, daemon=True).start()
