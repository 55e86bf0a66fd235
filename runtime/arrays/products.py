"""Products of vectors, matrices and tensors."""

import math
from collections.abc import Sequence
from typing import Any

from opsmith.arrays.axes import (
    as_int,
    axes_in,
    axis_in,
    check_matrices,
    rank_of,
    shaped,
    sizes_of,
    swapped,
)
from opsmith.arrays.building import NUMBER, alike, building, cast, conj
from opsmith.arrays.manipulation import moveaxis
from opsmith.arrays.type_vars import AnyT, NumberT, Tensor
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.errors import OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32, Int64, kind_of


def matmul(x1: OperandLike[NumberT], x2: OperandLike[NumberT], /) -> Output[NumberT]:
    """The matrix product. Unlike `@`, it takes vectors too."""
    with building("matmul", x1, x2, kinds=NUMBER) as ops:
        a, b = alike(ops, x1, x2)
        ranks = known_shape(a).rank, known_shape(b).rank
        if 0 in ranks:
            raise OpsmithValueError("a scalar is no matrix; multiply by it with *")
        a, b = a[None] if ranks[0] == 1 else a, b[:, None] if ranks[1] == 1 else b
        _check_sizes(a, -1, b, -2)
        product = _product(ops, a, b)
        added = [axis for axis, rank in zip((-2, -1), ranks, strict=True) if rank == 1]
        return ops.squeeze(product, squeeze_dims=added).output if added else product


def _product(ops: Ops, a: Tensor, b: Tensor) -> Output[Any]:
    if kind_of(a.dtype) != "int" or a.dtype in (Int32, Int64):
        return a @ b
    # There are no kernels for most integers, and a wider product wraps round alike.
    return cast(ops, cast(ops, a, Int64) @ cast(ops, b, Int64), a.dtype)


def _check_sizes(a: Tensor, a_axis: int, b: Tensor, b_axis: int) -> None:
    left, right = known_shape(a), known_shape(b)
    if left.rank and right.rank and len({left[a_axis], right[b_axis]} - {None}) > 1:
        raise OpsmithValueError(
            f"axis {a_axis} of {left} and axis {b_axis} of {right} differ in size"
        )


def matrix_transpose(x: Operand[AnyT], /) -> Output[AnyT]:
    """`x` with its last two axes exchanged."""
    with building("matrix_transpose", x) as ops:
        check_matrices(x)
        return swapped(ops, x, -2, -1)


def vecdot(
    x1: OperandLike[NumberT], x2: OperandLike[NumberT], /, *, axis: int = -1
) -> Output[NumberT]:
    """The dot products along an axis, with `x1` conjugated. The other axes broadcast."""
    with building("vecdot", x1, x2, kinds=NUMBER) as ops:
        a, b = (to_last(x, axis) for x in alike(ops, x1, x2))
        _check_sizes(a, -1, b, -1)
        # Unlike a sum of `a * b`, this refuses to broadcast the vectors themselves.
        return _product(ops, conj(ops, a)[..., None, :], b[..., None])[..., 0, 0]


def to_last(x: Tensor, axis: int) -> Tensor:
    axis_in(known_shape(x).rank, axis)
    return x if axis == -1 else moveaxis(x, axis, -1)


def tensordot(
    x1: OperandLike[NumberT],
    x2: OperandLike[NumberT],
    /,
    *,
    axes: int | tuple[Sequence[int], Sequence[int]] = 2,
) -> Output[NumberT]:
    """Sums products over pairs of axes. A count pairs the last of `x1` with the first of `x2`."""
    with building("tensordot", x1, x2, kinds=NUMBER) as ops:
        a, b = alike(ops, x1, x2)
        if not isinstance(axes, Sequence):
            if as_int(axes, "a count of axes") < 0:
                raise OpsmithValueError(f"a count of axes cannot be {axes}")
            axes = range(-axes, 0), range(axes)
        if len(axes) != 2:
            raise OpsmithValueError(f"axes is a count or a pair, not {axes!r:.60}")
        of_a, of_b = axes_in(rank_of(a), axes[0]), axes_in(rank_of(b), axes[1])
        if len(of_a) != len(of_b):
            raise OpsmithValueError(f"the axes {of_a} and {of_b} do not pair up")
        for a_axis, b_axis in zip(of_a, of_b, strict=True):
            _check_sizes(a, a_axis, b, b_axis)
        left, flips_a, rows = _as_matrix(ops, a, of_a)
        right, flips_b, columns = _as_matrix(ops, b, of_b)
        # MatMul has no kernels for most integers, and a wider product wraps round alike.
        wide = Int64 if kind_of(a.dtype) == "int" and a.dtype is not Int32 else None
        left, right = cast(ops, left, wide), cast(ops, right, wide)
        product = ops.mat_mul(left, right, transpose_a=flips_a, transpose_b=not flips_b)
        return ops.reshape(cast(ops, product, a.dtype), [*rows, *columns]).output


def _as_matrix(
    ops: Ops, x: Tensor, summed: list[int]
) -> tuple[Tensor, bool, list[Any]]:
    """`x` as a matrix, whether its summed axes are the rows, and the other axes' sizes.

    Transposing a large weight takes longer than the product, so axes move only if they must.
    """
    sizes = sizes_of(ops, x)
    axes = list(range(len(sizes)))
    kept = [axis for axis in axes if axis not in summed]
    are_rows = summed + kept == axes
    if not are_rows and kept + summed != axes:
        x = ops.transpose(x, kept + summed)
    groups = (summed, kept) if are_rows else (kept, summed)
    shape = [math.prod(sizes[axis] for axis in group) for group in groups]
    return ops.reshape(x, shape), are_rows, [sizes[axis] for axis in kept]


def outer(x1: OperandLike[NumberT], x2: OperandLike[NumberT], /) -> Output[NumberT]:
    """The matrix of the products of two vectors' elements."""
    with building("linalg.outer", x1, x2, kinds=NUMBER) as ops:
        a, b = alike(ops, x1, x2)
        for x in (a, b):
            if known_shape(x).rank not in (1, None):
                raise OpsmithValueError(
                    f"expected a vector, not shape {known_shape(x)}"
                )
        return shaped(ops, a, [None])[:, None] * shaped(ops, b, [None])


def cross(
    x1: OperandLike[NumberT], x2: OperandLike[NumberT], /, *, axis: int = -1
) -> Output[NumberT]:
    """The cross products of vectors of 3 along an axis. The other axes broadcast."""
    with building("linalg.cross", x1, x2, kinds=NUMBER) as ops:
        # The op Cross neither broadcasts nor takes complex numbers.
        pair = [to_last(x, axis) for x in alike(ops, x1, x2)]
        for shape in map(known_shape, pair):
            if shape.rank and shape[-1] not in (3, None):
                raise OpsmithValueError(f"the vectors have {shape[-1]} elements, not 3")
        a, b = (ops.unpack(x, 3, axis=-1) for x in pair)
        parts = [a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)]
        return ops.pack(parts, axis=axis).output
