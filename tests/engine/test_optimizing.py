"""A frozen model that is run again and again gets a copy that Grappler optimises.

Grappler folds the model's scale into its filter, which rounds differently. So the last
bits of a result tell which of the two gave it.
"""

import signal
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from opsmith import Float32, Int32, ResourceVariable, Session, String
from opsmith.engine import optimizing
from opsmith.engine.native_session import NativeSession
from opsmith.errors import InvalidArgumentError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.protos.messages import ConfigProto

_random = np.random.default_rng(0)
FILTER = _random.normal(size=(3, 3, 64, 64)).astype(np.float32)
SCALE = _random.uniform(0.5, 1.5, 64).astype(np.float32)
IMAGE = _random.normal(size=(1, 4, 4, 64)).astype(np.float32)
ROW = SCALE[None]

SWITCHES = [False] * 5 + [True] * 3
STAYS = [False] * 8


@pytest.fixture
def x(ops):
    return ops.placeholder(Float32, shape=(None, 4, 4, 64), name="x")


@pytest.fixture
def y(ops, x):
    return layer(ops, x)


def layer(ops, x, weights=FILTER):
    return ops.conv2d(x, weights, [1, 1, 1, 1], "SAME") * SCALE[: weights.shape[-1]]


def changes(session, fetch, feeds, **options):
    """For each of eight runs, whether its bits differ from those of the first."""
    results = [session.run(fetch, feeds, **options) for _ in range(8)]
    for result in results:
        np.testing.assert_allclose(result, results[0], atol=1e-3)
    return [not np.array_equal(result, results[0]) for result in results]


@pytest.mark.parametrize("inline", [False, True])
def test_the_sixth_run_is_the_first_to_be_optimised(graph, x, y, inline):
    with Session(graph, inline=inline) as session:
        assert changes(session, y, {x: IMAGE}) == SWITCHES


def test_it_then_gives_the_bits_of_a_session_with_grappler(graph, session, x, y):
    config = ConfigProto()
    config.graph_options.rewrite_options.SetInParent()
    changes(session, y, {x: IMAGE})
    batch = np.concatenate([IMAGE, -IMAGE])
    assert changes(session, y, {x: batch}) == SWITCHES
    assert len(session._runner.native._side_sessions) == 1
    with Session(graph, config=config) as other:
        assert np.array_equal(session.run(y, {x: batch}), other.run(y, {x: batch}))


@pytest.mark.parametrize(
    "options",
    [
        {"optimize": False},
        {"config": ConfigProto(graph_options={})},
        {"config": ConfigProto(operation_timeout_in_ms=60_000)},
        {"timeout": 60},
        {"check_numerics": True},
    ],
)
def test_these_sessions_never_optimise(graph, x, y, options):
    with Session(graph, **options) as session:
        assert changes(session, y, {x: IMAGE}) == STAYS


def test_a_run_with_a_timeout_uses_a_copy_but_makes_none(session, x, y):
    assert changes(session, y, {x: IMAGE}, timeout=60) == STAYS
    plain = session.run(y, {x: IMAGE})
    assert not np.array_equal(session.run(y, {x: IMAGE}, timeout=60), plain)


def test_small_and_huge_programs_are_left_alone(ops, session, x, y):
    assert changes(session, layer(ops, x, FILTER[..., :8]), {x: IMAGE}) == STAYS
    for _ in range(8_000):
        y = ops.neg(y)
    assert changes(session, y, {x: IMAGE}) == STAYS


def test_a_session_copies_at_most_four_programs(ops, session, x):
    found = [changes(session, layer(ops, x), {x: IMAGE}) for _ in range(5)]
    assert found == [SWITCHES] * 4 + [STAYS]


def test_the_copies_share_a_budget_of_bytes(monkeypatch, graph, ops, x):
    budget = optimizing._Budget(size=int(1.5 * FILTER.nbytes))
    monkeypatch.setattr(optimizing, "_Budget", lambda: budget)
    with Session(graph) as session:
        found = [changes(session, layer(ops, x), {x: IMAGE}) for _ in range(2)]
    assert found == [SWITCHES, STAYS]


