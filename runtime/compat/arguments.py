"""The tensors that a node takes and gives, as far as its attrs tell.

A few bytes can declare any number of tensors, so none of this lists them one by one.
"""

import bisect
import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opsmith.protos.data_types import REF_OFFSET
from opsmith.protos.messages import AttrValue, OpDef
from opsmith.protos.op_defs import tensor_count, total_count

_UNSET = AttrValue()


class Tensors(NamedTuple):
    """Those of one argument, or one of them. What is None or empty is not known."""

    size: int | None
    dtypes: Sequence[int] = ()
    """One for them all, or one for each."""
    is_ref: bool | None = None
    argument: str = ""

    def at(self, index: int) -> "Tensors":
        if len(self.dtypes) > 1:
            return self._replace(size=1, dtypes=[self.dtypes[index]])
        return self if self.size == 1 else self._replace(size=1)

    @property
    def dtype(self) -> int:
        """That of the first, or 0."""
        return self.dtypes[0] if self.dtypes else 0


ANY_TENSOR = Tensors(1)
ANY_TENSORS = Tensors(None)


class Arguments:
    """All the inputs of a node, or all its outputs."""

    def __init__(
        self, args: Iterable[OpDef.ArgDef], attrs: Mapping[str, AttrValue]
    ) -> None:
        self._each = [_tensors_of(arg, attrs) for arg in args]
        self._ends = list(itertools.accumulate(x.size or 0 for x in self._each))
        self.by_name = {each.argument: each for each in self._each}
        self.size = total_count(each.size for each in self._each)

    def at(self, index: int) -> Tensors:
        """One tensor, counted across all the arguments, whose `size` must be known."""
        place = bisect.bisect_right(self._ends, index)
        return self._each[place].at(index - (self._ends[place - 1] if place else 0))


def _tensors_of(arg: OpDef.ArgDef, attrs: Mapping[str, AttrValue]) -> Tensors:
    size = tensor_count(arg, attrs)
    if arg.type_list_attr:
        numbers = list(attrs.get(arg.type_list_attr, _UNSET).list.type)
    else:
        numbers = [arg.type or attrs.get(arg.type_attr, _UNSET).type]
    return Tensors(
        None if size is None or size < 0 else size,
        [x - REF_OFFSET if x > REF_OFFSET else x for x in numbers],
        arg.is_ref or arg.type > REF_OFFSET,
        arg.name,
    )
