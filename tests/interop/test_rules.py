"""A `register_gradient` rule is the op's gradient in TensorFlow too."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import opsmith
from opsmith.autodiff import registry
from opsmith.interop import to_tensorflow
from opsmith.ops import Exp, Mul, RandomGamma, TopKV2

X = np.array([0.5, -1.0, 2.0], np.float32)


@pytest.fixture(autouse=True)
def rules(monkeypatch):
    """Each differs from TensorFlow's, so that a test can tell which one ran."""
    monkeypatch.setattr(registry, "_user_rules", {})
    opsmith.register_gradient(Exp, replace=True)(lambda ops, op, grad: 3 * grad * op.y)


def slopes(f, x):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = f(x)
        first = inner.gradient(y, x)
    return first, outer.gradient(first, x)


def in_branch(ops, x):
    return opsmith.cond(ops, x[0] > 0, lambda ops: ops.exp(x), lambda ops: x)


def in_loop(ops, x):
    return opsmith.while_loop(
        ops, lambda ops, i, y: i < 1, lambda ops, i, y: (i + 1, ops.exp(y)), (0, x)
    )[1]


@pytest.mark.parametrize("mode", [lambda f: f, tf.function])
@pytest.mark.parametrize("fn", [lambda ops, x: ops.exp(x), in_branch, in_loop])
def test_a_rule_gives_both_orders(fn, mode):
    found = mode(lambda x: slopes(to_tensorflow(fn), x))(tf.constant(X))
    assert_allclose(found, [3 * np.exp(X), 9 * np.exp(X)], rtol=1e-5)


def test_tensorflows_own_code_keeps_its_rule():
    slopes(to_tensorflow(lambda ops, x: ops.exp(x)), tf.constant(X))
    assert_allclose(slopes(tf.exp, tf.constant(X))[0], np.exp(X), rtol=1e-5)


def test_one_tensor_as_two_inputs_gets_both_gradients():
    @opsmith.register_gradient(Mul, replace=True)
    def rule(ops, op, grad, x, y):
        return grad + x, lambda: grad + y + y

    first, _ = slopes(to_tensorflow(lambda ops, x: x * x), tf.constant(X))
    assert_allclose(first, 2 + 3 * X)


def test_a_rule_gets_attrs_and_none_for_an_integer_output():
    @opsmith.register_gradient(TopKV2, replace=True)
    def rule(ops, op, grads, input, k, *, sorted: bool):
        assert sorted and grads[1] is None
        return ops.unsorted_segment_sum(grads[0] * op.values, op.indices, 3)

    f = to_tensorflow(lambda ops, x: ops.top_k_v2(x, 2).values)
    assert_allclose(slopes(f, tf.constant(X))[0], [0.5, 0, 2])


def test_a_rule_sees_the_numbers_that_its_op_drew():
    @opsmith.register_gradient(RandomGamma, replace=True)
    def rule(ops, op, grad):
        return None, grad * op.output

    f = to_tensorflow(lambda ops, x: ops.random_gamma(np.zeros(0, np.int32), x))
    x = tf.Variable(abs(X))
    with tf.GradientTape() as tape:
        y = f(x)
    assert_allclose(tape.gradient(y, x), y)


def test_a_saved_model_keeps_a_rule(tmp_path):
    module = tf.Module()
    f = to_tensorflow(lambda ops, x: ops.exp(x))
    module.f = tf.function(f, input_signature=[tf.TensorSpec([None])])
    tf.saved_model.save(module, tmp_path)
    registry._user_rules.clear()
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        y = tf.saved_model.load(tmp_path).f(x.value())
    assert_allclose(tape.gradient(y, x), 3 * np.exp(X), rtol=1e-5)


def test_a_rule_that_comes_after_the_first_call_counts():
    f = to_tensorflow(lambda ops, x: ops.exp(x))
    slopes(f, tf.constant(X))
    opsmith.register_gradient(Exp, replace=True)(lambda ops, op, grad: 5 * grad * op.y)
    assert_allclose(slopes(f, tf.constant(X))[0], 5 * np.exp(X), rtol=1e-5)
