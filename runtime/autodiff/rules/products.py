"""Matrix products."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Lazy, Tensor, cast, conj, sum_like
from opsmith.core.bindings import Op
from opsmith.graphs.known_values import evident_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Float32


@rule(o.MatMul)
def mat_mul(
    ops: Ops,
    op: Op,
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool,
    transpose_b: bool,
) -> tuple[Lazy, Lazy]:
    def da() -> Tensor:
        other = conj(ops, b)
        if transpose_a:
            return ops.mat_mul(other, grad, transpose_a=transpose_b, transpose_b=True)
        return ops.mat_mul(grad, other, transpose_b=not transpose_b)

    def db() -> Tensor:
        other = conj(ops, a)
        if transpose_b:
            return ops.mat_mul(grad, other, transpose_a=True, transpose_b=transpose_a)
        return ops.mat_mul(other, grad, transpose_a=not transpose_a)

    return da, db


@rule(o.BatchMatMul, o.BatchMatMulV2, o.BatchMatMulV3)
def batch_mat_mul(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor, *, adj_x: bool, adj_y: bool
) -> Gradients:
    def dx() -> Tensor:
        other = cast(ops, y, grad.dtype)
        if adj_x:
            return ops.batch_mat_mul_v2(other, grad, adj_x=adj_y, adj_y=True)
        return ops.batch_mat_mul_v2(grad, other, adj_y=not adj_y)

    def dy() -> Tensor:
        other = cast(ops, x, grad.dtype)
        if adj_y:
            return ops.batch_mat_mul_v2(grad, other, adj_x=True, adj_y=adj_x)
        return ops.batch_mat_mul_v2(other, grad, adj_x=not adj_x)

    def summed(product: Tensor, own: Tensor, other: Tensor) -> Tensor:
        if not isinstance(op, o.BatchMatMul) and evident_shape(other).rank != 2:
            product = sum_like(ops, product, own)
        return cast(ops, product, own.dtype)

    return lambda: summed(dx(), x, y), lambda: summed(dy(), y, x)


@rule(o.SparseMatMul)
def sparse_mat_mul(
    ops: Ops,
    op: Op,
    grad: Tensor,
    a: Tensor,
    b: Tensor,
    *,
    transpose_a: bool,
    transpose_b: bool,
) -> Gradients:
    da, db = mat_mul(
        ops,
        op,
        grad,
        cast(ops, a, Float32),
        cast(ops, b, Float32),
        transpose_a=transpose_a,
        transpose_b=transpose_b,
    )
    return lambda: cast(ops, da(), a.dtype), lambda: cast(ops, db(), b.dtype)


@rule(o.Cross)
def cross(ops: Ops, op: Op, grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return lambda: ops.cross(b, grad), lambda: ops.cross(grad, a)
