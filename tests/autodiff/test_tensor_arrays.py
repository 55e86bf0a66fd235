"""Tensor arrays in several passes, in loops and branches, and where they are refused."""

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float64,
    Function,
    GradientTape,
    Graph,
    Session,
    TensorSpec,
    cond,
    gradients,
    while_loop,
)
from opsmith.errors import InvalidArgumentError, NoGradientError
from opsmith.ops import Ops
from tests.support.gradient_cases.sequences import new_array, written
from tests.support.gradient_checks import plain_config

X = np.array([0.5, -1.5, 2.0])


@pytest.fixture
def x(ops):
    return ops.placeholder(Float64, name="x")


@pytest.fixture(params=[None, plain_config()], ids=["optimized", "plain"])
def run(request, x):
    def run(fetches):
        with Session(x.op.env, config=request.param) as session:
            session.run(fetches, {x: X + 1})  # which must leave nothing behind
            return session.run(fetches, {x: X})

    return run


def read(ops, array, flow, index=0):
    return ops.tensor_array_read_v3(array, index, flow, Float64)


def cubed(ops, x):
    item = read(ops, *written(ops, [x]))
    return item * item * item


def test_gradients_of_one_array_in_one_run_keep_apart(ops, x, run):
    y = cubed(ops, x)
    found = run([gradients(ops, y, x, weight)[0] for weight in (1, 10, 100)])
    np.testing.assert_allclose(found, np.outer([3, 30, 300], X**2))


def test_a_loaded_gradient_keeps_apart_from_a_new_one(ops, x):
    y = cubed(ops, x)
    (old,) = gradients(ops, y, x)
    graph = Graph.load(ops.env.to_graph_def())
    x, y, old = (graph.operation(each.op.name).outputs[0] for each in (x, y, old))
    with Session(graph) as session:
        found = session.run([old, *gradients(Ops(graph), y, x, 10)], {x: X})
    np.testing.assert_allclose(found, [3 * X**2, 30 * X**2])


def test_higher_derivatives(ops, x, run):
    found = [cubed(ops, x)]
    for _ in range(3):
        found += gradients(ops, found[-1], x)
    np.testing.assert_allclose(run(found), [X**3, 3 * X**2, 6 * X, [6] * 3])


def test_a_persistent_tape_and_one_around_it():
    ops = Ops(Eager())
    x = ops.constant(X)
    with GradientTape() as outer:
        outer.watch(x)
        with GradientTape(persistent=True) as tape:
            tape.watch(x)
            y = Function.trace(cubed, TensorSpec(Float64))(ops, x)
        (first,), (again,) = tape.gradient(y, x), tape.gradient(y, x)
    found = [each.numpy() for each in (first, again, *outer.gradient(again, x))]
    np.testing.assert_allclose(found, [3 * X**2, 3 * X**2, 6 * X])


def test_an_array_that_grows_after_it_is_read(ops, x, run):
    array, flow = written(ops, [x], size=0, dynamic_size=True)
    powers = []
    for index in range(4):
        powers.append(read(ops, array, flow, index))
        flow = ops.tensor_array_write_v3(array, index + 1, powers[-1] * x, flow)
    (found,) = run(gradients(ops, powers, x))
    np.testing.assert_allclose(found, 1 + 2 * X + 3 * X**2 + 4 * X**3)


def running_products(ops, x):
    inputs, filled = new_array(ops, 3)
    filled = ops.tensor_array_scatter_v3(inputs, [0, 1, 2], x, filled)
    results, flow = new_array(ops, 0, dynamic_size=True)

    def step(ops, index, product, flow):
        product *= read(ops, inputs, filled, index)
        flow = ops.tensor_array_write_v3(results, index, product, flow)
        return index + 1, product, flow

    start = [ops.constant(0), ops.constant(1, Float64), flow]
    *_, flow = while_loop(ops, lambda ops, index, *_: index < 3, step, start)
    return ops.tensor_array_gather_v3(results, [0, 1, 2], flow, Float64)


def test_a_loop_that_reads_one_array_and_writes_another(ops, x, run):
    y, expected = running_products(ops, x), ops.cumprod(x, 0)
    for weights in [1, 2, 3], [0, 0, 1]:
        found = run([gradients(ops, each, x, weights)[0] for each in (y, expected)])
        np.testing.assert_allclose(*found)


def test_the_second_derivative_of_such_a_loop(ops, x, run):
    ys = running_products(ops, x), ops.cumprod(x, 0)
    np.testing.assert_allclose(
        *run([gradients(ops, gradients(ops, y, x), x)[0] for y in ys])
    )


@pytest.mark.parametrize("is_first", [True, False])
def test_branches_that_read(ops, x, run, is_first):
    array, flow = written(ops, [x, 3 * x])
    y = cond(
        ops,
        ops.constant(is_first),
        lambda ops: read(ops, array, flow, 0),
        lambda ops: read(ops, array, flow, 1),
    )
    (found,) = run(gradients(ops, y + read(ops, array, flow, 1), x))
    np.testing.assert_allclose(found, [4 if is_first else 6] * 3)


def test_a_gradient_inside_a_function(ops, x, run):
    slope = Function.trace(
        lambda ops, x: gradients(ops, cubed(ops, x), x)[0], TensorSpec(Float64)
    )
    found = run([slope(ops, x), slope(ops, 2 * x)])
    np.testing.assert_allclose(found, [3 * X**2, 12 * X**2])


def in_a_call(ops, x):
    return Function.trace(cubed, TensorSpec(Float64))(ops, x)


def in_a_branch(ops, x):
    return cond(ops, ops.constant(True), lambda ops: cubed(ops, x), lambda ops: x)


def in_a_loop(ops, x):
    return while_loop(ops, lambda ops, x: x[0] < 9, cubed, [x])[0]


def slope_of_a_concat(ops, x):
    joined = ops.tensor_array_concat_v3(*written(ops, [x, x]), Float64).value
    return gradients(ops, joined * joined, x)[0]


@pytest.mark.parametrize(
    "build, message",
    [
        (in_a_call, "through a TensorArray in a call"),
        (in_a_branch, "a resource that a branch chooses or makes"),
        (in_a_loop, "a resource that a loop chooses or makes"),
        (slope_of_a_concat, "TensorArrayConcatV3, so no second derivative"),
    ],
)
def test_refused(ops, x, build, message):
    y = build(ops, x)
    with pytest.raises(NoGradientError, match=message):
        gradients(ops, y, x)


def test_two_reads_of_one_index_have_no_second_derivative(ops, x, run):
    array, flow = written(ops, [x])
    slope = gradients(ops, read(ops, array, flow) * read(ops, array, flow), x)
    np.testing.assert_allclose(run(slope), [2 * X])
    with pytest.raises(InvalidArgumentError, match="Could not read index 0 twice"):
        run(gradients(ops, slope, x))


def test_a_gradient_has_the_same_bytes_on_every_build():
    def build():
        ops = Ops(Graph())
        x = ops.constant(1.0)
        handle, flow = ops.tensor_array_v3(1, x.dtype)
        flow = ops.tensor_array_write_v3(handle, 0, x, flow)
        gradients(ops, ops.tensor_array_read_v3(handle, 0, flow, x.dtype), [x])
        return ops.env.to_graph_def()

    assert build() == build()
