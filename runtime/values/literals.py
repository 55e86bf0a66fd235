"""Python values and arrays as tensors: their natural dtype, and exact conversion."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.values import dtypes
from opsmith.values.dtypes import DType, Kind
from opsmith.values.foreign import (
    ForeignShape,
    ForeignTensor,
    foreign_array,
    foreign_sizes,
    is_foreign_shape,
    is_foreign_tensor,
)

PlainValue: TypeAlias = (
    complex | str | bytes | np.generic | NDArray[Any] | ForeignTensor | ForeignShape
)
TensorLike: TypeAlias = PlainValue | Sequence["TensorLike"]

MAX_NESTING = 32  # the most dimensions that NumPy 1 allows
MAX_ITEMS = 2**31  # a short `range` can stand for more than any memory holds
ARRAY_TYPES = (np.ndarray, np.generic)

_NUMBER_KINDS: tuple[Kind, ...] = ("bool", "int", "float", "complex")
_PLAIN_DTYPES: dict[Kind, type[DType]] = {
    "bool": dtypes.Bool,
    "int": dtypes.Int32,
    "float": dtypes.Float32,
    "complex": dtypes.Complex64,
    "string": dtypes.String,
}
_SHORT = 64
_ROOMY_DTYPES: dict[type[DType] | None, set[type[DType]]] = {
    dtypes.Int32: {dtypes.Int32, dtypes.Int64, dtypes.Float32, dtypes.Float64},
    dtypes.Float32: {dtypes.Float32, dtypes.Float64},
    None: set(),
}
"""For each result of `simple_dtype`, the dtypes that all such literals fit."""
_SIMPLE_KINDS: dict[object, str] = {dtypes.Int32: "int", dtypes.Float32: "float"}
_ARRAY_KINDS = {np.dtype(x): x for x in ("int32", "int64", "float32", "float64")}


class _Flat(NamedTuple):
    """A nested sequence in row-major order. With no items, it has no kind."""

    items: list[Any]
    shape: list[int]
    kind: Kind | None


def natural_dtype(
    values: Sequence[object], default: type[DType] | None = None
) -> type[DType] | None:
    """The one dtype for values that no operand types; None if they are all `[]`.

    An array, or a list of like arrays, keeps its dtype. Python values take `default`
    if they fit it.
    """
    if len(values) == 1:
        first = values[0]
        if type(first) is np.ndarray:
            return dtypes.dtype_of_numpy(first.dtype)
        if (dtype := simple_dtype(first)) and (default is None or default is dtype):
            return dtype
    flats = []
    for value in values:
        flat = _flatten(value)
        if not isinstance(flat, _Flat):
            return dtypes.dtype_of_numpy(flat.dtype)
        flats.append(flat)
    kind = _widest({flat.kind for flat in flats if flat.kind})
    if kind is None:
        return default
    if default is not None and _suits(kind, default):
        try:
            for flat in flats:
                _convert_items(flat, default)
        except OpsmithValueError:
            pass
        else:
            return default
    if kind == "int":
        for items, _, _ in flats:
            if items and not -(2**31) <= min(items) <= max(items) < 2**31:
                return dtypes.Int64
    return _PLAIN_DTYPES[kind]


def typed_array(
    value: object, dtype: object = None
) -> tuple[NDArray[Any], type[DType]]:
    """`value` as `dtype` or, given none, as its natural one."""
    if dtype is None:
        if type(value) is np.ndarray:
            if value.dtype in _ARRAY_KINDS:
                return value, dtypes.dtype_of_numpy(value.dtype)
        elif found := simple_dtype(value):
            return np.array(value, found.numpy_dtype), found
        found = natural_dtype((value,)) or dtypes.Float32
    else:
        found = dtypes.as_dtype(dtype)
    return to_array(value, found), found


def to_array(value: object, dtype: type[DType]) -> NDArray[Any]:
    """`value` as `dtype`. Floats may round; any other change of value is an error."""
    array: _Flat | NDArray[Any]
    if type(value) is np.ndarray:
        array = value
    elif dtype in _ROOMY_DTYPES[simple_dtype(value)]:
        return np.array(value, dtype.numpy_dtype)
    else:
        array = _flatten(value)
    if isinstance(array, _Flat):
        return _convert_items(array, dtype)
    if array.dtype == dtype.numpy_dtype and dtype is not dtypes.String:
        return array
    source = dtypes.dtype_of_numpy(array.dtype)
    if source is dtypes.String or dtype is dtypes.String:
        flat = _flatten(array.reshape(-1).tolist())
        if not isinstance(flat, _Flat) or len(flat.shape) > 1:
            raise OpsmithValueError("an array of lists is not a tensor")
        return _convert_items(flat._replace(shape=list(array.shape)), dtype)
    if array.dtype.names:
        array = array.view(source.numpy_dtype)
    return _convert_numbers(array, dtype)


def simple_dtype(value: Any) -> type[DType] | None:
    """The natural dtype of the commonest literals, which need no more checks.

    They are an int within int32, a float within float32, and short lists of one of these.
    """
    kind = type(value)
    if kind is float:
        return dtypes.Float32 if -3e38 < value < 3e38 else None
    if kind is int:
        return dtypes.Int32 if -(2**31) <= value < 2**31 else None
    if (kind is not list and kind is not tuple) or not 0 < len(value) < _SHORT:
        return None
    kind = type(value[0])
    if kind is not int and kind is not float:
        return None
    limit = 2**31 if kind is int else 3e38
    for item in value:
        if type(item) is not kind or not -limit < item < limit:
            return None
    return dtypes.Int32 if kind is int else dtypes.Float32


def simple_kind(value: object) -> str | None:
    """`int` or `float` for a simple literal, a common array's dtype name, or else None.

    Inputs of one kind get the same dtype, so the builder remembers dtypes by kind.
    """
    if type(value) is np.ndarray:
        return _ARRAY_KINDS.get(value.dtype)
    return _SIMPLE_KINDS.get(simple_dtype(value))


def _suits(kind: Kind, dtype: type[DType]) -> bool:
    if kind in ("bool", "string") or dtype._kind not in _NUMBER_KINDS:
        return kind == dtype._kind
    return _NUMBER_KINDS.index(kind) <= _NUMBER_KINDS.index(dtype._kind)


def _widest(kinds: set[Kind]) -> Kind | None:
    if len(kinds) < 2:
        return next(iter(kinds), None)
    if "string" in kinds:
        raise OpsmithTypeError("one tensor cannot hold both strings and numbers")
    return max(kinds, key=_NUMBER_KINDS.index)


@functools.lru_cache(maxsize=256)
def _kind_of_type(item_type: type) -> Kind | None:
    """None for a sequence."""
    if issubclass(item_type, str | bytes | bytearray):
        return "string"
    if issubclass(item_type, np.generic):
        return dtypes.dtype_of_numpy(np.dtype(item_type))._kind
    for number_type, kind in zip(
        (bool, int, float, complex), _NUMBER_KINDS, strict=True
    ):
        if issubclass(item_type, number_type):
            return kind
    if issubclass(item_type, Sequence | np.ndarray) and item_type is not memoryview:
        return None
    hint = "; join operands with Pack" if hasattr(item_type, "_output") else ""
    raise OpsmithTypeError(f"cannot make a tensor of {item_type.__name__}{hint}")


def _plain_array(value: Any) -> NDArray[Any]:
    if type(value) is not np.ndarray and hasattr(value, "mask") and value.mask.any():
        raise OpsmithValueError("the array has masked values; fill them first")
    return np.asarray(value)


def _is_array(value: object) -> bool:
    """NumPy's string scalars do not count, since an array drops trailing NULs."""
    return isinstance(value, ARRAY_TYPES) and not isinstance(value, str | bytes)


