"""Single ops, built by this checkout and by the first release."""

import io
import subprocess
import tarfile
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.measuring import Result, python

COMMIT = "65940ac"
ROUNDS = 15  # A slow spell of the machine can outlast several.
_FOLDERS = {
    "runtime": "opsmith",
    "generated": "opsmith/ops",
    "ops_registry": "opsmith/ops_registry",
}
_TARGETS = {
    "ops.add_v2(x, x)": 1.4,
    "x * 0.5": 2.5,
    "ops.reshape(x, [-1, 2])": 2.5,
    "x[:, 1:]": 2.5,
}

_START = """
import gc, sys, time
sys.path[:0] = {path!r}
from opsmith import Float32, Graph
from opsmith.ops import Ops
"""
_TIMING = """
def microseconds():
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(None, 4))
    gc.collect()
    start = time.perf_counter()
    for _ in range(2000):
        {expression}
    return (time.perf_counter() - start) / 2000 * 1e6

times = []
for _ in range(5):
    times.append(microseconds())
print(min(times))
"""


def _install(folder: Path) -> None:
    checkout = Path(__file__).parent.parent
    for source, package in _FOLDERS.items():
        command = ["git", "archive", f"{COMMIT}:{source}"]
        archive = subprocess.check_output(command, cwd=checkout)
        with tarfile.open(fileobj=io.BytesIO(archive)) as files:
            files.extractall(folder / package, filter="data")


def _times(path: list[str]) -> list[float]:
    """What each expression takes in a new process that looks in `path` first."""
    timings = (_TIMING.format(expression=expression) for expression in _TARGETS)
    return list(map(float, python(_START.format(path=path) + "".join(timings)).split()))


def release() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as folder:
        _install(Path(folder))
        rounds = [(_times([]), _times([folder])) for _ in range(ROUNDS)]
    for place, (expression, target) in enumerate(_TARGETS.items()):
        ours, first = (min(each[side][place] for each in rounds) for side in (0, 1))
        work = f"Build `{expression}`, against the first release"
        yield Result(work, ours, first, "µs", target)
