"""Ranks, axes and sizes: as ints where they are known, and else as operands."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.arrays.building import cast, tensor
from opsmith.arrays.type_vars import Tensor
from opsmith.core.operands import Operand, Output
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import Int32, Int64
from opsmith.values.foreign import native
from opsmith.values.shapes import UNKNOWN_RANK, Shape


def as_int(value: object, role: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise OpsmithTypeError(f"{role} is an int, not {value!r:.60}")
    return int(value)


def rank_of(x: Tensor) -> int:
    """The rank, for a function that cannot be built without it."""
    rank = known_shape(x).rank
    if rank is None:
        raise OpsmithValueError(
            f"the rank of {x.name!r} must be known; state it with ensure_shape"
        )
    return rank


def axis_in(rank: int | None, axis: object) -> int:
    """The axis, counted from the first if the rank is known."""
    number = as_int(axis, "an axis")
    if rank is None:
        return number
    if not -rank <= number < rank:
        raise OpsmithValueError(f"axis {number} is out of range for rank {rank}")
    return number % rank


def axes_in(rank: int | None, axes: object) -> list[int]:
    found = [axis_in(rank, axis) for axis in listed(axes)]
    if len(set(found)) < len(found):
        raise OpsmithValueError(f"the axes {axes} name one axis twice")
    return found


def is_many(value: object) -> bool:
    return (
        value.ndim > 0 if isinstance(value, np.ndarray) else isinstance(value, Sequence)
    )


def listed(value: Any) -> list[Any]:
    return list(value) if is_many(value) else [value]


def axis_of(x: Tensor, axis: object) -> int:
    return axis_in(known_shape(x).rank, axis)


def axes_of(ops: Ops, x: Tensor, axes: object) -> Any:
    """An op's input for these axes of `x`. None stands for them all."""
    rank = known_shape(x).rank
    if axes is not None:
        return axes_in(rank, axes)
    return ops.range(0, ops.rank(x), 1) if rank is None else list(range(rank))


def only_axis(x: Tensor, axis: int | None) -> int:
    """For the functions whose axis may be left out for a vector."""
    if axis is None and known_shape(x).rank != 1:
        raise OpsmithValueError("axis is required, unless x is known to have rank 1")
    return axis_of(x, 0 if axis is None else axis)


def shape_of(ops: Ops, x: Tensor) -> Output[Any]:
    """The shape when it runs. A variable is not read for it, as a read may copy."""
    if isinstance(x, ResourceVariable):
        if x.shape.is_fully_defined:
            return tensor(ops, x.shape, Int32)
        return ops.variable_shape(x.handle).output
    return ops.shape(x).output


def size_of(ops: Ops, x: Tensor, axis: int) -> Any:
    shape = known_shape(x)
    size = None if shape.rank is None else shape[axis_in(shape.rank, axis)]
    return shape_of(ops, x)[axis] if size is None else size


def sizes_of(ops: Ops, x: Tensor) -> list[Any]:
    return [size_of(ops, x, axis) for axis in range(rank_of(x))]


def as_sizes(ops: Ops, sizes: object, least: int = 0) -> Any:
    """An op's input for a shape, which is a size, a sequence of them or a vector."""
    if isinstance(sizes := native(sizes), Operand):
        _check_size(sizes, least)
        rank = known_shape(sizes).rank
        if rank is None:
            return ops.reshape(sizes, [-1])
        return sizes if rank else [sizes]
    items = listed(sizes)
    for item in items:
        _check_size(item, least)
    if any(isinstance(item, Operand) and item.dtype is Int64 for item in items):
        return [cast(ops, n, Int64) if isinstance(n, Operand) else n for n in items]
    return [item if isinstance(item, Operand) else int(item) for item in items]


def as_size(ops: Ops, size: object) -> Any:
    """An int, or an int32 operand."""
    _check_size(size, 0)
    return cast(ops, size, Int32) if isinstance(size, Operand) else as_int(size, "")


def check_known(size: object) -> None:
    if size is None:
        raise OpsmithValueError(
            "a size is None; take one that is not known from `ops.shape(x)[axis]`"
        )


