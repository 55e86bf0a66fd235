"""Constants, typed by their values."""

# The first overload that matches is the right one: a bool is also an int.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Generic, Never, TypeAlias, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Composite, D
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithError
from opsmith.locations import Subject
from opsmith.values import dtypes as dt
from opsmith.values.literals import TensorLike, typed_array
from opsmith.wording import relabelled

_Scalar = TypeVar("_Scalar", bound=np.generic)
_T = TypeVar("_T")
# The datetime64 array, which no tensor can be, is here for mypy. Given only one array
# type, it types `np.ones(3, np.int64)` as an array of Any, and picks the first overload.
ArrayOf: TypeAlias = NDArray[_Scalar] | NDArray[np.datetime64] | _Scalar
# No tensor has these dtypes, so only an array of unknown dtype matches. It comes before
# the other arrays, since pyright would give it the first one's dtype.
UntypedArray: TypeAlias = NDArray[np.datetime64] | NDArray[np.timedelta64]
Nested: TypeAlias = (
    _T | Sequence[_T] | Sequence[Sequence[_T]] | Sequence[Sequence[Sequence[_T]]]
)


if TYPE_CHECKING:

    class overloaded_static(Generic[_T]):
        """`staticmethod`, whose own type would keep only the first overload."""

        def __init__(self, function: _T) -> None: ...

        def __get__(self, instance: object, owner: object) -> _T:
            raise NotImplementedError

else:
    overloaded_static = staticmethod


@overload
def make_constant(
    scope: Scope, value: TensorLike, dtype: type[D], *, name: str | None = None
) -> "Constant[D]": ...
@overload
def make_constant(
    scope: Scope, value: UntypedArray, *, name: str | None = None
) -> "Constant[Any]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.float32], *, name: str | None = None
) -> "Constant[dt.Float32]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.float64], *, name: str | None = None
) -> "Constant[dt.Float64]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.float16], *, name: str | None = None
) -> "Constant[dt.Float16]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.int8], *, name: str | None = None
) -> "Constant[dt.Int8]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.int16], *, name: str | None = None
) -> "Constant[dt.Int16]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.int32], *, name: str | None = None
) -> "Constant[dt.Int32]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.int64], *, name: str | None = None
) -> "Constant[dt.Int64]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.uint8], *, name: str | None = None
) -> "Constant[dt.UInt8]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.uint16], *, name: str | None = None
) -> "Constant[dt.UInt16]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.uint32], *, name: str | None = None
) -> "Constant[dt.UInt32]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.uint64], *, name: str | None = None
) -> "Constant[dt.UInt64]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.complex64], *, name: str | None = None
) -> "Constant[dt.Complex64]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.complex128], *, name: str | None = None
) -> "Constant[dt.Complex128]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.bool_], *, name: str | None = None
) -> "Constant[dt.Bool]": ...
@overload
def make_constant(
    scope: Scope, value: ArrayOf[np.str_ | np.bytes_], *, name: str | None = None
) -> "Constant[dt.String]": ...
@overload
def make_constant(
    scope: Scope, value: list[Never], *, name: str | None = None
) -> "Constant[dt.Float32]": ...
@overload
def make_constant(
    scope: Scope, value: Nested[str | bytes], *, name: str | None = None
) -> "Constant[dt.String]": ...
@overload
def make_constant(
    scope: Scope, value: Nested[bool], *, name: str | None = None
) -> "Constant[dt.Bool]": ...
@overload
def make_constant(
    scope: Scope, value: Nested[int], *, name: str | None = None
) -> "Constant[dt.Int32]": ...
@overload
def make_constant(
    scope: Scope, value: Nested[float], *, name: str | None = None
) -> "Constant[dt.Float32]": ...
@overload
def make_constant(
    scope: Scope, value: TensorLike, dtype: None = None, *, name: str | None = None
) -> "Constant[Any]": ...
def make_constant(
    scope: Scope,
    value: TensorLike,
    dtype: type[Any] | None = None,
    *,
    name: str | None = None,
) -> "Constant[Any]":
    """A constant of `dtype`, or else of the array's dtype or the values' natural one."""
    if name is not None:
        scope = scope.with_name(name)
    op_name = scope.make_op_name("Const")
    try:
        array, dtype = typed_array(value, dtype)
    except OpsmithError as error:
        raise relabelled(error, Subject("Const", op_name).label()) from None
    return Constant(scope.env._target.add_constant(array, dtype, op_name, scope))


class Constant(Composite[D]):
    """A `Const` op made from a Python value or an array."""

    __slots__ = ()
    OP_NAME = "Const"
    create = overloaded_static(make_constant)


class ScopeWithConstant(Scope):
    """The base of every generated `Ops`."""

    __slots__ = ()
    constant = make_constant
