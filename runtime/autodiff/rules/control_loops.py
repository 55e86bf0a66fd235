"""`While`: the loop counts its turns and stacks what each needs, then another unwinds it."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.bodies import Forward
from opsmith.autodiff.extending import extend_op
from opsmith.autodiff.paths import feeders_of, is_differentiable, steps_between
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.functions import incoming, zeros_for
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.core.attrs import FunctionRef
from opsmith.core.bindings import Op
from opsmith.core.dtypes import Int32, Resource, Variant
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope
from opsmith.functions.control_flow import while_loop
from opsmith.functions.inlining import inline
from opsmith.functions.specs import TensorSpec
from opsmith.ops import Ops

_ANY = -1  # as a list's element shape, or its greatest length


@rule(o.While, o.StatelessWhile)
def loop(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op = wrapped.op
    forward, seeds, inputs = (
        Forward(op, op.get_attr("body")),
        incoming(grads),
        op.inputs,
    )
    fixed = {
        place: inputs[place]
        for place, result in enumerate(forward.results)
        if forward.place_of(result) == place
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
    to_save = forward.to_save(backward, fixed)
    turns, *stacks = _count_and_stack(op, forward, to_save)

    # A variable's gradient is summed over the turns. A value's is handed back.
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
        values = forward.supply(ops, backward, fixed, [each.tensor for each in popped])
        found = inline(
            ops, backward.definition, [*(later[i] for i in carried), *values]
        )
        earlier = [
            ops.add_v2(later[i], grad) if inputs[i].dtype is Resource else grad
            for i, grad in zip(places, found.outputs, strict=True)
        ]
        return ops.sub(left, 1), *earlier, *(each.output_handle for each in popped)

    initial = [turns, *last, *stacks]
    _, *first = while_loop(
        ops,
        lambda ops, left, *_: ops.greater(left, 0),
        unwind,
        initial,
        shapes=[(), *[None] * (len(initial) - 1)],
    )
    found = {i: seeds[i] for i in handles if i in seeds} | dict(
        zip(places, first, strict=False)
    )
    return [found.get(place) for place in range(len(op.inputs))]


def _active_values(
    forward: Forward, seeds: Mapping[int, Tensor], needed: Sequence[bool]
) -> list[int]:
    """The loop values that, in some number of turns, join a source to a target."""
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
    op: Operation, forward: Forward, to_save: Sequence[Tensor]
) -> Sequence[Output[Any]]:
    """Changes the loop to give its number of turns, and a list for each saved tensor."""
    if any(x.dtype is Resource for x in to_save):
        refuse("for a resource that a loop chooses or makes")
    dtypes = [Int32, *[Variant] * len(to_save)]
    test = Forward(op, op.get_attr("cond"))
    for each in (test, forward):
        each.arguments += [
            each.body.add_stand_in("saved", TensorSpec(d, ())) for d in dtypes
        ]
    count, *stacks = forward.arguments[-len(dtypes) :]
    pushes = [
        o.TensorListPushBack.create(forward.scope, stack, x)
        for stack, x in zip(stacks, to_save, strict=True)
    ]
    body = forward.finish([o.AddV2.create(forward.scope, count, 1), *pushes])
    outer = FixedScope(op.env)._at(f"{op.name}_saving/", op.device)
    starts: list[Output[Any]] = [
        o.Const.create(outer, 0, Int32).output,
        *(o.EmptyTensorList.create(outer, _ANY, _ANY, x.dtype).handle for x in to_save),
    ]
    attrs = {"cond": FunctionRef(test.finish([])), "body": FunctionRef(body)}
    return extend_op(op, attrs, dtypes, inputs=starts)
