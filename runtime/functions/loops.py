"""`while_loop`: a loop from Python callables."""

# A tuple of literals is also one literal tensor. The first overload that matches is right.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, TypedDict, TypeVar, TypeVarTuple, Unpack, overload

import numpy as np

from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope, Scope
from opsmith.datasets.elements import spec_of
from opsmith.datasets.specs import Specs, TensorSpec
from opsmith.errors import OpsmithValueError
from opsmith.functions.branching import variant
from opsmith.functions.calls import build_caller
from opsmith.functions.constructs import (
    A,
    B,
    C,
    FlatList,
    Many,
    One,
    Three,
    Two,
    checked_scalar,
    no_op,
    start,
)
from opsmith.functions.loop_state import LoopState, Shapes
from opsmith.functions.results import Nothing, as_output, as_outputs, pack
from opsmith.functions.tracing import (
    Trace,
    call,
    check_results,
    finish_together,
    ops_for,
)
from opsmith.functions.widening import trace_loop
from opsmith.functions.xla import LOWERING_ATTR
from opsmith.graphs.backend import backend_of, transaction
from opsmith.graphs.known_values import constant_value
from opsmith.locations import Subject
from opsmith.ops import AddV2, Cast, ClipByValue, Equal, Less, LogicalAnd, Ops
from opsmith.values.dtypes import Bool, Int32, Int64
from opsmith.values.structures import AnyRecord, Container
from opsmith.wording import expect

_Key = TypeVar("_Key")
_Mapping = TypeVar("_Mapping", bound=Mapping[Any, Any])
_Result = TypeVar("_Result")
_State = TypeVar("_State", bound=Container)
_Values = TypeVarTuple("_Values")
_Limit: TypeAlias = int | np.integer[Any] | Operand[Int32] | Operand[Int64] | None

# TensorFlow's own gradient of a loop assumes that its first two values are these.
_COUNTING = "turns", "maximum_iterations"
_COUNT = TensorSpec(Int32, ())
_NO_LIMIT = -1
_MOST_TURNS = 2**31 - 1


class _Options(TypedDict, total=False):
    shapes: Shapes
    maximum_iterations: _Limit
    name: str | None


@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A]], OperandLike[A]],
    initial: One[A],
    **options: Unpack[_Options],
) -> Output[A]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, AnyRecord], OperandLike[Bool]],
    body: Callable[[Ops, AnyRecord], AnyRecord],
    initial: AnyRecord,
    **options: Unpack[_Options],
) -> AnyRecord: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A]], OperandLike[A] | tuple[OperandLike[A]]],
    initial: tuple[OperandLike[A]],
    **options: Unpack[_Options],
) -> tuple[Output[A]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], Output[B]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A], Output[B]], Two[A, B]],
    initial: Two[A, B],
    **options: Unpack[_Options],
) -> tuple[Output[A], Output[B]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], Output[B], Output[C]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A], Output[B], Output[C]], Three[A, B, C]],
    initial: Three[A, B, C],
    **options: Unpack[_Options],
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., Nothing],
    initial: tuple[()],
    **options: Unpack[_Options],
) -> Operation: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., object],
    initial: Many,
    **options: Unpack[_Options],
) -> tuple[Output[Any], ...]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, _State, *_Values], OperandLike[Bool]],
    body: Callable[[Ops, _State, *_Values], tuple[_State, *_Values]],
    initial: tuple[_State, *_Values],
    **options: Unpack[_Options],
) -> tuple[_State, *_Values]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], _State, *_Values], OperandLike[Bool]],
    body: Callable[
        [Ops, Output[A], _State, *_Values], tuple[OperandLike[A], _State, *_Values]
    ],
    initial: tuple[OperandLike[A], _State, *_Values],
    **options: Unpack[_Options],
) -> tuple[Output[A], _State, *_Values]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], Output[B], _State, *_Values], OperandLike[Bool]],
    body: Callable[
        [Ops, Output[A], Output[B], _State, *_Values],
        tuple[OperandLike[A], OperandLike[B], _State, *_Values],
    ],
    initial: tuple[OperandLike[A], OperandLike[B], _State, *_Values],
    **options: Unpack[_Options],
) -> tuple[Output[A], Output[B], _State, *_Values]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[
        [Ops, Output[A], Output[B], Output[C], _State, *_Values], OperandLike[Bool]
    ],
    body: Callable[
        [Ops, Output[A], Output[B], Output[C], _State, *_Values],
        tuple[OperandLike[A], OperandLike[B], OperandLike[C], _State, *_Values],
    ],
    initial: tuple[OperandLike[A], OperandLike[B], OperandLike[C], _State, *_Values],
    **options: Unpack[_Options],
) -> tuple[Output[A], Output[B], Output[C], _State, *_Values]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., object],
    initial: tuple[_State, ...],
    **options: Unpack[_Options],
) -> tuple[_State, ...]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, dict[_Key, Output[A]]], OperandLike[Bool]],
    body: Callable[[Ops, dict[_Key, Output[A]]], Mapping[_Key, OperandLike[A]]],
    initial: Mapping[_Key, OperandLike[A]],
    **options: Unpack[_Options],
) -> dict[_Key, Output[A]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, _Mapping], OperandLike[Bool]],
    body: Callable[[Ops, _Mapping], _Mapping],
    initial: _Mapping,
    **options: Unpack[_Options],
) -> _Mapping: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., object],
    initial: list[_State],
    **options: Unpack[_Options],
) -> list[_State]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., object],
    initial: FlatList,
    **options: Unpack[_Options],
) -> tuple[Output[Any], ...]: ...
def while_loop(
    scope: Scope,
    cond: Callable[..., Any],
    body: Callable[..., Any],
    initial: Any,
    *,
    shapes: Shapes = None,
    maximum_iterations: _Limit = None,
    name: str | None = None,
) -> Any:
    """Replaces the state with `body(ops, state)` while `cond(ops, state)` is true.

    `initial` is one value or a structure of them, and so is the result. The callables
    get the items of a plain tuple or list one by one. If `body` changes a value's
    shape, it is traced again for the wider shape, unless `shapes` already gives that.
    The loop also ends after `maximum_iterations` turns.
    """
    scope, subject = start(scope, "while_loop", name)
    with transaction(scope):
        with subject.blamed("`initial`"):
            state = LoopState(scope, initial, [cond, body])
        with subject.blamed("`maximum_iterations`"):
            limit = _as_limit(scope, maximum_iterations)
        if backend_of(scope.env).is_eager:
            values = _run_loop(scope, subject, cond, body, state, limit)
            return pack(state.structure, values, None if values else no_op(scope))
        with subject.blamed():
            specs = state.first_specs(shapes)
        op = _either_way(
            state, lambda: _build_loop(scope, subject, cond, body, state, specs, limit)
        )
    return pack(state.structure, op.outputs[len(_COUNTING) :][: len(specs)], op)


