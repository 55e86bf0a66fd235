"""Layouts that only XLA runs on a CPU, narrow dtypes, and cases that must raise."""

import os

import numpy as np
import pytest

from opsmith import (
    Float32,
    Function,
    Graph,
    ResourceVariable,
    Session,
    TensorSpec,
    gradients,
)
from opsmith.errors import EngineError, NoGradientError
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.gradient_cases.making import r, single, z
from tests.support.gradient_checks import plain_config

FIRST = {"padding": "SAME", "data_format": "NCHW"}
POOL = {"ksize": [1, 1, 2, 2], "strides": [1, 1, 2, 1], **FIRST}
DILATED = {"strides": [1, 1, 1, 1], "dilations": [1, 1, 2, 3], **FIRST}
UNDER_XLA = {
    "conv2d": ([(1, 2, 5, 6), (2, 2, 2, 3)], DILATED),
    "depthwise_conv2d_native": ([(1, 2, 5, 6), (2, 2, 2, 3)], DILATED),
    "avg_pool": ([(1, 2, 4, 3)], POOL),
    "max_pool": ([(1, 2, 4, 3)], POOL),
    "conv3d": (
        [(1, 2, 4, 3, 3), (2, 1, 2, 2, 2)],
        {
            "strides": [1] * 5,
            "dilations": [1, 1, 2, 1, 2],
            "padding": "VALID",
            "data_format": "NCDHW",
        },
    ),
}


def run(ops, fetches):
    with Session(ops.env, config=plain_config()) as session:
        return session.run(fetches)


@pytest.mark.parametrize("method", UNDER_XLA)
def test_channels_first_and_dilations(method):
    import tensorflow as tf

    shapes, attrs = UNDER_XLA[method]
    values = [single(*shape) for shape in shapes]

    def ours(ops, *xs):
        y = getattr(ops, method)(*xs, **attrs)
        loss = ops.l2_loss(y)
        return [loss, *gradients(ops, loss, xs)]

    @tf.function(jit_compile=True)
    def theirs(*xs):
        raw = getattr(tf.raw_ops, getattr(Ops, method).__qualname__.split(".")[0])
        names = ["value"] if method == "avg_pool" else ["input", "filter"]
        y = raw(**dict(zip(names, xs, strict=False)), **attrs)
        return tf.gradients(tf.nn.l2_loss(y), list(xs))

    ops = Ops(Graph())
    specs = [TensorSpec(Float32, shape) for shape in shapes]
    traced = Function.trace(ours, *specs, jit_compile=True)
    _, *found = run(ops, traced(ops, *values))
    directions = [single(*shape) for shape in shapes]
    pairs = list(zip(values, directions, strict=True))
    up, down = (
        run(ops, traced(ops, *[x + step * direction for x, direction in pairs]))[0]
        for step in (2e-3, -2e-3)
    )
    slope = sum(map(np.vdot, found, directions))
    np.testing.assert_allclose(slope, (up - down) / 4e-3, rtol=1e-2, atol=0.05)
    if method == "conv3d":  # TensorFlow's rule drops the dilations, and fails
        return
    for grad, expected in zip(found, theirs(*values), strict=True):
        np.testing.assert_allclose(grad, expected, rtol=1e-4, atol=1e-4)


def test_the_smallest_along_an_inner_axis():
    def slope(ops, x):
        y = ops.approx_top_k(x, 2, reduction_dimension=1, is_max_k=False).values
        return gradients(ops, ops.l2_loss(y), x)[0]

    ops, x = Ops(Graph()), single(2, 4, 3)
    traced = Function.trace(slope, TensorSpec(Float32, x.shape), jit_compile=True)
    expected = np.where(x <= np.sort(x, 1)[:, 1:2], x, 0)
    np.testing.assert_allclose(run(ops, traced(ops, x)), expected)


