"""Tensors that are made by counting: ranges, grids, and the triangles of matrices."""

# The first overload that matches is the right one: a bool is also an int.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

import math
from typing import Any, Literal, overload

from opsmith.arrays.axes import (
    as_int,
    as_size,
    check_known,
    check_matrices,
    scalar,
    shaped,
    size_of,
)
from opsmith.arrays.building import (
    INEXACT,
    REAL,
    alike,
    as_named,
    building,
    cast,
    check_kind,
    creating,
    tensor,
)
from opsmith.arrays.manipulation import broadcast_arrays
from opsmith.arrays.type_vars import (
    AnyT,
    Device,
    InexactT,
    Int,
    Offset,
    RealT,
    Size,
    Tensor,
)
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Operand, Output
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values import dtypes as dt
from opsmith.values.dtypes import as_dtype, kind_of
from opsmith.values.literals import natural_dtype


@overload
def arange(
    scope: Scope,
    start: float | Int | Tensor | None,
    /,
    stop: float | Int | Tensor | None = None,
    step: float | Int | Tensor = 1,
    *,
    dtype: type[RealT],
    device: Device = None,
) -> Output[RealT]: ...
@overload
def arange(
    scope: Scope,
    start: Int | None,
    /,
    stop: Int | None = None,
    step: Int = 1,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Int32]: ...
