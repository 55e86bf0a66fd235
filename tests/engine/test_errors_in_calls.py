"""A function that fails cancels its run first, and that must not hide the reason."""

import collections
import contextlib
import threading

import numpy as np
import pytest

import opsmith
from opsmith import (
    Function,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    cond,
    while_loop,
)
from opsmith.errors import CancelledError, InvalidArgumentError, OutOfRangeError
from opsmith.protos.messages import ConfigProto

RUNS = 200
LONG = 5_000
"""A loop of this length outlasts a failure. With no thread to spare, it runs to its end."""
NUMBER = TensorSpec(Int32, ())


@pytest.fixture
def session(graph):
    """The races need several threads, and other tests have a say in the shared pool."""
    config = ConfigProto(use_per_session_threads=True, inter_op_parallelism_threads=4)
    with Session(graph, config=config) as session:
        yield session


def count_to(ops, n):
    return while_loop(ops, lambda ops, i: i < n, lambda ops, i: [i + 1], [0])[0]


def if_negative(ops, n):
    return ops.with_control_dependencies([ops.assert_(n < 0, ["no"])]).identity(n)


def checked(ops, n):
    return Function.trace(if_negative, NUMBER)(ops, n)


def errors_of(action):
    """The class and first line of each error. Only the main thread serves Ctrl-C."""
    assert threading.current_thread() is threading.main_thread()
    errors = collections.Counter()
    for _ in range(RUNS):
        with pytest.raises(OpsmithError) as caught:
            action()
        errors[
            type(caught.value), str(caught.value).splitlines()[0].split(": ", 1)[-1]
        ] += 1
    return errors


def test_the_end_of_a_dataset(ops, session):
    iterator = ops.iterator_v2("numbers", "", [Int64], [()])
    start = ops.make_iterator(ops.tensor_slice_dataset([np.int64([7])]), iterator)
    item = Function.trace(
        lambda ops: ops.iterator_get_next(iterator, [Int64], [()])[0]
    )(ops)
    for _ in range(2):
        session.run(start)
        assert session.run(item) == 7
        assert errors_of(lambda: session.run(item)) == {
            (
                OutOfRangeError,
                "IteratorGetNext 'IteratorGetNext': End of sequence",
            ): RUNS
        }


PROGRAMS = {
    "beside a loop": lambda ops, n: Function.trace(
        lambda ops, n: (count_to(ops, n), if_negative(ops, n)), NUMBER
    )(ops, n),
    "bare": lambda ops, n: (count_to(ops, n), if_negative(ops, n)),
    "a call beside a loop": lambda ops, n: (count_to(ops, n), checked(ops, n)),
    "two calls": lambda ops, n: (
        Function.trace(count_to, NUMBER)(ops, n),
        checked(ops, n),
    ),
    "after a loop": lambda ops, n: checked(ops, count_to(ops, n % 2) + n),
    "in a loop": lambda ops, n: while_loop(
        ops, lambda ops, i: i < n, lambda ops, i: [checked(ops, i) + 1], [0]
    ),
    "in a branch": lambda ops, n: (
        count_to(ops, n),
        cond(ops, n > 0, lambda ops: if_negative(ops, n), lambda ops: n),
    ),
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_a_failed_assertion(ops, session, program):
    n = ops.placeholder(Int32, shape=())
    fetches = program(ops, n)
    assert errors_of(lambda: session.run(fetches, {n: LONG})) == {
        (InvalidArgumentError, "Assert 'Assert': assertion failed: [no]"): RUNS
    }
    session.run(fetches, {n: -2})


def test_a_run_that_changes_something_is_never_repeated(ops, session):
    n, runs = ops.placeholder(Int32, shape=()), ResourceVariable.create(ops, 0)
    counted = ops.with_control_dependencies([runs.assign_add(ops, 1)]).identity(n)
    fetches = PROGRAMS["a call beside a loop"](ops, counted)
    errors_of(lambda: session.run(fetches, {n: LONG}))
    assert session.run(runs) == RUNS


def test_an_id_that_a_keras_model_lacks(tmp_path):
    import keras

    layers = keras.layers
    model = keras.Sequential(
        [keras.Input((3,), dtype="int32"), layers.Embedding(10, 2), layers.LSTM(2)]
    )
    good = np.int32([[1, 2, 9]])
    expected = model(good)
    model.export(tmp_path / "model", verbose=False)
    with SavedModel.load(tmp_path / "model") as loaded:
        serve = loaded.signatures["serving_default"]
        (name,) = serve.inputs
        ((error, count),) = errors_of(lambda: serve(**{name: [[1, 2, 99]]})).items()
        assert (error[0], count) == (InvalidArgumentError, RUNS)
        assert "99 is not in [0, 10)" in error[1]
        (result,) = serve(**{name: good}).values()
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-6)


def test_an_error_that_the_users_own_queue_hides_shows_with_grappler(
    graph, ops, session
):
    def slow_to_report(ops, n):
        ones = ops.fill(ops.pack([n, n]), 1.0)
        return ones @ ones, if_negative(ops, ops.cast(ones[0, 0], Int32))

    n, item = ops.placeholder(Int32, shape=()), ops.queue_dequeue_v2(
        ops.fifo_queue_v2([Int32]), [Int32]
    )
    fetches = item, Function.trace(slow_to_report, NUMBER)(ops, n)
    with pytest.raises(CancelledError, match=r"set graph_options\.rewrite_options"):
        for _ in range(10 * RUNS):  # The function's report may win the race.
            with contextlib.suppress(InvalidArgumentError):
                session.run(fetches, {n: 500})
    config = ConfigProto()
    config.graph_options.rewrite_options.SetInParent()
    with Session(graph, config=config) as optimising:
        ((error, _),) = errors_of(lambda: optimising.run(fetches, {n: 50})).items()
    assert error == (InvalidArgumentError, "Assert 'Assert': assertion failed: [no]")


def test_a_step_that_reads_outside_functions_always_sees_the_end_of_data(graph, ops):
    weight = opsmith.ResourceVariable.create(ops, 1.0)
    (number,) = ops.iterator_get_next(
        opsmith.iterator_of(ops, ops.range_dataset(0, 0, 1))
    )
    _, power = opsmith.while_loop(
        ops, lambda _, i, x: i < 20, lambda _, i, x: (i + 1, x * weight), (0, 1.0)
    )
    step = weight.assign_sub(ops, ops.cast(number, opsmith.Float32) * power)
    with opsmith.Session(graph) as session:
        for _ in range(200):
            with pytest.raises(opsmith.errors.OutOfRangeError):
                session.run(step)