def _flatten(value: object) -> _Flat | NDArray[Any]:
    """An array, or arrays of one dtype and shape, come as an array."""
    if _is_array(value):
        return _plain_array(value)
    value_type: type = type(value)
    if is_foreign_tensor(value_type):
        return foreign_array(value)
    if is_foreign_shape(value_type):
        return _flatten(foreign_sizes(value))
    kind = _kind_of_type(value_type)
    if kind:
        return _Flat([value], [], kind)
    items: list[Any] = [value]
    shape: list[int] = []
    while len(shape) <= MAX_NESTING:
        types = set(map(type, items))
        if foreign := set(filter(is_foreign_tensor, types)):
            items = [foreign_array(x) if type(x) in foreign else x for x in items]
            types = set(map(type, items))
        if any(issubclass(each, ARRAY_TYPES) for each in types):
            layouts = {(x.dtype, x.shape) for x in items if isinstance(x, ARRAY_TYPES)}
            for numpy_dtype, _ in layouts:
                # This refuses dates, which `tolist` would turn into numbers.
                dtypes.dtype_of_numpy(numpy_dtype)
            if len(layouts) == 1 and all(issubclass(t, np.ndarray) for t in types):
                sizes = (*shape, *items[0].shape)
                if len(sizes) <= MAX_NESTING:
                    return np.stack([*map(_plain_array, items)]).reshape(sizes)
            items = [x.tolist() if _is_array(x) else x for x in items]
            types = set(map(type, items))
        kinds = set(map(_kind_of_type, types))
        if None not in kinds:
            return _Flat(items, shape, _widest({kind for kind in kinds if kind}))
        if len(kinds) > 1 or len(set(map(len, items))) > 1:
            raise OpsmithValueError(f"rows differ in length along axis {len(shape)}")
        shape.append(len(items[0]))
        if len(items) * shape[-1] >= MAX_ITEMS:
            raise OpsmithValueError(
                f"a sequence must hold fewer than {MAX_ITEMS:,} items"
            )
        items = list(itertools.chain.from_iterable(items))
    raise OpsmithValueError(f"sequences nest more than {MAX_NESTING} deep")


