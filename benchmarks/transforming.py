"""Rewriting graphs, and what that gains for real models."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.applications import export_application, serving, write_optimized
from benchmarks.measuring import Result, median_pair, medians, python, seconds
from opsmith import Float32, Graph, Op, Operand, transforms
from opsmith.ops import AddV2, Ops, Tanh

_MODELS = ["ResNet50", "MobileNetV2"]

_PEER_SCRIPT = """
import tensorflow as tf
from tensorflow.python.framework.convert_to_constants import (
    convert_variables_to_constants_v2,
)

model = tf.saved_model.load({model!r})
frozen = convert_variables_to_constants_v2(model.signatures["serving_default"])
with open({out!r}, "wb") as file:
    file.write(frozen.graph.as_graph_def().SerializeToString())
"""


def _exports() -> Iterator[tuple[str, str]]:
    """Each model's name and path. Other files may go beside it."""
    for name in _MODELS:
        with tempfile.TemporaryDirectory() as folder:
            export_application(name, path := f"{folder}/model")
            yield name, path


def optimize() -> Iterator[Result]:
    image = np.random.default_rng(0).random((1, 224, 224, 3), np.float32)
    for name, path in _exports():
        write_optimized(path, f"{path}_optimized")
        ours, peer = (partial(serving(x), image) for x in (f"{path}_optimized", path))
        np.testing.assert_allclose(ours(), peer(), rtol=1e-4, atol=1e-4)
        times = medians(ours, peer, rounds=15, repeats=5, scale=1e3)
        work = f"{name} optimised, against its export: one image in TensorFlow"
        yield Result(work, *times, "ms", 1.25)


def _convert(model: str, out: str) -> None:
    Path(out).unlink(missing_ok=True)
    program = Path(sys.executable).with_name("opsmith")
    options = ["--freeze", "--no-verify", "--out", out]
    subprocess.run(
        [program, "convert", model, *options], check=True, capture_output=True
    )


def convert() -> Iterator[Result]:
    for name, path in _exports():
        ours = partial(_convert, path, f"{path}_ours.pb")
        peer = partial(python, _PEER_SCRIPT.format(model=path, out=f"{path}_peer.pb"))
        work = (
            f"`convert --freeze` of {name}, against `convert_variables_to_constants_v2`"
        )
        yield Result(work, *medians(ours, peer, rounds=3), "s", 2)


def _rule(ops: Ops, op: Op) -> Operand[Any] | None:
    match op:
        case Tanh(AddV2(a, b)):
            return ops.tanh(ops.add_v2(b, a))
    return None


def _chain(size: int) -> Graph:
    graph = Graph()
    ops = Ops(graph)
    x = ops.placeholder(Float32)
    y: Operand[Float32] = x
    for _ in range(size // 2):
        y = ops.tanh(ops.add_v2(y, x))
    return graph


def rewrite() -> Iterator[Result]:
    def each(size: int) -> float:
        return seconds(partial(transforms.rewrite, _chain(size), _rule)) / size

    times = median_pair([(each(100_000), each(10_000)) for _ in range(7)], 1e6)
    work = "100,000 ops rewritten, against a tenth as many"
    yield Result(work, *times, "µs each", 1 / 1.5)
