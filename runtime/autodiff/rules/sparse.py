"""Ops on sparse tensors, which are differentiated with respect to their values."""

from collections.abc import Sequence
from functools import partial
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
    rows_or_zeros,
    sent_back,
    serials_like,
    shape_of,
    sum_all,
    sum_like,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Float64, Int64


@rule(o.SparseTensorDenseAdd)
def sparse_dense_add(ops: Ops, op: Op, grad: Tensor, indices: Tensor) -> Gradients:
    return None, lambda: ops.gather_nd(grad, indices), None, grad


@rule(o.SparseTensorDenseMatMul)
def sparse_dense_mat_mul(
    ops: Ops, op: Op, grad: Tensor, *, adjoint_a: bool, adjoint_b: bool
) -> Gradients:
    indices, values, shape, b = op.op.inputs

    def d_values() -> Tensor:
        rows, columns = ops.unpack(indices, 2, axis=1)
        if adjoint_a:
            rows, columns = columns, rows
        other = ops.transpose(b, [1, 0]) if adjoint_b else conj(ops, b)
        total = ops.sum(ops.gather(grad, rows) * ops.gather(other, columns), 1)
        return conj(ops, total) if adjoint_a else total

    def db() -> Tensor:
        product = ops.sparse_tensor_dense_mat_mul(
            indices, values, shape, grad, adjoint_a=not adjoint_a
        )
        return ops.conjugate_transpose(product, [1, 0]) if adjoint_b else product

    return None, d_values, None, db


@rule(o.SparseReorder)
def sparse_reorder(
    ops: Ops, op: Op, grads: Sequence[Tensor], indices: Tensor, x: Tensor, shape: Tensor
) -> Gradients:
    origins = ops.sparse_reorder(
        indices, count_to(ops, ops.size(x)), shape
    ).output_values
    return None, ops.gather(grads[1], ops.invert_permutation(origins))


@rule(o.SparseToDense)
def sparse_to_dense(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    indices, shape, values, _ = op.op.inputs
    table = ops.reshape(indices, ops.pack([-1, ops.size(shape)]))
    serials = count_to(ops, shape_of(ops, table)[0])
    # If indices may repeat, only the last of them has any effect.
    owners = ops.sparse_to_dense(table, shape, serials, -1, **attrs)

    def d_values() -> Tensor:
        is_last = ops.equal(ops.gather_nd(owners, table), serials)
        return sum_like(ops, where(ops, is_last, ops.gather_nd(grad, table)), values)

    return None, None, d_values, lambda: sum_all(ops, where(ops, owners < 0, grad))


@rule(o.SparseAdd)
def sparse_add(ops: Ops, op: Op, grads: Sequence[Tensor]) -> Gradients:
    a_indices, _, _, b_indices, *_ = op.op.inputs
    indices, values, _ = op.op.outputs
    # The kernel is given numbers and not the gradient, since it has no rule itself. It
    # gives 0 for an element that the threshold dropped.
    numbers = ops.cast(serials_like(ops, values) + 1, Float64)
    da, db = (
        partial(rows_or_zeros, ops, grads[1], places - 1)
        for places in ops.sparse_add_grad(numbers, a_indices, b_indices, indices)
    )
    return None, da, None, None, db, None, None


@rule(o.SparseSparseMaximum, o.SparseSparseMinimum)
def sparse_extremum(ops: Ops, op: Op, grads: Sequence[Tensor]) -> Gradients:
    a_indices, a, a_shape, b_indices, b, b_shape = op.op.inputs

    def origins(of_a: Tensor, of_b: Tensor) -> Tensor:
        """With one side numbered from 1 and the other 0, where each result is from."""
        merged = ops.sparse_sparse_maximum(
            a_indices, of_a, a_shape, b_indices, of_b, b_shape
        )
        return merged.output_values - 1

    a_numbers, b_numbers = serials_like(ops, a) + 1, serials_like(ops, b) + 1
    in_a = origins(a_numbers, ops.zeros_like(b_numbers))
    in_b = origins(ops.zeros_like(a_numbers), b_numbers)
    takes_a = ops.equal(rows_or_zeros(ops, a, in_a), op.op.outputs[1])
    return (
        None,
        lambda: sent_back(ops, where(ops, takes_a, grads[1]), in_a, a),
        None,
        None,
        lambda: sent_back(ops, where(ops, ~takes_a, grads[1]), in_b, b),
    )


def _places_in(ops: Ops, indices: Tensor, shape: Tensor) -> Tensor:
    """The element that each index meets in a flattened tensor of `shape`, broadcast."""
    own = indices[:, shape_of(ops, indices)[1] - ops.size(shape) :]
    strides = ops.cumprod(shape, 0, exclusive=True, reverse=True)
    return ops.sum(ops.minimum(own, shape - 1) * strides, 1)


@rule(o.SparseDenseCwiseAdd, o.SparseDenseCwiseMul, o.SparseDenseCwiseDiv)
def sparse_dense_cwise(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    indices, values, _, dense = y.op.inputs
    places = _places_in(ops, indices, ops.shape(dense, out_type=Int64))
    if isinstance(y, o.SparseDenseCwiseAdd):
        return None, grad, None, lambda: sent_back(ops, grad, places, dense)
    met = ops.gather(flatten(ops, dense), places)
    if isinstance(y, o.SparseDenseCwiseMul):
        return (
            None,
            lambda: grad * met,
            None,
            lambda: sent_back(ops, grad * values, places, dense),
        )
    share = grad / met
    return None, share, None, lambda: sent_back(ops, -share * y, places, dense)


@rule(o.SparseReduceSum)
def sparse_reduce_sum(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    indices, _, shape, axes = op.op.inputs
    rank = ops.size(shape)
    kept = ops.dynamic_stitch(
        [count_to(ops, rank), axes % rank],
        [shape, cast(ops, ops.ones_like(axes), Int64)],
    )
    return None, ops.gather(flatten(ops, grad), _places_in(ops, indices, kept))


@rule(o.SparseSlice)
def sparse_slice(ops: Ops, op: Op, grads: Sequence[Tensor]) -> Gradients:
    indices, x, *bounds = op.op.inputs
    origins = ops.sparse_slice(indices, serials_like(ops, x), *bounds).output_values
    return None, sent_back(ops, grads[1], origins, x)


@rule(o.SparseSoftmax)
def sparse_softmax(
    ops: Ops, y: Tensor, grad: Tensor, indices: Tensor, x: Tensor, shape: Tensor
) -> Gradients:
    # The op gives its results in the order of the sorted indices.
    ordered, origins = ops.sparse_reorder(indices, serials_like(ops, x), shape)
    rows = ops.unique_v2(ordered[:, :-1], [0]).idx
    totals = ops.gather(ops.unsorted_segment_sum(grad * y, rows, ops.size(x)), rows)
    return None, sent_back(ops, (grad - totals) * y, origins, x)


@rule(o.SparseFillEmptyRows, o.RaggedFillEmptyRows)
def fill_empty_rows(ops: Ops, op: Op, grads: Sequence[Tensor]) -> Gradients:
    grad, places = grads[1], op.op.outputs[3]

    def d_default() -> Tensor:
        is_filled = ops.equal(sent_back(ops, ops.ones_like(places), places, grad), 0)
        return sum_all(ops, where(ops, is_filled, grad))

    return None, lambda: ops.gather(grad, places), None, d_default
