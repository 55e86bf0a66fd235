"""Turns a structure of tensors into the flat list that ops take, and back."""

from collections.abc import Iterable
from typing import (
    Any,
    TypeVar,
    get_origin,
    overload,
)

from opsmith.core.operands import Operand
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.values.declared_structures import structure_of_class
from opsmith.values.structures import (
    MAX_NESTING,
    Structure,
    is_container,
    is_plain_sequence,
    take_apart,
)
from opsmith.wording import listing

T = TypeVar("T")


def flatten(structure: object) -> list[Any]:
    """The operands and literals in a structure, in the order of a dataset's element."""
    return tensors_of(structure)[0]


@overload
def unflatten(like: type[T], tensors: Iterable[object]) -> T: ...
@overload
def unflatten(like: T, tensors: Iterable[object]) -> T: ...
def unflatten(like: object, tensors: Iterable[object]) -> Any:
    """Undoes `flatten`, giving the structure of `like`.

    That is an example, or a NamedTuple, dataclass or TypedDict class with annotations.
    """
    is_class = isinstance(get_origin(like) or like, type)
    structure = structure_of_class(like) if is_class else tensors_of(like)[1]
    if isinstance(tensors, Operand) or not isinstance(tensors, Iterable):
        raise OpsmithTypeError(
            f"unflatten takes a list of tensors, not {tensors!r:.60}"
        )
    if len(leaves := list(tensors)) != structure.size:
        raise OpsmithValueError(
            f"unflatten got {len(leaves)} tensors, but {structure} takes "
            f"{structure.size}: {listing(structure.paths())}"
        )
    return structure.pack(leaves)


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
