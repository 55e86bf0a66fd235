"""Matrix products."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, cast, conj, sum_like
from opsmith.core.bindings import Op
from opsmith.graphs.known_values import evident_shape
from opsmith.ops import Ops


@rule(o.MatMul, o.SparseMatMul)
def mat_mul(
    ops: Ops, op: Op, grad: Tensor, *, transpose_a: bool, transpose_b: bool
) -> Gradients:
    # SparseMatMul also takes bfloat16, though it always gives float32.
    a, b = op.op.inputs

    def da() -> Tensor:
        other = conj(ops, cast(ops, b, grad.dtype))
        if transpose_a:
            return ops.mat_mul(other, grad, transpose_a=transpose_b, transpose_b=True)
        return ops.mat_mul(grad, other, transpose_b=not transpose_b)

    def db() -> Tensor:
        other = conj(ops, cast(ops, a, grad.dtype))
        if transpose_b:
            return ops.mat_mul(grad, other, transpose_a=True, transpose_b=transpose_a)
        return ops.mat_mul(other, grad, transpose_a=not transpose_a)

    return lambda: cast(ops, da(), a.dtype), lambda: cast(ops, db(), b.dtype)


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


@rule(o.Cross)
def cross(ops: Ops, op: Op, grad: Tensor, a: Tensor, b: Tensor) -> Gradients:
    return lambda: ops.cross(b, grad), lambda: ops.cross(grad, a)
