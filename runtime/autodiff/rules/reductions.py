"""Reductions over any axes, and scans along one."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    conj,
    count_to,
    flatten,
    is_complex,
    real,
    scalar,
    sent_back,
    serials_like,
    shape_of,
    where,
)
from opsmith.autodiff.shared_work import shared
from opsmith.core.bindings import Op
from opsmith.graphs.known_values import constant_value
from opsmith.ops import Ops
from opsmith.values.dtypes import Float32, Int32, Int64


@shared
def _from_zero(ops: Ops, x: Tensor, axes: Tensor) -> Tensor:
    return cast(ops, axes, Int32) % ops.rank(x)


@shared
def _kept_shape(ops: Ops, x: Tensor, axes: Tensor) -> Tensor:
    axes = _from_zero(ops, x, axes)
    return ops.dynamic_stitch(
        [count_to(ops, ops.rank(x)), axes], [shape_of(ops, x), ops.ones_like(axes)]
    )


def _with_kept_dims(ops: Ops, op: Op, reduced: Tensor) -> Tensor:
    """A tensor of the result's shape, made to broadcast against the input."""
    x, axes = op.op.inputs
    if op.op.get_attr("keep_dims"):
        return reduced
    known = constant_value(axes)
    if known is not None and known.size == 1:
        return ops.expand_dims(reduced, axes)
    return ops.reshape(reduced, _kept_shape(ops, x, axes))


@rule(o.Sum)
def sum_(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return ops.broadcast_to(_with_kept_dims(ops, op, grad), shape_of(ops, x))


@rule(o.Mean)
def mean(ops: Ops, op: Op, grad: Tensor, x: Tensor, axes: Tensor) -> Gradients:
    sizes = ops.gather(ops.shape(x, out_type=Int64), _from_zero(ops, x, axes))
    count = ops.maximum(ops.prod(flatten(ops, sizes), 0), 1)
    # A count soon overflows float16.
    wide = Float32 if x.dtype.name.endswith("float16") else x.dtype
    share = cast(ops, grad, wide) / ops.cast(count, wide)
    return sum_(ops, op, cast(ops, share, x.dtype), x)


@rule(o.Max, o.Min)
def extremum(ops: Ops, op: Op, grad: Tensor, x: Tensor, axes: Tensor) -> Gradients:
    is_taken = ops.equal(x, _with_kept_dims(ops, op, op.op.outputs[0]))
    ties = ops.sum(ops.cast(is_taken, Int32), axes, keep_dims=True)
    share = _with_kept_dims(ops, op, grad) / ops.cast(ties, x.dtype)
    return share * ops.cast(is_taken, x.dtype)


@rule(o.Prod)
def prod(ops: Ops, op: Op, grad: Tensor, x: Tensor, axes: Tensor) -> Gradients:
    # The product of the others is that of those before times that of those after, which
    # needs no division by an element that may be zero.
    reduced = flatten(ops, _from_zero(ops, x, axes))
    kept = ops.list_diff(count_to(ops, ops.rank(x)), reduced).out
    order = ops.concat_v2([reduced, kept], 0)
    moved = ops.transpose(x, order)
    sizes = [
        ops.prod(ops.gather(shape_of(ops, x), each), 0) for each in (reduced, kept)
    ]
    table = ops.reshape(moved, ops.pack(sizes))
    before = ops.cumprod(table, 0, exclusive=True)
    after = ops.cumprod(table, 0, exclusive=True, reverse=True)
    others = ops.transpose(
        ops.reshape(before * after, ops.shape(moved)), ops.invert_permutation(order)
    )
    return _with_kept_dims(ops, op, grad) * conj(ops, others)


@rule(o.EuclideanNorm)
def euclidean_norm(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    if is_complex(x):
        grad = cast(ops, real(ops, grad), x.dtype)
    return x * _with_kept_dims(ops, op, ops.div_no_nan(grad, op.op.outputs[0]))


@rule(o.Cumsum)
def cumsum(
    ops: Ops, op: Op | Tensor, grad: Tensor, x: Tensor, axis: Tensor, **attrs: Any
) -> Tensor:
    attrs["reverse"] = not attrs["reverse"]
    return ops.cumsum(grad, axis, **attrs)


@rule(o.Cumprod)
def cumprod(
    ops: Ops, y: Tensor, grad: Tensor, x: Tensor, axis: Tensor, **attrs: Any
) -> Gradients:
    def later_sum(products: Tensor) -> Tensor:
        return cumsum(ops, y, grad * conj(ops, products), x, axis, **attrs)

    one = scalar(ops, 1, x.dtype)
    is_zero = ops.equal(x, 0)
    total = where(
        ops, ~is_zero, later_sum(y) / conj(ops, ops.select_v2(is_zero, one, x))
    )
    # A zero cannot be divided out, so the scan is repeated without it. The second zero
    # of a row counts only in second derivatives, and later ones in neither.
    zeros_so_far = ops.cumsum(ops.cast(is_zero, Int32), axis, reverse=attrs["reverse"])
    for ordinal in (1, 2):
        is_left_out = is_zero & ops.equal(zeros_so_far, ordinal)
        without = ops.cumprod(ops.select_v2(is_left_out, one, x), axis, **attrs)
        total += where(ops, is_left_out, later_sum(without))
    return total


@rule(o.CumulativeLogsumexp)
def cumulative_logsumexp(
    ops: Ops, y: Tensor, grad: Tensor, x: Tensor, axis: Tensor, **attrs: Any
) -> Gradients:
    # The sum of grad[i] * exp(x[j] - y[i]) is taken in logarithms, or it would overflow.
    # For that, the gradient is written as a difference of two positive parts.
    attrs["reverse"] = not attrs["reverse"]
    finite = where(ops, ops.is_finite(y), y)

    def spread(part: Tensor) -> Tensor:
        logs = ops.cumulative_logsumexp(ops.log(part) - finite, axis, **attrs)
        return ops.exp(x + logs)

    least = 1e-4 if x.dtype.name == "float16" else 1e-18
    offset = ops.stop_gradient(2 * ops.abs(grad) + least)
    return spread(grad + offset) - spread(offset)


@rule(o.ApproxTopK)
def approx_top_k(
    ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor, *, reduction_dimension: int
) -> Gradients:
    axis = reduction_dimension % ops.rank(x)
    shape = ops.shape(x, out_type=Int64)
    row_shape = ops.tensor_scatter_update(shape, axis[None, None], [1])
    starts = ops.slice(serials_like(ops, x), ops.zeros_like(shape), row_shape)
    steps = ops.cast(op.op.outputs[1], Int64) * ops.prod(shape[axis + 1 :], 0)
    return sent_back(ops, grads[0], starts + steps, x)
