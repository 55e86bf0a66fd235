"""Building graphs: time, memory, start-up and gradients."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from benchmarks.measuring import Result, median_pair, medians, python, seconds
from benchmarks.mixed_graph import (
    OPS_PER_LAYER,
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


def build() -> Iterator[Result]:
    ours, peer = medians(
        lambda: build_ours(SIZE).to_graph_def().SerializeToString(),
        lambda: build_peer(SIZE).as_graph_def().SerializeToString(),
        scale=1e6 / SIZE,
    )
    yield Result("Build and serialise 10,000 mixed ops", ours, peer, "µs an op", 28)


def shapes() -> Iterator[Result]:
    def ours() -> object:
        graph = build_ours(SIZE)
        graph.validate()
        return graph.to_graph_def().SerializeToString(), Session(graph)

    def peer() -> object:
        graph = build_peer(SIZE)
        session = tensorflow().compat.v1.Session(graph=graph)
        return graph.as_graph_def().SerializeToString(), session

    times = medians(ours, peer, scale=1e6 / SIZE)
    yield Result("The same with shapes inferred, ready to run", *times, "µs an op", 14)


def written() -> Iterator[Result]:
    size = SIZE - SIZE % OPS_PER_LAYER
    times = medians(
        lambda: write_ours(size).to_graph_def().SerializeToString(),
        lambda: write_peer(size).as_graph_def().SerializeToString(),
        scale=1e6 / size,
    )
    work = "Build and serialise a graph with literals, operators and slices"
    yield Result(work, *times, "µs an op", 25)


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
        ops = Ops(Graph())
        x: Operand[Float32] = ops.placeholder(Float32, shape=(None, 8))
        variables: list[Any] = []
        for _ in range(LAYERS):
            w = ResourceVariable.create(ops, np.eye(8, dtype=np.float32))
            b = ResourceVariable.create(ops, np.zeros(8, np.float32))
            x = ops.tanh(ops.add_v2(ops.mat_mul(x, w), b))
            variables += w, b
        loss = ops.sum(x, [0, 1])
        return seconds(lambda: gradients(ops, [loss], variables))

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