def test_an_op_with_no_device_fails_only_its_own_runs(ops, session, x, y):
    lost = ops.with_device("/device:GPU:7").neg(y)
    assert changes(session, y, {x: IMAGE}) == SWITCHES
    with pytest.raises(InvalidArgumentError, match="GPU:7"):
        session.run(lost, {x: IMAGE})


def test_variables_keep_their_state(ops, session, x, y):
    offset = ResourceVariable.create(ops, 0.0)
    total, first = y * 0.0 + offset, []
    for step in range(8):
        session.assign({offset: step})
        first.append(session.run(total, {x: IMAGE}).flat[0])
    assert first == list(range(8))


def test_random_streams_keep_their_sequence(graph, ops, x, y):
    drawn = ops.random_uniform([2], Float32, seed=1, seed2=2)
    with Session(graph) as session, Session(graph, optimize=False) as plain:
        for _ in range(8):
            runs = [each.run([y, drawn], {x: IMAGE}) for each in (session, plain)]
            np.testing.assert_equal(*runs)


def test_any_tensor_may_be_fed_and_fetched(ops, session, x):
    first, second = ops.split(0, x, 2)
    state = ResourceVariable.create(ops, IMAGE).read(ops)
    flag = ops.placeholder(Int32)
    y = layer(ops, ops.with_control_dependencies([flag]).add_n([first, second, state]))
    feeds = {x: np.concatenate([IMAGE] * 2), second: -IMAGE, state: IMAGE, flag: 0}
    assert changes(session, y, feeds) == SWITCHES
    for _ in range(8):
        a, b, fed, top = session.run([y, y, second, "Split:0"], feeds)
        assert np.array_equal(a, b) and not np.shares_memory(a, b)
        assert np.array_equal(fed, -IMAGE) and np.array_equal(top, IMAGE)


def test_an_error_names_the_same_op_and_line(ops, session, x, y):
    rows = ops.placeholder(Int32, shape=(None,))
    picked = ops.gather_v2(y, rows, 0, name="picked")

    def error():
        with pytest.raises(InvalidArgumentError) as caught:
            session.run(picked, {x: IMAGE, rows: [3]})
        return str(caught.value)

    before = error()
    assert changes(session, picked, {x: IMAGE, rows: [0]}) == SWITCHES
    assert error() == before and f"{picked.op.location}: GatherV2 'picked'" in before


def test_an_assertion_still_fails(ops, session, x):
    is_fine = ops.placeholder(Int32, shape=())
    check = ops.assert_(is_fine > 0, [is_fine])
    y = layer(ops.with_control_dependencies([check]), x)
    changes(session, y, {x: IMAGE, is_fine: 1})
    with pytest.raises(InvalidArgumentError, match="assertion failed"):
        session.run(y, {x: IMAGE, is_fine: 0})


def test_a_copy_that_changes_more_than_rounding_is_dropped(ops, session, x, y):
    # This is finite, unless Grappler multiplies the two constants first.
    huge = ops.tanh(y * 1e-30) * 1e30 * 1e30
    assert changes(session, huge, {x: IMAGE}) == STAYS
    assert not session._runner.native._side_sessions


def dense_relu(ops, x, relu="relu"):
    """Grappler merges these three ops into one."""
    product = ops.mat_mul(x, FILTER.reshape(64, -1))
    return getattr(ops, relu)(ops.bias_add(product, np.tile(SCALE, 9)))


def after_warming(session, fetch, x, usual, odd):
    """What the odd value gives once the usual one has led to a copy."""
    changes(session, fetch, {x: usual})
    assert session._runner.native._side_sessions
    return session.run(fetch, {x: odd})


@pytest.mark.parametrize("relu", ["relu", "relu6"])
@pytest.mark.parametrize("odd", [np.nan, np.inf])
def test_a_relu_does_not_hide_a_fed_nan(ops, session, relu, odd):
    x = ops.placeholder(Float32, shape=(1, 64))
    y = dense_relu(ops, x, relu)
    assert np.isnan(after_warming(session, y, x, ROW, ROW * odd)).all()


