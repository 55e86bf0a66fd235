"""Lists, tuples and dicts inside one another, such as a run's fetches."""

from collections.abc import Callable, Mapping
from typing import Any

from opsmith.errors import OpsmithValueError

MAX_NESTING = 100
_STRUCTURES = list, tuple, dict, Mapping


def map_leaves(convert: Callable[[Any], Any], value: Any, depth: int = 0) -> Any:
    """The same lists, tuples and dicts, with each item converted."""
    if not isinstance(value, _STRUCTURES):
        return convert(value)
    if depth == MAX_NESTING:
        raise OpsmithValueError(f"fetches nest more than {MAX_NESTING} deep")
    if isinstance(value, list):
        return [map_leaves(convert, item, depth + 1) for item in value]
    if isinstance(value, tuple):
        items = [map_leaves(convert, item, depth + 1) for item in value]
        return getattr(type(value), "_make", tuple)(items)
    return {key: map_leaves(convert, value[key], depth + 1) for key in value}


def leaves_of(value: Any) -> list[Any]:
    leaves: list[Any] = []
    map_leaves(leaves.append, value)
    return leaves
