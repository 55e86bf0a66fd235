"""Branches and loops from Python callables."""

# A tuple of literals is also one literal tensor. The first overload that matches is right.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias, overload

import numpy as np
from typing_extensions import TypeVar

from opsmith.core.bindings import NoOutputOp
from opsmith.core.builder import build_op
from opsmith.core.locations import Subject
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope, Scope, beside, innermost, named
from opsmith.datasets.elements import spec_of
from opsmith.datasets.specs import Specs, TensorSpec, dtypes_of
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.branching import build_branches, variant
from opsmith.functions.calls import build_caller
from opsmith.functions.results import Layout, as_output, unpack
from opsmith.functions.tracing import (
    Trace,
    call,
    check_ordered,
    check_results,
    finish_together,
    ops_for,
)
from opsmith.functions.widening import trace_loop
from opsmith.functions.xla import LOWERING_ATTR
from opsmith.graphs.backend import backend_of, transaction
from opsmith.graphs.known_values import known_shape
from opsmith.ops import AddV2, Ops
from opsmith.values.dtypes import Bool, DType, Int32
from opsmith.values.shapes import ShapeLike

A = TypeVar("A", bound=DType, default=Any)
B = TypeVar("B", bound=DType, default=Any)
C = TypeVar("C", bound=DType, default=Any)
_T = TypeVar("_T")

_Branch: TypeAlias = Callable[[Ops], _T]
_Nothing: TypeAlias = NoOutputOp | Operation | None
_Two: TypeAlias = tuple[OperandLike[A], OperandLike[B]]
_Three: TypeAlias = tuple[OperandLike[A], OperandLike[B], OperandLike[C]]
_One: TypeAlias = Operand[A] | complex | str | bytes | np.generic | np.ndarray[Any, Any]
_Many: TypeAlias = (
    tuple[OperandLike[Any]] | tuple[Any, Any, Any, Any, *tuple[Any, ...]] | list[Any]
)
_Named: TypeAlias = Mapping[str, OperandLike[Any]]
_Shapes: TypeAlias = Sequence[ShapeLike | None] | None

# TensorFlow's own gradient of a loop assumes that its first two values are these.
_COUNTING = {"turns": 0, "maximum_iterations": -1}
_COUNT = TensorSpec(Int32, ())


@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_Nothing],
    otherwise: _Branch[_Nothing],
    *,
    name: str | None = None,
) -> Operation: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_One[A]],
    otherwise: _Branch[_One[A]],
    *,
    name: str | None = None,
) -> Output[A]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_Two[A, B]],
    otherwise: _Branch[_Two[A, B]],
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B]]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_Three[A, B, C]],
    otherwise: _Branch[_Three[A, B, C]],
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_Many],
    otherwise: _Branch[_Many],
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
@overload
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[_Named],
    otherwise: _Branch[_Named],
    *,
    name: str | None = None,
) -> dict[str, Output[Any]]: ...
def cond(
    scope: Scope,
    pred: OperandLike[Bool],
    then: _Branch[Any],
    otherwise: _Branch[Any],
    *,
    name: str | None = None,
) -> Any:
    """The results of `then(ops)` if the scalar `pred` is true, else of `otherwise(ops)`.

    Only the chosen branch runs. If they return nothing, this gives the op to run.
    """
    scope, subject = _start(scope, "cond", name)
    branches = {"`then`": then, "`otherwise`": otherwise}
    with transaction(scope):
        flag = _selector(scope, subject, "pred", pred, Bool)
        if backend_of(scope.env).is_eager:
            return _run_branch(scope, subject, branches, 0 if flag else 1)
        return build_branches(scope, subject, "If", flag, branches)


@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_Nothing]],
    default: _Branch[_Nothing] | None = None,
    *,
    name: str | None = None,
) -> Operation: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_One[A]]],
    default: _Branch[_One[A]] | None = None,
    *,
    name: str | None = None,
) -> Output[A]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_Two[A, B]]],
    default: _Branch[_Two[A, B]] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B]]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_Three[A, B, C]]],
    default: _Branch[_Three[A, B, C]] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_Many]],
    default: _Branch[_Many] | None = None,
    *,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
