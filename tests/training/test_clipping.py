import numpy as np
import pytest

from opsmith import Eager, Float32, Graph, OpsmithError, Session
from opsmith.ops import Ops
from opsmith.training import clip_by_global_norm

VALUES = [np.array([[3, -4], [0, 1]], np.float32), None, np.float32(2)]


@pytest.mark.parametrize("max_norm", [0.5, 100])
def test_it_matches_tensorflows(max_norm):
    import tensorflow as tf

    expected, expected_norm = tf.clip_by_global_norm(VALUES, max_norm)
    ops = Ops(Graph())
    limit = ops.placeholder(Float32, shape=())
    given = [None if x is None else ops.constant(x) for x in VALUES]
    (first, none, last), norm = clip_by_global_norm(ops, given, limit)
    assert none is None
    with Session(ops.env, check_numerics=True) as session:
        found = session.run([first, last, norm], {limit: max_norm})
    for ours, theirs in zip(found, [*expected[::2], expected_norm], strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=1e-6)


@pytest.mark.parametrize(
    "values, expected, expected_norm",
    [
        ([np.float16(3000), np.float16(4000)], [0.6, 0.8], np.float32(5000)),
        ([np.float16(6e4)] * 400, [0.05] * 400, np.float32(1.2e6)),
        ([np.complex64(3j), np.float64(4)], [0.6j, 0.8], np.float64(5)),
        ([np.float32(0)], [0], np.float32(0)),
        ([], [], np.float32(0)),
        ([np.float32("inf"), np.float32(1)], [np.nan, np.nan], np.float32("inf")),
    ],
)
def test_dtypes_and_extremes(values, expected, expected_norm):
    ops = Ops(Eager())
    clipped, norm = clip_by_global_norm(ops, map(ops.constant, values), 1)
    assert [x.numpy().dtype for x in clipped] == [x.dtype for x in values]
    np.testing.assert_allclose([x.numpy() for x in clipped], expected, rtol=1e-3)
    assert norm.numpy().dtype == expected_norm.dtype
    np.testing.assert_allclose(norm.numpy(), expected_norm, rtol=1e-5)


def test_refusals_add_nothing():
    ops = Ops(Graph())
    x, count = ops.constant(1.0), ops.constant(1)
    for gradients, max_norm, cause in [
        (x, 1, "takes a list"),
        ([count], 1, "float or complex"),
        ([1.0], 1, "operand, or None"),
        *[([x], bad, "max_norm is") for bad in (0, -1, np.inf, np.nan, "1", None)],
    ]:
        with pytest.raises(OpsmithError, match=cause):
            clip_by_global_norm(ops, gradients, max_norm)
    assert len(ops.env.operations) == 2
