"""The cost of a call to a function from `opsmith generate --target tensorflow`."""

import importlib
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from timeit import timeit
from typing import Any

from benchmarks.measuring import Result, median_pair
from benchmarks.mixed_graph import quickest_tensorflow, tensorflow
from opsmith.generator.pipeline import generate
from opsmith.generator.sources import BUNDLED_REGISTRY, read_sources

_BUILD = Path(__file__).parents[1] / "examples" / "custom_op" / "build.sh"
_TARGET = 1 / 1.1
_CALLS = 20


def _package_and_library(folder: Path) -> tuple[Any, Any]:
    environment = os.environ | {"PYTHON": sys.executable}
    subprocess.run([_BUILD], cwd=folder, env=environment, check=True)
    library = folder / "zero_out.so"
    catalog = read_sources([BUNDLED_REGISTRY, library])
    only = ["AddV2", "MatMul", "TopKV2", "ZeroOut"]
    generate(catalog, folder / "typed_ops", target="tensorflow", only=only)
    sys.path.append(str(folder))
    package = importlib.import_module("typed_ops")
    return package, tensorflow().load_op_library(str(library))


def functions() -> Iterator[Result]:
    tf = quickest_tensorflow()
    raw, x = tf.raw_ops, tf.ones((2, 2))
    k = tf.constant(1)
    with tempfile.TemporaryDirectory() as folder:
        ops, library = _package_and_library(Path(folder).resolve())
        pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
            "`add_v2`, against `tf.raw_ops`": (
                lambda: ops.add_v2(x, x),
                lambda: raw.AddV2(x=x, y=x),
            ),
            "`mat_mul` with an attr": (
                lambda: ops.mat_mul(x, x, transpose_b=True),
                lambda: raw.MatMul(a=x, b=x, transpose_b=True),
            ),
            "`top_k_v2`, with named results": (
                lambda: ops.top_k_v2(x, k),
                lambda: raw.TopKV2(input=x, k=k),
            ),
            "`zero_out`, against `tf.load_op_library`": (
                lambda: ops.zero_out(x, keep=2),
                lambda: library.zero_out(x, keep=2),
            ),
        }
        for work, pair in pairs.items():
            # Many short turns, since the difference is far below the machine's noise.
            turns = [
                [timeit(each, number=_CALLS) for each in pair] for _ in range(1001)
            ]
            times = median_pair(turns, 1e6 / _CALLS)
            yield Result(f"Eager {work}", *times, "µs", _TARGET)
