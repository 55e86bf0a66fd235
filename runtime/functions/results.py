"""What a Python callable returns: nothing, one value, or a tuple, list or dict of them."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from opsmith.core import operators
from opsmith.core.bindings import NoOutputOp
from opsmith.core.builder import tensor_in
from opsmith.core.constant import make_constant
from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.values.dtypes import DType, Float64
from opsmith.values.literals import natural_dtype


class Layout(NamedTuple):
    """How a flat list of tensors is handed back."""

    kind: Literal["nothing", "value", "tuple", "dict"]
    keys: tuple[Any, ...] = ()

    def pack(self, outputs: Sequence[Output[Any]], op: Operation | None) -> Any:
        """With no outputs to fetch or wait for, the caller gets the op."""
        if not outputs:
            return op
        if self.kind == "dict":
            return dict(zip(self.keys, outputs, strict=True))
        return outputs[0] if self.kind == "value" else tuple(outputs)

    def __str__(self) -> str:
        return {
            "nothing": "nothing",
            "value": "one value",
            "tuple": f"a tuple of {len(self.keys)}",
            "dict": f"a dict with keys {list(self.keys)}",
        }[self.kind]


def unpack(returned: object) -> tuple[list[Any], Layout]:
    """A list that holds no operand is one literal tensor."""
    if returned is None or isinstance(returned, Operation | NoOutputOp):
        return [], Layout("nothing")
    if isinstance(returned, Mapping):
        keys = tuple(sorted(returned, key=str))
        return [returned[key] for key in keys], Layout("dict", keys)
    if isinstance(returned, tuple) or (
        isinstance(returned, list)
        and (not returned or any(isinstance(x, Operand) for x in returned))
    ):
        keys = tuple(range(len(returned)))
        return list(returned), Layout("tuple" if keys else "nothing", keys)
    return [returned], Layout("value")


def as_output(
    scope: Scope, value: Any, dtype: type[DType] | None = None
) -> Output[Any]:
    """A tensor of the scope's environment. A literal becomes one of `dtype`."""
    if not isinstance(value, Operand):
        if dtype is None or dtype.number:
            return output_of(make_constant(scope, value, dtype))
        exact = make_constant(scope, value, natural_dtype([value], Float64) or Float64)
        return operators.cast(scope, exact, dtype)
    return tensor_in(scope.env, value, lambda: scope)
