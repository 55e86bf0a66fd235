"""TensorFlow's dtypes. Each is a class, so that type checkers can tell them apart."""

import functools
from collections.abc import Callable
from operator import attrgetter
from typing import Any, ClassVar, Literal, final

import numpy as np

from opsmith.errors import OpsmithTypeError
from opsmith.protos.data_types import DATA_TYPES, REF_OFFSET

Kind = Literal[
    "bool", "int", "float", "complex", "string", "quantized", "handle", "placeholder"
]

_BY_NUMBER: dict[int, "type[DType]"] = {}
_BY_NAME: dict[str, "type[DType]"] = {}
# These are bases of NumPy's scalar types. NumPy 1 would pick a dtype for each.
_NUMPY_FAMILIES = {
    *("generic", "number", "integer", "signedinteger", "unsignedinteger"),
    *("inexact", "floating", "complexfloating", "flexible", "character"),
}


class DTypeMeta(type):
    def __repr__(cls) -> str:
        return cls.__name__


class _NumpyDType:
    """Finds a NumPy dtype on first use, since some need an import and some have none."""

    def __get__(self, _: object, dtype: "type[DType]") -> np.dtype[Any]:
        found = _numpy_dtype(dtype)
        type.__setattr__(dtype, "numpy_dtype", found)
        return found


class DType(metaclass=DTypeMeta):
    """The base of the dtypes. Use the classes themselves: `Float32`, not `Float32()`."""

    number: ClassVar[int]
    name: ClassVar[str]
    _kind: ClassVar[Kind]
    numpy_dtype = _NumpyDType()
    """The dtype of this one's arrays. Strings are `bytes` objects."""

    def __init_subclass__(cls, number: int, kind: Kind) -> None:
        cls.number = number
        cls._kind = kind
        cls.name = DATA_TYPES[number][0] if number else cls.__name__
        if number:
            _BY_NUMBER[number] = _BY_NUMBER[number + REF_OFFSET] = cls
            _BY_NAME[cls.name] = cls


@final
class Bool(DType, number=10, kind="bool"): ...


@final
class Int32(DType, number=3, kind="int"): ...


@final
class UInt8(DType, number=4, kind="int"): ...


@final
class Int16(DType, number=5, kind="int"): ...


@final
class Int8(DType, number=6, kind="int"): ...


@final
class Int64(DType, number=9, kind="int"): ...


@final
class UInt16(DType, number=17, kind="int"): ...


@final
class UInt32(DType, number=22, kind="int"): ...


@final
class UInt64(DType, number=23, kind="int"): ...


@final
class Int4(DType, number=29, kind="int"): ...


@final
class UInt4(DType, number=30, kind="int"): ...


@final
class Int2(DType, number=31, kind="int"): ...


@final
class UInt2(DType, number=32, kind="int"): ...


@final
class Float32(DType, number=1, kind="float"): ...


@final
class Float64(DType, number=2, kind="float"): ...


@final
class BFloat16(DType, number=14, kind="float"): ...


@final
class Float16(DType, number=19, kind="float"): ...


@final
class Float8E5M2(DType, number=24, kind="float"): ...


@final
class Float8E4M3FN(DType, number=25, kind="float"): ...


@final
class Float8E4M3FNUZ(DType, number=26, kind="float"): ...


@final
class Float8E4M3B11FNUZ(DType, number=27, kind="float"): ...


@final
class Float8E5M2FNUZ(DType, number=28, kind="float"): ...


@final
class Float4E2M1FN(DType, number=33, kind="float"): ...


@final
class Complex64(DType, number=8, kind="complex"): ...


@final
class Complex128(DType, number=18, kind="complex"): ...


@final
class String(DType, number=7, kind="string"): ...


@final
class QInt8(DType, number=11, kind="quantized"): ...


@final
class QUInt8(DType, number=12, kind="quantized"): ...


@final
class QInt32(DType, number=13, kind="quantized"): ...


@final
class QInt16(DType, number=15, kind="quantized"): ...


@final
class QUInt16(DType, number=16, kind="quantized"): ...


@final
class Resource(DType, number=20, kind="handle"): ...


@final
class Variant(DType, number=21, kind="handle"): ...


kind_of: Callable[[type[DType]], Kind] = attrgetter("_kind")
dtype_named: Callable[[str], type[DType]] = _BY_NAME.__getitem__


def is_dtype(value: object) -> bool:
    """Whether it is a dtype of ours, of NumPy or of TensorFlow."""
    if isinstance(value, type):
        return issubclass(value, DType) or issubclass(value, np.generic)
    return isinstance(value, np.dtype) or hasattr(type(value), "as_datatype_enum")


def as_dtype(value: Any) -> type[DType]:
    if isinstance(value, type) and issubclass(value, DType):
        if value is not DType:
            return value
    elif hasattr(type(value), "as_datatype_enum"):
        return dtype_of_number(value.as_datatype_enum)
    elif is_dtype(value) and getattr(value, "__name__", "") not in _NUMPY_FAMILIES:
        return dtype_of_numpy(np.dtype(value))
    raise OpsmithTypeError(
        f"expected a dtype such as opsmith.Float32, not {value!r:.60}"
    )


def dtype_of_number(number: int) -> type[DType]:
    """The dtype of a `DataType` value. A reference type gives the type referred to."""
    if number not in _BY_NUMBER:
        raise OpsmithTypeError(f"{number} is not the number of a dtype")
    return _BY_NUMBER[number]


@functools.lru_cache(maxsize=256)
def dtype_of_numpy(dtype: np.dtype[Any]) -> type[DType]:
    if dtype.kind in "SUOT":
        return String
    # TensorFlow's Python marks a quantized array by a field named after the dtype.
    is_marked = dtype.names and dtype.names == (f"q{dtype[0].name}",)
    name = f"q{dtype[0].name}" if is_marked else dtype.name
    if name not in _BY_NAME:
        raise OpsmithTypeError(f"TensorFlow has no dtype for NumPy's {dtype}")
    return _BY_NAME[name]


@functools.cache
def placeholder_dtype(attr_name: str) -> type[DType]:
    """Stands, inside a function, for the dtype that its attr `attr_name` will give."""
    return as_dtype(DTypeMeta(attr_name, (DType,), {}, number=0, kind="placeholder"))


def _numpy_dtype(dtype: type[DType]) -> np.dtype[Any]:
    if dtype is String:
        return np.dtype(object)
    if dtype._kind in ("handle", "placeholder"):
        raise OpsmithTypeError(f"a {dtype.name} tensor has no NumPy value")
    name = dtype.name.removeprefix("q")
    if name not in np.sctypeDict:
        import ml_dtypes  # teaches NumPy the names of its types

        if not hasattr(ml_dtypes, name):
            raise OpsmithTypeError(f"{name} needs a newer release of ml-dtypes")
    return np.dtype(name)
