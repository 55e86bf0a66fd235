"""Function calls, and branches: `If` and `Case`."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.bodies import Backward, Forward
from opsmith.autodiff.extending import extend_op
from opsmith.autodiff.registry import FUNCTION_CALL, rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.core.attrs import FunctionRef
from opsmith.core.bindings import Op
from opsmith.core.dtypes import DType, Resource, String, Variant
from opsmith.functions.calls import JIT_ATTR
from opsmith.functions.control_flow import build_branches
from opsmith.functions.function import Function
from opsmith.functions.inlining import inline
from opsmith.functions.results import Layout
from opsmith.functions.tracing import Subject
from opsmith.ops import Ops


def incoming(grads: Any) -> dict[int, Tensor]:
    """The gradients that there are, by output. A function may have just one output."""
    listed = grads if isinstance(grads, tuple) else (grads,)
    return {place: grad for place, grad in enumerate(listed) if grad is not None}


def zeros_for(ops: Ops, x: Tensor, dtype: type[DType]) -> Tensor:
    """No gradient at all for `x`, where a tensor of `dtype` is needed anyway."""
    if x.dtype is Resource:
        return ops.fill(ops.variable_shape(x), ops.constant(0, dtype))
    return ops.zeros_like(x)


@rule(o.PartitionedCall, o.StatefulPartitionedCall, FUNCTION_CALL)
def call(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op = wrapped.op
    is_by_name = op.type not in ("PartitionedCall", "StatefulPartitionedCall")
    if is_by_name:
        attrs = {name: op._attr(name) for name in op._schema.attrs}
        forward = Forward(op, FunctionRef(op.type, attrs))
    else:
        forward = Forward(op, op.get_attr("f"))
    seeds, given = incoming(grads), dict(enumerate(op.inputs))
    backward = _differentiate(forward, seeds, needed)
    if not backward.dtypes:
        return [None] * len(given)
    saved: Sequence[Tensor] = forward.to_save(backward, given)
    if saved:
        name = forward.finish(saved)
        saved = extend_op(
            op,
            {} if is_by_name else {"f": FunctionRef(name)},
            [each.dtype for each in saved],
            op_type=name if is_by_name else None,
            drops_jit=JIT_ATTR not in forward.attrs,
        )
    function: Function = Function(backward.definition, Layout("tuple"))
    results = function(
        ops, *seeds.values(), *forward.supply(ops, backward, given, saved)
    )
    found = dict(zip(backward.dtypes, results, strict=True))
    return [found.get(place) for place in given]


@rule(o.If, o.StatelessIf, o.Case, o.StatelessCase)
def branch(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op = wrapped.op
    kind, attr_names = op.type.removeprefix("Stateless"), ("then_branch", "else_branch")
    references = (
        op.get_attr("branches") if kind == "Case" else map(op.get_attr, attr_names)
    )
    forwards = [Forward(op, reference) for reference in references]
    seeds, given = incoming(grads), dict(enumerate(op.inputs[1:]))
    backwards = [_differentiate(forward, seeds, needed[1:]) for forward in forwards]
    dtypes = {
        place: d for backward in backwards for place, d in backward.dtypes.items()
    }
    if not dtypes:
        return [None] * len(op.inputs)

    # Every branch must give every saved value, so each fills in for the others.
    groups = [f.to_save(b, given) for f, b in zip(forwards, backwards, strict=True)]
    outputs: Sequence[Tensor] = []
    if any(groups):
        new = [
            FunctionRef(
                forward.finish(
                    x if group is own else _filler(Ops(forward.scope), x.dtype)
                    for group in groups
                    for x in group
                )
            )
            for forward, own in zip(forwards, groups, strict=True)
        ]
        attrs = (
            {"branches": new}
            if kind == "Case"
            else dict(zip(attr_names, new, strict=True))
        )
        outputs = extend_op(op, attrs, [x.dtype for group in groups for x in group])
    saved = iter(outputs)

    def reverse(number: int) -> Callable[[Ops], tuple[Tensor, ...]]:
        forward, backward = forwards[number], backwards[number]
        own = [next(saved) for _ in groups[number]]

        def branch_grad(ops: Ops) -> tuple[Tensor, ...]:
            inputs = [*seeds.values(), *forward.supply(ops, backward, given, own)]
            results = inline(ops, backward.definition, inputs).outputs
            found = dict(zip(backward.dtypes, results, strict=True))
            return tuple(
                found[place] if place in found else zeros_for(ops, given[place], dtype)
                for place, dtype in dtypes.items()
            )

        return branch_grad

    branches = {f"branch {number}": reverse(number) for number in range(len(forwards))}
    subject = Subject(kind, ops.make_op_name(kind))
    results = build_branches(ops, subject, kind, op.inputs[0], branches)
    found = dict(zip(dtypes, results, strict=True))
    return [None, *map(found.get, given)]


def _differentiate(
    forward: Forward, seeds: Mapping[int, Tensor], needed: Sequence[bool]
) -> Backward:
    wanted = [place for place, is_needed in enumerate(needed) if is_needed]
    return forward.differentiate({i: grad.dtype for i, grad in seeds.items()}, wanted)


def _filler(ops: Ops, dtype: type[DType]) -> Tensor:
    if dtype is Resource:
        refuse("for a resource that a branch chooses or makes")
    if dtype is Variant:
        return ops.optional_none()
    return ops.constant(b"" if dtype is String else 0, dtype)
