"""`a == b` and `a != b`, which must serve both as tensors and as Python's truth values."""

import contextlib
import contextvars
import copy
import warnings
import weakref
from collections.abc import Sequence
from typing import Any

from opsmith.core import operators
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.locations import user_location
from opsmith.values.dtypes import Bool, String
from opsmith.values.foreign import adopted, is_foreign_tensor
from opsmith.values.literals import natural_dtype, to_array

_NO_TENSOR: Operand[Bool] = NotImplemented


def compare(symbol: str, left: Operand[Any], right: object) -> Operand[Bool]:
    if not isinstance(right := adopted(right), Operand):
        try:
            dtype = natural_dtype([right], left.dtype)
        except OpsmithError:
            # A list that holds operands is packed, and a symbolic tensor is refused,
            # when the result is used.
            is_meant = isinstance(right, list | tuple) and _holds_no_value(right)
            is_meant = is_meant or is_foreign_tensor(type(right))
            return Comparison(symbol, left, right) if is_meant else _NO_TENSOR
        if (dtype is String) != (left.dtype is String):
            return _NO_TENSOR
        right = copy.deepcopy(right)  # The caller may change it before the op is built.
    return Comparison(symbol, left, right)


class Comparison(Operand[Bool]):
    """A bool operand that builds its op on first use, as if it had been built at once.

    Dicts and lists compare operands too, and that must add nothing to a graph.
    """

    __slots__ = (
        "_symbol",
        "_left",
        "_right",
        "_context",
        "_line",
        "_built",
        "__weakref__",
    )

    def __init__(self, symbol: str, left: Operand[Any], right: object) -> None:
        self.dtype = Bool
        self._symbol, self._left, self._right = symbol, left, right
        # This remembers the function that is being traced, which is where the op goes.
        self._context = contextvars.copy_context()
        self._line = user_location()
        self._built: Output[Bool] | None = None
        for side in left, right:
            if isinstance(side, Operand) and side._is_lazy:
                # Where ops keep the program's order, a later write must not reach this.
                body, target = operators.traced_body.get(), side.op.env._target
                if body or target.is_eager:
                    pending = (body or target).pending_reads
                    pending.add(weakref.ref(self, pending.discard))

    def _settle(self) -> None:
        # The sides may not suit the op, which is no fault if only the truth is wanted.
        with contextlib.suppress(OpsmithError):
            self._output  # noqa: B018

    @property
    def op(self) -> Operation:  # type: ignore[override]
        return self._output.op

    @property
    def _output(self) -> Output[Bool]:
        built = self._built
        if built is None or not built.op.env._target.holds(built.op):
            built = self._built = self._context.copy().run(
                operators.apply, self._symbol, self._left, self._right
            )
            if built.op._location is not None:
                built.op._location = self._line
        return built

    def __bool__(self) -> bool:
        left, right = self._left, self._right
        if isinstance(right, Operand):
            is_equal = left._tensor is right._tensor
        elif isinstance(left, Comparison) and isinstance(right, bool):
            is_equal = bool(left) is right
        elif isinstance(right, list | tuple) and _holds_no_value(right):
            is_equal = False
        elif not self._context.copy().run(_has_value, left):
            warnings.warn(
                f"`{self._symbol}` on a graph's tensor is always {self._symbol == '!='} "
                "as a Python condition, since the tensor has no value yet; use cond or "
                "SelectV2 for `if`, and & | ~ for `and`, `or` and `not`",
                stacklevel=2,
            )
            is_equal = False
        elif self._built is not None:
            return bool(self._built)
        else:
            is_equal = _equals(left, right)
        return is_equal == (self._symbol == "==")

    def __repr__(self) -> str:
        return f"<Comparison {self._left!r} {self._symbol} {self._right!r:.60}>"


def _holds_no_value(items: Sequence[object]) -> bool:
    return not items or first_operand(list(items)) is not None


def _has_value(operand: Operand[Any]) -> bool:
    """In a function, even an eager variable has none: each call would read it anew."""
    if operand._is_lazy and operators.traced_body.get():
        return False
    return operand.op.env._target.is_eager


def _equals(operand: Operand[Any], literal: object) -> bool:
    """Runs no op, since inside a function that would become part of its body."""
    try:
        wanted = to_array(literal, operand.dtype)
    except OpsmithError:  # No value of the dtype equals it, as no integer equals 0.5.
        return False
    found = operand.numpy()
    for array in found, wanted:
        if array.size != 1:
            raise OpsmithValueError(
                f"a comparison of shape {array.shape} is neither true nor false; "
                "reduce it with All or Any"
            )
    return bool(found.item() == wanted.item())