@pytest.mark.parametrize(
    ("prepare", "odd"),
    [
        (lambda ops, x: x / ops.max(x, 1), 0 * ROW),
        (lambda ops, x: ops.log(x), -ROW),
        (lambda ops, x: ops.sqrt(x - 0.25) / 2.0, -ROW),
    ],
)
def test_a_relu_does_not_hide_a_computed_nan(ops, session, prepare, odd):
    x = ops.placeholder(Float32, shape=(1, 64))
    y = dense_relu(ops, prepare(ops, x))
    assert np.isnan(after_warming(session, y, x, ROW, odd)).all()


def test_a_relu_does_not_hide_a_parsed_nan(ops, session):
    x = ops.placeholder(String, shape=(1, 64))
    y = dense_relu(ops, ops.string_to_number(x))
    assert np.isnan(after_warming(session, y, x, [["1"] * 64], [["nan"] * 64])).all()


def test_checking_for_a_nan_keeps_a_model_as_it_is(ops, session):
    x = ops.placeholder(Float32, shape=(1, 64))
    y = dense_relu(ops, x * 1e30)
    checked, found = ops.check_numerics(y, "bad"), ops.is_nan(y)
    for _ in range(8):
        session.run(checked, {x: ROW}), session.run(found, {x: ROW})
    assert session.run(found, {x: ROW * 1e30}).all()
    with pytest.raises(InvalidArgumentError, match="had NaN"):
        session.run(checked, {x: ROW * 1e30})


@pytest.mark.parametrize(
    ("finish", "odd", "expected"),
    [
        (lambda ops, x: ops.logical_not(x < 2.0), [np.nan, 0], [True, False]),
        (lambda ops, x: ops.log(ops.softmax(x)), [0, 200], [-np.inf, 0]),
        (lambda ops, x: ops.pow(x, 0.5), [-np.inf, 4], [np.inf, 2]),
        (lambda ops, x: x * 0.0, [np.nan, 4], [np.nan, 0]),
        (lambda ops, x: 1.0 - x + 2.0**-30, [1, 0], [2.0**-30, 1]),
        (lambda ops, x: 2.0**-30 + (x - x[::-1]), [1, 1], [2.0**-30] * 2),
        (lambda ops, x: x[::-1] - x + 2.0**-30, [1, 1], [2.0**-30] * 2),
        (lambda ops, x: ops.stop_gradient(1.0 - x) + 2.0**-30, [1, 0], [2.0**-30, 1]),
        (
            lambda ops, x: ops.reshape(1.0 - x, [2]) * 1.0 + 2.0**-30,
            [1, 0],
            [2.0**-30, 1],
        ),
        (
            lambda ops, x: 1.0 - x + ops.fill(ops.shape(x), 2.0**-30),
            [1, 0],
            [2.0**-30, 1],
        ),
        (lambda ops, x: x + 2.0**23 - 2.0**23, [0.25, 1.75], [0, 2]),
        (
            lambda ops, x: (ops.bias_add(x[None], [-1.0, -1.0]) + 2.0**-30)[0],
            [1, 2],
            [2.0**-30, 1],
        ),
    ],
)
def test_arithmetic_keeps_its_meaning(ops, session, x, y, finish, odd, expected):
    pair = ops.placeholder(Float32, shape=(2,))
    fetches = y, ops.identity(finish(ops, pair))
    for _ in range(8):
        session.run(fetches, {x: IMAGE, pair: [1, 2]})
    assert session._runner.native._side_sessions
    np.testing.assert_equal(session.run(fetches, {x: IMAGE, pair: odd})[1], expected)


def test_a_wrong_shape_still_fails(ops, session, x, y):
    rows = ops.placeholder(Float32, shape=(None, None))
    biased = ops.bias_add(rows, 0 * SCALE, name="biased")
    fetches = y, ops.neg(biased)
    for _ in range(8):
        session.run(fetches, {x: IMAGE, rows: ROW})
    assert session._runner.native._side_sessions
    for _ in range(8):
        with pytest.raises(InvalidArgumentError, match="BiasAdd 'biased'"):
            session.run(fetches, {x: IMAGE, rows: ROW[:, :1]})


