"""Factorisations of batches of matrices, and what follows from them."""

import contextlib
from collections.abc import Iterator
from typing import Any, Generic, Literal, NamedTuple, overload

import numpy as np

from opsmith.arrays.axes import (
    broadcast_batches,
    check_matrices,
    shaped,
    size_of,
    swapped,
)
from opsmith.arrays.building import INEXACT, alike, building, cast, conj, tensor
from opsmith.arrays.ranges import eye
from opsmith.arrays.type_vars import (
    FloatT,
    MatrixT,
    RealMatrixT,
    Tensor,
)
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import (
    Complex64,
    Complex128,
    Float32,
    Float64,
    Int64,
    kind_of,
)


class EighResult(NamedTuple, Generic[MatrixT, RealMatrixT]):
    eigenvalues: Output[RealMatrixT]
    eigenvectors: Output[MatrixT]


class QRResult(NamedTuple, Generic[MatrixT]):
    Q: Output[MatrixT]
    R: Output[MatrixT]


class SlogdetResult(NamedTuple, Generic[MatrixT, RealMatrixT]):
    sign: Output[MatrixT]
    logabsdet: Output[RealMatrixT]


class SVDResult(NamedTuple, Generic[MatrixT, RealMatrixT]):
    U: Output[MatrixT]
    S: Output[RealMatrixT]
    Vh: Output[MatrixT]


@contextlib.contextmanager
def _factorising(function: str, x: Tensor, square: bool = False) -> Iterator[Ops]:
    with building(f"linalg.{function}", x, kinds=INEXACT) as ops:
        if x.dtype.name.endswith("float16"):
            raise OpsmithTypeError(
                f"{x.dtype.name} has no kernel; convert with arrays.astype"
            )
        check_matrices(x, square)
        yield ops


def _real(ops: Ops, x: Tensor) -> Output[Any]:
    """The ops give real results in the dtype of their complex input."""
    if kind_of(x.dtype) != "complex":
        return tensor(ops, x)
    dtype: type[Any] = Float32 if x.dtype is Complex64 else Float64
    return ops.real(x, Tout=dtype).output


def _adjoint(ops: Ops, x: Tensor) -> Output[Any]:
    return conj(ops, swapped(ops, x, -2))


def cholesky(x: Operand[MatrixT], /, *, upper: bool = False) -> Output[MatrixT]:
    """The triangular factor of each Hermitian, positive definite matrix."""
    with _factorising("cholesky", x, square=True) as ops:
        factor = ops.cholesky(_adjoint(ops, x) if upper else x)
        # Where it fails, the kernel leaves the other triangle unwritten.
        lower = ops.matrix_band_part(factor, -1, 0).band
        return _adjoint(ops, lower) if upper else lower


def det(x: Operand[MatrixT], /) -> Output[MatrixT]:
    """The determinant of each matrix."""
    with _factorising("det", x, square=True) as ops:
        return ops.matrix_determinant(x).output


@overload
def slogdet(x: Operand[RealMatrixT], /) -> SlogdetResult[RealMatrixT, RealMatrixT]: ...
@overload
def slogdet(x: Operand[Complex64], /) -> SlogdetResult[Complex64, Float32]: ...
@overload
def slogdet(x: Operand[Complex128], /) -> SlogdetResult[Complex128, Float64]: ...
def slogdet(x: Tensor, /) -> SlogdetResult[Any, Any]:
    """The sign of each determinant, and the logarithm of its magnitude."""
    with _factorising("slogdet", x, square=True) as ops:
        sign, logarithm = ops.log_matrix_determinant(x)
        return SlogdetResult(sign, _real(ops, logarithm))


@overload
def eigh(x: Operand[RealMatrixT], /) -> EighResult[RealMatrixT, RealMatrixT]: ...
@overload
def eigh(x: Operand[Complex64], /) -> EighResult[Complex64, Float32]: ...
@overload
def eigh(x: Operand[Complex128], /) -> EighResult[Complex128, Float64]: ...
def eigh(x: Tensor, /) -> EighResult[Any, Any]:
    """The eigenvalues of each Hermitian matrix, ascending, and its eigenvectors as columns."""
    with _factorising("eigh", x, square=True) as ops:
        values, vectors = ops.self_adjoint_eig_v2(x)
        return EighResult(_real(ops, values), vectors)


@overload
def eigvalsh(x: Operand[RealMatrixT], /) -> Output[RealMatrixT]: ...
@overload
def eigvalsh(x: Operand[Complex64], /) -> Output[Float32]: ...
@overload
def eigvalsh(x: Operand[Complex128], /) -> Output[Float64]: ...
def eigvalsh(x: Tensor, /) -> Output[Any]:
    """The eigenvalues of each Hermitian matrix, ascending."""
    with _factorising("eigvalsh", x, square=True) as ops:
        return _real(ops, ops.self_adjoint_eig_v2(x, compute_v=False).e)