EMPTY_RESULTS = """
    import numpy as np
    from opsmith import Eager, GradientTape
    from opsmith.ops import Ops

    ops = Ops(Eager())
    none = np.zeros(0, np.int32)

    def check(method, shapes, *arguments, **attrs):
        xs = [ops.constant(np.ones(shape, np.float32)) for shape in shapes]
        with GradientTape() as tape:
            tape.watch(xs)
            y = getattr(ops, method)(*xs, *arguments, **attrs)
        for x, grad in zip(xs, tape.gradient(y[0] if isinstance(y, tuple) else y, xs)):
            assert grad.shape == x.shape and not grad.numpy().any(), (method, shapes)

    for batch, size, padding in (0, 3, "SAME"), (0, 3, "VALID"), (2, 1, "VALID"):
        image, volume = (batch, size, size, 8), (batch, size, size, size, 8)
        window, box = ([1, 2, 2, 1], [1] * 4), ([1, 2, 2, 2, 1], [1] * 5)
        for method in "conv2d", "depthwise_conv2d_native":
            check(method, [image, (2, 2, 8, 8)], [1] * 4, padding)
        check("conv3d", [volume, (2, 2, 2, 8, 8)], [1] * 5, padding)
        check("dilation2d", [image, (2, 2, 8)], [1] * 4, [1] * 4, padding)
        for method in "max_pool", "max_pool_v2", "avg_pool":
            check(method, [image], *window, padding)
        for method in "max_pool3d", "avg_pool3d":
            check(method, [volume], *box, padding)
    for kind in "sum", "mean", "sqrt_n":
        check(f"sparse_segment_{kind}", [(3, 8)], none, none)
        check(f"sparse_segment_{kind}_with_num_segments", [(3, 8)], none, none, 2)
    check("fused_batch_norm_v3", [(0, 2, 2, 8), *[8] * 4], is_training=False)
    check("fused_batch_norm_v3", [(0, 2, 2, 8), 8, 8], [], [])
    check("crop_and_resize", [(1, 3, 3, 8), (0, 4)], none, [2, 2])
    check("bias_add", [(0, 8), 8])
    check("batch_mat_mul_v2", [(0, 2, 8), (8, 8)])
    check("gather_nd", [(3, 8)], none.reshape(0, 1))
    check("gather_v2", [(3, 8)], none, 1)
    check("strided_slice", [(3, 8)], [2], [1], [1])
    check("image_projective_transform_v2", [(0, 2, 2, 8)], [[1] * 8], [2, 2], "NEAREST")
    check("matrix_square_root", [(0, 2, 2)])
    check("matrix_solve_ls", [(0, 3, 2), (0, 3, 1)], 0.5)
    check("tridiagonal_solve", [(0, 3, 4), (0, 4, 1)])
    check("cumulative_logsumexp", [(0, 8)], 1)
    check("isotonic_regression", [(0, 8)])
    check("rgb_to_hsv", [(0, 3)])
"""


def test_an_empty_result_gives_zeros_and_not_stale_memory():
    # glibc then fills each new block, which would otherwise often be zeros by luck.
    # oneDNN, which some CPUs turn on, refuses a convolution that has no results.
    settings = {"MALLOC_PERTURB_": "165", "TF_ENABLE_ONEDNN_OPTS": "0"}
    run_python(EMPTY_RESULTS, env={**os.environ, **settings})


def test_a_mean_of_more_elements_than_float16_can_count():
    ops = Ops(Graph())
    x = ops.constant(np.zeros(2**17, np.float16))
    (grad,) = run(ops, gradients(ops, ops.mean(x, 0), x, 1024))
    assert set(grad.tolist()) == {2**-7}


def padded_pool_slope(ops, x):
    window = [1, 2, 2, 1]
    y = ops.max_pool(
        x, window, window, "EXPLICIT", explicit_paddings=[0, 0, 1, 1] + [0] * 4
    )
    return gradients(ops, y * y, x)[0]


def slope_of(build):
    return lambda ops, x: gradients(ops, ops.square(build(ops, x)), x)[0]


def lstm(ops, x):
    return ops.block_lstm(1, x[None], x, x, single(2, 4), *[x[0]] * 3, single(4)).h


