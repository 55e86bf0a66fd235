"""Generating a package, and type-checking a program that uses one."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.measuring import Result, medians, seconds
from opsmith.generator.pipeline import unformatted_texts
from opsmith.generator.sources import read_sources

_PROGRAM = """\
import numpy as np
from opsmith import Float32, Graph, Session
from opsmith.ops import Ops

graph = Graph()
ops = Ops(graph)
x = ops.placeholder(Float32, shape=(None, 3))
y = ops.relu(ops.mat_mul(x, np.ones((3, 2), np.float32)) + 1)
with Session(graph) as session:
    print(session.run(y, {x: [[1, 2, 3]]}))
"""


def _module(*arguments: str | Path, cwd: str | None = None) -> None:
    command = [sys.executable, "-m", *map(str, arguments)]
    subprocess.run(command, check=True, capture_output=True, cwd=cwd)


def generate() -> Iterator[Result]:
    texts = unformatted_texts(read_sources([]))
    with tempfile.TemporaryDirectory() as scratch:

        def ours(folder: str | None = None) -> None:
            _module(
                "opsmith.cli",
                "generate",
                "--out",
                folder or tempfile.mkdtemp(dir=scratch),
            )

        def black() -> None:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            for name, text in texts.items():
                (folder / name).write_text(text)
            _module(
                "black", "--fast", "--no-cache", "--target-version", "py311", folder
            )

        cold, alone = medians(ours, black, rounds=3)
        yield Result(
            "Cold `opsmith generate`, against black", cold, alone, "s", 1 / 1.25
        )
        again = f"{scratch}/again"
        ours(again)
        rerun = seconds(lambda: ours(again), repeats=5)
        yield Result(
            "A rerun with nothing changed, against a cold one", rerun, cold, "s", 10
        )


def check_types() -> Iterator[Result]:
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "program.py").write_text(_PROGRAM)
        for name, *options in [
            ("mypy", "--strict"),
            ("pyright", "--pythonpath", sys.executable),
        ]:
            check = partial(_module, name, *options, "program.py", cwd=scratch)
            cold = seconds(check)
            yield Result(
                f"{name} on ten lines: warm, against cold",
                seconds(check),
                cold,
                "s",
                None,
            )