def inv(x: Operand[MatrixT], /) -> Output[MatrixT]:
    """The inverse of each matrix. A singular one is an error when it runs."""
    with _factorising("inv", x, square=True) as ops:
        return ops.matrix_inverse(x).output


def solve(x1: Operand[MatrixT], x2: OperandLike[MatrixT], /) -> Output[MatrixT]:
    """What `x1` must be multiplied by to give `x2`, which is one vector or matrices."""
    with _factorising("solve", x1, square=True) as ops:
        matrix, right = alike(ops, x1, x2)
        is_vector = known_shape(right).rank == 1
        check_matrices(right := right[:, None] if is_vector else right)
        solution = ops.matrix_solve(*broadcast_batches(ops, matrix, right, 2)).output
        return solution[..., 0] if is_vector else solution


def qr(
    x: Operand[MatrixT], /, *, mode: Literal["reduced", "complete"] = "reduced"
) -> QRResult[MatrixT]:
    """Each matrix as orthonormal columns times an upper triangle."""
    with _factorising("qr", x) as ops:
        if mode not in ("reduced", "complete"):
            raise OpsmithValueError(
                f'mode is "reduced" or "complete", not {mode!r:.60}'
            )
        q, r = ops.qr(x, full_matrices=mode == "complete")
        return QRResult(_unless_empty(ops, x, q) if mode == "complete" else q, r)


@overload
def svd(
    x: Operand[RealMatrixT], /, *, full_matrices: bool = True
) -> SVDResult[RealMatrixT, RealMatrixT]: ...
@overload
def svd(
    x: Operand[Complex64], /, *, full_matrices: bool = True
) -> SVDResult[Complex64, Float32]: ...
@overload
def svd(
    x: Operand[Complex128], /, *, full_matrices: bool = True
) -> SVDResult[Complex128, Float64]: ...
def svd(x: Tensor, /, *, full_matrices: bool = True) -> SVDResult[Any, Any]:
    """Each matrix as `U * S @ Vh`, with the singular values descending."""
    with _factorising("svd", x) as ops:
        # A square matrix has no more vectors to add, and thin ones have a gradient.
        shape = known_shape(x)
        is_square = shape.rank is not None and shape[-1] == shape[-2] is not None
        is_full = full_matrices and not is_square
        s, u, v = ops.svd(x, full_matrices=is_full)
        if is_full:
            u, v = _unless_empty(ops, x, u), _unless_empty(ops, x, v)
        return SVDResult(u, _real(ops, s), _adjoint(ops, v))


def _unless_empty(ops: Ops, x: Tensor, basis: Output[Any]) -> Output[Any]:
    """For a matrix with no elements, a kernel may leave its full basis unwritten."""
    shape = known_shape(x)
    if shape.rank and all(shape[-2:]):
        return basis
    identity = eye(ops, size_of(ops, basis, -1), dtype=x.dtype)
    return shaped(
        ops,
        ops.select_v2(ops.size(x, out_type=Int64) > 0, basis, identity),
        known_shape(basis),
    )


@overload
def svdvals(x: Operand[RealMatrixT], /) -> Output[RealMatrixT]: ...
@overload
def svdvals(x: Operand[Complex64], /) -> Output[Float32]: ...
@overload
def svdvals(x: Operand[Complex128], /) -> Output[Float64]: ...
def svdvals(x: Tensor, /) -> Output[Any]:
    """The singular values of each matrix, descending."""
    with _factorising("svdvals", x) as ops:
        return _real(ops, ops.svd(x, compute_uv=False).s)


def matrix_rank(
    x: Operand[MatrixT], /, *, rtol: OperandLike[FloatT] | None = None
) -> Output[Int64]:
    """How many singular values of each matrix exceed `rtol` times the largest."""
    with _factorising("matrix_rank", x) as ops:
        counted = _is_significant(ops, x, svdvals(tensor(ops, x)), rtol)
        return ops.sum(cast(ops, counted, Int64), -1).output


def pinv(
    x: Operand[MatrixT], /, *, rtol: OperandLike[FloatT] | None = None
) -> Output[MatrixT]:
    """The pseudo-inverse, for which singular values up to `rtol` times the largest are 0."""
    with _factorising("pinv", x) as ops:
        u, s, vh = svd(tensor(ops, x), full_matrices=False)
        is_kept = _is_significant(ops, x, s, rtol)
        inverses = cast(ops, is_kept, s.dtype) / ops.select_v2(is_kept, s, 1)
        return _adjoint(ops, u * cast(ops, inverses, x.dtype)[..., None, :] @ vh)


def _is_significant(ops: Ops, x: Tensor, values: Tensor, rtol: object) -> Tensor:
    if rtol is None:
        longest = ops.maximum(size_of(ops, x, -2), size_of(ops, x, -1))
        rtol = cast(ops, longest, values.dtype) * np.finfo(values.dtype.numpy_dtype).eps
    share = cast(ops, tensor(ops, rtol, values.dtype), values.dtype)
    return values > share[..., None] * ops.max(values, -1, keep_dims=True)
