"""Static shapes: tuples of sizes, with `None` for a size that is not known."""

import math
import operator
from collections.abc import Sequence
from typing import Any, Final, NoReturn, TypeAlias

import numpy as np
from google.protobuf.message import Message

from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import TensorShapeProto
from opsmith.protos.parsing import as_message
from opsmith.values.foreign import (
    ForeignShape,
    foreign_array,
    is_foreign_shape,
    is_foreign_tensor,
)

ShapeLike: TypeAlias = Sequence[int | None] | ForeignShape

# TensorFlow aborts on a shape past either of these.
MAX_RANK = 253
MAX_ELEMENTS = 2**63 - 1


class Shape(tuple[int | None, ...]):
    """What is known of a tensor's shape before it runs. Equal to a plain tuple."""

    __slots__ = ()

    @property
    def rank(self) -> int | None:
        return len(self)

    @property
    def is_fully_defined(self) -> bool:
        return self.rank is not None and None not in self

    def is_compatible_with(self, other: ShapeLike | None) -> bool:
        """Whether one tensor could have both shapes."""
        if other is not None and not isinstance(other, Sequence):
            other = as_shape(other)
        if self is UNKNOWN_RANK or other is None or other is UNKNOWN_RANK:
            return True
        return len(self) == len(other) and all(
            a is None or b in (a, None, -1) for a, b in zip(self, other, strict=True)
        )


class _UnknownRank(Shape):
    """Differs from `()`, and has no sizes to read."""

    __slots__ = ()
    __hash__ = object.__hash__

    @property
    def rank(self) -> None:
        return None

    def __eq__(self, other: object) -> bool:
        return other is self

    def __ne__(self, other: object) -> bool:
        return other is not self

    def __bool__(self) -> bool:
        return True

    def __repr__(self) -> str:
        return "UNKNOWN_RANK"

    def __reduce__(self) -> str:
        return "UNKNOWN_RANK"

    def _refuse(self, *_: object) -> NoReturn:
        raise OpsmithValueError("this shape's rank is unknown, so it has no sizes")

    __len__ = __iter__ = __getitem__ = __add__ = __radd__ = _refuse


UNKNOWN_RANK: Final[Shape] = _UnknownRank()


def as_shape(value: Any) -> Shape:
    """A checked shape. `None` is unknown rank, and a size of -1 is unknown."""
    if value is None or value is UNKNOWN_RANK:
        return UNKNOWN_RANK
    if isinstance(value, Message):
        return shape_from_proto(as_message(value, TensorShapeProto))
    if is_foreign_shape(type(value)):
        return as_shape(None if value.rank is None else value.as_list())
    if is_foreign_tensor(type(value)):
        value = foreign_array(value)
    if isinstance(value, np.ndarray):
        value = value.tolist()
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise OpsmithTypeError(f"expected a shape such as (None, 3), not {value!r:.60}")
    if len(value) > MAX_RANK:
        raise OpsmithValueError(f"a rank of {len(value)} is over the limit, {MAX_RANK}")
    shape = Shape(map(_as_size, value))
    if math.prod(filter(None, shape)) > MAX_ELEMENTS:
        raise OpsmithValueError(f"shape {shape} has 2**63 elements or more")
    return shape


def _as_size(size: Any) -> int | None:
    if size is None:
        return None
    if isinstance(size, bool) or not isinstance(size, int | np.integer):
        raise OpsmithTypeError(f"a size is an int or None, not {size!r:.60}")
    if size < -1:
        raise OpsmithValueError(f"a size cannot be {size}")
    return None if size == -1 else operator.index(size)


def shape_from_proto(proto: TensorShapeProto) -> Shape:
    return as_shape(None if proto.unknown_rank else [dim.size for dim in proto.dim])


def shape_to_proto(shape: ShapeLike | None) -> TensorShapeProto:
    checked = as_shape(shape)
    proto = TensorShapeProto(unknown_rank=checked.rank is None)
    if checked.rank:
        for size in checked:
            proto.dim.add(size=-1 if size is None else size)
    return proto
