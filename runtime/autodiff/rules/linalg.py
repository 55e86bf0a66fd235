"""Inverses, solves and determinants of batches of matrices."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    conj,
    imag,
    is_complex,
    or_zeros,
    real,
    sum_like,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops


def adjoint_of(ops: Ops, matrix: Tensor) -> Tensor:
    return conj(ops, ops.einsum([matrix], "...ij->...ji"))


def times_adjoint(ops: Ops, a: Tensor, b: Tensor) -> Tensor:
    return ops.batch_mat_mul_v2(a, b, adj_y=True)


def adjoint_times(ops: Ops, a: Tensor, b: Tensor) -> Tensor:
    return ops.batch_mat_mul_v2(a, b, adj_x=True)


@rule(o.MatrixInverse)
def inverse(ops: Ops, y: Tensor, grad: Tensor, *, adjoint: bool) -> Gradients:
    if adjoint:
        return -times_adjoint(ops, y, grad) @ y
    return -adjoint_times(ops, y, times_adjoint(ops, grad, y))


def _scaled_inverse(ops: Ops, factors: Tensor, matrix: Tensor) -> Tensor:
    """The inverse refuses a singular matrix when the graph runs."""
    return factors[..., None, None] * ops.matrix_inverse(matrix, adjoint=True)


@rule(o.MatrixDeterminant)
def determinant(ops: Ops, y: Tensor, grad: Tensor, x: Tensor) -> Gradients:
    return _scaled_inverse(ops, grad * conj(ops, y), x)


@rule(o.LogMatrixDeterminant)
def log_determinant(ops: Ops, op: Op, grads: Grads, x: Tensor) -> Gradients:
    of_sign, of_log = or_zeros(ops, grads, op.op.outputs)
    if is_complex(x):
        # The two outputs are the imaginary and real parts of one logarithm.
        of_phase = imag(ops, of_sign * ops.conj(op.op.outputs[0]))
        of_log = ops.complex(real(ops, of_log), of_phase, Tout=x.dtype)
    return _scaled_inverse(ops, of_log, x)


def _for_matrix(ops: Ops, solution: Tensor, d_rhs: Tensor, adjoint: bool) -> Tensor:
    pair = (solution, d_rhs) if adjoint else (d_rhs, solution)
    return -times_adjoint(ops, *pair)


@rule(o.MatrixSolve)
def solve(
    ops: Ops, y: Tensor, grad: Tensor, matrix: Tensor, *, adjoint: bool
) -> Gradients:
    d_rhs = ops.matrix_solve(matrix, grad, adjoint=not adjoint)
    return lambda: _for_matrix(ops, y, d_rhs, adjoint), d_rhs


@rule(o.MatrixTriangularSolve)
def triangular_solve(
    ops: Ops,
    y: Tensor,
    grad: Tensor,
    matrix: Tensor,
    rhs: Tensor,
    *,
    lower: bool,
    adjoint: bool,
) -> Gradients:
    d_rhs = ops.matrix_triangular_solve(matrix, grad, lower=lower, adjoint=not adjoint)

    def d_matrix() -> Tensor:
        full = sum_like(ops, _for_matrix(ops, y, d_rhs, adjoint), matrix)
        return ops.matrix_band_part(full, -1 if lower else 0, 0 if lower else -1)

    return d_matrix, lambda: sum_like(ops, d_rhs, rhs)
