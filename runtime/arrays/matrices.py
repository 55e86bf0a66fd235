"""Diagonals, powers and norms."""

import math
import numbers
from typing import Any, Literal, TypeAlias, overload

from opsmith.arrays.axes import as_int, check_matrices, shape_of, size_of
from opsmith.arrays.building import INEXACT, NUMBER, building, cast, tensor
from opsmith.arrays.factorisations import inv, svdvals
from opsmith.arrays.products import matmul
from opsmith.arrays.ranges import eye
from opsmith.arrays.reductions import reduced, widened
from opsmith.arrays.type_vars import AnyT, Axes, FloatT, NumberT, Tensor
from opsmith.core.operands import Operand, Output
from opsmith.errors import OpsmithValueError
from opsmith.values.dtypes import (
    Complex64,
    Complex128,
    Float32,
    Float64,
)
from opsmith.wording import expect

_MatrixOrder: TypeAlias = float | Literal["fro", "nuc"] | None


def diagonal(x: Operand[AnyT], /, *, offset: int = 0) -> Output[AnyT]:
    """A diagonal of each matrix, above the main one if `offset` is positive."""
    with building("linalg.diagonal", x) as ops:
        check_matrices(x)
        # Given the offset itself, the op would refuse one outside the matrix.
        offset = as_int(offset, "offset")
        return ops.matrix_diag_part(
            x[..., max(-offset, 0) :, max(offset, 0) :]
        ).diagonal


@overload
def trace(
    x: Tensor, /, *, offset: int = 0, dtype: type[NumberT]
) -> Output[NumberT]: ...
@overload
def trace(
    x: Operand[NumberT], /, *, offset: int = 0, dtype: None = None
) -> Output[NumberT]: ...
def trace(
    x: Tensor, /, *, offset: int = 0, dtype: type[Any] | None = None
) -> Output[Any]:
    """The sum of a diagonal of each matrix."""
    with building("linalg.trace", x, kinds=() if dtype else NUMBER) as ops:
        return ops.sum(cast(ops, diagonal(x, offset=offset), dtype), -1).output


def matrix_power(x: Operand[NumberT], n: int, /) -> Output[NumberT]:
    """Each matrix, multiplied by itself `n` times. A negative `n` takes the inverse."""
    with building("linalg.matrix_power", x, kinds=NUMBER) as ops:
        check_matrices(x, square=True)
        if as_int(n, "n") == 0:
            identity = eye(ops, size_of(ops, x, -1), dtype=x.dtype)
            return ops.broadcast_to(identity, shape_of(ops, x)).output
        result = base = inv(tensor(ops, x)) if n < 0 else tensor(ops, x)
        for bit in f"{abs(n):b}"[1:]:
            result = matmul(result, result)
            result = matmul(result, base) if bit == "1" else result
        return result


@overload
def vector_norm(
    x: Operand[FloatT],
    /,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Output[FloatT]: ...
@overload
def vector_norm(
    x: Operand[Complex64],
    /,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Output[Float32]: ...
@overload
def vector_norm(
    x: Operand[Complex128],
    /,
    *,
    axis: Axes | None = None,
    keepdims: bool = False,
    ord: float = 2,
) -> Output[Float64]: ...
def vector_norm(
    x: Tensor, /, *, axis: Axes | None = None, keepdims: bool = False, ord: float = 2
) -> Output[Any]:
    """The norm of the elements along these axes, or of them all."""
    with building("linalg.vector_norm", x, kinds=INEXACT) as ops:
        expect(ord, numbers.Real, "ord is a number")
        magnitudes = abs(x)
        sizes = widened(ops, magnitudes)
        norm: Tensor
        if ord == 2:  # This op's gradient is finite at zero.
            norm = reduced(ops, ops.euclidean_norm, sizes, axis, keepdims)
        elif ord == math.inf:  # The op's maximum of nothing is -inf.
            norm = ops.maximum(reduced(ops, ops.max, sizes, axis, keepdims), 0)
        elif ord == -math.inf:
            norm = reduced(ops, ops.min, sizes, axis, keepdims)
        elif ord in (0, 1):
            terms = sizes if ord else cast(ops, sizes != 0, sizes.dtype)
            norm = reduced(ops, ops.sum, terms, axis, keepdims)
        else:
            norm = reduced(ops, ops.sum, sizes**ord, axis, keepdims) ** (1 / ord)
        return cast(ops, norm, magnitudes.dtype)


@overload
def matrix_norm(
    x: Operand[FloatT], /, *, keepdims: bool = False, ord: _MatrixOrder = "fro"
) -> Output[FloatT]: ...
@overload
def matrix_norm(
    x: Operand[Complex64], /, *, keepdims: bool = False, ord: _MatrixOrder = "fro"
) -> Output[Float32]: ...
@overload
def matrix_norm(
    x: Operand[Complex128], /, *, keepdims: bool = False, ord: _MatrixOrder = "fro"
) -> Output[Float64]: ...
def matrix_norm(
    x: Tensor, /, *, keepdims: bool = False, ord: _MatrixOrder = "fro"
) -> Output[Any]:
    """The norm of each matrix."""
    with building("linalg.matrix_norm", x, kinds=INEXACT):
        check_matrices(x)
        if ord is None or ord == "fro":
            return vector_norm(x, axis=(-2, -1), keepdims=keepdims)
        if ord in ("nuc", 2, -2):
            values = svdvals(x)
        elif ord in (1, -1, math.inf, -math.inf):
            values = vector_norm(x, axis=-2 if ord in (1, -1) else -1, ord=1)
        else:
            raise OpsmithValueError(
                f'ord is "fro", "nuc", or plus or minus 1, 2 or inf, not {ord!r:.60}'
            )
        outer = 1 if isinstance(ord, str) else math.copysign(math.inf, ord)
        norm = vector_norm(values, axis=-1, ord=outer)
        return norm[..., None, None] if keepdims else norm
