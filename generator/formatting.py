"""Formats Python files with black, on all cores."""

import contextlib
import multiprocessing
import os
import re
import signal
import threading
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import NamedTuple

from opsmith.errors import OpsmithError

STYLE = "black 26"
"""Part of every file's stamp. black's output changes only with its major version."""

Progress = Callable[[int, int], None]
"""Takes the characters done so far, and their total."""

# Large files go to black in pieces, which keeps every core busy and memory flat.
# Text from a registry is always indented deeper than these places to cut.
_PIECE_SIZE = 50_000
_BETWEEN_DEFINITIONS = re.compile(r"\n\n\n(?=class |@)")
_BETWEEN_STUB_METHODS = re.compile(r"\n\n(?=    (?:def |@))")
_STAND_IN_CLASS = "class _:\n"


class _Piece(NamedTuple):
    file: str
    start: int
    text: str


def format_files(texts: Mapping[str, str], progress: Progress) -> dict[str, str]:
    """Gives just what black gives for each whole file."""
    pieces = [piece for name in texts for piece in _cut(name, texts[name])]
    done, total = 0, sum(len(piece.text) for piece in pieces)
    formatted = dict.fromkeys(texts, "")
    # A little text is formatted in the time that workers would take to start.
    workers = min(_cores(), total // (2 * _PIECE_SIZE))
    with _mapper(workers) as each:
        for piece, text in zip(pieces, each(_format, pieces), strict=True):
            formatted[piece.file] += text
            done += len(piece.text)
            progress(done, total)
    return formatted


def _cut(name: str, text: str) -> Iterator[_Piece]:
    gaps = _BETWEEN_STUB_METHODS if name.endswith(".pyi") else _BETWEEN_DEFINITIONS
    start = 0
    while gap := gaps.search(text, start + _PIECE_SIZE):
        yield _Piece(name, start, text[start : gap.start() + 1])
        start = gap.end()
    yield _Piece(name, start, text[start:])


def _format(piece: _Piece) -> str:
    import black  # Slow to import, and a rerun has nothing to format.

    is_stub = piece.file.endswith(".pyi")
    mode = black.Mode({black.mode.TargetVersion.PY311}, is_pyi=is_stub)
    if piece.start == 0:
        return black.format_str(piece.text, mode=mode)
    if is_stub:
        text = black.format_str(_STAND_IN_CLASS + piece.text, mode=mode)
        return "\n" + text.removeprefix(_STAND_IN_CLASS)
    return "\n\n" + black.format_str(piece.text, mode=mode)


@contextlib.contextmanager
def _mapper(workers: int) -> Iterator[Callable[..., Iterator[str]]]:
    if workers < 2:
        yield map
        return
    # Not fork: the progress bar has a thread.
    context = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, context, initializer=_follow_parent)
    try:
        yield pool.map
    except BrokenProcessPool:
        raise OpsmithError("a formatting process died; is memory short?") from None
    finally:
        pool.shutdown(cancel_futures=True)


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
