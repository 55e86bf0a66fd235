"""`x[key]`, and the functions that gather by integer indices."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.arrays.axes import (
    axis_in,
    broadcast_batches,
    broadcast_shape,
    only_axis,
    rank_of,
    shaped,
    size_of,
    sizes_of,
    swapped,
)
from opsmith.arrays.building import building, cast, tensor
from opsmith.arrays.manipulation import broadcast_arrays, moveaxis
from opsmith.arrays.type_vars import AnyT, IntegerT, Tensor
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Operand, OperandLike, Output, is_lazy, output_of
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.known_values import known_shape, stated_shape
from opsmith.ops import Ops
from opsmith.slicing import items_of, strided_slice
from opsmith.state.resource_variable import ResourceVariable, at_variable
from opsmith.values.dtypes import Int32, Int64, kind_of
from opsmith.values.literals import natural_dtype, to_array

_WHOLE = slice(None)


def take(
    x: Operand[AnyT], indices: OperandLike[IntegerT], /, *, axis: int | None = None
) -> Output[AnyT]:
    """The slices at these indices along an axis, which may be left out for a vector."""
    with building("take", x) as ops:
        return _gather(ops, x, indices, only_axis(x, axis))


def take_along_axis(
    x: Operand[AnyT], indices: OperandLike[IntegerT], /, *, axis: int = -1
) -> Output[AnyT]:
    """From each line of `x` along an axis, the elements that a line of `indices` names."""
    with building("take_along_axis", x) as ops:
        rank = rank_of(x)
        axis = axis_in(rank, axis)
        places = _positions(ops, x, indices, axis)
        if rank_of(places) != rank:
            raise OpsmithValueError(
                f"x has rank {rank}, and the indices {rank_of(places)}"
            )
        pair = broadcast_batches(
            ops, swapped(ops, x, axis), swapped(ops, places, axis), 1
        )
        picked = ops.gather_v2(*pair, rank - 1, batch_dims=rank - 1)
        return swapped(ops, picked, axis)


def index(x: Tensor, key: object) -> Output[Any]:
    """`x[key]`, with NumPy's meaning."""
    items = items_of(key)
    if _is_basic(x, items):
        return strided_slice(x, items)
    with building("x[...]", x) as ops:
        picks = [i for i, item in enumerate(items) if not _is_frame(item)]
        arrays = [i for i in picks if not _is_scalar(items[i])] or picks[:1]
        is_run = picks[-1] - picks[0] == len(picks) - 1
        if len(arrays) == 1 and (is_run or arrays[0] == 0):
            return _index_by_one(ops, x, items, arrays[0])
        return _index_by_several(ops, x, items, picks, is_run)


def _is_frame(item: object) -> bool:
    return item is None or item is ... or isinstance(item, slice)


def _is_scalar(item: object) -> bool:
    """Whether a `StridedSlice` takes it. One that is no index at all is refused there."""
    if isinstance(item, Operand):
        shape = item.shape if is_lazy(item) else stated_shape(output_of(item))
        return shape.rank == 0 and item.dtype in (Int32, Int64)
    return not isinstance(item, list | tuple | range | np.ndarray)


def _is_basic(x: Tensor, items: Sequence[object]) -> bool:
    """A gather suits an index of any rank, so one operand needs no shape inference."""
    if isinstance(x, ResourceVariable) and isinstance(items[0], Operand):
        return False
    unsure = [item for item in items if not _is_scalar(item)]
    if not unsure:
        return True
    operands = [
        i for i in unsure if isinstance(i, Operand) and i.dtype in (Int32, Int64)
    ]
    if len(operands) < len(unsure) or sum(not _is_frame(i) for i in items) == 1:
        return False
    return all(known_shape(operand).rank in (0, None) for operand in operands)


def _index_by_one(ops: Ops, x: Tensor, items: Sequence[object], at: int) -> Output[Any]:
    before, after = items[:at], items[at + 1 :]
    if at == 0 and isinstance(x, ResourceVariable) and (not after or x.shape.rank):
        # The rows are gathered first, so that the whole variable is never read.
        rows = _gather(ops, x, items[0], 0)
        rest = _spelt_out(items, rank_of(x))[1:] if after else ()
        return tensor(ops, _sliced(rows, (..., *rest)))
    sliced = _sliced(x, (*before, _WHOLE, *after))
    if any(item is ... for item in before):
        return _gather(ops, sliced, items[at], -1 - sum(map(_is_frame, after)))
    return _gather(ops, sliced, items[at], sum(map(_is_frame, before)))


