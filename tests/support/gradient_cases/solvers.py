"""Banded systems, least squares, matrix functions, and other ops that solve something."""

import numpy as np

from opsmith import Complex128, Float64
from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    REAL_ONLY,
    Fixed,
    built,
    case,
    positive,
    r,
    single,
    z,
)
from tests.support.gradient_cases.matrices import FLAGS


def dominant(bands, main):
    bands[..., main, :] += 5
    return bands


for make, reason in (r, ""), (z, REAL_ONLY):
    for lower, adjoint in FLAGS:
        case(
            "BandedTriangularSolve",
            *(dominant(make(2, 4), 0 if lower else -1), make(4, 2)),
            lower=lower,
            adjoint=adjoint,
        )
    case("TridiagonalMatMul", *(make(2, 1, 3) for _ in range(3)), make(2, 3, 2))
    case("TridiagonalSolve", dominant(make(2, 3, 4), 1), make(2, 4, 2)).unlike(reason)
    case("MatrixSquareRoot", make(2, 3, 3) + 5 * np.eye(3)).unlike(reason)
    case("Eig", make(2, 3, 3), Tout=Complex128, compute_v=make is r).but(outputs=[0])
    for shape in (4, 2), (2, 4):
        system = make(2, *shape), make(2, shape[0], 2)
        case("MatrixSolveLs", *system, positive()).unlike(OMITS)
        case("MatrixSolveLs", *system, positive(), fast=False).unlike(FAILS)
for shape in (3, 2), (2, 3), (2, 2):
    case(
        "MatrixSolveLs",
        r(*shape) + 3 * np.eye(*shape),
        r(shape[0], 1),
        Fixed(np.array(0.0)),
    )
case("BandedTriangularSolve", dominant(r(2, 1, 3, 3), 0), r(2, 3, 1))
case("TridiagonalSolve", dominant(r(3, 1), 1), r(1, 2))
case("TridiagonalSolve", dominant(r(3, 3), 1), r(3, 1), partial_pivoting=False)
case("MatrixSquareRoot", np.eye(2))
case("MatrixSquareRoot", np.array([[1.0, -2], [2, 1]]))

case("IsotonicRegression", r(2, 2, 5), output_dtype=Float64).unlike(FAILS)
case("IsotonicRegression", single(2, 6))
for exclusive, reverse in FLAGS:
    built(
        "CumulativeLogsumexp",
        lambda ops, x, e=exclusive, r=reverse: ops.exp(
            ops.cumulative_logsumexp(x, -1, exclusive=e, reverse=r)
        ),
        r(2, 4),
    )
case("CumulativeLogsumexp", r(4, 2) + [[-900], [0], [1], [900]], 0).but(step=1e-5)

# The op has to know its input's rank.
built(
    "ApproxTopK",
    lambda ops, x: ops.approx_top_k(ops.ensure_shape(x, (2, 5)), 2),
    single(2, 5),
)
case("XlaEinsum", single(2, 3), single(4, 3), equation="ab,cb->ac")
case("XlaSharding", single(2, 3))
