from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    TensorSpec,
    flatten,
    gradients,
    unflatten,
    while_loop,
)
from opsmith.ops import Ops


@dataclass(frozen=True)
class Layer:
    weight: Any
    bias: Any


class Model(NamedTuple):
    steps: Any
    layers: Any


@pytest.fixture(params=[Graph, Eager])
def ops(request):
    return Ops(request.param())


def slopes(ops, fn, xs, grad_ys=None):
    """The gradient of `fn(xs)` as Python values, in either environment."""
    if isinstance(ops.env, Graph):
        grads = gradients(ops, fn(xs), xs, grad_ys)
    else:
        with GradientTape() as tape:
            tape.watch(xs)
            ys = fn(xs)
        grads = tape.gradient(ys, xs, grad_ys)
    return unflatten(grads, [value_of(ops, x) for x in flatten(grads)])


def value_of(ops, x):
    if isinstance(ops.env, Eager):
        return x.numpy().tolist()
    with Session(ops.env) as session:
        return session.run(x).tolist()


def test_gradients_have_the_structure_of_xs(ops):
    def layer(weight, bias):
        return Layer(ResourceVariable.create(ops, weight), ops.constant(bias))

    def apply(model):
        first, second = model.layers["b"], model.layers["a"][0]
        return (first.weight + first.bias) * second.weight

    model = Model(ops.constant(1), {"b": layer(2.0, 3.0), "a": [layer(7.0, 1.0)]})
    expected = Model(None, {"b": Layer(7.0, 7.0), "a": [Layer(5.0, None)]})
    assert repr(slopes(ops, apply, model)) == repr(expected)


def test_an_operand_or_a_flat_sequence_gives_a_list(ops):
    x, y = ops.constant(2.0), ops.constant(3.0)
    assert slopes(ops, lambda x: x * x, x) == [4]
    assert slopes(ops, lambda _: x * y, (x, y)) == [3, 2]
    assert slopes(ops, lambda _: x * y, {"y": y, "x": x}) == {"x": 3, "y": 2}


def test_grad_ys_follows_the_structure_of_ys(ops):
    def apply(x):
        return {"a": Layer(x * 2, x * 3), "b": x * 5}

    x = ops.constant([1.0, 1.0])
    assert slopes(ops, apply, x, {"b": 100, "a": Layer([1, 10], None)}) == [[505, 523]]
    with pytest.raises(
        OpsmithError,
        match=r"py:\d+: grad_ys\['a'\] is one value, but ys\['a'\] is a Layer",
    ):
        slopes(ops, apply, x, {"b": 1, "a": 1})
    with pytest.raises(
        OpsmithError, match=r"operands or variables, not 3 in \w+\.bias"
    ):
        slopes(ops, lambda _: x, Layer(x, 3))


def power(ops, x, limit):
    """`x ** (turns + 1)`, for at most four turns."""

    def step(ops, state):
        return Model(state.steps + 1, {"y": state.layers["y"] * x})

    start = Model(0, {"y": x})
    last = while_loop(
        ops, lambda _, s: s.steps < 4, step, start, maximum_iterations=limit
    )
    return last.layers["y"]


@pytest.mark.parametrize("limit, slope", [(-5, 1), (0, 1), (2, 12), (9, 80)])
def test_a_limited_loop_is_differentiable(ops, limit, slope):
    for given in max(limit, 0), ops.constant(limit) + 0:
        found = slopes(ops, lambda x, n=given: power(ops, x, n), ops.constant(2.0))
        assert found == [slope]


@pytest.mark.parametrize("limit, expected", [(2, [8, 12, 12]), (9, [32, 80, 160])])
@pytest.mark.parametrize("is_argument", [False, True])
def test_xla_differentiates_a_limited_loop(ops, limit, expected, is_argument):
    def derivatives(ops, x, n):
        y = power(ops, x, n if is_argument else limit)
        (slope,) = gradients(ops, y, x)
        return ops.pack([y, slope, *gradients(ops, slope, x)])

    specs = TensorSpec(Float32, (3,)), TensorSpec(Int32, ())
    compiled = Function.trace(derivatives, *specs, jit_compile=True)
    found = value_of(ops, compiled(ops, [2, 2, 2], limit))
    np.testing.assert_allclose(found, np.transpose([expected] * 3))


def test_a_growing_cache_is_differentiable(ops):
    def total(start):
        def step(ops, layer):
            row = layer.weight[-1:] * layer.bias
            return Layer(ops.concat_v2([layer.weight, row], 0), layer.bias)

        return while_loop(
            ops, lambda *_: True, step, start, maximum_iterations=2
        ).weight

    # The rows are w, w * b and w * b * b.
    start = Layer(ops.constant([2.0]), ops.constant(3.0))
    assert slopes(ops, total, start) == Layer([13], 14)


def test_tensorflow_differentiates_a_limited_loop():
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=())
    y = power(ops, x, 2)
    with tf.Graph().as_default() as graph, tf.compat.v1.Session() as session:
        graph_def = tf.compat.v1.GraphDef.FromString(
            ops.env.to_graph_def().SerializeToString()
        )
        tf.import_graph_def(graph_def, name="")
        slope = tf.gradients(*map(graph.get_tensor_by_name, (y.name, x.name)))
        assert session.run([y.name, slope], {x.name: 2}) == [8, [12]]
