"""A sample's gradient is that of the quantile function, at the sample's own quantile."""

import math

import numpy as np
import pytest
import tensorflow as tf

from opsmith import Eager, Float64, GradientTape, Graph, Session, gradients
from opsmith.ops import Ops

SHAPE, SEED = [4, 2], [1, 2]
WEIGHTS = np.linspace(-1, 2, 8).reshape(SHAPE)
KEY, COUNTER = np.uint64([1]), np.uint64([2, 3])
GAMMAS = {
    "RandomGamma": lambda ops, a: ops.random_gamma([4], a, seed=1),
    "V2": lambda ops, a: ops.stateless_random_gamma_v2(SHAPE, SEED, a),
    "V3": lambda ops, a: ops.stateless_random_gamma_v3(SHAPE, KEY, COUNTER, 1, a),
}


def normal(ops, *parameters):
    return ops.stateless_parameterized_truncated_normal(SHAPE, SEED, *parameters)


def in_a_graph(sample, values):
    ops = Ops(Graph())
    xs = [ops.placeholder(Float64) for _ in values]
    y = sample(ops, *xs)
    with Session(ops.env) as session:
        feeds = dict(zip(xs, values, strict=True))
        return session.run([y, *gradients(ops, y, xs, WEIGHTS)], feeds)


def on_a_tape(sample, values):
    ops = Ops(Eager())
    xs = [ops.constant(value) for value in values]
    with GradientTape() as tape:
        tape.watch(xs)
        y = sample(ops, *xs)
    return [each.numpy() for each in (y, *tape.gradient(y, xs, WEIGHTS))]


def by_tensorflow(sample, values):
    ops = Ops(Graph())
    xs = [ops.constant(value) for value in values]
    y = sample(ops, *xs)
    v1 = tf.compat.v1
    with tf.Graph().as_default():
        encoded = ops.env.to_graph_def().SerializeToString()
        y, *xs = tf.import_graph_def(
            v1.GraphDef.FromString(encoded), return_elements=[x.name for x in (y, *xs)]
        )
        with v1.Session() as session:
            return session.run([y, *tf.gradients(y, xs, tf.constant(WEIGHTS))])


def check_quantiles(cdf, values, y, *grads, step=1e-6):
    def slope(place):
        up, down = [y, *values], [y, *values]
        up[place], down[place] = up[place] + step, down[place] - step
        return cdf(*up) - cdf(*down)

    for place, grad in enumerate(grads, 1):
        terms = -WEIGHTS * slope(place) / slope(0)
        expected = terms.sum(0) if np.ndim(grad) else terms.sum()
        np.testing.assert_allclose(grad, expected, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("way", [in_a_graph, on_a_tape, by_tensorflow])
@pytest.mark.parametrize("name", GAMMAS)
def test_gamma(name, way):
    alpha = [np.array([1.5, 4.0])]
    check_quantiles(
        lambda y, a: tf.math.igamma(a, y).numpy(), alpha, *way(GAMMAS[name], alpha)
    )


def test_gamma_in_half_precision():
    alpha = np.float16([1.5, 4])
    y, grad = on_a_tape(GAMMAS["V2"], [alpha])
    slopes = tf.raw_ops.RandomGammaGrad(alpha=np.float64(alpha), sample=np.float64(y))
    np.testing.assert_allclose(grad, (WEIGHTS * slopes.numpy()).sum(0), rtol=5e-3)


@np.vectorize
def truncated_cdf(y, mean, deviation, low, high):
    side = math.copysign(2**-0.5, low - mean) / deviation
    at_y, at_low, at_high = (math.erfc(side * (x - mean)) for x in (y, low, high))
    return (at_y - at_low) / (at_high - at_low)


@pytest.mark.parametrize("way", [in_a_graph, on_a_tape])
@pytest.mark.parametrize(
    "low, high", [(-1, 2), (0.5, np.inf), (-50, np.inf), (16, 17), (-np.inf, -3)]
)
def test_truncated_normal(low, high, way):
    values = [np.array([0.2, -0.4]), *map(np.float64, (0.5, low, high))]
    check_quantiles(truncated_cdf, values, *way(normal, values))


def test_truncated_normal_beside_tensorflow():
    values = list(np.array([[0.2, -0.4], [0.5, 2], [-1, 0], [2, 1]]))
    ours, theirs = in_a_graph(normal, values), by_tensorflow(normal, values)
    np.testing.assert_allclose(ours[3:], theirs[3:], rtol=1e-6)
    # TensorFlow moves a sample with the mean as if the bounds moved too.
    np.testing.assert_allclose(ours[1] + ours[3] + ours[4], theirs[1])


def test_a_range_too_far_out_for_its_probability_to_be_a_float():
    # So far out, the distribution is nearly exponential, and moves with its near end.
    _, *grads = in_a_graph(normal, list(np.array([0, 1, 100, 200.0])))
    total = WEIGHTS.sum()
    np.testing.assert_allclose([grads[0], *grads[2:]], [0, total, 0], atol=0.01)


def test_second_derivatives_of_a_truncated_normal(ops):
    xs = [ops.constant(value, Float64) for value in (0.2, 0.5, -0.3, 2)]
    mean, deviation, *bounds = xs
    y = normal(ops, *xs)
    at_y, low, high = (ops.erf((x - mean) / deviation / 2**0.5) for x in (y, *bounds))
    quantile = ops.stop_gradient((at_y - low) / (high - low))
    plain = mean + deviation * 2**0.5 * ops.erfinv(low + quantile * (high - low))
    ours, expected = (
        [each for first in gradients(ops, z, xs) for each in gradients(ops, first, xs)]
        for z in (y, plain)
    )
    with Session(ops.env) as session:
        np.testing.assert_allclose(session.run(ours), session.run(expected), rtol=1e-6)
