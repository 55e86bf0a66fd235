"""Products, linear algebra and Fourier transforms."""

import itertools

import numpy as np

from opsmith import Complex128, Float64
from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    REAL_ONLY,
    Fixed,
    built,
    case,
    r,
    single,
    z,
)

FLAGS = list(itertools.product([False, True], repeat=2))

for (a, b), make in itertools.product(FLAGS, [r, z]):
    left, right = (3, 2) if a else (2, 3), (4, 3) if b else (3, 4)
    case("MatMul", make(*left), make(*right), transpose_a=a, transpose_b=b)
    case("BatchMatMulV2", make(2, 1, *left), make(3, *right), adj_x=a, adj_y=b)
    case(
        "MatrixTriangularSolve",
        *(make(2, 1, 3, 3) + 4 * np.eye(3), make(2, 3, 2)),
        lower=a,
        adjoint=b,
    )
case("MatMul", r(0, 3), r(3, 2))
case("BatchMatMul", r(2, 2, 3), r(2, 2, 3), adj_y=True)
case("BatchMatMulV2", r(2, 3), r(3, 2))
case("BatchMatMulV2", r(2, 2, 3), r(3, 1))
case("BatchMatMulV2", r(2, 2, 3), Fixed(r(3, 2)))
case("BatchMatMulV2", Fixed(r(2, 2, 3)), r(3, 2))
case("BatchMatMulV3", r(2, 3), r(2, 3, 2), Tout=Float64)
case("SparseMatMul", single(3, 2), single(3, 2), transpose_a=True)
case("Cross", r(2, 3), r(2, 3))

for equation, *shapes in [
    ("ij,jk->ik", (2, 3), (3, 2)),
    ("bij,bkj->kbi", (2, 2, 3), (2, 1, 3)),
    ("i,j->ij", (2,), (3,)),
    ("i,i->", (3,), (3,)),
    (",i->i", (), (3,)),
    ("ij->ji", (2, 3)),
    ("ijk->j", (2, 3, 2)),
    ("ii->", (3, 3)),
    ("ii->i", (3, 3)),
    ("i->ii", (3,)),
    ("iij,jk->k", (2, 2, 3), (3, 2)),
    ("ab,cd->ad", (2, 3), (2, 2)),
    ("...ij,...jk->...ik", (2, 1, 2, 3), (3, 3, 2)),
    ("...ij,jk->...ik", (2, 2, 3), (3, 2)),
    ("i...j,j...->...i", (2, 1, 3), (3, 2, 2)),
    ("...ia,...->i...", (1, 2, 3), (2,)),
    ("...i,i->", (3,), (3,)),
]:
    case("Einsum", [r(*shape) for shape in shapes], equation=equation)
case("Einsum", [z(2, 3), z(3, 2)], equation="ij,jk->ik")

case("Diag", r(2, 2))
case("DiagPart", r(2, 2, 2, 2))
case("MatrixBandPart", r(2, 3, 4), 1, -1)
case("MatrixDiag", r(2, 3))
case("MatrixDiagPart", r(2, 2, 3))
case("MatrixSetDiag", r(2, 3, 2), r(2, 2))
for version, attrs in ("V2", {}), ("V3", {}), ("V3", {"align": "LEFT_RIGHT"}):
    for k, band in (1, (2, 2)), ([-1, 1], (2, 3, 3)):
        is_wide = isinstance(k, list)
        skew = "it aligns the band as V3 does" if is_wide and version == "V2" else ""
        pad, matrices = Fixed(r()), r(2, 3, 3)
        case(f"MatrixDiag{version}", r(*band), k, -1, -1, pad, **attrs).unlike(skew)
        case(f"MatrixDiagPart{version}", matrices, k, pad, **attrs).unlike(skew)
        case(f"MatrixSetDiag{version}", matrices, r(*band), k, **attrs).unlike(skew)
case("MatrixDiagV3", r(2, 3), [0, 1], 3, 4, r()).unlike(OMITS)
case("MatrixDiagPartV3", r(3, 3), [-1, 1], r()).unlike(OMITS)


def hermitian(op_name, **attrs):
    def build(ops, x):
        matrix = ops.batch_mat_mul_v2(x, x, adj_y=True) + np.eye(3)
        return getattr(ops, op_name)(matrix, **attrs)

    return build


def squared(op_name, **attrs):
    """Squares the outputs, since a vector's sign is arbitrary."""
    return lambda ops, x: [y * y for y in getattr(ops, op_name)(x, **attrs)]


for make in r, z:
    for adjoint in False, True:
        case("MatrixInverse", make(2, 3, 3) + 4 * np.eye(3), adjoint=adjoint)
        case("MatrixSolve", make(3, 3) + 4 * np.eye(3), make(3, 2), adjoint=adjoint)
    case("MatrixDeterminant", make(2, 3, 3) + 4 * np.eye(3))
    case("LogMatrixDeterminant", make(2, 3, 3) - 4 * np.eye(3)).unlike(
        REAL_ONLY if make is z else ""
    )
    built("Cholesky", hermitian("cholesky"), make(2, 3, 3))
    case("SelfAdjointEigV2", make(2, 3, 3), compute_v=False).but(outputs=[0])
    case("Svd", make(2, 3, 2), compute_uv=False).but(outputs=[0]).unlike(
        REAL_ONLY if make is z else ""
    )
case("MatrixDeterminant", r(2, 2))
case("Cholesky", np.array([[2, 0.5], [0.5, 3]])).but(smooth=False)
built("SelfAdjointEigV2", squared("self_adjoint_eig_v2"), r(2, 3, 3))
for shape in (2, 4, 2), (2, 3), (3, 3):
    built("Svd", squared("svd"), r(*shape))
case("Svd", r(3, 2), full_matrices=True).but(outputs=[0])
case("Qr", r(2, 4, 2))
case("Qr", r(3, 3), full_matrices=True).but(outputs=[1])

for name in "FFT", "IFFT", "FFT2D", "IFFT2D", "FFT3D", "IFFT3D":
    case(name, z(2, 2, 3, 2))
for name, lengths, x, spectrum, reason in [
    ("RFFT", [6], r(2, 6), z(2, 4), ""),
    ("RFFT", [5], r(5), z(3), ""),
    ("RFFT", [4], r(2, 6), z(2, 4), FAILS),
    ("RFFT2D", [3, 4], r(2, 3, 4), z(2, 3, 3), ""),
    ("RFFT2D", [2, 3], r(2, 3, 4), z(2, 3, 3), FAILS),
]:
    case(name, x, lengths, Tcomplex=Complex128).unlike(reason)
    case(f"I{name}", spectrum, lengths, Treal=Float64).unlike(reason)
