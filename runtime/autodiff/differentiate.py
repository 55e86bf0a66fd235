"""`gradients`, and the checks of its arguments, which a tape shares."""

# A NamedTuple is also a sequence. The first overload that matches is right.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias, TypeVar, overload

from opsmith.autodiff.backprop import run_steps
from opsmith.autodiff.paths import (
    Producer,
    graph_producer,
    is_differentiable,
    steps_between,
)
from opsmith.autodiff.shared_work import PATH, once, shared_work
from opsmith.core.environment import Environment
from opsmith.core.forms import settle_form
from opsmith.core.operands import D, Operand, OperandLike, Output, output_of, read
from opsmith.core.operation import Operation
from opsmith.core.operators import traced_body
from opsmith.core.scope import Scope, innermost
from opsmith.datasets.packing import is_operand, is_tensor
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.functions.results import AnyNested
from opsmith.graphs.backend import backend_of
from opsmith.locations import format_location, user_location
from opsmith.ops import Ops
from opsmith.state.reference_variable import ReferenceVariable
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import DType, kind_of
from opsmith.values.structures import (
    LEAF,
    AnyRecord,
    Container,
    Mismatch,
    Structure,
    is_container,
    take_apart,
)
from opsmith.wording import expect

Operands: TypeAlias = Operand[Any] | Sequence[Operand[Any]]
Targets: TypeAlias = Operand[Any] | Sequence[Any] | Container
Seeds: TypeAlias = (
    OperandLike[Any] | Sequence[OperandLike[Any] | None] | Container | None
)
K = TypeVar("K")


@overload
def gradients(
    scope: Scope, ys: Targets, xs: AnyRecord, grad_ys: Seeds = None
) -> AnyRecord: ...
@overload
def gradients(
    scope: Scope,
    ys: Targets,
    xs: Operand[D] | Sequence[Operand[D]],
    grad_ys: Seeds = None,
) -> list[Output[D] | None]: ...
@overload
def gradients(
    scope: Scope, ys: Targets, xs: Operands, grad_ys: Seeds = None
) -> list[Output[Any] | None]: ...
@overload
def gradients(
    scope: Scope, ys: Targets, xs: Mapping[K, Operand[D]], grad_ys: Seeds = None
) -> dict[K, Output[D] | None]: ...
@overload
def gradients(
    scope: Scope, ys: Targets, xs: AnyNested, grad_ys: Seeds = None
) -> AnyNested: ...
def gradients(scope: Scope, ys: Targets, xs: Targets, grad_ys: Seeds = None) -> Any:
    """Builds the gradient of the sum of `ys` with respect to each of `xs`.

    An operand or a flat sequence of `xs` gives a list, and any other structure gives
    its like. An x that no y depends on smoothly gets None. `grad_ys` weighs each y, and
    defaults to ones. If this raises, it has added nothing.
    """
    expect(scope, Scope, "gradients takes a scope first")
    scope = innermost(scope)
    if backend_of(scope.env).graph is None:
        raise OpsmithValueError(
            "eager execution keeps no graph to differentiate; use a GradientTape"
        )
    producer = _through_captures() if traced_body.get() else graph_producer
    (y_list, y_structure), (x_list, x_structure) = operands_in(ys, "ys"), operands_in(
        xs, "xs"
    )
    weights = one_per_y(y_structure, grad_ys)
    return like_xs(x_structure, differentiate(scope, y_list, x_list, weights, producer))


def differentiate(
    scope: Scope,
    y_list: Sequence[Operand[Any]],
    x_list: Sequence[Operand[Any]],
    weights: Sequence[object],
    producer: Producer,
) -> list[Output[Any] | None]:
    for operand in (*y_list, *x_list):
        home = operand.op.env
        if not backend_of(scope.env).can_use(home):
            raise refusal(f"{operand.op.name!r} belongs to {home!r}, not {scope.env!r}")
    with _all_or_nothing(scope.env), shared_work():
        ops = Ops(scope).with_name_as_sub_scope("gradients")
        targets = [read(y, ops) for y in y_list]
        sources = [gathering_point(x) for x in x_list]
        steps = steps_between(sources, targets, producer)
        once(PATH, lambda: (steps, producer))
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


def operands_in(values: object, argument: str) -> tuple[list[Operand[Any]], Structure]:
    if isinstance(values, Sequence) and not is_container(values):
        values = list(values)
    operands, structure = take_apart(values, is_operand)
    for index, operand in enumerate(operands):
        if not isinstance(operand, Operand):
            place = (
                "" if structure.is_plain else f" in {structure.paths(argument)[index]}"
            )
            raise refusal(
                f"{argument} takes operands or variables, not {operand!r:.60}{place}",
                OpsmithTypeError,
            )
    return operands, structure


def like_xs(structure: Structure, grads: list[Output[Any] | None]) -> Any:
    return grads if structure.is_plain else structure.pack(grads)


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


def one_per_y(ys: Structure, grad_ys: Any) -> Sequence[Any]:
    if grad_ys is None:
        return [None] * ys.size
    if not (ys.is_plain or (ys.is_positional and not _has_only_names(grad_ys))):
        try:
            return ys.leaves_in(grad_ys, lambda x: x is None or is_tensor(x))
        except Mismatch as error:
            raise refusal(
                f"grad_ys{error.path} is {error.found}, but ys{error.path} is {error.wanted}"
            ) from None
    is_list = isinstance(grad_ys, list | tuple)
    if ys is LEAF:
        # For a single y, a list of numbers is one weight and not a list of weights.
        is_list = is_list and any(g is None or isinstance(g, Operand) for g in grad_ys)
    weights = grad_ys if is_list else [grad_ys]
    if len(weights) != ys.size:
        raise refusal(f"grad_ys has {len(weights)} items, but ys has {ys.size}")
    return weights


def _has_only_names(value: object) -> bool:
    return is_container(value) and not isinstance(value, list | tuple)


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
