"""Which rule serves which op."""

import importlib
import sys
from collections.abc import Callable
from typing import Any, Concatenate, ParamSpec, TypeVar

from opsmith.autodiff.rule import Gradients, Rule
from opsmith.autodiff.rules import MODULES
from opsmith.autodiff.rules.flat import FLAT_OPS
from opsmith.autodiff.rules.later import LATER_RULES
from opsmith.core.bindings import NoOutputOp, Op
from opsmith.core.operation import Operation
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.ops import Ops

FUNCTION_CALL = "<function>"
"""Stands for the type of an op that is named after a function of its graph."""

OpT = TypeVar("OpT", bound=Op)
Rest = ParamSpec("Rest")
Result = TypeVar("Result", bound=Gradients)
Function = TypeVar("Function", bound=Callable[..., Gradients])

_own_rules: dict[str, Rule] = {}
_user_rules: dict[str, Rule] = {}


def register_gradient(op_class: type[OpT], *, replace: bool = False) -> Callable[
    [Callable[Concatenate[Ops, OpT, Any, Rest], Result]],
    Callable[Concatenate[Ops, OpT, Any, Rest], Result],
]:
    """Makes `rule(ops, op, grad, <inputs>, *, <attrs>)` the gradient of an op class.

    The rule takes the op's inputs in order and its attrs by name, as far as it needs
    them. `grad` is the gradient of the op's output or, if it has several, a tuple with
    None for those that have none. The rule returns one gradient per input: an operand,
    None, or a callable that is called only if that gradient is needed.
    """
    if not (isinstance(op_class, type) and issubclass(op_class, Op)):
        raise OpsmithTypeError(
            f"register_gradient takes a generated op class, not {op_class!r:.60}"
        )
    name = op_class.OP_NAME

    def register(function: Function) -> Function:
        find = user_rule_for if name in LATER_RULES else rule_for
        if not replace and (is_flat(name) or find(name)):
            raise OpsmithValueError(
                f"{name} has a gradient rule; pass replace=True to change it"
            )
        checked = Rule(function, op_class)
        checked.check(_schema_of(op_class))
        _user_rules[name] = checked
        return function

    return register


def rule(*op_classes: type[Op] | str) -> Callable[[Function], Function]:
    """Registers a built-in rule. For an op given by name, its `op` has only `.op`."""

    def register(function: Function) -> Function:
        for each in op_classes:
            if isinstance(each, str):
                _own_rules[each] = Rule(function, NoOutputOp)
            else:
                _own_rules[each.OP_NAME] = Rule(function, each)
        return function

    return register


def rule_for(op_type: str) -> Rule | None:
    found = _user_rules.get(op_type) or _own_rules.get(op_type)
    if found is None:
        for module in MODULES:
            importlib.import_module(f".rules.{module}", __package__)
            if op_type in _own_rules:
                return _own_rules[op_type]
    return found


def user_rule_for(op_type: str) -> Rule | None:
    return _user_rules.get(op_type)


def user_rules() -> tuple[Rule, ...]:
    return tuple(_user_rules.values())


def is_flat(op_type: str) -> bool:
    """Whether no gradient passes through such an op."""
    return op_type in FLAT_OPS and op_type not in _user_rules


def rule_key(op: Operation) -> str:
    op_type = op.type
    return FUNCTION_CALL if op_type in backend_of(op.env).library else op_type


def _schema_of(op_class: type[Op]) -> OpSchema:
    generated = next(each for each in op_class.__mro__ if "OP_NAME" in vars(each))
    schema: OpSchema = sys.modules[generated.__module__].REGISTRY[op_class.OP_NAME]
    return schema
