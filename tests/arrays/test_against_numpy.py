"""Every function against NumPy, wherever it can be built and whatever is known of shapes."""

import numpy as np
import pytest

from opsmith import (
    Eager,
    Function,
    ResourceVariable,
    arrays,
    gradients,
)
from opsmith.ops import Ops
from opsmith.values.dtypes import dtype_of_numpy
from tests.support.array_cases import CASES, Draw, Library
from tests.support.running import run

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
EXAMPLES = 8
# The shapes of their results depend on the values of their inputs.
DEPEND_ON_VALUES = {"nonzero", "repeat"}


def listed(result):
    return list(result) if isinstance(result, list | tuple) else [result]


def check(found, drawn, label):
    wanted = listed(drawn.expected())
    assert len(found) == len(wanted), label
    for ours, theirs in zip(found, map(np.asarray, wanted), strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape), label
        close = 1e-4 if ours.dtype in (np.float32, np.complex64) else 1e-9
        np.testing.assert_allclose(ours, theirs, close, close, err_msg=label)


def declared(array, knowledge):
    return {"sizes": array.shape, "rank": (None,) * array.ndim, None: None}[knowledge]


def test_every_function_has_a_case():
    names = set(arrays.__all__) - {"linalg"}
    names |= {f"linalg.{name}" for name in set(arrays.linalg.__all__) - names}
    assert names == set(CASES)
    assert arrays.linalg.matmul is arrays.matmul


@pytest.mark.parametrize("name", CASES)
def test_eagerly(name):
    ops = Ops(Eager())
    for number in range(4 * EXAMPLES):
        drawn = CASES[name][0](Draw(name, number))
        results = drawn.call(Library(ops), *map(ops.constant, drawn.inputs))
        check([x.numpy() for x in listed(results)], drawn, f"example {number}")


@pytest.mark.parametrize("name", CASES)
def test_in_a_graph(name, graph, ops):
    make, needs = CASES[name]
    levels = ["sizes", "rank", None]
    built, feeds = [], {}
    for number in range(EXAMPLES):
        drawn = make(Draw(name, number))
        for knowledge in levels[: levels.index(needs) + 1]:
            inputs = [
                ops.placeholder(dtype_of_numpy(x.dtype), shape=declared(x, knowledge))
                for x in drawn.inputs
            ]
            feeds.update(zip(inputs, drawn.inputs, strict=True))
            results = listed(drawn.call(Library(ops), *inputs))
            built.append((drawn, knowledge, results, f"example {number}, {knowledge}"))
    values = iter(run(graph, [x for _, _, results, _ in built for x in results], feeds))
    for drawn, knowledge, results, label in built:
        found = [np.asarray(next(values)) for _ in results]
        check(found, drawn, label)
        for result, value in zip(results, found, strict=True):
            assert result.shape.is_compatible_with(value.shape), label
            if knowledge == "sizes" or (knowledge == "rank" and name != "full"):
                assert result.shape.rank == value.ndim, label


@pytest.mark.parametrize("name", CASES)
def test_constants_give_whole_static_shapes(name, ops):
    for number in range(EXAMPLES):
        drawn = CASES[name][0](Draw(name, number))
        results = listed(drawn.call(Library(ops), *map(ops.constant, drawn.inputs)))
        if name not in DEPEND_ON_VALUES:
            wanted = [np.shape(x) for x in listed(drawn.expected())]
            assert [x.shape for x in results] == wanted, f"example {number}"


@pytest.mark.parametrize("name", CASES)
def test_in_a_function_on_variables_from_outside(name, graph, ops):
    drawn = CASES[name][0](Draw(name, 0, smooth=True))
    inputs = [ResourceVariable.create(ops, x) for x in drawn.inputs]
    traced = Function.trace(
        lambda _: listed(drawn.call(Library(ops), *inputs)), scope=ops
    )
    check(list(map(np.asarray, run(graph, listed(traced(ops))))), drawn, name)


def smooth_calls(name):
    """Those that take floats and give finite ones."""
    for number in range(3):
        drawn = CASES[name][0](Draw(name, number, smooth=True))
        sides = drawn.inputs, listed(drawn.expected())
        is_finite = all(np.isfinite(y).all() for y in sides[1])
        if is_finite and all(any(x.dtype == float for x in side) for side in sides):
            yield drawn


@pytest.mark.parametrize("name", [name for name in CASES if any(smooth_calls(name))])
def test_gradients_match_differences_of_numpys_results(name, graph, ops):
    normal, step = np.random.default_rng(0).normal, 1e-6
    slopes, wanted, feeds = [], [], {}
    for drawn in smooth_calls(name):
        knowledge = "sizes" if CASES[name][1] == "sizes" else "rank"
        inputs = [
            ops.placeholder(dtype_of_numpy(x.dtype), shape=declared(x, knowledge))
            for x in drawn.inputs
        ]
        feeds.update(zip(inputs, drawn.inputs, strict=True))
        weights = [normal(size=np.shape(y)) for y in listed(drawn.expected())]
        results = listed(drawn.call(Library(ops), *inputs))
        loss = sum(arrays.sum(y * w) for y, w in zip(results, weights, strict=True))
        for i, x in enumerate(drawn.inputs):
            if x.dtype != float:
                continue
            direction, losses = normal(size=x.shape), []
            for sign in (1, -1):
                moved = [
                    *drawn.inputs[:i],
                    x + sign * step * direction,
                    *drawn.inputs[i + 1 :],
                ]
                pairs = zip(listed(drawn.expected(*moved)), weights, strict=True)
                losses.append(sum(np.sum(y * w) for y, w in pairs))
            (grad,) = gradients(ops, loss, [inputs[i]])
            slopes.append(
                ops.constant(0.0) if grad is None else arrays.sum(grad * direction)
            )
            wanted.append((losses[0] - losses[1]) / (2 * step))
    np.testing.assert_allclose(run(graph, slopes, feeds), wanted, 1e-4, 1e-5)
