"""Builds the `If` or `Case` that chooses among traced branches."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.datasets.specs import Specs, dtypes_of
from opsmith.functions.calls import build_caller
from opsmith.functions.results import pack
from opsmith.functions.tracing import Trace, finish_together, settle_branches
from opsmith.functions.xla import LOWERING_ATTR
from opsmith.graphs.backend import backend_of
from opsmith.locations import Subject
from opsmith.ops import Ops

MAX_FAN_OUT = 16
"""A `Case` with more branches than this, and more captures, is split into several."""


def build_branches(
    scope: Scope,
    subject: Subject,
    op_type: str,
    selector: Output[Any],
    branches: Mapping[str, Callable[[Ops], Any]],
) -> Any:
    traces = [Trace(fn, (), scope, subject, role) for role, fn in branches.items()]
    results = settle_branches(traces)
    op = _choose(scope, subject, op_type, selector, traces, results)
    return pack(traces[0].structure, op.outputs, op)


def variant(scope: Scope, op_type: str, is_stateful: bool) -> str:
    stateless = f"Stateless{op_type}"
    return (
        op_type if is_stateful or not scope.env.registry.knows(stateless) else stateless
    )


def _choose(
    scope: Scope,
    subject: Subject,
    op_type: str,
    selector: Output[Any],
    traces: Sequence[Trace],
    results: Specs,
) -> Operation:
    captured = {x for trace in traces for x in trace.body.captures}
    if min(len(traces), len(captured)) > MAX_FAN_OUT:
        selector, traces = _in_groups(scope, subject, selector, traces, results)
    functions, captures, controls, is_stateful = finish_together(
        traces, backend_of(scope.env), subject.name
    )
    attrs: dict[str, object] = {"Tout": dtypes_of(results), LOWERING_ATTR: True}
    if op_type == "If":
        attrs["then_branch"], attrs["else_branch"] = functions
    else:
        attrs["branches"] = functions
    op_type = variant(scope, op_type, is_stateful)
    inputs = [selector, captures]
    return build_caller(scope, op_type, subject.name, inputs, attrs, controls, results)


def _in_groups(
    scope: Scope,
    subject: Subject,
    index: Output[Any],
    traces: Sequence[Trace],
    results: Specs,
) -> tuple[Output[Any], list[Trace]]:
    """An index and branches, each of which is a `Case` over some of `traces`.

    Every branch of a `Case` takes the captures of all the others, and has to give each
    a gradient, so one wide `Case` would cost the square of its branches. An index that
    is out of range is so at each level, and still reaches the last branch.
    """
    levels = 2
    while MAX_FAN_OUT**levels < len(traces):
        levels += 1
    size = round(len(traces) ** (1 - 1 / levels))

    def group(start: int, ops: Ops) -> Sequence[Output[Any]]:
        inner = Subject(subject.kind, ops.make_op_name("Case"))
        members = traces[start : start + size]
        place = ops.sub(index, start).z
        return _choose(ops, inner, "Case", place, members, results).outputs

    starts = range(0, len(traces), size)
    groups = [Trace(partial(group, x), (), scope, subject, "group") for x in starts]
    for each in groups:
        each.settle()
    return Ops(scope).floor_div(index, size).z, groups
