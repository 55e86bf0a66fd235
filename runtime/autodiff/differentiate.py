"""`gradients`, and the checks of its arguments, which a tape shares."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, overload

from opsmith.autodiff.backprop import run_steps
from opsmith.autodiff.paths import (
    Producer,
    graph_producer,
    is_differentiable,
    steps_between,
)
from opsmith.autodiff.shared_work import shared_work
from opsmith.core.environment import Environment
from opsmith.core.forms import settle_form
from opsmith.core.operands import D, Operand, OperandLike, Output, output_of, read
from opsmith.core.operation import Operation
from opsmith.core.operators import traced_body
from opsmith.core.scope import Scope, innermost
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.locations import format_location, user_location
from opsmith.ops import Ops
from opsmith.state.reference_variable import ReferenceVariable
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import DType, kind_of
from opsmith.wording import expect

Operands: TypeAlias = Operand[Any] | Sequence[Operand[Any]]
Seeds: TypeAlias = OperandLike[Any] | Sequence[OperandLike[Any] | None] | None


@overload
def gradients(
    scope: Scope,
    ys: Operands,
    xs: Operand[D] | Sequence[Operand[D]],
    grad_ys: Seeds = None,
) -> list[Output[D] | None]: ...
@overload
def gradients(
    scope: Scope, ys: Operands, xs: Operands, grad_ys: Seeds = None
) -> list[Output[Any] | None]: ...
def gradients(
    scope: Scope, ys: Operands, xs: Operands, grad_ys: Seeds = None
) -> list[Output[Any] | None]:
    """Builds the gradient of the sum of `ys` with respect to each of `xs`.

    An x that no y depends on smoothly gets None. `grad_ys` weighs each y, and defaults
    to ones. If this raises, it has added nothing.
    """
    expect(scope, Scope, "gradients takes a scope first")
    scope = innermost(scope)
    if backend_of(scope.env).graph is None:
        raise OpsmithValueError(
            "eager execution keeps no graph to differentiate; use a GradientTape"
        )
    producer = _through_captures() if traced_body.get() else graph_producer
    return differentiate(scope, ys, xs, grad_ys, producer)


def differentiate(
    scope: Scope, ys: Operands, xs: Operands, grad_ys: Seeds, producer: Producer
) -> list[Output[Any] | None]:
    y_list, x_list = as_operands(ys, "ys"), as_operands(xs, "xs")
    weights = _one_per_y(ys, y_list, grad_ys)
    for operand in (*y_list, *x_list):
        home = operand.op.env
        if not backend_of(scope.env).can_use(home):
            raise refusal(f"{operand.op.name!r} belongs to {home!r}, not {scope.env!r}")
    with _all_or_nothing(scope.env), shared_work():
        ops = Ops(scope).with_name_as_sub_scope("gradients")
        targets = [read(y, ops) for y in y_list]
        sources = [gathering_point(x) for x in x_list]
        steps = steps_between(sources, targets, producer)
        reached = {*sources, *(out for step in steps for out in step.op.outputs)}
        seeds = [
            (target, _seed(ops, target, weight))
            for target, weight in zip(targets, weights, strict=True)
            if target in reached and is_differentiable(target)
        ]
        return run_steps(ops, steps, seeds, sources)


@contextlib.contextmanager
def _all_or_nothing(env: Environment) -> Iterator[None]:
    """Rolls back the graphs around a function too, since its gradient may edit them."""
    with contextlib.ExitStack() as stack:
        for graph in filter(None, (x.graph for x in backend_of(env).enclosing())):
            stack.enter_context(graph.transaction())
            # Shapes are checked once at the end. Otherwise each edited call would make
            # TensorFlow check all the ops after it again.
            stack.enter_context(graph.checking_at_the_end())
        yield


def as_operands(values: object, argument: str) -> list[Operand[Any]]:
    operands: list[Any] = list(values) if isinstance(values, Sequence) else [values]
    for operand in operands:
        if not isinstance(operand, Operand):
            raise refusal(
                f"{argument} takes operands or variables, not {operand!r:.60}",
                OpsmithTypeError,
            )
    return operands


def gathering_point(x: Operand[Any]) -> Output[Any]:
    """The tensor whose gradient is that of `x`: for a variable, the one its reads take."""
    if isinstance(x, ResourceVariable):
        return x.handle
    return x.op.outputs[0] if isinstance(x, ReferenceVariable) else output_of(x)


def _through_captures() -> Producer:
    """Treats each tensor that a function captures as an Identity of the outer one."""

    @functools.cache
    def producer(tensor: Output[Any]) -> Operation:
        op, env = tensor.op, tensor.op.env
        outer = backend_of(env).captured.get(tensor)
        if outer is None:
            return op
        form = settle_form(env.registry["Identity"], [outer.dtype], [])
        link = Operation(env, (form, op.name, (outer,), (), "", b"", None, None), -1)
        link.outputs = op.outputs
        return link

    return producer


def _one_per_y(ys: Operands, y_list: Sequence[object], grad_ys: Any) -> Sequence[Any]:
    if grad_ys is None:
        return [None] * len(y_list)
    is_list = isinstance(grad_ys, list | tuple)
    if isinstance(ys, Operand):
        # For a single y, a list of numbers is one weight and not a list of weights.
        is_list = is_list and any(g is None or isinstance(g, Operand) for g in grad_ys)
    weights = grad_ys if is_list else [grad_ys]
    if len(weights) != len(y_list):
        raise refusal(f"grad_ys has {len(weights)} items, but ys has {len(y_list)}")
    return weights


def _seed(ops: Ops, y: Output[Any], weight: Any) -> Output[Any]:
    dtype: type[DType] = y.dtype
    if weight is None:
        if kind_of(dtype) not in ("float", "placeholder"):
            raise refusal(
                f"{y.name!r} is {dtype.name}, so it needs an item in grad_ys",
                OpsmithTypeError,
            )
        return ops.ones_like(y).y
    if not isinstance(weight, Operand):
        weight = ops.constant(weight, dtype)
    grad: Output[Any] = read(weight, ops)
    if kind_of(dtype) == "handle":
        return grad
    if grad.dtype is not dtype:
        raise refusal(
            f"grad_ys gives {grad.dtype.name} for {y.name!r}, which is {dtype.name}",
            OpsmithTypeError,
        )
    # Rules assume that a gradient has the same shape as its tensor.
    return ops.broadcast_to(grad, ops.shape(y)).output


def refusal(message: str, kind: type[OpsmithError] = OpsmithValueError) -> Exception:
    place = format_location(user_location())
    return kind(f"{place}: {message}" if place else message)