def _convert_items(flat: _Flat, dtype: type[DType]) -> NDArray[Any]:
    items, shape, kind = flat
    target = dtype.numpy_dtype
    if kind and (kind == "string") != (dtype is dtypes.String):
        raise OpsmithTypeError(f"cannot make {dtype.name} of {items[0]!r:.60}")
    if dtype is dtypes.String:
        array = np.empty(len(items), object)
        array[:] = [to_bytes(item) for item in items]
    elif dtype._kind in ("float", "complex"):
        array = _round_items(items, kind, dtype)
    else:
        # Python's own integers are exact at any size, where NumPy's would wrap.
        if kind in ("float", "complex"):
            items = [_whole(item, dtype) for item in items]
        if items:
            _check_range(min(items), max(items), dtype)
        array = np.array(items, target)
    return array.reshape(shape)


def _round_items(
    items: list[Any], kind: Kind | None, dtype: type[DType]
) -> NDArray[Any]:
    is_common = dtype is dtypes.Float32 and kind != "complex" and len(items) < _SHORT
    if is_common and all(-3e38 < item < 3e38 for item in items):
        return np.array(items, np.float32)  # skips NumPy's costly checks
    try:
        wide = np.array(items, complex if kind == "complex" else float)
    except OverflowError:
        raise OpsmithValueError(f"an integer is too large for {dtype.name}") from None
    return _convert_numbers(wide, dtype)


def _convert_numbers(array: NDArray[Any], dtype: type[DType]) -> NDArray[Any]:
    if array.dtype.kind == "c" and dtype._kind != "complex":
        _refuse_any(array, array.imag != 0, dtype)
        array = array.real
    if array.dtype.type.__module__ != "numpy":
        array = array.astype(np.float32)  # holds every value of the ml-dtypes types
    with np.errstate(all="ignore"):
        if dtype._kind in ("float", "complex"):
            result = array.astype(dtype.numpy_dtype)
            changed = np.isfinite(array) != np.isfinite(result)
            if dtype.numpy_dtype.itemsize == 1:
                # Small floats may lack infinity, and then saturate or give NaN.
                changed |= np.isnan(array) != np.isnan(result)
                changed |= np.isfinite(array) & (
                    abs(array.astype(float)) > _largest(dtype)
                )
            _refuse_any(array, changed, dtype)
            return result
        if array.dtype.kind == "f":
            _refuse_any(array, ~np.isfinite(array) | (array != np.floor(array)), dtype)
    if array.size:
        _check_range(int(array.min()), int(array.max()), dtype)
    return array.astype(dtype.numpy_dtype)


def to_bytes(text: str | bytes | bytearray) -> bytes:
    try:
        return text.encode() if isinstance(text, str) else bytes(memoryview(text))
    except UnicodeEncodeError:
        raise OpsmithValueError(f"{text!r:.60} has no UTF-8 form") from None


def _whole(number: Any, dtype: type[DType]) -> int:
    if number.imag or number.real % 1 != 0:
        raise _misfit(number, dtype)
    return int(number.real)


def _check_range(lowest: int, highest: int, dtype: type[DType]) -> None:
    low, high = _integer_range(dtype)
    if lowest < low or highest > high:
        raise _misfit(lowest if lowest < low else highest, dtype)


@functools.cache
def _integer_range(dtype: type[DType]) -> tuple[int, int]:
    if dtype is dtypes.Bool:
        return 0, 1
    sign, bits = dtype.name.split("int")
    count = 1 << int(bits)
    return (0, count - 1) if "u" in sign else (-count // 2, count // 2 - 1)


def _largest(dtype: type[DType]) -> float:
    """The largest finite value of a float of one byte."""
    values = np.arange(256, dtype=np.uint8).view(dtype.numpy_dtype).astype(np.float32)
    return float(values[np.isfinite(values)].max())


def _refuse_any(array: NDArray[Any], changed: Any, dtype: type[DType]) -> None:
    if changed.any():
        raise _misfit(array[changed][0], dtype)


def _misfit(value: Any, dtype: type[DType]) -> OpsmithValueError:
    huge = isinstance(value, int) and value.bit_length() > 200
    return OpsmithValueError(
        f"{'an integer' if huge else value} does not fit {dtype.name}"
    )
