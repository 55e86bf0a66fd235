"""Finds the ops that lie between sources and targets, and the rule for each."""

from collections.abc import Callable, Collection, Iterable, Sequence
from operator import attrgetter
from typing import Any, NamedTuple, TypeAlias

from opsmith.autodiff.registry import is_flat, rule_for, rule_key, user_rule_for
from opsmith.autodiff.rule import Rule
from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, label_of, location_of, schema_of
from opsmith.errors import NoGradientError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.renaming import OVERRIDE_ATTR
from opsmith.graphs.walking import walk
from opsmith.locations import origin_of
from opsmith.protos.op_kinds import LOOP_OPS
from opsmith.values.dtypes import kind_of

Producer: TypeAlias = Callable[[Output[Any]], Operation | None]
"""The op that made a tensor, or None where differentiation does not look further."""

_SMOOTH_KINDS = frozenset({"float", "complex", "handle", "placeholder"})


class Step(NamedTuple):
    op: Operation
    rule: Rule
    needed: Sequence[bool]
    """For each input, whether it depends on a source."""


def is_differentiable(tensor: Output[Any]) -> bool:
    return kind_of(tensor.dtype) in _SMOOTH_KINDS


graph_producer: Producer = attrgetter("op")


def steps_between(
    sources: Collection[Output[Any]],
    targets: Iterable[Output[Any]],
    producer: Producer = graph_producer,
) -> list[Step]:
    """The ops between them, each after its inputs' ops. Raises if one has no rule."""
    reached = set(filter(is_differentiable, sources))
    ancestors, in_cycles = _ancestors(targets, producer)
    rules: dict[OpForm, Rule | None] = {}
    steps: list[Step] = []
    missing: list[Operation] = []
    for op in ancestors:
        needed = [tensor in reached for tensor in op.inputs]
        if True not in needed:
            continue
        reached.update(filter(is_differentiable, op.outputs))
        rule = rules.get(form := form_of(op))
        if rule is None:
            rule = rules[form] = rule_for(rule_key(op))
        if OVERRIDE_ATTR in form.attrs and (override := override_of(op)):
            from opsmith.autodiff.saved_gradients import saved_rule

            rule = saved_rule(op, override) or user_rule_for(op.type)
        if rule is None:
            missing.append(op)
        else:
            steps.append(Step(op, rule, needed))
    if missing:
        raise NoGradientError(_describe_missing(missing))
    for step in steps if in_cycles else ():
        if step.op in in_cycles:
            raise NoGradientError(
                f"{label_of(step.op)}: no gradient passes round a cycle"
            )
    return steps


def feeders_of(targets: Sequence[Output[Any]]) -> set[Output[Any]]:
    """The targets, and every tensor that a gradient of theirs could reach."""
    ops, _ = _ancestors(targets, graph_producer)
    return {*targets, *(x for op in ops for x in op.inputs if is_differentiable(x))}


def _ancestors(
    targets: Iterable[Output[Any]], producer: Producer
) -> tuple[list[Operation], set[Operation]]:
    """The ops that a gradient can reach, in order, and those at which a cycle closes."""

    def makers(tensors: Sequence[Output[Any]]) -> list[Operation]:
        return [
            op
            for x in reversed(tensors)
            if kind_of(x.dtype) in _SMOOTH_KINDS and (op := producer(x))
            if op.inputs and (not is_flat(schema_of(op).name) or override_of(op))
        ]

    in_cycles: set[Operation] = set()
    order = walk(makers([*targets]), lambda op: makers(op.inputs), (), in_cycles.add)
    return order, in_cycles


def override_of(op: Operation) -> str:
    """The name of a rule that TensorFlow's Python put in place of the op's own."""
    attrs = form_of(op).attrs
    if OVERRIDE_ATTR not in attrs:
        return ""
    name = attrs[OVERRIDE_ATTR].s.decode(errors="replace")
    # TensorFlow marks every tf.function call so, but its gradient is just its body's.
    return "" if name.startswith("PartitionedCall") or name == op.type else name


def _describe_missing(ops: Sequence[Operation]) -> str:
    lines = ["no gradient rule for these ops on the path:"]
    for op in ops:
        note = ""
        if op.type in LOOP_OPS:
            note = " (a TensorFlow 1 loop; build it with while_loop)"
        elif override := override_of(op):
            note = f" (its gradient, {override!r}, {_why_lost(op, override)})"
        origin = origin_of(location_of(op)).replace("\n", "\n  ")
        lines.append(f"  {label_of(op)}{note}{origin}")
    advice = "cut the path with StopGradient"
    if others := [op for op in ops if op.type not in LOOP_OPS]:
        has_rule = any(is_flat(op.type) or rule_for(op.type) for op in others)
        how = "register_gradient" + "(..., replace=True)" * has_rule
        advice = f"add rules with {how}, or {advice}"
    return "\n".join([*lines, advice])


def _why_lost(op: Operation, override: str) -> str:
    graph = backend_of(backend_of(op.env).init_env()).graph
    entries = graph.header.library.registered_gradients if graph else ()
    if any(entry.registered_op_type == override for entry in entries):
        return "is a saved function whose inputs or results cannot be connected here"
    return "was Python code that no file holds"
