"""`x[...]`, with NumPy's basic indexing rules, as one `StridedSlice`."""

import functools
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Operand, Output
from opsmith.core.operators import build, cast, is_operand, scope_for
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import transaction
from opsmith.values import dtypes
from opsmith.values.foreign import native

MAX_INDICES = 30  # the op's masks are 32-bit integers
_FAR = 2**62  # past the end of any tensor, with room to add
_FIXED_TYPES = frozenset({int, type(None)})

_MASKS = (
    "begin_mask",
    "end_mask",
    "ellipsis_mask",
    "new_axis_mask",
    "shrink_axis_mask",
)


def items_of(key: object) -> tuple[object, ...]:
    items = (key if isinstance(key, tuple) else (key,)) or (...,)
    if len(items) > MAX_INDICES or sum(item is ... for item in items) > 1:
        raise OpsmithValueError(
            f"an index takes at most {MAX_INDICES} items, and `...` only once"
        )
    return tuple(map(native, items))


def fixed_slice(x: Operand[Any], key: object) -> Output[Any] | None:
    """`x[key]` for a key of Python's ints, slices of them, `...` and None; else None."""
    parts: list[Any] = []
    for item in key if type(key) is tuple else (key,):
        if type(item) is slice:
            item = item.start, item.stop, item.step  # A slice has no hash.
            if not _FIXED_TYPES.issuperset(map(type, item)):
                return None
        elif type(item) not in _FIXED_TYPES and item is not ...:
            return None
        parts.append(item)
    vectors, masks = _fixed_arguments(*parts)
    return build(scope_for([x]), "StridedSlice", x, *vectors, **masks)


@functools.lru_cache(maxsize=1024)
def _fixed_arguments(*parts: Any) -> tuple[list[NDArray[Any]], dict[str, int]]:
    key = tuple(slice(*part) if type(part) is tuple else part for part in parts)
    columns, dtype, masks = _arguments(items_of(key))
    return [np.array(column, dtype.numpy_dtype) for column in columns], masks


def strided_slice(x: Operand[Any], items: Sequence[object]) -> Output[Any]:
    columns, dtype, masks = _arguments(items)
    positions = itertools.chain(*zip(*columns, strict=True))
    scope = scope_for([x, *filter(is_operand, positions)])
    with transaction(scope):
        vectors = [_vector(scope, column, dtype) for column in columns]
        return build(scope, "StridedSlice", x, *vectors, **masks)


def _arguments(
    items: Sequence[object],
) -> tuple[list[tuple[Any, ...]], type[dtypes.DType], dict[str, int]]:
    """The begins, ends and strides, the dtype that holds them all, and the masks."""
    masks = dict.fromkeys(_MASKS, 0)
    rows = [_bounds(item, 1 << axis, masks) for axis, item in enumerate(items)]
    is_wide = any(
        p.dtype is dtypes.Int64 if is_operand(p) else abs(p) >= 2**31
        for p in itertools.chain(*rows)
    )
    dtype = dtypes.Int64 if is_wide else dtypes.Int32
    return list(zip(*rows, strict=True)), dtype, masks


def _bounds(item: object, bit: int, masks: dict[str, int]) -> tuple[Any, Any, Any]:
    """The begin, end and stride for one item. It sets the item's bit in `masks`."""
    if item is None or item is ...:
        masks["new_axis_mask" if item is None else "ellipsis_mask"] |= bit
        return 0, 0, 1
    if isinstance(item, slice):
        masks["begin_mask"] |= bit * (item.start is None)
        masks["end_mask"] |= bit * (item.stop is None)
        step = _position(item.step, 1)
        if not is_operand(step) and step == 0:
            raise OpsmithValueError("a slice's step cannot be zero")
        return _position(item.start, 0), _position(item.stop, 0), step
    masks["shrink_axis_mask"] |= bit
    position = _position(item, 0)
    # The op ignores the end of an axis that it drops.
    return position, 0 if is_operand(position) else position + 1, 1


def _position(value: object, default: int) -> Any:
    if value is None:
        return default
    if is_operand(value := native(value)) and value.dtype in (
        dtypes.Int32,
        dtypes.Int64,
    ):
        return value
    if isinstance(value, int | np.integer) and not isinstance(value, bool):
        return max(-_FAR, min(int(value), _FAR))
    raise OpsmithTypeError(
        f"cannot index with {value!r:.60}: use ints, integer operands and arrays, "
        "`...`, None, and slices of ints and int32 or int64 scalars"
    )


def _vector(scope: Scope, column: tuple[Any, ...], dtype: type[dtypes.DType]) -> object:
    if not any(map(is_operand, column)):
        return np.array(column, dtype.numpy_dtype)
    values = [
        cast(scope, p, dtype) if is_operand(p) and p.dtype is not dtype else p
        for p in column
    ]
    return scope.op_builder("Pack", "Pack").add_input_list(values).build().outputs[0]
