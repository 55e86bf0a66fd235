"""Running graphs and eager ops."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks import digits_peer
from benchmarks.measuring import Result, against_fastest, medians
from benchmarks.mixed_graph import quickest_tensorflow, tensorflow
from examples import digits
from opsmith import Eager, Float32, Graph, Int32, Ones, ResourceVariable, Session
from opsmith.ops import Ops
from opsmith.training import SGD, Adam


def _add_one_ours(value: NDArray[Any], inline: bool = False) -> Callable[[], object]:
    graph = Graph()
    x = Ops(graph).placeholder(Float32, shape=value.shape)
    y, session = x + 1, Session(graph, inline=inline)
    return lambda: session.run(y, {x: value})


def _add_one_peers(
    value: NDArray[Any], inline: bool = False
) -> list[Callable[[], object]]:
    """`Session.run`, `Session.make_callable` and a concrete function."""
    tf = tensorflow()
    # With a negative count, a session runs its ops on the calling thread.
    config = tf.compat.v1.ConfigProto(inter_op_parallelism_threads=-1 if inline else 0)
    with tf.Graph().as_default():
        x = tf.compat.v1.placeholder(tf.float32, value.shape)
        y, session = x + 1, tf.compat.v1.Session(config=config)
    function = tf.function(lambda x: x + 1, autograph=False).get_concrete_function(
        value
    )
    return [
        lambda: session.run(y, {x: value}),
        partial(session.make_callable(y, [x]), value),
        lambda: function(tf.constant(value)).numpy(),
    ]


def run() -> Iterator[Result]:
    value = np.ones(4, np.float32)
    for work, inline, target in [
        ("`Session.run` of a tiny graph", False, 2.5),
        ("The same with both sessions on the calling thread", True, 2.5),
    ]:
        sides = _add_one_ours(value, inline), _add_one_peers(value, inline)
        times = against_fastest(*sides, rounds=15, repeats=1000, scale=1e6)
        yield Result(work, *times, "µs", target)


def eager() -> Iterator[Result]:
    ops, tf = Ops(Eager()), quickest_tensorflow()
    x, y, a, b = (
        ops.constant(1.0),
        ops.constant(2.0),
        tf.constant(1.0),
        tf.constant(2.0),
    )
    times = medians(lambda: x + y, lambda: a + b, rounds=45, repeats=3000, scale=1e6)
    yield Result("Eager `x + y` on scalars", *times, "µs", 1.5)


def train() -> Iterator[Result]:
    batch = next(digits.batches(digits.load_data()[0], range(1)))
    graph = Graph()
    ops = Ops(graph)
    network = digits.Network(ops, digits.make_weights(ops))
    fetches = network.loss, Adam(digits.LEARNING_RATE).minimize(ops, network.loss)
    session = Session(graph)

    def ours() -> float:
        return float(session.run(fetches, network.feeds(batch))[0])

    for name, steps in [
        ("`tf.compat.v1.Session`", [digits_peer.session_step()]),
        ("`tf.function`", [digits_peer.function_step(batch, x) for x in (False, True)]),
    ]:
        peers = [partial(step, batch) for step in steps]
        times = against_fastest(ours, peers, rounds=15, repeats=100, scale=1e6)
        yield Result(f"A digits training step, against {name}", *times, "µs", 1)


_TABLE_SHAPE = 500_000, 64


def _embedding_ours(ids: NDArray[Any], by_handle: bool) -> Callable[[], object]:
    ops = Ops(graph := Graph())
    table = ResourceVariable.create(ops, Ones.create(ops, _TABLE_SHAPE, Float32))
    fed = ops.placeholder(Int32, shape=(None,))
    if by_handle:
        loss = ops.l2_loss(ops.resource_gather(table.handle, fed, Float32))
    else:
        loss = ops.l2_loss(ops.gather_v2(table, fed, 0))
    return partial(
        Session(graph).run, (loss, SGD(0.01).minimize(ops, loss)), {fed: ids}
    )


def _embedding_peers(ids: NDArray[Any]) -> list[Callable[[], object]]:
    """The sparse step in a session, in a `tf.function`, and compiled by XLA."""
    tf = tensorflow()
    optimizer = tf.compat.v1.train.GradientDescentOptimizer(0.01)
    with tf.Graph().as_default():
        table = tf.Variable(tf.ones(_TABLE_SHAPE))
        fed = tf.compat.v1.placeholder(tf.int32, (None,))
        loss = tf.nn.l2_loss(tf.gather(table, fed))
        fetches, session = (loss, optimizer.minimize(loss)), tf.compat.v1.Session()
        session.run(table.initializer)

    def traced(jit_compile: bool) -> Callable[[], object]:
        table = tf.Variable(tf.ones(_TABLE_SHAPE))

        def step(ids: object) -> object:
            with tf.GradientTape() as tape:
                loss = tf.nn.l2_loss(tf.gather(table, ids))
            optimizer.apply_gradients([(tape.gradient(loss, table), table)])
            return loss

        function = tf.function(step, jit_compile=jit_compile, autograph=False)
        concrete = function.get_concrete_function(ids)
        return lambda: concrete(tf.constant(ids)).numpy()

    return [partial(session.run, fetches, {fed: ids}), traced(False), traced(True)]


def embedding() -> Iterator[Result]:
    ids = np.random.default_rng(0).integers(_TABLE_SHAPE[0], size=256, dtype=np.int32)
    peers = _embedding_peers(ids)
    for work, by_handle in [
        ("An SGD step on 256 rows of a 500,000 x 64 embedding", True),
        ("The same with `GatherV2` on a read of it", False),
    ]:
        ours = _embedding_ours(ids, by_handle)
        times = against_fastest(ours, peers, rounds=9, repeats=200, scale=1e6)
        yield Result(work, *times, "µs", 1)


def transfer() -> Iterator[Result]:
    value = np.ones(25_000_000, np.float32)
    sides = _add_one_ours(value), _add_one_peers(value)
    times = against_fastest(*sides, rounds=15, scale=1e3)
    yield Result("Feed and fetch 100 MB", *times, "ms", 1)
