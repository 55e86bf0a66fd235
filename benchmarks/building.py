"""Building graphs: time, memory, start-up and gradients."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import Result, median_pair, medians, python, seconds
from benchmarks.mixed_graph import (
    build_ours,
    build_peer,
    quickest_tensorflow,
    tensorflow,
    write_ours,
    write_peer,
)
from opsmith import Float32, Graph, Operand, ResourceVariable, Session, gradients
from opsmith.ops import Ops

SIZE = 10_000
LAYERS = 100

_MEMORY = """
import ctypes, gc, os
from benchmarks.mixed_graph import {build} as build

def resident():
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)  # Memory that is free again does not count.
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE")

build(100){infer}
before = resident()
graph = build({size})
graph{infer}
print((resident() - before) / {size})
"""
_FIRST_OP = """
from opsmith import Graph
from opsmith.ops import Ops
graph = Graph()
y = Ops(graph).add_v2(1.0, 2.0)
"""


def _serialised_ours(make: Callable[[int], Graph], is_ready: bool) -> object:
    graph = make(SIZE)
    if is_ready:
        graph.validate()
    session = Session(graph) if is_ready else None
    return graph, graph.to_graph_def().SerializeToString(), session


def _serialised_peer(make: Callable[[int], Any], is_ready: bool) -> object:
    graph = make(SIZE)
    session = tensorflow().compat.v1.Session(graph=graph) if is_ready else None
    return graph, graph.as_graph_def().SerializeToString(), session


def _per_op(
    ours: Callable[[int], Graph], peer: Callable[[int], Any], is_ready: bool
) -> tuple[float, float]:
    count = len(ours(SIZE).operations)  # Whole blocks of ops need not add up to `SIZE`.
    return medians(
        partial(_serialised_ours, ours, is_ready),
        partial(_serialised_peer, peer, is_ready),
        rounds=15,
        scale=1e6 / count,
    )


def build() -> Iterator[Result]:
    times = _per_op(build_ours, build_peer, is_ready=False)
    yield Result("Build and serialise 10,000 mixed ops", *times, "µs an op", 28)


def shapes() -> Iterator[Result]:
    times = _per_op(build_ours, build_peer, is_ready=True)
    yield Result("The same with shapes inferred, ready to run", *times, "µs an op", 14)


def written() -> Iterator[Result]:
    for work, is_ready, target in [
        ("Build and serialise a graph with literals, operators and slices", False, 25),
        ("The same with shapes inferred, ready to run", True, None),
    ]:
        times = _per_op(write_ours, write_peer, is_ready)
        yield Result(work, *times, "µs an op", target)


def memory() -> Iterator[Result]:
    ours, peer = (
        float(python(_MEMORY.format(build=name, infer=infer, size=2 * SIZE)))
        for name, infer in [("build_ours", ".validate()"), ("build_peer", "")]
    )
    yield Result("Memory, once shapes are inferred", ours, peer, "bytes an op", 2)


def start() -> Iterator[Result]:
    for work, ending, target in [
        ("a first serialised op", "graph.to_graph_def().SerializeToString()", 15),
        ("a first result", "from opsmith import Session; Session(graph).run(y)", 4),
    ]:
        program = _FIRST_OP + ending
        times = medians(
            partial(python, program), partial(python, "import tensorflow"), scale=1e3
        )
        yield Result(f"New process to {work}", *times, "ms", target)


def gradient() -> Iterator[Result]:
    def ours() -> float:
        ops = Ops(graph := Graph())
        x: Operand[Float32] = ops.placeholder(Float32, shape=(None, 8))
        variables: list[Any] = []
        for _ in range(LAYERS):
            w = ResourceVariable.create(ops, np.eye(8, dtype=np.float32))
            b = ResourceVariable.create(ops, np.zeros(8, np.float32))
            x = ops.tanh(ops.add_v2(ops.mat_mul(x, w), b))
            variables += w, b
        loss = ops.sum(x, [0, 1])
        graph.validate()

        def differentiate() -> None:
            gradients(ops, [loss], variables)
            graph.validate()  # The peer infers the shape of each op that it builds.

        return seconds(differentiate)

    def peer() -> float:
        tf = quickest_tensorflow()
        with tf.Graph().as_default():
            x = tf.compat.v1.placeholder(tf.float32, (None, 8))
            variables: list[Any] = []
            for _ in range(LAYERS):
                w = tf.Variable(np.eye(8, dtype=np.float32))
                b = tf.Variable(np.zeros(8, np.float32))
                x = tf.tanh(tf.matmul(x, w) + b)
                variables += w, b
            loss = tf.reduce_sum(x, [0, 1])
            return seconds(lambda: tf.gradients([loss], variables))

    samples = [(ours(), peer()) for _ in range(8)][1:]
    times = median_pair(samples, scale=1e3)
    yield Result("Build the gradient of a 100-layer network", *times, "ms", 15)
