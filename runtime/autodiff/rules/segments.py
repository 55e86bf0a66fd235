"""Reductions over segments of rows. Elements that tie share the gradient equally."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.gathering import scatter_rows
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    conj,
    rows_or_zeros,
    scalar,
    serials_like,
    shape_of,
    unless_empty,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32, Int64


class _Segments:
    """Moves values between rows and their segments. A row with a negative id has none."""

    def __init__(self, ops: Ops, op: Op) -> None:
        self._ops, self._ids = ops, op.op.inputs[1]
        self._count = shape_of(ops, op.op.outputs[0])[0]

    def sum(self, rows: Tensor) -> Tensor:
        return self._ops.unsorted_segment_sum(rows, self._ids, self._count)

    def product(self, rows: Tensor) -> Tensor:
        return self._ops.unsorted_segment_prod(rows, self._ids, self._count)

    def spread(self, values: Tensor) -> Tensor:
        """Gives each row the value of its segment, or zero if it has no segment."""
        return rows_or_zeros(self._ops, values, self._ids)


@rule(o.SegmentSum)
def segment_sum(ops: Ops, op: Op, grad: Tensor, x: Tensor, ids: Tensor) -> Gradients:
    return ops.gather(grad, ids)


@rule(o.UnsortedSegmentSum)
def unsorted_segment_sum(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    return _Segments(ops, op).spread(grad)


@rule(o.SegmentMean)
def segment_mean(ops: Ops, op: Op, grad: Tensor, x: Tensor, ids: Tensor) -> Gradients:
    counts = ops.segment_sum(ops.fill(shape_of(ops, x), 1), ids)
    return ops.gather(grad / ops.cast(ops.maximum(counts, 1), x.dtype), ids)


@rule(o.SegmentMax, o.SegmentMin, o.UnsortedSegmentMax, o.UnsortedSegmentMin)
def segment_extremum(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    segments = _Segments(ops, op)
    is_taken = ops.equal(x, segments.spread(op.op.outputs[0]))
    ties = ops.maximum(segments.sum(ops.cast(is_taken, Int32)), 1)
    return where(ops, is_taken, segments.spread(grad / ops.cast(ties, x.dtype)))


@rule(o.SegmentProd, o.UnsortedSegmentProd)
def segment_prod(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    segments = _Segments(ops, op)
    is_zero = ops.equal(x, 0)
    nonzero = ops.select_v2(is_zero, scalar(ops, 1, x.dtype), x)
    zero_count = segments.spread(segments.sum(ops.cast(is_zero, Int32)))
    # If a segment has two zeros, the slope of each is the other. That is zero, but it
    # is kept as a tensor so that second derivatives are right.
    zeros = where(ops, is_zero, x)
    other_zero = segments.spread(segments.sum(zeros)) - zeros
    factor = ops.select_v2(
        ops.equal(zero_count, 1), 1, where(ops, ops.equal(zero_count, 2), other_zero)
    )
    others = ops.select_v2(
        is_zero,
        segments.spread(segments.product(nonzero)) * factor,
        segments.spread(op.op.outputs[0]) / nonzero,
    )
    return segments.spread(grad) * conj(ops, others)


@rule(o.SparseSegmentSum, o.SparseSegmentSumWithNumSegments)
def sparse_segment_sum(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor, ids: Tensor
) -> Gradients:
    return scatter_rows(ops, ops.gather(grad, ids), indices, shape_of(ops, x))


@rule(o.SparseSegmentMean, o.SparseSegmentMeanWithNumSegments)
@rule(o.SparseSegmentSqrtN, o.SparseSegmentSqrtNWithNumSegments)
def sparse_segment_mean(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor, ids: Tensor
) -> Gradients:
    is_mean = op.op.type.startswith("SparseSegmentMean")
    build = ops.sparse_segment_mean_grad if is_mean else ops.sparse_segment_sqrt_n_grad
    return unless_empty(ops, ids, build(grad, indices, ids, shape_of(ops, x)[0]))


@rule(o.IsotonicRegression)
def isotonic_regression(
    ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor
) -> Gradients:
    # Each result is the mean of a run of inputs, and each row numbers its own runs.
    serials = serials_like(ops, x)
    runs = serials[..., :1] + ops.cast(op.op.outputs[1], Int64)
    totals, counts = (
        ops.gather(ops.unsorted_segment_sum(each, runs, ops.size(x)), runs)
        for each in (grads[0], ops.ones_like(grads[0]))
    )
    return cast(ops, totals / counts, x.dtype)
