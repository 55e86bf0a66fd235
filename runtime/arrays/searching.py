"""Functions that find elements, or choose between them."""

from collections.abc import Callable
from typing import Any, Literal

from opsmith.arrays.axes import (
    axis_of,
    rank_of,
    shape_of,
)
from opsmith.arrays.building import NUMBER, REAL, alike, building, cast, tensor
from opsmith.arrays.indexing import take
from opsmith.arrays.reductions import check_not_empty, reduced, truth_of
from opsmith.arrays.sorting import sort_keys
from opsmith.arrays.type_vars import (
    AnyT,
    Axes,
    IntegerT,
    NumberOrBoolT,
    OrderedT,
    RealT,
    Tensor,
)
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.errors import OpsmithValueError
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Bool, Int64, kind_of


def where(
    condition: OperandLike[Bool], x1: OperandLike[AnyT], x2: OperandLike[AnyT], /
) -> Output[AnyT]:
    """`x1` where the condition holds and `x2` elsewhere. All three broadcast."""
    with building("where", condition, x1, x2) as ops:
        return ops.select_v2(condition, x1, x2).output


def argmax(
    x: Operand[OrderedT], /, *, axis: int | None = None, keepdims: bool = False
) -> Output[Int64]:
    """The index of the first largest element along an axis, or in the flattened `x`."""
    with building("argmax", x, kinds=(*REAL, "bool")) as ops:
        return _arg_extreme(ops, ops.arg_max, x, axis, keepdims)


def argmin(
    x: Operand[OrderedT], /, *, axis: int | None = None, keepdims: bool = False
) -> Output[Int64]:
    """The index of the first smallest element along an axis, or in the flattened `x`."""
    with building("argmin", x, kinds=(*REAL, "bool")) as ops:
        return _arg_extreme(ops, ops.arg_min, x, axis, keepdims)


def _arg_extreme(
    ops: Ops, find: Callable[..., Tensor], x: Tensor, axis: int | None, keepdims: bool
) -> Output[Any]:
    check_not_empty(ops, x, axis)
    lines: Tensor = ops.reshape(x, [-1]) if axis is None else tensor(ops, x)
    along = 0 if axis is None else axis_of(x, axis)
    found = find(lines, along)
    if kind_of(x.dtype) == "float":
        # The kernel passes over a NaN, which `max` and `min` would give.
        is_nan = ops.is_nan(lines)
        found = ops.select_v2(ops.any(is_nan, along), ops.arg_max(is_nan, along), found)
    if not keepdims:
        return tensor(ops, found)
    if axis is not None:
        return ops.expand_dims(found, axis).output
    rank = known_shape(x).rank
    ones = ops.ones_like(ops.shape(x)) if rank is None else [1] * rank
    return ops.reshape(found, ones).output


def nonzero(x: Operand[NumberOrBoolT], /) -> tuple[Output[Int64], ...]:
    """For each axis, the indices of the elements that are true or nonzero."""
    with building("nonzero", x, kinds=(*NUMBER, "bool")) as ops:
        if not (rank := rank_of(x)):
            raise OpsmithValueError("a scalar has no indices")
        return tuple(ops.unpack(ops.where(truth_of(x)), rank, axis=1))


def count_nonzero(
    x: Operand[NumberOrBoolT], /, *, axis: Axes | None = None, keepdims: bool = False
) -> Output[Int64]:
    """How many elements are true or nonzero, over these axes or over all."""
    with building("count_nonzero", x, kinds=(*NUMBER, "bool")) as ops:
        return reduced(ops, ops.sum, cast(ops, truth_of(x), Int64), axis, keepdims)


def searchsorted(
    x1: Operand[RealT],
    x2: OperandLike[RealT],
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: OperandLike[IntegerT] | None = None,
) -> Output[Int64]:
    """Where each of `x2` would go in the sorted vector `x1`, or in `x1[sorter]`."""
    with building("searchsorted", x1, x2, kinds=REAL) as ops:
        if side not in ("left", "right"):
            raise OpsmithValueError(f'side is "left" or "right", not {side!r:.60}')
        line, values = alike(ops, x1, x2)
        if known_shape(line).rank not in (1, None):
            raise OpsmithValueError(f"x1 is a vector, not of shape {known_shape(line)}")
        line = line if sorter is None else take(line, sorter, axis=0)
        rows = sort_keys(ops, line)[None], ops.reshape(sort_keys(ops, values), [1, -1])
        search = ops.lower_bound if side == "left" else ops.upper_bound
        return ops.reshape(search(*rows, out_type=Int64), shape_of(ops, values)).output
