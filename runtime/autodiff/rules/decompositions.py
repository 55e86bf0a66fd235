"""Factorisations of batches of matrices."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.linalg import adjoint_of, adjoint_times, times_adjoint
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    cast,
    is_complex,
    or_zeros,
    real,
    refuse,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops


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
    # The solve refuses an r that is not square when the graph runs.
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
