"""Functions that move elements about, and change none."""

import functools
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any, overload

import numpy as np

from opsmith.arrays.axes import (
    as_sizes,
    axes_in,
    axes_of,
    axis_in,
    axis_of,
    broadcast_shape,
    is_many,
    listed,
    rank_of,
    shape_of,
    shaped,
    size_of,
)
from opsmith.arrays.building import alike, blamed, building, cast, check_kind, tensor
from opsmith.arrays.type_vars import (
    AnyT,
    Axes,
    IntegerT,
    Ints,
    Offset,
    Size,
    Sizes,
    Tensor,
)
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32, Int64, UInt16
from opsmith.wording import expect


def reshape(
    x: Operand[AnyT], /, shape: Sizes, *, copy: bool | None = None
) -> Output[AnyT]:
    """The same elements in another shape, of which one size may be -1."""
    with building("reshape", x) as ops:
        return ops.reshape(x, as_sizes(ops, shape, least=-1)).output


def permute_dims(x: Operand[AnyT], /, axes: Sequence[int] | Ints) -> Output[AnyT]:
    """`x` with its axes in this order."""
    with building("permute_dims", x) as ops:
        rank, count = known_shape(x).rank, len(listed(axes))
        if rank not in (None, count):
            raise OpsmithValueError(f"rank {rank} takes {rank} axes, not {axes}")
        return ops.transpose(x, axes_in(count, axes)).y


def moveaxis(x: Operand[AnyT], source: Axes, destination: Axes, /) -> Output[AnyT]:
    """`x` with some axes in new places, and the others in their old order."""
    with building("moveaxis", x) as ops:
        rank = rank_of(x)
        moved, places = axes_in(rank, source), axes_in(rank, destination)
        if len(moved) != len(places):
            raise OpsmithValueError("source and destination differ in length")
        order = [axis for axis in range(rank) if axis not in moved]
        for place, axis in sorted(zip(places, moved, strict=True)):
            order.insert(place, axis)
        return ops.transpose(x, order).y


def expand_dims(x: Operand[AnyT], /, axis: int = 0) -> Output[AnyT]:
    """`x` with a new axis of size 1."""
    with building("expand_dims", x) as ops:
        return ops.expand_dims(x, _new_axis(x, axis)).output


def _new_axis(x: Tensor, axis: int) -> int:
    rank = known_shape(x).rank
    return axis_in(None if rank is None else rank + 1, axis)


def squeeze(x: Operand[AnyT], /, axis: Axes) -> Output[AnyT]:
    """`x` without these axes, each of which must have size 1."""
    with building("squeeze", x) as ops:
        shape = known_shape(x)
        axes = axes_in(shape.rank, axis)
        if shape.rank and any(shape[each] not in (1, None) for each in axes):
            raise OpsmithValueError(
                f"axis {axis} of shape {shape} does not have size 1"
            )
        # Given no axes, the op would drop all those of size 1.
        return tensor(ops, ops.squeeze(x, squeeze_dims=axes) if axes else x)


def concat(
    arrays: Sequence[OperandLike[AnyT]], /, *, axis: int | None = 0
) -> Output[AnyT]:
    """Joins tensors along an axis that they have. With None, they are flattened first."""
    with _joining("concat", arrays) as ops:
        parts: Sequence[Tensor] = alike(ops, *arrays)
        if axis is None:
            parts, axis = [ops.reshape(part, [-1]) for part in parts], 0
        axis = axis_of(parts[0], axis)
        return tensor(ops, ops.concat_v2(parts, axis) if len(parts) > 1 else parts[0])


def stack(arrays: Sequence[OperandLike[AnyT]], /, *, axis: int = 0) -> Output[AnyT]:
    """Joins tensors of one shape along a new axis."""
    with _joining("stack", arrays) as ops:
        parts = alike(ops, *arrays)
        return ops.pack(parts, axis=_new_axis(parts[0], axis)).output


def _joining(function: str, arrays: object) -> AbstractContextManager[Ops]:
    if not isinstance(arrays, Sequence) or not arrays:
        with blamed(function):
            raise OpsmithTypeError(f"expected a list of operands, not {arrays!r:.60}")
    return building(function, arrays[0], arrays[1:])


def unstack(x: Operand[AnyT], /, *, axis: int = 0) -> tuple[Output[AnyT], ...]:
    """The slices of `x` along an axis, whose size must be known."""
    with building("unstack", x) as ops:
        count = size_of(ops, x, axis := axis_of(x, axis))
        if not isinstance(count, int):
            raise OpsmithValueError(
                f"the size of axis {axis} of {x.name!r} must be known; "
                "state it with ensure_shape"
            )
        return tuple(ops.unpack(x, count, axis=axis)) if count else ()


