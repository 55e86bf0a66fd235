"""Ops on sparse tensors, which are differentiated with respect to their values."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    conj,
    count_to,
    shape_of,
    sum_all,
    sum_like,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops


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
