"""What a rule may return, and the checks that it must pass."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opsmith.core.builder import tensor_in
from opsmith.core.constant import make_constant
from opsmith.core.op_classes import Op
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, position_of
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.locations import format_location
from opsmith.ops import Ops
from opsmith.values.literals import TensorLike
from opsmith.wording import relabelled


class Replacement(NamedTuple):
    outputs: Sequence[Output[Any] | None]
    waits: Sequence[Operation]
    """What an op that waited for the replaced one waits for now."""


Result: TypeAlias = (
    Operand[Any]
    | Op
    | Operation
    | TensorLike
    | Sequence[Operand[Any] | TensorLike | None]
    | Replacement
    | None
)
Rule: TypeAlias = Callable[[Ops, Op], Result]


def as_replacement(result: Result, op: Operation, scope: Scope) -> Replacement:
    """`op` is in the new graph, and `result` is what a rule gave for it."""
    if isinstance(result, Replacement):
        return result
    whole = getattr(result, "op", result)
    if isinstance(whole, Operation) and not isinstance(result, Operand):
        if whole.env is not op.env:
            raise _from_elsewhere(whole.name)
        items: Sequence[object] = whole.outputs
        waits = [whole]
    else:
        is_list = isinstance(result, list | tuple) and (
            len(op.outputs) != 1 or any(isinstance(x, Operand) for x in result)
        )
        items, waits = result if is_list else [result], []  # type: ignore[assignment]
    if len(items) != len(op.outputs):
        raise OpsmithValueError(
            f"the op has {len(op.outputs)} outputs, but the rule gave {len(items)}"
        )
    outputs = [_tensor(x, old, scope) for x, old in zip(items, op.outputs, strict=True)]
    return Replacement(outputs, waits or [x.op for x in outputs if x is not None])


def _tensor(item: Any, old: Output[Any], scope: Scope) -> Output[Any] | None:
    if item is None:
        return None
    if not isinstance(item, Operand):
        item = make_constant(scope, item, old.dtype)
    if item.op.env is not scope.env:
        raise _from_elsewhere(item.name)
    if item.dtype is not old.dtype:
        raise OpsmithTypeError(
            f"output {old.index} is {old.dtype.name}, but the rule gave "
            f"{item.dtype.name}; cast it"
        )
    return tensor_in(scope.env, item, lambda: scope)


def _from_elsewhere(name: str) -> OpsmithError:
    return OpsmithValueError(
        f"the rule gave {name!r}, which is in another graph or function; build from the "
        "op's own inputs, in the scope that the rule gets"
    )


def blamed(
    error: OpsmithError, rule: Rule, op: Operation, result: object
) -> OpsmithError:
    """Names the line that built the rule's result or, if none did, the rule's first."""
    first = result[0] if isinstance(result, list | tuple) and result else result
    made, line = getattr(first, "op", first), None
    if isinstance(made, Operation) and made.env is op.env:
        line = made.location if position_of(made) > position_of(op) else None
    code = getattr(getattr(rule, "func", rule), "__code__", None)
    line = line or format_location(code and (code, 0)) or "a rule"
    return relabelled(error, f"{line}: in place of {op.type} {op.name!r}")
