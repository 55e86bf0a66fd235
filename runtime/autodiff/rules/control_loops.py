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
    fixed = {
        place: inputs[place]
        for place, result in enumerate(forward.results)
        if before_identities(result) is arguments[place]
    }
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
    turns, stacks = _count_and_stack(ops, op, forward, to_save)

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
        ops, lambda ops, left, *_: ops.greater(left, 0), unwind, [turns, *last, *stacks]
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


def _count_and_stack(
    ops: Ops, op: Operation, forward: Forward, to_save: Sequence[Output[Any]]
) -> tuple[Tensor, list[Tensor]]:
    """The number of turns, and for each tensor a list of its values, the latest last."""
    if any(x.dtype is Resource for x in to_save):
        refuse("for a resource that a loop chooses or makes")
    places = _already_kept(forward)
    missing = [x for x in (None, *to_save) if x not in places]
    if missing:
        places.update(zip(missing, itertools.count(len(op.inputs))))
        _keep(op, forward, missing)
    turns = ops.sub(op.outputs[places[None]], op.inputs[places[None]])
    return turns, [op.outputs[places[x]] for x in to_save]


def _already_kept(forward: Forward) -> dict[_Kept, int]:
    """Finds the counter and lists that the loop has, so that none is added twice."""
    places: dict[_Kept, int] = {}
    for place, argument in enumerate(forward.arguments):
        step = before_identities(forward.results[place]).op
        if len(step.inputs) != 2 or before_identities(step.inputs[0]) is not argument:
            continue
        added = before_identities(step.inputs[1])
        if step.type == "TensorListPushBack":
            places[added] = place
        elif step.type == "AddV2" and added.dtype is Int32:
            is_scalar = stated_shape(argument).rank == stated_shape(added).rank == 0
            if is_scalar and constant_value(added) == 1:
                places[None] = place
    return places


def _keep(op: Operation, forward: Forward, kept: Sequence[_Kept]) -> None:
    """Gives the loop one more value for each of `kept`."""
    outer = altered(FixedScope(op.env), prefix=f"{op.name}_saving/", device=op.device)
    test = Forward(op, op.get_attr("cond"))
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
            starts.append(o.EmptyTensorList.create(outer, _ANY, _ANY, x.dtype).handle)
            results.append(o.TensorListPushBack.create(forward.scope, value, x))
    attrs = {
        "cond": stored(op.env, test.finish([])),
        "body": stored(op.env, forward.finish(results)),
    }
    extend_op(op, attrs, dtypes_of(starts), inputs=starts)
