"""The gradient of `While`.

The loop is changed to count its turns and to push the values that the gradient needs
onto lists. A second loop pops them, and goes through the turns in reverse.
"""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from opsmith import ops as o
from opsmith.autodiff.bodies import AtHand, Forward, stored
from opsmith.autodiff.extra_outputs import extend_op
from opsmith.autodiff.paths import feeders_of, is_differentiable, steps_between
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.functions import incoming, zeros_for
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.core.bindings import Op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope, altered
from opsmith.datasets.specs import TensorSpec, dtypes_of
from opsmith.functions.inlining import inline
from opsmith.functions.loops import while_loop
from opsmith.graphs.known_values import constant_value, stated_shape, without_inference
from opsmith.graphs.walking import before_identities
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32, Resource, Variant

# To the list ops, this means any element shape, or no limit on the length.
_ANY = -1

_Kept: TypeAlias = Output[Any] | None
"""A tensor of the body that the loop stacks, or None for its count of turns."""


@rule(o.While, o.StatelessWhile)
@without_inference()
def loop(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op, seeds = wrapped.op, incoming(grads)
    forward, inputs = Forward(op, op.get_attr("body")), op.inputs
    arguments = forward.arguments
    fixed = _fixed_values(op, forward)
    active = _active_values(forward, seeds, needed)
    handles = [place for place in active if inputs[place].dtype is Resource]
    carried = [place for place in active if inputs[place].dtype is not Resource]
    if any(place not in fixed for place in handles):
        refuse("for a resource that changes from turn to turn")
    if not carried:
        return [seeds.get(place) for place in range(len(inputs))]
    backward = forward.differentiate(
        {i: inputs[i].dtype for i in carried}, active, zeros=True
    )
    at_hand: AtHand = {arguments[place]: value for place, value in fixed.items()}
    to_save = backward.missing(at_hand)
    limit = _limit_of(op, forward, fixed)
    turns, stacks = _count_and_stack(ops, op, forward, to_save, limit)

    # A variable's gradient is summed over the turns. That of any other loop value is
    # passed on to the turn before.
    places = list(backward.dtypes)
    ends = dict(enumerate(op.outputs)) | fixed
    last = [
        seeds[i] if i in seeds else zeros_for(ops, ends[i], backward.dtypes[i])
        for i in places
    ]

    def unwind(ops: Ops, left: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        later = dict(zip(places, state, strict=False))
        popped = [
            ops.tensor_list_pop_back(stack, _ANY, x.dtype)
            for stack, x in zip(state[len(places) :], to_save, strict=True)
        ]
        saved = {x: each.tensor for x, each in zip(to_save, popped, strict=True)}
        values = backward.supply(ops, at_hand | saved)
        found = inline(
            ops, backward.definition, [*(later[i] for i in carried), *values]
        )
        earlier = [
            ops.add_v2(later[i], grad) if inputs[i].dtype is Resource else grad
            for i, grad in zip(places, found.outputs, strict=True)
        ]
        return ops.sub(left, 1), *earlier, *(each.output_handle for each in popped)

    _, *first = while_loop(
        ops,
        lambda ops, left, *_: ops.greater(left, 0),
        unwind,
        [turns, *last, *stacks],
        maximum_iterations=limit,
    )
    found = {i: seeds[i] for i in handles if i in seeds}
    found.update(zip(places, first, strict=False))
    return forward.gradients(ops, found)


def _active_values(
    forward: Forward, seeds: Mapping[int, Tensor], needed: Sequence[bool]
) -> list[int]:
    """The places of the loop values that lie on a path from a source to a target."""
    arguments, results = forward.arguments, forward.results
    live: set[int] = set()
    grown = set(seeds)
    while grown != live:
        live = grown
        feeders = feeders_of([results[place] for place in live])
        grown = live | {i for i, x in enumerate(arguments) if x in feeders}
    active: set[int] = set()
    grown = {place for place in live if needed[place]}
    while grown != active:
        active = grown
        sources = [arguments[place] for place in active]
        steps = steps_between(sources, [results[place] for place in live])
        reached = {*sources, *(output for step in steps for output in step.op.outputs)}
        grown = active | {i for i in live if results[i] in reached}
    return sorted(place for place in active if is_differentiable(arguments[place]))


def _fixed_values(op: Operation, step: Forward) -> dict[int, Tensor]:
    """The inputs that no turn changes, by place."""
    return {
        place: op.inputs[place]
        for place, result in enumerate(step.results)
        if before_identities(result) is step.arguments[place]
    }


@without_inference()
def has_limit(op: Operation) -> bool:
    """Whether a loop's second input is its `maximum_iterations`."""
    step = Forward(op, op.get_attr("body"))
    return _limit_of(op, step, _fixed_values(op, step)) is not None


def _limit_of(
    op: Operation, step: Forward, fixed: Mapping[int, Tensor]
) -> Tensor | None:
    """The loop's `maximum_iterations`, which XLA needs to make room for the lists."""
    if 1 not in fixed or not _counts(step, 0) or constant_value(op.inputs[0]) != 0:
        return None
    test = Forward(op, op.get_attr("cond"))
    both = before_identities(test.results[0]).op
    if both.type != "LogicalAnd":
        return None
    less = before_identities(both.inputs[0]).op
    counts = zip(less.inputs, test.arguments, strict=False)
    is_limited = less.type == "Less" and all(x is argument for x, argument in counts)
    return fixed[1] if is_limited else None


def _count_and_stack(
    ops: Ops,
    op: Operation,
    forward: Forward,
    to_save: Sequence[Output[Any]],
    limit: Tensor | None,
) -> tuple[Tensor, list[Tensor]]:
    """The number of turns, and for each tensor a list of its values, the latest last."""
    if any(x.dtype is Resource for x in to_save):
        refuse("for a resource that a loop chooses or makes")
    places = _already_kept(forward)
    missing = [x for x in (None, *to_save) if x not in places]
    if missing:
        places.update(zip(missing, itertools.count(len(op.inputs))))
        _keep(op, forward, missing, limit)
    turns = ops.sub(op.outputs[places[None]], op.inputs[places[None]])
    return turns, [op.outputs[places[x]] for x in to_save]


def _already_kept(forward: Forward) -> dict[_Kept, int]:
    """Finds the counter and lists that the loop has, so that none is added twice."""
    places: dict[_Kept, int] = {}
    for place in range(len(forward.arguments)):
        if (pushed := _added(forward, place, "TensorListPushBack")) is not None:
            places[pushed] = place
        elif _counts(forward, place):
            places[None] = place
    return places


def _counts(forward: Forward, place: int) -> bool:
    """Whether each turn adds one to this value."""
    added = _added(forward, place, "AddV2")
    if added is None or added.dtype is not Int32:
        return False
    ranks = stated_shape(forward.arguments[place]).rank, stated_shape(added).rank
    return ranks == (0, 0) and bool(constant_value(added) == 1)


def _added(forward: Forward, place: int, op_type: str) -> Output[Any] | None:
    """The tensor that each turn joins to this value, if it does so by such an op."""
    step = before_identities(forward.results[place]).op
    if (
        step.type != op_type
        or before_identities(step.inputs[0]) is not forward.arguments[place]
    ):
        return None
    return before_identities(step.inputs[1])


def _keep(
    op: Operation, forward: Forward, kept: Sequence[_Kept], limit: Tensor | None
) -> None:
    """Gives the loop one more value for each of `kept`."""
    outer = altered(FixedScope(op.env), prefix=f"{op.name}_saving/", device=op.device)
    test = Forward(op, op.get_attr("cond"))
    # A negative limit allows no turn, but TensorFlow cannot fold a list of that size.
    room = _ANY if limit is None else o.Maximum.create(outer, limit, 0)
    starts: list[Output[Any]] = []
    results: list[Tensor] = []
    for x in kept:
        spec = TensorSpec(Int32 if x is None else Variant, ())
        for each in (test, forward):
            each.arguments.append(each.body.add_stand_in("saved", spec))
        value = forward.arguments[-1]
        if x is None:
            starts.append(o.Const.create(outer, 0, Int32).output)
            results.append(o.AddV2.create(forward.scope, value, 1))
        else:
            starts.append(o.EmptyTensorList.create(outer, _ANY, room, x.dtype).handle)
            results.append(o.TensorListPushBack.create(forward.scope, value, x))
    attrs = {
        "cond": stored(op.env, test.finish([])),
        "body": stored(op.env, forward.finish(results)),
    }
    extend_op(op, attrs, dtypes_of(starts), inputs=starts)