@overload
def arange(
    scope: Scope,
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Float32]: ...
@overload
def arange(
    scope: Scope,
    start: float | Operand[RealT],
    /,
    stop: float | Operand[RealT] | None = None,
    step: float | Operand[RealT] = 1,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[RealT]: ...
def arange(
    scope: Scope,
    start: float | Int | Tensor | None,
    /,
    stop: float | Int | Tensor | None = None,
    step: float | Int | Tensor = 1,
    *,
    dtype: type[Any] | None = None,
    device: Device = None,
) -> Output[Any]:
    """Numbers from `start` up to `stop`, which is left out. One bound alone is the stop."""
    with creating("arange", scope, device) as ops:
        check_known(start)
        bounds: list[Any] = [0, start, step] if stop is None else [start, stop, step]
        if not isinstance(step, Operand) and step == 0:
            raise OpsmithValueError("the step cannot be zero")
        has_operand = first_operand(bounds) is not None
        bounds = alike(ops, *bounds) if has_operand else bounds
        own = bounds[0].dtype if has_operand else natural_dtype([bounds]) or dt.Float32
        for each in (own, as_dtype(dtype or own)):
            check_kind(each, REAL)
        # Range has kernels for few dtypes, and narrow floats would miscount.
        is_float = kind_of(own) == "float"
        wide = dt.Float64 if is_float else dt.Int32 if own is dt.Int32 else dt.Int64
        numbers = (_operand_range if has_operand else _literal_range)(
            ops, wide, *bounds
        )
        return as_named(scope, ops, cast(ops, numbers, dtype or own))


def _literal_range(
    ops: Ops, dtype: type[Any], start: float, stop: float, step: float
) -> Tensor:
    if not all(map(math.isfinite, (start, stop, step))):
        raise OpsmithValueError("the bounds and the step must be finite")
    # Range refuses a stop that lies behind the start, where NumPy gives nothing.
    stop = max(start, stop) if step > 0 else min(start, stop)
    return ops.range(tensor(ops, start, dtype), stop, step)


def _operand_range(
    ops: Ops, dtype: type[Any], start: Tensor, stop: Tensor, step: Tensor
) -> Tensor:
    """Range counts the steps alone, which leaves a gradient for `start` and `step`."""
    first, last, delta = (
        cast(ops, scalar(ops, x, "a bound or a step"), dtype)
        for x in (start, stop, step)
    )
    if kind_of(dtype) == "float":
        count = cast(ops, ops.ceil((stop - start) / step), dt.Int64)
    else:
        count = -((first - last) // delta)
    return first + delta * cast(ops, ops.range(0, ops.maximum(count, 0), 1), dtype)


@overload
def linspace(
    scope: Scope,
    start: complex | Tensor,
    stop: complex | Tensor,
    /,
    num: Size,
    *,
    dtype: type[InexactT],
    device: Device = None,
    endpoint: bool = True,
) -> Output[InexactT]: ...
@overload
def linspace(
    scope: Scope,
    start: float,
    stop: float,
    /,
    num: Size,
    *,
    dtype: None = None,
    device: Device = None,
    endpoint: bool = True,
) -> Output[dt.Float32]: ...
@overload
def linspace(
    scope: Scope,
    start: complex,
    stop: complex,
    /,
    num: Size,
    *,
    dtype: None = None,
    device: Device = None,
    endpoint: bool = True,
) -> Output[dt.Complex64]: ...
@overload
def linspace(
    scope: Scope,
    start: complex | Operand[InexactT],
    stop: complex | Operand[InexactT],
    /,
    num: Size,
    *,
    dtype: None = None,
    device: Device = None,
    endpoint: bool = True,
) -> Output[InexactT]: ...
def linspace(
    scope: Scope,
    start: complex | Tensor,
    stop: complex | Tensor,
    /,
    num: Size,
    *,
    dtype: type[Any] | None = None,
    device: Device = None,
    endpoint: bool = True,
) -> Output[Any]:
    """`num` evenly spaced numbers from `start` to `stop`."""
    with creating("linspace", scope, device) as ops:
        ends: list[Any] = [start, stop]
        if first_operand(ends) is not None:
            ends = alike(ops, *ends)
            dtype = dtype or ends[0].dtype
        dtype = as_dtype(dtype or natural_dtype(ends, dt.Float32))
        check_kind(dtype, INEXACT)
        wide = dt.Complex128 if kind_of(dtype) == "complex" else dt.Float64
        first, last = (
            cast(ops, scalar(ops, tensor(ops, end, wide), "an end"), wide)
            for end in ends
        )
        count = as_size(ops, num)
        gaps = ops.maximum(count - 1 if endpoint else count, 1)
        share = cast(ops, ops.range(0, count, 1) / gaps, wide)
        return as_named(
            scope, ops, cast(ops, first * (1 - share) + last * share, dtype)
        )


@overload
def eye(
    scope: Scope,
    n_rows: Size,
    n_cols: Size = None,
    /,
    *,
    k: int = 0,
    dtype: type[AnyT],
    device: Device = None,
) -> Output[AnyT]: ...
@overload
def eye(
    scope: Scope,
    n_rows: Size,
    n_cols: Size = None,
    /,
    *,
    k: int = 0,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Float32]: ...
def eye(
    scope: Scope,
    n_rows: Size,
    n_cols: Size = None,
    /,
    *,
    k: int = 0,
    dtype: type[Any] | None = None,
    device: Device = None,
) -> Output[Any]:
    """A matrix with ones on diagonal `k`, which is above the main one if positive."""
    with creating("eye", scope, device) as ops:
        sizes = [
            as_size(ops, n) for n in (n_rows, n_rows if n_cols is None else n_cols)
        ]
        is_one = _diagonals(ops, *sizes) == _offset(ops, as_int(k, "k"))
        return as_named(scope, ops, cast(ops, is_one, dtype or dt.Float32))


def tril(x: Operand[AnyT], /, *, k: Offset = 0) -> Output[AnyT]:
    """The matrices of `x`, with zeros above diagonal `k`."""
    with building("tril", x) as ops:
        return _where_or_zero(ops, _diagonals_of(ops, x) <= _offset(ops, k), x)


def triu(x: Operand[AnyT], /, *, k: Offset = 0) -> Output[AnyT]:
    """The matrices of `x`, with zeros below diagonal `k`."""
    with building("triu", x) as ops:
        return _where_or_zero(ops, _diagonals_of(ops, x) >= _offset(ops, k), x)


def _diagonals(ops: Ops, rows: Any, columns: Any) -> Tensor:
    """The number of the diagonal that each place in a matrix is on."""
    numbers = ops.range(0, columns, 1) - ops.range(0, rows, 1)[:, None]
    return shaped(ops, numbers, (rows, columns))


def _diagonals_of(ops: Ops, x: Tensor) -> Tensor:
    check_matrices(x)
    return _diagonals(ops, size_of(ops, x, -2), size_of(ops, x, -1))


def _offset(ops: Ops, k: Offset) -> Any:
    """`k` as an int32. Every diagonal beyond that range lies outside the matrix."""
    most = 2**31 - 1
    if not isinstance(k, Operand):
        return max(-most, min(as_int(k, "k"), most))
    check_kind(k.dtype, ["int"])
    wide = cast(ops, scalar(ops, k, "k"), dt.Int64)
    return cast(ops, ops.clip_by_value(wide, -most, most), dt.Int32)


def _where_or_zero(ops: Ops, mask: Tensor, x: Tensor) -> Output[Any]:
    kept = ops.select_v2(mask, x, b"" if x.dtype is dt.String else 0)
    return shaped(ops, kept, known_shape(x))


def meshgrid(
    *arrays: Operand[AnyT], indexing: Literal["xy", "ij"] = "xy"
) -> list[Output[AnyT]]:
    """The coordinates of a grid. With "xy", its first two axes are exchanged."""
    if not arrays:
        return []
    with building("meshgrid", *arrays) as ops:
        if indexing not in ("xy", "ij"):
            raise OpsmithValueError(f'indexing is "xy" or "ij", not {indexing!r:.60}')
        axes = list(range(len(arrays)))
        if indexing == "xy":
            axes[:2] = axes[:2][::-1]
        lines = [
            ops.reshape(x, [-1 if each == axis else 1 for each in range(len(axes))])
            for x, axis in zip(alike(ops, *arrays), axes, strict=True)
        ]
        return broadcast_arrays(*lines)
