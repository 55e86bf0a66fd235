"""Statistics over axes, running totals, differences, and `all` and `any`."""

# The first overload that matches is the right one.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

import math
import numbers
from collections.abc import Callable
from typing import Any, overload

from opsmith.arrays.axes import (
    along,
    as_int,
    axes_of,
    axis_of,
    only_axis,
    shaped,
)
from opsmith.arrays.building import (
    FLOAT,
    INEXACT,
    NUMBER,
    REAL,
    alike,
    building,
    cast,
    tensor,
)
from opsmith.arrays.manipulation import concat
from opsmith.arrays.type_vars import (
    Axes,
    FloatT,
    InexactT,
    NumberOrBoolT,
    NumberT,
    RealT,
    Tensor,
)
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.errors import OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import (
    BFloat16,
    Bool,
    Float16,
    Float32,
    Int32,
    Int64,
    kind_of,
)
from opsmith.wording import expect


@overload
def sum(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    dtype: type[NumberT],
    keepdims: bool = False,
) -> Output[NumberT]: ...
@overload
def sum(
    x: Operand[NumberT],
    /,
    *,
    axis: Axes | None = None,
    dtype: None = None,
    keepdims: bool = False,
) -> Output[NumberT]: ...
def sum(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    dtype: type[Any] | None = None,
    keepdims: bool = False,
) -> Output[Any]:
    """The sum over these axes, or over all. `x` is first converted to `dtype`."""
    with building("sum", x, kinds=() if dtype else NUMBER) as ops:
        return reduced(ops, ops.sum, cast(ops, x, dtype), axis, keepdims)


@overload
def prod(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    dtype: type[NumberT],
    keepdims: bool = False,
) -> Output[NumberT]: ...
@overload
def prod(
    x: Operand[NumberT],
    /,
    *,
    axis: Axes | None = None,
    dtype: None = None,
    keepdims: bool = False,
) -> Output[NumberT]: ...
def prod(
    x: Tensor,
    /,
    *,
    axis: Axes | None = None,
    dtype: type[Any] | None = None,
    keepdims: bool = False,
) -> Output[Any]:
    """The product over these axes, or over all. `x` is first converted to `dtype`."""
    with building("prod", x, kinds=() if dtype else NUMBER) as ops:
        return reduced(ops, ops.prod, cast(ops, x, dtype), axis, keepdims)