def broadcast_to(x: Operand[AnyT], /, shape: Sizes) -> Output[AnyT]:
    """`x`, repeated along new axes and those of size 1 until it has this shape."""
    with building("broadcast_to", x) as ops:
        return ops.broadcast_to(x, as_sizes(ops, shape)).output


@overload
def broadcast_arrays(*arrays: Operand[AnyT]) -> list[Output[AnyT]]: ...
@overload
def broadcast_arrays(*arrays: Tensor) -> list[Output[Any]]: ...
def broadcast_arrays(*arrays: Tensor) -> list[Output[Any]]:
    """The tensors, each broadcast to the shape that they have together."""
    if not arrays:
        return []
    with building("broadcast_arrays", *arrays) as ops:
        parts = [tensor(ops, x) for x in arrays]
        shapes: list[Tensor] = [shape_of(ops, x) for x in parts]
        common = functools.reduce(lambda a, b: ops.broadcast_args(a, b), shapes)
        known = broadcast_shape([known_shape(x) for x in parts])
        return [shaped(ops, ops.broadcast_to(x, common), known) for x in parts]


def flip(x: Operand[AnyT], /, *, axis: Axes | None = None) -> Output[AnyT]:
    """`x`, reversed along these axes, or along all."""
    with building("flip", x) as ops:
        values: Tensor = x
        return ops.reverse_v2(values, axes_of(ops, x, axis)).output


def roll(
    x: Operand[AnyT],
    /,
    shift: Offset | Sequence[Offset] | Ints,
    *,
    axis: Axes | None = None,
) -> Output[AnyT]:
    """`x`, shifted round along these axes. With none, it is shifted as if flat."""
    with building("roll", x) as ops:
        if axis is None:
            flat = roll(ops.reshape(x, [-1]), shift, axis=0)
            return ops.reshape(flat, shape_of(ops, x)).output
        axes = [axis_of(x, each) for each in listed(axis)]
        shifts = listed(shift) * (1 if is_many(shift) else len(axes))
        if len(shifts) != len(axes):
            raise OpsmithValueError(f"{len(shifts)} shifts for {len(axes)} axes")
        return tensor(ops, ops.roll(x, shifts, axes) if axes else x)


def tile(x: Operand[AnyT], repetitions: Sequence[Size] | Ints, /) -> Output[AnyT]:
    """Copies of the whole of `x`. The repetitions go with its last axes."""
    with building("tile", x) as ops:
        expect(repetitions, Sequence | np.ndarray, "repetitions is a sequence of sizes")
        counts, rank = as_sizes(ops, listed(repetitions)), rank_of(x)
        wide = x[(None,) * (len(counts) - rank)] if len(counts) > rank else x
        # Tile has no kernel for uint16.
        source = cast(ops, wide, Int32 if x.dtype is UInt16 else None)
        return cast(ops, ops.tile(source, [1] * (rank - len(counts)) + counts), x.dtype)


def repeat(
    x: Operand[AnyT], repeats: OperandLike[IntegerT], /, *, axis: int | None = None
) -> Output[AnyT]:
    """Each element or slice, as many times as its count says. With no axis, `x` is flat."""
    with building("repeat", x) as ops:
        values = ops.reshape(x, [-1]) if axis is None else x
        axis = axis_of(values, 0 if axis is None else axis)
        size = size_of(ops, values, axis)
        counts = tensor(ops, repeats, Int64)
        check_kind(counts.dtype, ["int"])
        known = None if first_operand(repeats) is not None else np.asarray(repeats)
        if known is not None and (known < 0).any():
            raise OpsmithValueError("a count cannot be negative")
        counts = ops.broadcast_to(cast(ops, counts, Int64), [size]).output
        # Each place in the result belongs to the first element whose run ends after it.
        length: Tensor = ops.sum(counts, 0)
        if known is None:  # Range fails for a negative length.
            length = ops.select_v2(ops.any(counts < 0, 0), -1, length)
        places = ops.range(0, length, 1, name="repeat_counts")
        sources = ops.upper_bound(ops.cumsum(counts, 0)[None], places[None])[0]
        if known is not None and (known.size != 1 or isinstance(size, int)):
            total = known.item() * size if known.size == 1 else known.sum()
            sources = shaped(ops, sources, [int(total)])
        return ops.gather_v2(values, sources, axis).output
