"""Inverses, solves, determinants and factorisations of batches of matrices."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    cast,
    conj,
    imag,
    is_complex,
    or_zeros,
    real,
    real_dtype,
    refuse,
    shape_of,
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
    """For a singular matrix this fails when the graph runs, as MatrixInverse does."""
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


def _lower_half(ops: Ops, matrix: Tensor) -> Tensor:
    """The lower triangle, with its diagonal halved."""
    lower = ops.matrix_band_part(matrix, -1, 0)
    return ops.matrix_set_diag(lower, 0.5 * ops.matrix_diag_part(matrix))


def _plus_adjoint(ops: Ops, matrix: Tensor) -> Tensor:
    return matrix + adjoint_of(ops, matrix)


def _over_gaps(ops: Ops, matrix: Tensor, values: Tensor) -> Tensor:
    """Element (i, j) over values[j] - values[i], with a zero diagonal.

    Equal values have no single set of vectors, and give infinities.
    """
    gaps = values[..., None, :] - values[..., :, None]
    safe = ops.matrix_set_diag(gaps, ops.ones_like(values))
    return ops.matrix_set_diag(matrix / safe, ops.zeros_like(values))


@rule(o.Cholesky)
def cholesky(ops: Ops, factor: Tensor, grad: Tensor) -> Gradients:
    # The input is taken to be Hermitian, so its gradient is too.
    middle = _lower_half(ops, adjoint_times(ops, factor, grad))
    left = ops.matrix_triangular_solve(factor, middle, adjoint=True)
    both = ops.matrix_triangular_solve(factor, adjoint_of(ops, left), adjoint=True)
    return 0.5 * _plus_adjoint(ops, both)


@rule(o.SelfAdjointEigV2)
def self_adjoint_eig(
    ops: Ops, op: Op, grads: Grads, x: Tensor, *, compute_v: bool
) -> Gradients:
    values, vectors = op.op.outputs if compute_v else ops.self_adjoint_eig_v2(x)
    middle: Tensor = ops.matrix_diag(or_zeros(ops, grads[:1], [values])[0])
    if compute_v and grads[1] is not None:
        if is_complex(x):
            refuse("of complex eigenvectors, whose phase is arbitrary")
        middle += _over_gaps(ops, adjoint_times(ops, vectors, grads[1]), values)
    # The op reads only the lower triangle.
    full = times_adjoint(ops, vectors @ middle, vectors)
    return _lower_half(ops, _plus_adjoint(ops, full))


@rule(o.Qr)
def qr(ops: Ops, op: Op, grads: Grads, x: Tensor) -> Gradients:
    if is_complex(x):
        refuse("for complex matrices")
    q, r = op.op.outputs
    of_q, of_r = or_zeros(ops, grads, op.op.outputs)
    middle = times_adjoint(ops, r, of_r) - adjoint_times(ops, of_q, q)
    total = of_q + q @ _plus_adjoint(ops, _lower_half(ops, middle))
    # If r is not square, this solve fails when the graph runs.
    solved = ops.matrix_triangular_solve(r, adjoint_of(ops, total), lower=False)
    return adjoint_of(ops, solved)


@rule(o.Svd)
def svd(
    ops: Ops, op: Op, grads: Grads, x: Tensor, *, compute_uv: bool, full_matrices: bool
) -> Gradients:
    is_thin = compute_uv and not full_matrices
    s, u, v = op.op.outputs if is_thin else ops.svd(x)
    of_s = cast(ops, real(ops, or_zeros(ops, grads[:1], [s])[0]), x.dtype)
    total = times_adjoint(ops, u * of_s[..., None, :], v)
    of_u, of_v = grads[1:] if compute_uv else (None, None)
    if of_u is None and of_v is None:
        return total
    if full_matrices or is_complex(x):
        refuse(
            "of singular vectors that are complex or full, since they are not unique"
        )

    def through(vectors: Tensor, grad: Tensor, opposite: Tensor) -> Tensor:
        inner = adjoint_times(ops, vectors, grad)
        rotation = _over_gaps(ops, inner - adjoint_of(ops, inner), s * s)
        outside = (grad - vectors @ inner) / s[..., None, :]
        return times_adjoint(
            ops, vectors @ rotation * s[..., None, :] + outside, opposite
        )

    if of_u is not None:
        total += through(u, of_u, v)
    if of_v is not None:
        total += adjoint_of(ops, through(v, of_v, u))
    return total


@rule(o.Eig)
def eig(ops: Ops, op: Op, grads: Grads, x: Tensor, *, compute_v: bool) -> Gradients:
    of_values, of_vectors = grads
    if compute_v and of_vectors is not None:
        refuse("of complex eigenvectors, whose phase is arbitrary")
    if of_values is None:
        return None
    vectors = op.op.outputs[1] if compute_v else ops.eig(x, of_values.dtype).v
    scaled = of_values[..., None] * adjoint_of(ops, vectors)
    dx = ops.matrix_solve(vectors, scaled, adjoint=True)
    return dx if is_complex(x) else real(ops, dx)


def _size_of(ops: Ops, x: Tensor) -> Tensor:
    return ops.complex_abs(x, Tout=real_dtype(x)) if is_complex(x) else ops.abs(x)


@rule(o.MatrixSquareRoot)
def square_root(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    # A function of the block matrix [[a, e], [0, a]] has, at its top right, the
    # function's derivative at a in the direction e.
    a, size = adjoint_of(ops, x), shape_of(ops, x)[-1]
    # An e that is much larger than a would drown it.
    of_e, of_a = (
        ops.max(_size_of(ops, m), [-2, -1], keep_dims=True) for m in (grad, x)
    )
    ratio = ops.maximum(ops.div_no_nan(of_e, of_a), 1)
    scale = ops.stop_gradient(cast(ops, ratio, x.dtype))
    upper = ops.concat_v2([a, grad / scale], -1)
    lower = ops.concat_v2([ops.zeros_like(a), a], -1)
    root = ops.matrix_square_root(ops.concat_v2([upper, lower], -2))
    return root[..., :size, size:] * scale