def _check_size(size: object, least: int) -> None:
    check_known(size)
    if not isinstance(size, Operand):
        if as_int(size, "a size") < least:
            raise OpsmithValueError(f"a size cannot be {size}")
    elif size.dtype not in (Int32, Int64):
        raise OpsmithTypeError(f"a size is int32 or int64, not {size.dtype.name}")


def shaped(ops: Ops, x: Tensor, sizes: Sequence[object]) -> Output[Any]:
    """`x`, stated to have the sizes that are ints, where inference does not find them."""
    if sizes is UNKNOWN_RANK:
        return tensor(ops, x)
    shape = [size if isinstance(size, int) else None for size in sizes]
    found = known_shape(x)
    is_news = found.rank is None or any(
        a is not None and b is None for a, b in zip(shape, found, strict=False)
    )
    return ops.ensure_shape(x, shape).output if is_news else tensor(ops, x)


def scalar(ops: Ops, x: Tensor, role: str) -> Output[Any]:
    """`x`, which must have rank 0, since the ops that follow would broadcast it."""
    if (shape := known_shape(x)).rank:
        raise OpsmithValueError(f"{role} is a scalar, not of shape {shape}")
    return shaped(ops, x, ())


def swapped(ops: Ops, x: Tensor, first: int, second: int = -1) -> Output[Any]:
    """`x` with two axes exchanged, at any rank."""
    rank = known_shape(x).rank
    first, second = axis_in(rank, first), axis_in(rank, second)
    if first == second:
        return tensor(ops, x)
    if rank is not None:
        known = list(range(rank))
        known[first], known[second] = second, first
        return ops.transpose(x, known).y
    order = ops.range(0, ops.rank(x), 1)
    a, b = order[first], order[second]  # These fail for an axis out of range.
    exchanged = ops.select_v2(order == a, b, ops.select_v2(order == b, a, order))
    return ops.transpose(x, exchanged).y


def along(x: Tensor, axis: int, item: slice) -> Output[Any]:
    """`x`, sliced along one axis."""
    whole = [slice(None)] * (axis if axis >= 0 else -axis - 1)
    return x[(*whole, item)] if axis >= 0 else x[(..., item, *whole)]


def check_matrices(x: Tensor, square: bool = False) -> None:
    shape = known_shape(x)
    if shape.rank is None:
        return
    if shape.rank < 2 or (square and len(set(shape[-2:]) - {None}) > 1):
        kind = "square matrices" if square else "matrices"
        raise OpsmithValueError(f"expected {kind}, but {x.name!r} has shape {shape}")


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    """What is known of the shape that tensors of these shapes broadcast to."""
    if any(shape.rank is None for shape in shapes):
        return UNKNOWN_RANK
    sizes: list[int | None] = []
    for column in itertools.zip_longest(*(x[::-1] for x in shapes), fillvalue=1):
        wide = {size for size in column if size not in (1, None)}
        if len(wide) > 1:
            spelt = " and ".join(map(str, shapes))
            raise OpsmithValueError(f"the shapes {spelt} do not broadcast")
        sizes.append(wide.pop() if wide else None if None in column else 1)
    return Shape(sizes[::-1])


def broadcast_batches(
    ops: Ops, a: Tensor, b: Tensor, inner: int
) -> tuple[Tensor, Tensor]:
    """The two, broadcast together along all but their last `inner` axes."""
    batches = [
        shape if shape.rank is None else Shape(shape[:-inner])
        for shape in map(known_shape, (a, b))
    ]
    if batches[0] == batches[1] and batches[0].is_fully_defined:
        return a, b
    known = broadcast_shape(batches)
    common = ops.broadcast_args(ops.shape(a)[:-inner], ops.shape(b)[:-inner])

    def widen(x: Tensor) -> Tensor:
        wide = ops.broadcast_to(x, ops.concat_v2([common, ops.shape(x)[-inner:]], 0))
        if known.rank is None:
            return wide
        return shaped(ops, wide, (*known, *known_shape(x)[-inner:]))

    return widen(a), widen(b)