def test_a_product_over_no_rows_keeps_its_bias(ops, session, x, y):
    rows = ops.placeholder(Float32, shape=(None, 64))
    kept = ops.gather_nd(rows, ops.where(ops.sum(rows, 1) > 0.0))
    product = ops.mat_mul(kept, kept, transpose_a=True)
    fetches = y, ops.relu(ops.bias_add(product, SCALE))
    for _ in range(8):
        session.run(fetches, {x: IMAGE, rows: ROW})
    assert (session.run(fetches, {x: IMAGE, rows: -ROW})[1] == SCALE).all()


def test_a_named_session_makes_a_copy_quietly(capfd, graph, x, y):
    config = ConfigProto(experimental={"session_metadata": {"name": "model"}})
    with Session(graph, config=config) as session:
        assert changes(session, y, {x: IMAGE}) == SWITCHES
    assert "same name" not in capfd.readouterr().err


def test_the_graph_may_grow_and_change(graph, ops, session, x, y):
    out, other = ops.identity(y), ops.identity(x)
    session.run(other, {x: IMAGE})
    assert changes(session, out, {x: IMAGE}) == SWITCHES
    optimised, negated = session.run(out, {x: IMAGE}), ops.neg(y)
    graph_of(graph).edit(other.op, inputs=ops.neg(x).op.outputs)
    assert np.array_equal(session.run(out.op.name, {"x": IMAGE}), optimised)
    graph_of(graph).edit(out.op, inputs=negated.op.outputs)
    assert changes(session, out, {x: IMAGE}) == SWITCHES
    np.testing.assert_allclose(session.run(out, {x: IMAGE}), -optimised, atol=1e-3)


def test_threads_may_share_the_program(session, x, y):
    expected = session.run(y, {x: IMAGE})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: session.run(y, {x: IMAGE * n}), range(1, 40)))
    for n, result in enumerate(results, 1):
        np.testing.assert_allclose(result / n, expected, atol=1e-3)
    assert not np.array_equal(session.run(y, {x: IMAGE}), expected)


def during_copying(monkeypatch, action):
    """Does `action` once, when a copy's session has just been made."""
    make = NativeSession.new_side_session

    def make_and_act(self, graph):
        monkeypatch.undo()
        pointer = make(self, graph)
        action()
        return pointer

    monkeypatch.setattr(NativeSession, "new_side_session", make_and_act)


def test_after_ctrl_c_the_next_run_makes_the_copy(monkeypatch, session, x, y):
    during_copying(monkeypatch, lambda: signal.raise_signal(signal.SIGINT))
    # A background job inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            changes(session, y, {x: IMAGE})
    finally:
        signal.signal(signal.SIGINT, inherited)
    assert changes(session, y, {x: IMAGE}) == [False] + [True] * 7


def test_closing_while_the_copy_is_made_ends_the_session(monkeypatch, session, x, y):
    during_copying(monkeypatch, session.close)
    for _ in range(5):
        session.run(y, {x: IMAGE})
    with pytest.raises(OpsmithValueError, match="closed"):
        session.run(y, {x: IMAGE})


def test_closing_frees_the_copy(session, x, y):
    changes(session, y, {x: IMAGE})
    (copy,) = map(weakref.ref, session._runner.native._side_sessions)
    session.close()
    assert copy() is None


@pytest.mark.parametrize(
    "step",
    [
        lambda ops, x: ops.floor(x),
        lambda ops, x: ops.cast(x, Int32),
        lambda ops, x: ops.greater_equal(x, 1.0),
    ],
)
def test_no_changed_last_bit_reaches_a_step(ops, session, x, y, step):
    total = ops.placeholder(Float32, shape=())
    fetches = y, step(ops, total / 41.0)
    for _ in range(8):
        session.run(fetches, {x: IMAGE, total: 100})
    assert session.run(fetches, {x: IMAGE, total: 41})[1] == 1