@overload
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[_Named]],
    default: _Branch[_Named] | None = None,
    *,
    name: str | None = None,
) -> dict[str, Output[Any]]: ...
def switch_case(
    scope: Scope,
    index: OperandLike[Int32],
    branches: Sequence[_Branch[Any]],
    default: _Branch[Any] | None = None,
    *,
    name: str | None = None,
) -> Any:
    """The results of `branches[index](ops)`, as for `cond`.

    Any other index, a negative one too, picks `default` or else the last branch.
    """
    scope, subject = _start(scope, "switch_case", name)
    with subject.blamed():
        if not isinstance(branches, Sequence) or not branches:
            raise OpsmithTypeError("`branches` must be a list of one callable or more")
    by_role = {f"branch {number}": branch for number, branch in enumerate(branches)}
    if default is not None:
        by_role["`default`"] = default
    with transaction(scope):
        selector = _selector(scope, subject, "index", index, Int32)
        if backend_of(scope.env).is_eager:
            number = int(selector.numpy())
            chosen = number if 0 <= number < len(by_role) else -1
            return _run_branch(scope, subject, by_role, chosen)
        return build_branches(scope, subject, "Case", selector, by_role)


@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A]], OperandLike[A]],
    initial: _One[A],
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> Output[A]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A]], OperandLike[A] | tuple[OperandLike[A]]],
    initial: tuple[OperandLike[A]],
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> tuple[Output[A]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], Output[B]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A], Output[B]], _Two[A, B]],
    initial: _Two[A, B],
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> tuple[Output[A], Output[B]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[[Ops, Output[A], Output[B], Output[C]], OperandLike[Bool]],
    body: Callable[[Ops, Output[A], Output[B], Output[C]], _Three[A, B, C]],
    initial: _Three[A, B, C],
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> tuple[Output[A], Output[B], Output[C]]: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., _Nothing],
    initial: tuple[()],
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> Operation: ...
@overload
def while_loop(
    scope: Scope,
    cond: Callable[..., OperandLike[Bool]],
    body: Callable[..., object],
    initial: _Many,
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> tuple[Output[Any], ...]: ...
def while_loop(
    scope: Scope,
    cond: Callable[..., Any],
    body: Callable[..., Any],
    initial: Any,
    *,
    shapes: _Shapes = None,
    name: str | None = None,
) -> Any:
    """Replaces the values with `body(ops, *values)` while `cond(ops, *values)` is true.

    `initial` is one value, or a tuple or list of them, and so is the result. If `body`
    changes a value's shape, it is traced again for the wider shape, unless `shapes`
    already gives one for each value.
    """
    scope, subject = _start(scope, "while_loop", name)
    is_many = isinstance(initial, tuple | list)
    layout = Layout("tuple" if is_many else "value")
    with transaction(scope):
        with subject.blamed("`initial`"):
            values = [as_output(scope, x) for x in (initial if is_many else [initial])]
        if backend_of(scope.env).is_eager:
            values = _run_loop(scope, subject, cond, body, values)
            return layout.pack(values, None if values else _no_op(scope))
        with subject.blamed():
            state = _first_state(values, shapes)
        op = _build_loop(scope, subject, cond, body, values, state)
    return layout.pack(op.outputs[len(_COUNTING) :][: len(values)], op)


def _start(scope: Scope, kind: str, name: str | None) -> tuple[Scope, Subject]:
    """The op's name, and a scope for the constants and reads that it needs."""
    scope = innermost(scope)
    op_name = named(scope, name).make_op_name(kind)
    return beside(scope), Subject(kind, op_name)


def _selector(
    scope: Scope, subject: Subject, role: str, value: object, dtype: type[DType]
) -> Output[Any]:
    with subject.blamed(f"`{role}`"):
        return _scalar(scope, as_output(scope, value, dtype), dtype)


def _scalar(scope: Scope, output: Output[Any], dtype: type[DType]) -> Output[Any]:
    if output.dtype is not dtype:
        raise OpsmithTypeError(f"expected {dtype.name}, not {output.dtype.name}")
    if (shape := known_shape(output)).rank:
        raise OpsmithValueError(f"expected a scalar, not shape {shape}")
    if shape.rank is None and scope.env.registry.knows("EnsureShape"):
        # Where TensorFlow runs a branch or loop as one op, it takes any tensor that
        # has elements for true, even `[False]`.
        name = scope.make_op_name("scalar")
        return build_op(scope, "EnsureShape", name, [output], {"shape": ()}).outputs[0]
    return output


def _first_state(values: Sequence[Output[Any]], shapes: _Shapes) -> Specs:
    state = tuple(map(spec_of, values))
    if shapes is None:
        return state
    if not isinstance(shapes, Sequence) or len(shapes) != len(state):
        raise OpsmithValueError(f"`shapes` must list {len(state)} shapes, one a value")
    given = tuple(
        TensorSpec(spec.dtype, shape, elements=spec.elements)
        for spec, shape in zip(state, shapes, strict=True)
    )
    for index, (spec, wider) in enumerate(zip(state, given, strict=True)):
        if not wider.shape.is_compatible_with(spec.shape):
            raise OpsmithValueError(
                f"value {index} has shape {spec.shape}, but `shapes` gives {wider.shape}"
            )
    return given


def _build_loop(
    scope: Scope,
    subject: Subject,
    cond: Callable[..., object],
    body: Callable[..., object],
    values: Sequence[Output[Any]],
    state: Specs,
) -> Operation:
    step, state = trace_loop(lambda s: Trace(body, s, scope, subject, "`body`"), state)
    test = Trace(cond, state, scope, subject, "`cond`")
    test.settle_as([Bool])
    with subject.blamed("the result of `cond`"):
        test.results[0] = _scalar(FixedScope(test.body.env), test.results[0], Bool)
    _add_counting(test, step)
    functions, captures, controls, is_stateful = finish_together(
        [test, step], backend_of(scope.env), subject.name, looping=step
    )
    attrs = {"cond": functions[0], "body": functions[1], LOWERING_ATTR: True}
    op_type = variant(scope, "While", is_stateful)
    counting = [as_output(scope, start, Int32) for start in _COUNTING.values()]
    inputs = [*counting, *values, *captures]
    results = (*[_COUNT] * len(counting), *state, *map(spec_of, captures))
    return build_caller(
        scope, op_type, subject.name, [inputs], attrs, controls, results
    )


def _add_counting(test: Trace, step: Trace) -> None:
    for trace in (test, step):
        trace.arguments[:0] = [trace.body.add_stand_in(n, _COUNT) for n in _COUNTING]
    turns, limit = step.arguments[:2]
    step.results[:0] = [AddV2.create(FixedScope(step.body.env), turns, 1).z, limit]


def _run_branch(
    scope: Scope, subject: Subject, branches: Mapping[str, _Branch[Any]], chosen: int
) -> Any:
    role, branch = list(branches.items())[chosen]
    values, layout = unpack(call(branch, ops_for(scope, scope), (), subject, role))
    with subject.blamed(f"the result of {role}"):
        outputs = [as_output(scope, value) for value in values]
    return layout.pack(outputs, None if outputs else _no_op(scope))


def _run_loop(
    scope: Scope,
    subject: Subject,
    cond: Callable[..., object],
    body: Callable[..., object],
    values: list[Output[Any]],
) -> list[Output[Any]]:
    ops, dtypes = ops_for(scope, scope), dtypes_of(values)
    hints = dict(enumerate(dtypes))
    while True:
        flag = call(cond, ops, values, subject, "`cond`")
        with subject.blamed("the result of `cond`"):
            if not _scalar(scope, as_output(scope, flag, Bool), Bool):
                return values
        returned, layout = unpack(call(body, ops, values, subject, "`body`"))
        with subject.blamed():
            check_ordered("`body`", layout)
            values = [as_output(scope, x, hints.get(i)) for i, x in enumerate(returned)]
            check_results("`body`", values, dtypes)


def _no_op(scope: Scope) -> Operation:
    return scope.op_builder("NoOp", "NoOp").build()
