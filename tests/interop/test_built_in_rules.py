"""Where TensorFlow's gradient is missing, raises or is wrong, a tape gets opsmith's."""

import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose

import opsmith
from opsmith import Float32
from opsmith.interop import from_tensorflow, to_tensorflow
from opsmith.ops import Ops
from tests.support.gradient_cases import CASES
from tests.support.gradient_cases.making import Held
from tests.support.gradient_checks import Model, eager_ops, is_inexact, random_like

# These keep TensorFlow's gradient, as docs/interop.md says.
LEFT_TO_TENSORFLOW = [
    "CropAndResize",
    "FusedBatchNormV3",
    "OptionalGetValue",
    "Pow",
    "QuantizeAndDequantize",
    "QuantizeAndDequantizeV2",
    "QuantizeAndDequantizeV3",
    "QuantizeAndDequantizeV4",
    "RaggedTensorFromVariant",
    "RaggedTensorToVariant",
    "SoftmaxCrossEntropyWithLogits",
    "TensorListGather",
    "TensorListScatterIntoExistingList",
    "UnsortedSegmentSum",
    "ImageProjectiveTransformV3",
]
AT_ZERO = "it gives 0 at x = 0", "it gives an infinity"
DIFFERENT = {
    (case.op_type, case.unlike_tensorflow): case
    for case in CASES
    if case.unlike_tensorflow or case.op_type.startswith("TensorArray")
    if case.op_type not in LEFT_TO_TENSORFLOW and case.unlike_tensorflow not in AT_ZERO
    if not any(isinstance(x, Held) for x in case.inputs)
}
X = np.array([0.5, -1.0, 2.0], np.float32)

in_each_mode = pytest.mark.parametrize(
    "mode", [lambda f: f, tf.function], ids=["eager", "tf.function"]
)


@pytest.mark.parametrize("case", DIFFERENT.values(), ids=lambda case: case.name)
def test_the_two_tapes_agree(case):
    def watched(value):
        ours.watch(operand := eager_ops().constant(value))
        return operand

    with opsmith.GradientTape() as ours:
        model = Model(eager_ops(), case, watched)
    weights = [random_like(np.random.default_rng(0), y.numpy()) for y in model.ys]
    wanted = ours.gradient(model.ys, model.sources, weights)

    def fn(ops, *xs):
        given = iter(xs)
        return Model(
            ops, case, lambda x: next(given) if is_inexact(x) else ops.constant(x)
        ).ys

    xs = list(map(tf.constant, model.values))
    with tf.GradientTape() as theirs:
        theirs.watch(xs)
        ys = to_tensorflow(fn)(*xs)
    found = theirs.gradient(ys, xs, list(map(tf.constant, weights)), "zero")
    for a, b in zip(found, wanted, strict=True):
        assert_allclose(a, 0 if b is None else b.numpy(), rtol=1e-4, atol=1e-4)


def test_common_forms_keep_tensorflows_gradient():
    def common(ops, x):
        y = ops.concat_v2([ops.transpose(x, [0, 2, 1, 3]), x], 0)
        return ops.conv2d(ops.sign(y), x, [1, 1, 1, 1], "SAME")

    concrete = tf.function(to_tensorflow(common)).get_concrete_function(
        tf.ones([1] * 4)
    )
    assert "IdentityN" not in {op.type for op in concrete.graph.get_operations()}


@in_each_mode
def test_a_batched_gather_from_a_variable(mode):
    @to_tensorflow
    def gathered(ops, w):
        return ops.resource_gather(w.handle, [[2, 2], [0, 1]], Float32, batch_dims=1)

    @mode
    def slope():
        with tf.GradientTape() as tape:
            y = gathered(w)
        return tape.gradient(y, w)

    w = tf.Variable(tf.ones([2, 3]))
    assert_allclose(slope(), [[0, 0, 2], [1, 1, 0]])


def collected(ops, item):
    """`item(ops, i)` for each i up to 3, through an array that a loop fills."""
    array, flow = ops.tensor_array_v3(3, Float32, clear_after_read=False)

    def turn(ops, i, flow):
        return i + 1, ops.tensor_array_write_v3(array, i, item(ops, i), flow)

    _, flow = opsmith.while_loop(ops, lambda ops, i, _: i < 3, turn, (0, flow))
    return ops.tensor_array_gather_v3(array, [0, 1, 2], flow, Float32)


@to_tensorflow
def cubes(ops, x):
    cubed = x * x * x
    return collected(ops, lambda ops, i: cubed[i])


@in_each_mode
def test_an_array_that_a_loop_fills_has_both_orders(mode):
    @mode
    def slopes():
        with tf.GradientTape() as outer:
            with tf.GradientTape() as inner:
                y = cubes(x)
            first = inner.gradient(y, x)
        return first, outer.gradient(first, x)

    x = tf.Variable(X)
    assert_allclose(slopes(), [3 * X**2, 6 * X])


def test_the_gradient_of_an_array_repeats_no_draw_and_no_effect():
    @to_tensorflow
    def noisy(ops, x, calls):
        calls.assign_add(ops, 1)
        scaled = x * ops.random_uniform([3], Float32)
        return collected(ops, lambda ops, i: scaled[i])

    x, calls = tf.Variable(X), tf.Variable(0)
    with tf.GradientTape() as tape:
        y = noisy(x, calls)
    assert_allclose(tape.gradient(y, x), y / X, rtol=1e-5)
    assert calls.numpy() == 1


def test_a_saved_model_keeps_an_arrays_gradient_or_its_refusal(tmp_path):
    @to_tensorflow
    def noisy(ops, x):
        return collected(ops, lambda ops, i: x[i] * ops.random_uniform([], Float32))

    module, signature = tf.Module(), [tf.TensorSpec([3])]
    module.cubes = tf.function(cubes, input_signature=signature)
    module.noisy = tf.function(noisy, input_signature=signature)
    tf.saved_model.save(module, tmp_path)
    loaded, x = tf.saved_model.load(tmp_path), tf.constant(X)
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, z = loaded.cubes(x), loaded.noisy(x)
    assert_allclose(tape.gradient(y, x), 3 * X**2)
    with pytest.raises(tf.errors.InvalidArgumentError, match="hold a RandomUniform"):
        tape.gradient(z, x)


def test_the_way_back_has_the_rules_too():
    f = tf.function(to_tensorflow(lambda ops, x: ops.snapshot(x * x * x)))
    ops = Ops(opsmith.Graph())
    converted = from_tensorflow(f.get_concrete_function(tf.TensorSpec([3])), ops)
    x = ops.constant(X)
    (slope,) = opsmith.gradients(ops, converted(ops, x), x)
    with opsmith.Session(ops.env) as session:
        assert_allclose(session.run(slope), 3 * X**2)