def _either_way(state: LoopState, attempt: Callable[[], _Result]) -> _Result:
    """Tries again if a callable turns out to want the state whole."""
    try:
        return attempt()
    except AttributeError as error:
        if not state.pass_whole_after(error):
            raise
    return attempt()


def _as_limit(scope: Scope, given: _Limit) -> Output[Int32] | None:
    if given is None:
        return None
    if not isinstance(given, Operand):
        expect(given, int | np.integer, "expected an int or an operand")
        if given < 0:
            raise OpsmithValueError(f"expected 0 or more, not {given}")
        return as_output(scope, min(int(given), _MOST_TURNS), Int32)
    limit = as_output(scope, given)
    if limit.dtype is Int64:
        clipped = ClipByValue.create(scope, limit, 0, _MOST_TURNS)
        limit = Cast.create(scope, clipped, Int32).y
    return checked_scalar(scope, limit, Int32)


def _build_loop(
    scope: Scope,
    subject: Subject,
    cond: Callable[..., object],
    body: Callable[..., object],
    state: LoopState,
    specs: Specs,
    limit: Output[Int32] | None,
) -> Operation:
    parameters = state.parameters

    def trace_step(specs: Specs) -> Trace:
        return Trace(
            body,
            specs,
            scope,
            subject,
            "`body`",
            parameters=parameters,
            read=state.read,
        )

    step, specs = trace_loop(trace_step, specs)
    test = Trace(cond, specs, scope, subject, "`cond`", parameters=parameters)
    test.settle_as([Bool])
    with subject.blamed("the result of `cond`"):
        test.results[0] = checked_scalar(
            FixedScope(test.body.env), test.results[0], Bool
        )
    _add_counting(test, step, is_limited=limit is not None)
    functions, captures, controls, is_stateful = finish_together(
        [test, step], backend_of(scope.env), subject.name, looping=step
    )
    attrs = {"cond": functions[0], "body": functions[1], LOWERING_ATTR: True}
    op_type = variant(scope, "While", is_stateful)
    starts = 0, _NO_LIMIT if limit is None else limit
    inputs = [*(as_output(scope, x, Int32) for x in starts), *state.values, *captures]
    results = (*[_COUNT] * len(starts), *specs, *map(spec_of, captures))
    return build_caller(
        scope, op_type, subject.name, [inputs], attrs, controls, results
    )


def _add_counting(test: Trace, step: Trace, is_limited: bool) -> None:
    for trace in (test, step):
        trace.arguments[:0] = [trace.body.add_stand_in(n, _COUNT) for n in _COUNTING]
    turns, limit = step.arguments[:2]
    step.results[:0] = [AddV2.create(FixedScope(step.body.env), turns, 1).z, limit]
    scope, (turns, limit) = FixedScope(test.body.env), test.arguments[:2]
    has_turns: Operand[Bool]
    if is_limited:
        has_turns = Less.create(scope, turns, limit)
    elif constant_value(test.results[0]):
        # TensorFlow would fold a constant test away, and only the test heeds a timeout.
        has_turns = Equal.create(scope, turns, turns)
    else:
        return
    test.results[0] = LogicalAnd.create(scope, has_turns, test.results[0]).z


def _run_loop(
    scope: Scope,
    subject: Subject,
    cond: Callable[..., object],
    body: Callable[..., object],
    state: LoopState,
    limit: Output[Int32] | None,
) -> list[Output[Any]]:
    ops, values = ops_for(scope, scope), state.values

    def test() -> object:
        parameters = None if state.parameters.is_flat else state.parameters
        return call(cond, ops, values, subject, "`cond`", parameters)

    turns, most = 0, math.inf if limit is None else int(limit.numpy())
    while True:
        flag = _either_way(state, test)
        with subject.blamed("the result of `cond`"):
            goes_on = checked_scalar(scope, as_output(scope, flag, Bool), Bool)
            if not goes_on or turns >= most:
                return values
        # Unlike `cond`, this is never tried twice, since it may have had effects.
        parameters = None if state.parameters.is_flat else state.parameters
        returned = call(body, ops, values, subject, "`body`", parameters)
        with subject.blamed():
            leaves, structure = state.read(returned)
            values = as_outputs(scope, leaves, structure, "`body`", state.dtypes)
            check_results("`body`", values, state.dtypes)
        turns += 1
