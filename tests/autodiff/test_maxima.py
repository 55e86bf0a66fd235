"""Gradients that pick elements, in every mode, where TensorFlow's kernels go wrong."""

import os
from pathlib import Path

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Session,
    TensorSpec,
    gradients,
)
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.gradient_cases import CASES
from tests.support.gradient_checks import Model, eager_ops, is_inexact


def in_graph(ops, fn, x):
    return gradients(ops, fn(ops, x), x)[0]


def by_tape(ops, fn, x):
    with GradientTape() as tape:
        tape.watch(x)
        y = fn(ops, x)
    return tape.gradient(y, x)[0]


def bare(program, value):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=value.shape)
    return Session(ops.env).run(program(ops, in_graph, x), {x: value})


def traced(program, value):
    return Function.trace(
        lambda ops, x: program(ops, in_graph, x), TensorSpec(Float32, value.shape)
    )


def in_function(program, value):
    return bare(lambda ops, _, x: traced(program, value)(ops, x), value)


def in_eager_function(program, value):
    return traced(program, value)(Ops(Eager()), value).numpy()


def under_tape(program, value):
    ops = Ops(Eager())
    return program(ops, by_tape, ops.constant(value)).numpy()


MODES = [bare, in_function, in_eager_function, under_tape]
POOLS = [("max_pool", 2), ("max_pool_v2", 2), ("max_pool3d", 3)]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("method, rank", POOLS)
def test_the_second_derivative_of_a_pool_that_keeps_the_shape(mode, method, rank):
    shape = (1, *[3] * rank, 1)
    value = np.float32(np.random.default_rng(0).permutation(3**rank)).reshape(shape)

    def squared(ops, x):
        y = getattr(ops, method)(x, [1, *[2] * rank, 1], [1] * len(shape), "SAME")
        return y * y

    def first(ops, grad, x):
        return 3 * grad(ops, squared, x)

    def second(ops, grad, x):
        return grad(ops, lambda ops, x: first(ops, grad, x), x)

    # The Hessian is diagonal, so one step in all elements gives every difference.
    up, down = (under_tape(first, value + step) for step in (0.25, -0.25))
    assert (up - down).any()
    assert mode(second, value).tolist() == ((up - down) / 0.5).tolist()


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shape", [(1, 2, 2), (2, 2, 1), (4, 1, 1)])
@pytest.mark.parametrize(
    "values, expected",
    [([1e-6, 2e-6, 3e-6, 4e-6], [0, 0, 0, 1]), ([1, 2, 2, 2], [0, 1, 0, 0])],
)
def test_one_element_of_a_box_gets_its_gradient(mode, shape, values, expected):
    def pool(ops, x):
        return ops.max_pool3d(x, [1, *shape, 1], [1] * 5, "VALID")

    value = np.float32(values).reshape(1, *shape, 1)
    found = mode(lambda ops, grad, x: grad(ops, pool, x), value)
    assert found.ravel().tolist() == expected


def test_channels_first_boxes_agree_with_channels_last(ops):
    """Only a GPU runs such a pool, but its gradient does not need the pool's result."""
    random = np.random.default_rng(0)
    value, seed = (np.float32(random.random((2, n, 3, 4, 2))) for n in (4, 2))
    x, order = ops.constant(value), [0, 4, 1, 2, 3]
    last = ops.max_pool3d(x, [1, 3, 2, 2, 1], [1, 2, 1, 1, 1], "SAME")
    first = ops.max_pool3d(
        ops.transpose(x, order),
        [1, 1, 3, 2, 2],
        [1, 1, 2, 1, 1],
        "SAME",
        data_format="NCDHW",
    )
    grads = gradients(ops, last, x, seed) + gradients(
        ops, first, x, seed.transpose(order)
    )
    expected, found = Session(ops.env).run(grads, {first: seed.transpose(order)})
    assert expected.any() and found.tolist() == expected.tolist()


PICKS = ("Max", "Min", "TopK", "Relu", "Dilation", "Abs", "Clip", "NthElement")


@pytest.mark.parametrize(
    "case",
    [
        case
        for case in CASES
        if case.eager
        and any(word in case.op_type for word in PICKS)
        and not any(word in case.op_type for word in ("Grad", "Quant", "Relu6"))
    ],
    ids=lambda case: case.name,
)
def test_no_rule_that_picks_elements_has_a_tolerance(case):
    def slopes(scale):
        def watched(value):
            operand = ops.constant(value * scale if is_inexact(value) else value)
            tape.watch(operand)
            return operand

        ops = eager_ops()
        with GradientTape() as tape:
            model = Model(ops, case, watched)
        return [
            x.numpy() for x in tape.gradient(model.ys, model.sources) if x is not None
        ]

    for tiny, plain in zip(slopes(2.0**-40), slopes(1.0), strict=True):
        np.testing.assert_allclose(tiny, plain, rtol=1e-6)


def test_the_same_holds_with_onednn():
    program = f"""
        import pytest, sys
        from opsmith.engine.library import load
        load()  # TensorFlow reads the variable now, before the tests can change it.
        options = ["-q", "-p", "no:cacheprovider", "-k", "keeps_the_shape or of_a_box"]
        sys.exit(pytest.main([{__file__!r}, *options]))
    """
    environment = os.environ | {"TF_ENABLE_ONEDNN_OPTS": "1"}
    run_python(program, env=environment, cwd=Path(__file__).parents[2])
