"""New tensors. The functions that have no operand to build beside take a scope first."""

# The first overload that matches is the right one: a bool is also an int.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from typing import Any, overload

import numpy as np

from opsmith.arrays.axes import as_sizes, shape_of
from opsmith.arrays.building import (
    alike,
    as_named,
    building,
    cast,
    creating,
    tensor,
)
from opsmith.arrays.type_vars import (
    AnyT,
    Device,
    Sizes,
    Tensor,
)
from opsmith.core.constant import ArrayOf, Nested, UntypedArray
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.scope import Scope
from opsmith.ops import Ops
from opsmith.values import dtypes as dt
from opsmith.values.dtypes import DType, as_dtype


@overload
def asarray(
    scope: Scope,
    obj: OperandLike[Any],
    /,
    *,
    dtype: type[AnyT],
    device: Device = None,
    copy: bool | None = None,
) -> Output[AnyT]: ...
@overload
def asarray(
    scope: Scope,
    obj: Operand[AnyT],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[AnyT]: ...
@overload
def asarray(
    scope: Scope,
    obj: UntypedArray,
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[Any]: ...
@overload
def asarray(
    scope: Scope,
    obj: ArrayOf[np.float32],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Float32]: ...
@overload
def asarray(
    scope: Scope,
    obj: ArrayOf[np.float64],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Float64]: ...
@overload
def asarray(
    scope: Scope,
    obj: ArrayOf[np.int32],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Int32]: ...
@overload
def asarray(
    scope: Scope,
    obj: ArrayOf[np.int64],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Int64]: ...
@overload
def asarray(
    scope: Scope,
    obj: ArrayOf[np.bool_],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Bool]: ...
@overload
def asarray(
    scope: Scope,
    obj: Nested[bool],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Bool]: ...
@overload
def asarray(
    scope: Scope,
    obj: Nested[int],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Int32]: ...
@overload
def asarray(
    scope: Scope,
    obj: Nested[float],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[dt.Float32]: ...
@overload
def asarray(
    scope: Scope,
    obj: OperandLike[AnyT],
    /,
    *,
    dtype: None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[AnyT]: ...
def asarray(
    scope: Scope,
    obj: OperandLike[Any],
    /,
    *,
    dtype: type[Any] | None = None,
    device: Device = None,
    copy: bool | None = None,
) -> Output[Any]:
    """A constant of a literal or an array, or the tensor of an operand or a list of them."""
    with creating("asarray", scope, device) as ops:
        return as_named(scope, ops, _converted(ops, obj, dtype))


def _converted(ops: Ops, value: object, dtype: type[DType] | None) -> Output[Any]:
    return cast(ops, tensor(ops, value, dtype), dtype)


def astype(
    x: Tensor, dtype: type[AnyT], /, *, copy: bool = True, device: Device = None
) -> Output[AnyT]:
    """`x` as another dtype. Floats become integers by rounding towards zero."""
    with building("astype", x, device=device) as ops:
        return cast(ops, x, as_dtype(dtype))


@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: OperandLike[Any],
    *,
    dtype: type[AnyT],
    device: Device = None,
) -> Output[AnyT]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: Operand[AnyT],
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[AnyT]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: bool,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Bool]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: int,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Int32]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: np.generic,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[Any]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: float,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Float32]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: complex,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.Complex64]: ...
@overload
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: str | bytes,
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[dt.String]: ...
def full(
    scope: Scope,
    shape: Sizes,
    fill_value: OperandLike[Any],
    *,
    dtype: type[Any] | None = None,
    device: Device = None,
) -> Output[Any]:
    """A tensor that holds one scalar everywhere."""
    with creating("full", scope, device) as ops:
        value = _converted(ops, fill_value, dtype)
        return as_named(scope, ops, ops.fill(as_sizes(ops, shape), value))


@overload
def zeros(
    scope: Scope, shape: Sizes, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def zeros(
    scope: Scope, shape: Sizes, *, dtype: None = None, device: Device = None
) -> Output[dt.Float32]: ...
def zeros(
    scope: Scope, shape: Sizes, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """A tensor of zeros, `False` or empty strings. It is float32 by default."""
    with creating("zeros", scope, device):
        return full(
            scope, shape, _zero(dtype), dtype=dtype or dt.Float32, device=device
        )


@overload
def ones(
    scope: Scope, shape: Sizes, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def ones(
    scope: Scope, shape: Sizes, *, dtype: None = None, device: Device = None
) -> Output[dt.Float32]: ...
def ones(
    scope: Scope, shape: Sizes, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """A tensor of ones, or `True`. It is float32 by default."""
    with creating("ones", scope, device):
        return full(scope, shape, 1, dtype=dtype or dt.Float32, device=device)


@overload
def empty(
    scope: Scope, shape: Sizes, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def empty(
    scope: Scope, shape: Sizes, *, dtype: None = None, device: Device = None
) -> Output[dt.Float32]: ...
def empty(
    scope: Scope, shape: Sizes, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """`zeros`, since a tensor cannot be filled in later."""
    with creating("empty", scope, device):
        return full(
            scope, shape, _zero(dtype), dtype=dtype or dt.Float32, device=device
        )


def _zero(dtype: type[DType] | None) -> bytes | int:
    return b"" if dtype and as_dtype(dtype) is dt.String else 0


@overload
def full_like(
    x: Tensor,
    /,
    fill_value: OperandLike[Any],
    *,
    dtype: type[AnyT],
    device: Device = None,
) -> Output[AnyT]: ...
@overload
def full_like(
    x: Operand[AnyT],
    /,
    fill_value: OperandLike[AnyT],
    *,
    dtype: None = None,
    device: Device = None,
) -> Output[AnyT]: ...
def full_like(
    x: Tensor,
    /,
    fill_value: OperandLike[Any],
    *,
    dtype: type[Any] | None = None,
    device: Device = None,
) -> Output[Any]:
    """`full`, with the shape of `x` and, by default, its dtype."""
    with building("full_like", x, device=device) as ops:
        if dtype is None and isinstance(fill_value, Operand):
            alike(ops, x, fill_value)
        return ops.fill(
            shape_of(ops, x), _converted(ops, fill_value, dtype or x.dtype)
        ).output


@overload
def zeros_like(
    x: Tensor, /, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def zeros_like(
    x: Operand[AnyT], /, *, dtype: None = None, device: Device = None
) -> Output[AnyT]: ...
def zeros_like(
    x: Tensor, /, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """`zeros`, with the shape of `x` and, by default, its dtype."""
    with building("zeros_like", x):
        return full_like(x, _zero(dtype or x.dtype), dtype=dtype, device=device)


@overload
def ones_like(
    x: Tensor, /, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def ones_like(
    x: Operand[AnyT], /, *, dtype: None = None, device: Device = None
) -> Output[AnyT]: ...
def ones_like(
    x: Tensor, /, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """`ones`, with the shape of `x` and, by default, its dtype."""
    with building("ones_like", x):
        return full_like(x, 1, dtype=dtype, device=device)


@overload
def empty_like(
    x: Tensor, /, *, dtype: type[AnyT], device: Device = None
) -> Output[AnyT]: ...
@overload
def empty_like(
    x: Operand[AnyT], /, *, dtype: None = None, device: Device = None
) -> Output[AnyT]: ...
def empty_like(
    x: Tensor, /, *, dtype: type[Any] | None = None, device: Device = None
) -> Output[Any]:
    """`empty`, with the shape of `x` and, by default, its dtype."""
    with building("empty_like", x):
        return full_like(x, _zero(dtype or x.dtype), dtype=dtype, device=device)
