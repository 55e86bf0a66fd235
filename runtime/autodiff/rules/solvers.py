"""Banded matrices, which are given by their diagonals, and least squares."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.linalg import adjoint_of, adjoint_times, times_adjoint
from opsmith.autodiff.rules.support import (
    Lazy,
    Tensor,
    cast,
    conj,
    count_to,
    flatten,
    real,
    reshape_like,
    shape_of,
    sum_all,
    sum_like,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Float64, Int32


def _diagonals_of_product(ops: Ops, a: Tensor, b: Tensor, offsets: Tensor) -> Tensor:
    """Element (k, i) is element (i, i + offsets[k]) of a times the adjoint of b, or 0."""
    size = shape_of(ops, a)[-2]
    columns = offsets[:, None] + count_to(ops, size)
    met = ops.gather_v2(conj(ops, b), ops.clip_by_value(columns, 0, size - 1), -2)
    products = ops.sum(a[..., None, :, :] * met, -1)
    return where(ops, (columns >= 0) & (columns < size), products)


def _adjoint_diagonals(
    ops: Ops, above: Tensor, main: Tensor, below: Tensor
) -> list[Tensor]:
    # Rolling takes the element that one diagonal ignores to where the other ignores it.
    moved = ops.roll(below, -1, -1), main, ops.roll(above, 1, -1)
    return [conj(ops, each) for each in moved]


@rule(o.TridiagonalMatMul)
def tridiagonal_mat_mul(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    above, main, below, rhs = op.op.inputs

    def d_diagonal(offset: int) -> Lazy:
        return lambda: _diagonals_of_product(ops, grad, rhs, ops.constant([offset]))

    def d_rhs() -> Tensor:
        upper, middle, lower = _adjoint_diagonals(ops, above, main, below)
        return ops.tridiagonal_mat_mul(upper, middle, lower, grad)

    return d_diagonal(1), d_diagonal(0), d_diagonal(-1), d_rhs


@rule(o.TridiagonalSolve)
def tridiagonal_solve(
    ops: Ops, y: Tensor, grad: Tensor, diagonals: Tensor, **attrs: Any
) -> Gradients:
    adjoint = _adjoint_diagonals(ops, *ops.unpack(diagonals, 3, axis=-2))
    d_rhs = ops.tridiagonal_solve(ops.pack(adjoint, axis=-2), grad, **attrs)
    return (
        lambda: -_diagonals_of_product(ops, d_rhs, y, ops.constant([1, 0, -1])),
        d_rhs,
    )


@rule(o.BandedTriangularSolve)
def banded_solve(
    ops: Ops, y: Tensor, grad: Tensor, *, lower: bool, adjoint: bool
) -> Gradients:
    bands, rhs = y.op.inputs
    d_rhs = ops.banded_triangular_solve(bands, grad, lower=lower, adjoint=not adjoint)

    def d_bands() -> Tensor:
        count = shape_of(ops, bands)[-2]
        offsets = (0 if lower else count - 1) - count_to(ops, count)
        a, b = (y, d_rhs) if adjoint else (d_rhs, y)
        return -sum_like(ops, _diagonals_of_product(ops, a, b, offsets), bands)

    return d_bands, lambda: sum_like(ops, d_rhs, rhs)


@rule(o.MatrixSolveLs)
def least_squares(ops: Ops, x: Tensor, grad: Tensor, *, fast: bool) -> Gradients:
    a, b, penalty = x.op.inputs
    flipped = adjoint_of(ops, a)
    db = ops.matrix_solve_ls(flipped, grad, penalty, fast=fast)
    residual, unreached = b - a @ x, grad - adjoint_times(ops, a, db)
    direct = times_adjoint(ops, db, x)
    if not fast:
        # The op then ignores the penalty, and applies the pseudoinverse.
        def by_pseudoinverse() -> Tensor:
            right = ops.matrix_solve_ls(a, db, penalty, fast=False)
            left = ops.matrix_solve_ls(flipped, x, penalty, fast=False)
            tall = times_adjoint(ops, residual, right)
            return tall + times_adjoint(ops, left, unreached) - direct

        return by_pseudoinverse, db, None

    def solve_gram(vectors: Tensor, rhs: Tensor, count: Tensor) -> Tensor:
        gram = times_adjoint(ops, vectors[..., :count, :], vectors[..., :count, :])
        diagonal = ops.matrix_diag_part(gram) + cast(ops, penalty, a.dtype)
        return ops.matrix_solve(
            ops.matrix_set_diag(gram, diagonal), rhs[..., :count, :]
        )

    # Only the smaller Gram matrix can be inverted. Which that is shows when the graph
    # runs, so both ways are built, and the wrong one is given no rows.
    height, width = ops.unpack(shape_of(ops, a)[-2:], 2)
    columns = width * ops.cast(height >= width, Int32)
    rows = height * ops.cast(height < width, Int32)
    if_tall, if_wide = solve_gram(flipped, grad, columns), solve_gram(a, b, rows)

    def da() -> Tensor:
        tall = flatten(ops, times_adjoint(ops, residual, if_tall))
        wide = flatten(ops, times_adjoint(ops, if_wide, unreached))
        return reshape_like(ops, ops.concat_v2([tall, wide], 0), a) - direct

    def d_penalty() -> Tensor:
        tall = sum_all(ops, conj(ops, if_tall) * x[..., :columns, :])
        wide = sum_all(ops, conj(ops, if_wide) * db[..., :rows, :])
        return -cast(ops, real(ops, tall + wide), Float64)

    return da, db, d_penalty
