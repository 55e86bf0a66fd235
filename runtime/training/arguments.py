"""Checks the lists of variables and gradients that training functions take."""

from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from opsmith.autodiff.differentiate import refusal
from opsmith.core.operands import Operand
from opsmith.errors import OpsmithTypeError
from opsmith.state.resource_variable import ResourceVariable

Variable: TypeAlias = ResourceVariable[Any]


def as_list(values: object, argument: str) -> list[Any]:
    if isinstance(values, Operand | Mapping) or not isinstance(values, Iterable):
        raise refusal(f"{argument} takes a list, not {values!r:.60}", OpsmithTypeError)
    return list(values)


def as_variables(variables: object, argument: str = "variables") -> list[Variable]:
    found: dict[Variable, None] = {}
    for variable in as_list(variables, argument):
        if not isinstance(variable, ResourceVariable):
            raise refusal(
                f"can train only a ResourceVariable, not {variable!r:.60}",
                OpsmithTypeError,
            )
        if variable in found:
            raise refusal(f"{variable.op.name!r} is listed twice, so would step twice")
        found[variable] = None
    return list(found)


def paired(grads: list[Any], variables: list[Variable]) -> list[tuple[Any, Variable]]:
    if len(grads) != len(variables):
        raise refusal(f"got {len(grads)} gradients for {len(variables)} variables")
    pairs = [(g, v) for g, v in zip(grads, variables, strict=True) if g is not None]
    if not pairs:
        raise refusal("no variable has a gradient, so nothing would train")
    for gradient, variable in pairs:
        if isinstance(gradient, Operand) and gradient.dtype is not variable.dtype:
            raise refusal(
                f"the gradient for {variable.op.name!r} is {gradient.dtype.name}, but "
                f"the variable is {variable.dtype.name}",
                OpsmithTypeError,
            )
    return pairs