def _index_by_several(
    ops: Ops, x: Tensor, items: Sequence[object], picks: list[int], is_run: bool
) -> Output[Any]:
    """The indices broadcast. Their axes take the place of a run, and else come first."""
    items = _spelt_out(items, rank_of(x))
    axes = [i for i, item in enumerate(items) if not _is_frame(item)]
    source: Tensor = _sliced(x, [item if _is_frame(item) else _WHOLE for item in items])
    places = [cast(ops, _positions(ops, source, items[i], i), Int64) for i in axes]
    known = broadcast_shape([known_shape(each) for each in places])
    if isinstance(source, ResourceVariable) and axes[-1] < len(axes):
        rows = ops.pack(broadcast_arrays(*places), axis=-1)
        placed = Ops(at_variable(ops, source))
        return placed.resource_gather_nd(source.handle, rows, source.dtype).output
    start = axes[0] if is_run else 0
    if axes[-1] != start + len(axes) - 1:
        source = moveaxis(source, axes, range(len(axes)))
    # GatherNd refuses an empty tensor, so the indexed axes are made into one.
    sizes, stop = sizes_of(ops, source), start + len(axes)
    flat: Any = 0
    for each, size in zip(places, sizes[start:stop], strict=True):
        length = cast(ops, tensor(ops, size, Int64), Int64)
        checked = ops.gather_v2(ops.range(0, length, 1), each, 0)
        flat = flat * length + checked
    merged = [*sizes[:start], math.prod(sizes[start:stop]), *sizes[stop:]]
    return ops.gather_v2(
        ops.reshape(source, merged), shaped(ops, flat, known), start
    ).output


def _spelt_out(items: Sequence[object], rank: int) -> list[object]:
    """The items, with a slice for each axis that they leave to `...` or leave out."""
    spare = rank - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise OpsmithValueError(f"{rank - spare} indices are too many for rank {rank}")
    at = next((i for i, item in enumerate(items) if item is ...), len(items))
    return [*items[:at], *[_WHOLE] * spare, *items[at + 1 :]]


def _sliced(x: Tensor, items: Sequence[object]) -> Tensor:
    """`x[items]`, or `x` itself where that would change nothing."""
    if not all(i is ... or (isinstance(i, slice) and _is_whole(i)) for i in items):
        return strided_slice(x, items)
    if len(items) > 1:
        if (rank := known_shape(x).rank) is None:
            return strided_slice(x, items)
        _spelt_out(items, rank)
    return x


def _is_whole(item: slice) -> bool:
    return item.start is None and item.stop is None and item.step is None


def _gather(ops: Ops, x: Tensor, indices: object, axis: int) -> Output[Any]:
    places = _positions(ops, x, indices, axis)
    if isinstance(x, ResourceVariable) and axis == 0:
        placed = Ops(at_variable(ops, x))
        return placed.resource_gather(x.handle, places, x.dtype).output
    return ops.gather_v2(x, places, axis).output


def _positions(ops: Ops, x: Tensor, indices: object, axis: int) -> Output[Any]:
    """Indices as the ops take them: int32 or int64, and counted from the start."""
    operand = first_operand(indices)
    dtype = natural_dtype([indices], Int32) if operand is None else operand.dtype
    if dtype is None or kind_of(dtype) != "int":
        name = getattr(dtype, "name", "")
        hint = "; for a mask, write x[arrays.nonzero(mask)]" * (name == "bool")
        raise OpsmithTypeError(f"an index holds integers, not {name}{hint}")
    wide = Int32 if dtype is Int32 else Int64
    places = cast(ops, tensor(ops, indices, wide), wide)
    if dtype.name.startswith("u") or (
        operand is None and (to_array(indices, wide) >= 0).all()
    ):
        return places
    if isinstance(x, ResourceVariable):
        size = size_of(ops, x, axis)
    else:
        size = ops.shape(x, out_type=wide)[axis]
    wrapped = places + (size if isinstance(size, int) else cast(ops, size, wide))
    return ops.select_v2(places < 0, wrapped, places).output