def through_variants(ops, x):
    variants = ops.ragged_tensor_to_variant([np.int64([0, 2])], x, True)
    return ops.ragged_tensor_from_variant(variants, 0, 1, x.dtype)[1]


def unpacked_twice(ops, x):
    held = ops.composite_tensor_variant_from_components([x], b"")
    return [
        ops.composite_tensor_variant_to_components(held, b"", [x.dtype])[0]
        for _ in range(2)
    ]


def warped_by(ops, x):
    return ops.image_projective_transform_v2(single(1, 2, 2, 1), x, [2, 2], "BILINEAR")


def optional_with_a_variable(ops, x):
    parts = [x, ResourceVariable.create(ops, 1.0).handle]
    held = ops.optional_from_value(parts)
    return ops.optional_get_value(held, [part.dtype for part in parts], [None] * 2)[0]


@pytest.mark.parametrize(
    "build, value, message",
    [
        (lambda ops, x: ops.prevent_gradient(x, message="no"), r(2), "by design: no"),
        (lambda ops, x: ops.qr(x).q, z(2, 2), "for complex matrices"),
        (lambda ops, x: ops.self_adjoint_eig_v2(x).v, z(2, 2), "phase is arbitrary"),
        (lambda ops, x: ops.svd(x, full_matrices=True).u, r(3, 2), "not unique"),
        (lambda ops, x: ops.betainc(x, x, x), r(2), "with respect to input 'a'"),
        (lambda ops, x: ops.eig(x, x.dtype).v, z(2, 2), "phase is arbitrary"),
        (warped_by, single(1, 8), "with respect to input 'transforms'"),
        (optional_with_a_variable, r(2), "a variant that holds a resource"),
        (slope_of(lstm), single(1, 1), "BlockLSTMGrad"),
        (slope_of(through_variants), r(2), "RaggedTensorToVariantGradient"),
        (slope_of(lambda ops, x: ops.random_gamma([1], x)), r(2), "RandomGammaGrad"),
        (padded_pool_slope, r(1, 2, 2, 1), "with explicit padding"),
    ],
)
def test_refused_when_built(build, value, message):
    ops = Ops(Graph())
    x = ops.constant(value)
    y = build(ops, x)
    with pytest.raises(NoGradientError, match=rf"test_limits.py:\d+: .*{message}"):
        gradients(ops, y, x, y)


@pytest.mark.parametrize(
    "build, value",
    [
        (lambda ops, x: ops.matrix_determinant(x), np.zeros((2, 2))),
        (lambda ops, x: ops.qr(x).r, r(2, 3)),
        (lambda ops, x: ops.qr(x, full_matrices=True).q, r(3, 2)),
        (unpacked_twice, r(2)),
    ],
)
def test_refused_when_run(build, value):
    ops = Ops(Graph())
    x = ops.constant(value)
    grads = gradients(ops, build(ops, x), x)
    with pytest.raises(EngineError, match="gradients/"):
        run(ops, grads)


def test_a_cumulative_logsumexp_of_masked_elements_and_unused_results():
    ops = Ops(Graph())
    x = ops.constant([-np.inf, 0, -np.inf, 0, 80])
    y = ops.cumulative_logsumexp(x, 0)
    (grad,) = run(ops, gradients(ops, y, x, [0, 1, 0, -4, 0]))
    np.testing.assert_allclose(grad, [0, -1, 0, -2, 0], rtol=1e-5)


@pytest.mark.parametrize("scale", [1e-12, 1e12])
def test_a_square_root_whose_gradient_has_another_scale(scale):
    ops = Ops(Graph())
    x, weight = ops.constant(np.float32(r(4, 4) + 9 * np.eye(4))), r(4, 4)
    y = ops.matrix_square_root(x)
    usual, scaled = run(ops, [gradients(ops, y, x, weight * s)[0] for s in (1, scale)])
    np.testing.assert_allclose(scaled / scale, usual, atol=1e-5)
