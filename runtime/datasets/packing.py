"""Turns a structure of tensors into the flat list that ops take, and back."""

from typing import Any

from opsmith.core.operands import Operand
from opsmith.values.structures import (
    MAX_NESTING,
    Structure,
    is_container,
    is_plain_sequence,
    take_apart,
)


def is_operand(value: object) -> bool:
    return isinstance(value, Operand)


def is_tensor(value: object) -> bool:
    """Whether this is an operand, or tuples and lists that hold only literals."""
    return isinstance(value, Operand) or _is_literal(value, 0)


def _is_literal(value: Any, depth: int) -> bool:
    if isinstance(value, int | float | str | bytes):
        return True
    if is_plain_sequence(value):
        return depth < MAX_NESTING and all(_is_literal(x, depth + 1) for x in value)
    return not (value is None or isinstance(value, Operand) or is_container(value))


def tensors_of(value: object) -> tuple[list[Any], Structure]:
    """The operands and literals. The outermost tuple or list is never one literal."""
    return take_apart(
        value, lambda each: is_operand(each) if each is value else is_tensor(each)
    )
