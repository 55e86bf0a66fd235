"""Times two ways of doing one piece of work, turn about."""

import gc
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple


class Result(NamedTuple):
    work: str
    ours: float
    peer: float
    unit: str
    target: float | None
    """The least ratio of the peer's figure to ours that meets the target."""


def seconds(work: Callable[[], object], repeats: int = 1) -> float:
    """The time of one call. The collector stays on, as it does in real programs."""
    gc.collect()
    start = time.perf_counter()
    for _ in range(repeats):
        result = work()
    elapsed = time.perf_counter() - start
    del result
    return elapsed / repeats


def medians(
    ours: Callable[[], object],
    peer: Callable[[], object],
    *,
    rounds: int = 5,
    repeats: int = 1,
    scale: float = 1,
) -> tuple[float, float]:
    """Median seconds a call, times `scale`, after one call of each to warm up."""
    ours()
    peer()
    samples = [(seconds(ours, repeats), seconds(peer, repeats)) for _ in range(rounds)]
    return median_pair(samples, scale)


def against_fastest(
    ours: Callable[[], object],
    peers: Iterable[Callable[[], object]],
    *,
    rounds: int,
    repeats: int = 1,
    scale: float = 1,
) -> tuple[float, float]:
    """`medians` against the peer that a trial finds fastest.

    The trial is not reported, since the least of several noisy times is too low.
    """
    trials: dict[Callable[[], object], list[float]] = {peer: [] for peer in peers}
    for peer in trials:
        peer()
    for _ in range(max(3, rounds // 3)):
        for peer, times in trials.items():
            times.append(seconds(peer, repeats))
    best = min(trials, key=lambda peer: statistics.median(trials[peer]))
    return medians(ours, best, rounds=rounds, repeats=repeats, scale=scale)


def median_pair(
    samples: Iterable[Sequence[float]], scale: float = 1
) -> tuple[float, float]:
    """The median of each side of some pairs, times `scale`."""
    first, second = map(statistics.median, zip(*samples, strict=True))
    return first * scale, second * scale


def python(program: str) -> str:
    """What a program prints in a new interpreter."""
    command = [sys.executable, "-c", program]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout
