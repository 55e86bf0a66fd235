"""Finds the tensors and ops that a run's arguments name."""

from collections.abc import Callable, Mapping
from typing import Any

from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError, OpsmithValueError

MAX_NESTING = 100
_STRUCTURES = list, tuple, dict, Mapping


def map_fetches(convert: Callable[[Any], Any], fetches: Any, depth: int = 0) -> Any:
    """The same lists, tuples and dicts, with each item converted."""
    if isinstance(fetches, Operand) or not isinstance(fetches, _STRUCTURES):
        return convert(fetches)
    if depth == MAX_NESTING:
        raise OpsmithValueError(f"fetches nest more than {MAX_NESTING} deep")
    if isinstance(fetches, list):
        return [map_fetches(convert, item, depth + 1) for item in fetches]
    if isinstance(fetches, tuple):
        items = [map_fetches(convert, item, depth + 1) for item in fetches]
        return getattr(type(fetches), "_make", tuple)(items)
    return {key: map_fetches(convert, fetches[key], depth + 1) for key in fetches}


def leaves_of(fetches: Any) -> list[Any]:
    leaves: list[Any] = []
    map_fetches(leaves.append, fetches)
    return leaves


def resolve_fetch(graph: Graph, fetch: object) -> Output[Any] | Operation:
    """A tensor to give the value of, or an op to run for its effect."""
    if isinstance(fetch, Operand):
        return fetch._output
    if isinstance(fetch, str):
        op = graph._ops_by_name.get(fetch)
        return op if op is not None and not op.outputs else graph.output(fetch)
    target = getattr(fetch, "op", fetch)
    if isinstance(target, Operation):
        return target
    raise OpsmithTypeError(
        f"cannot fetch {fetch!r:.60}: expected an operand, an op or a name, or a list, "
        "tuple or dict of them"
    )


def resolve_feed(graph: Graph, key: object) -> Output[Any]:
    if isinstance(key, Operand) and key._is_lazy:
        raise OpsmithTypeError(
            f"cannot feed {key!r}, since each use reads it anew; assign to it instead"
        )
    if isinstance(key, Operand):
        return key._output
    if isinstance(key, str):
        return graph.output(key)
    raise OpsmithTypeError(f"cannot feed {key!r:.60}: expected an operand or a name")