def mean(
    x: Operand[InexactT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[InexactT]:
    """The mean over these axes, or over all. That of no elements is NaN."""
    with building("mean", x, kinds=INEXACT) as ops:
        values = widened(ops, x)
        if kind_of(x.dtype) == "complex":  # The op's complex mean of nothing is 0.
            total = reduced(ops, ops.sum, values, axis, keepdims)
            return total / _count(ops, values, axis)
        return cast(ops, reduced(ops, ops.mean, values, axis, keepdims), x.dtype)


def var(
    x: Operand[FloatT],
    /,
    *,
    axis: Axes | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Output[FloatT]:
    """The summed squares about the mean, over the count less `correction`."""
    with building("var", x, kinds=FLOAT) as ops:
        values = widened(ops, x)
        centre = reduced(ops, ops.mean, values, axis, True)
        total = reduced(
            ops, ops.sum, ops.squared_difference(values, centre), axis, keepdims
        )
        return cast(ops, total / _freedom(ops, values, axis, correction), x.dtype)


def std(
    x: Operand[FloatT],
    /,
    *,
    axis: Axes | None = None,
    correction: float = 0.0,
    keepdims: bool = False,
) -> Output[FloatT]:
    """The square root of `var`."""
    with building("std", x, kinds=FLOAT) as ops:
        values = widened(ops, x)
        centred = values - reduced(ops, ops.mean, values, axis, True)
        # Unlike the gradient of a square root, that of this op is finite at zero.
        norm = reduced(ops, ops.euclidean_norm, centred, axis, keepdims)
        return cast(
            ops, norm / ops.sqrt(_freedom(ops, values, axis, correction)), x.dtype
        )


def _freedom(ops: Ops, x: Tensor, axis: Axes | None, correction: float) -> Tensor:
    expect(correction, numbers.Real, "correction is a number")
    shape = known_shape(x)
    sizes = [None] if shape.rank is None else [shape[i] for i in axes_of(ops, x, axis)]
    if None not in sizes:
        known = math.prod(size or 0 for size in sizes) - correction
        return tensor(ops, known if known > 0 else math.nan, x.dtype)
    left = _count(ops, x, axis) - correction
    # This is 0 / 0 if none is left. A constant NaN would always trip `check_numerics`.
    return ops.maximum(left, 0) / cast(ops, left > 0, x.dtype)


def _count(ops: Ops, x: Tensor, axis: Axes | None) -> Tensor:
    """How many elements each result is made of, in the dtype of `x`."""
    sizes = ops.gather_v2(
        ops.shape(x, out_type=Int64),
        tensor(ops, axes_of(ops, x, axis), Int32) % ops.rank(x),
        0,
    )
    return cast(ops, ops.prod(sizes, 0), x.dtype)


def widened(ops: Ops, x: Tensor) -> Output[Any]:
    """Sums and squares soon overflow a float of 16 bits, or lose their small terms."""
    return cast(ops, x, Float32 if x.dtype in (Float16, BFloat16) else None)


def max(
    x: Operand[RealT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[RealT]:
    """The largest element over these axes, or over all."""
    with building("max", x, kinds=REAL) as ops:
        check_not_empty(ops, x, axis)
        return reduced(ops, ops.max, x, axis, keepdims)


def min(
    x: Operand[RealT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[RealT]:
    """The smallest element over these axes, or over all."""
    with building("min", x, kinds=REAL) as ops:
        check_not_empty(ops, x, axis)
        return reduced(ops, ops.min, x, axis, keepdims)


def all(
    x: Operand[NumberOrBoolT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Bool]:
    """Whether every element is true or nonzero, over these axes or over all."""
    with building("all", x, kinds=(*NUMBER, "bool")) as ops:
        return reduced(ops, ops.all, truth_of(x), axis, keepdims)


def any(
    x: Operand[NumberOrBoolT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Bool]:
    """Whether some element is true or nonzero, over these axes or over all."""
    with building("any", x, kinds=(*NUMBER, "bool")) as ops:
        return reduced(ops, ops.any, truth_of(x), axis, keepdims)


def truth_of(x: Tensor) -> Tensor:
    return x if x.dtype is Bool else x != 0


def reduced(
    ops: Ops,
    reduce: Callable[..., Tensor],
    x: Tensor,
    axis: Axes | None,
    keepdims: bool,
) -> Output[Any]:
    result = reduce(x, axes_of(ops, x, axis), keep_dims=keepdims)
    return (
        shaped(ops, result, ())
        if axis is None and not keepdims
        else tensor(ops, result)
    )


def check_not_empty(ops: Ops, x: Tensor, axis: Axes | None) -> None:
    shape = known_shape(x)
    if shape.rank and 0 in [shape[each] for each in axes_of(ops, x, axis)]:
        raise OpsmithValueError(f"shape {shape} has no elements to choose from")


@overload
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: type[NumberT],
    include_initial: bool = False,
) -> Output[NumberT]: ...
@overload
def cumulative_sum(
    x: Operand[NumberT],
    /,
    *,
    axis: int | None = None,
    dtype: None = None,
    include_initial: bool = False,
) -> Output[NumberT]: ...
def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: type[Any] | None = None,
    include_initial: bool = False,
) -> Output[Any]:
    """The running sum along an axis. With `include_initial`, it starts with a zero."""
    with building("cumulative_sum", x, kinds=() if dtype else NUMBER) as ops:
        return _scan(
            ops, ops.cumsum, cast(ops, x, dtype), axis, 0 if include_initial else None
        )


@overload
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: type[NumberT],
    include_initial: bool = False,
) -> Output[NumberT]: ...
@overload
def cumulative_prod(
    x: Operand[NumberT],
    /,
    *,
    axis: int | None = None,
    dtype: None = None,
    include_initial: bool = False,
) -> Output[NumberT]: ...
def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: type[Any] | None = None,
    include_initial: bool = False,
) -> Output[Any]:
    """The running product along an axis. With `include_initial`, it starts with a one."""
    with building("cumulative_prod", x, kinds=() if dtype else NUMBER) as ops:
        return _scan(
            ops, ops.cumprod, cast(ops, x, dtype), axis, 1 if include_initial else None
        )


def _scan(
    ops: Ops,
    scan: Callable[..., Tensor],
    x: Tensor,
    axis: int | None,
    initial: int | None,
) -> Output[Any]:
    axis = only_axis(x, axis)
    totals = tensor(ops, scan(x, axis))
    if initial is None:
        return totals
    return ops.concat_v2([_slice_of_zeros(ops, x, axis) + initial, totals], axis).output


def _slice_of_zeros(ops: Ops, x: Tensor, axis: int) -> Tensor:
    """Zeros in the shape of `x`, but for size 1 on an axis, even one that is empty."""
    return ops.zeros_like(ops.sum(along(x, axis, slice(0)), axis, keep_dims=True))


def diff(
    x: Operand[NumberT],
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: OperandLike[NumberT] | None = None,
    append: OperandLike[NumberT] | None = None,
) -> Output[NumberT]:
    """The differences between neighbours along an axis, taken `n` times."""
    with building("diff", x, kinds=NUMBER) as ops:
        axis = axis_of(x, axis)
        if as_int(n, "n") < 0:
            raise OpsmithValueError(f"n cannot be {n}")
        parts = alike(ops, *(each for each in (prepend, x, append) if each is not None))
        for i, part in enumerate(parts):
            if known_shape(part).rank == 0:
                parts[i] = _slice_of_zeros(ops, x, axis) + part
        result = concat(parts, axis=axis)
        for _ in range(n):
            result = along(result, axis, slice(1, None)) - along(
                result, axis, slice(-1)
            )
        return result
