"""Sorting, which is always stable, and takes NaN for the largest number."""

from typing import Any

from opsmith.arrays.axes import shaped, size_of, swapped
from opsmith.arrays.building import REAL, building, cast
from opsmith.arrays.type_vars import RealT, Tensor
from opsmith.core.operands import Operand, Output
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Float32, Float64, Int32, Int64, kind_of


def argsort(
    x: Operand[RealT],
    /,
    *,
    axis: int = -1,
    descending: bool = False,
    stable: bool = True,
) -> Output[Int64]:
    """The indices that sort `x` along an axis."""
    with building("argsort", x, kinds=REAL) as ops:
        order = _order(ops, swapped(ops, x, axis), descending)
        return swapped(ops, cast(ops, order, Int64), axis)


def sort(
    x: Operand[RealT],
    /,
    *,
    axis: int = -1,
    descending: bool = False,
    stable: bool = True,
) -> Output[RealT]:
    """`x`, sorted along an axis."""
    with building("sort", x, kinds=REAL) as ops:
        lines = swapped(ops, x, axis)
        # As rows of a matrix, the lines can be gathered from at any rank.
        shape = ops.shape(lines)
        rows = ops.reshape(lines, [ops.prod(shape[:-1], 0), shape[-1]])
        picked = ops.gather_v2(rows, _order(ops, rows, descending), 1, batch_dims=1)
        return swapped(ops, ops.reshape(picked, shape), axis)


def _order(ops: Ops, lines: Tensor, descending: bool) -> Output[Any]:
    keys = sort_keys(ops, lines)
    count = size_of(ops, lines, -1)
    order = ops.top_k_v2(keys if descending else ~keys, count).indices
    return shaped(ops, order, known_shape(lines))


def sort_keys(ops: Ops, x: Tensor) -> Tensor:
    """Integers in the order of `x`. The kernels find no order among floats with a NaN."""
    if kind_of(x.dtype) == "int":
        return x
    floats = cast(ops, x, Float64 if x.dtype is Float64 else Float32)
    integer, top = (Int64, 2**63 - 1) if x.dtype is Float64 else (Int32, 2**31 - 1)
    # A float is a sign and a magnitude, whose bits are ordered as an integer's are.
    bits: Tensor = ops.bitcast(floats, integer)
    keys = ops.select_v2(bits < 0, -(bits & top), bits)
    return ops.select_v2(ops.is_nan(floats), top, keys)
