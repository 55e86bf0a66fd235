"""Finds the tensors and ops that a run's arguments name."""

from typing import Any

from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError
from opsmith.graphs.graph import OpGraph


def resolve_fetch(graph: OpGraph, fetch: object) -> Output[Any] | Operation:
    """A tensor to give the value of, or an op to run for its effect."""
    if isinstance(fetch, Operand):
        return output_of(fetch)
    if isinstance(fetch, str):
        op = graph.ops_by_name.get(fetch)
        return op if op is not None and not op.outputs else graph.output(fetch)
    target = getattr(fetch, "op", fetch)
    if isinstance(target, Operation):
        return target
    raise OpsmithTypeError(
        f"cannot fetch {fetch!r:.60}: expected an operand, an op or a name, or a list, "
        "tuple or dict of them"
    )


def resolve_feed(graph: OpGraph, key: object) -> Output[Any]:
    if isinstance(key, Operand) and is_lazy(key):
        raise OpsmithTypeError(
            f"cannot feed {key!r}, since each use reads it anew; assign to it instead"
        )
    if isinstance(key, Operand):
        return output_of(key)
    if isinstance(key, str):
        return graph.output(key)
    raise OpsmithTypeError(f"cannot feed {key!r:.60}: expected an operand or a name")
