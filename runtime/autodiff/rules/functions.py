"""Function calls, and branches: `If` and `Case`."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, TypeAlias

from opsmith import ops as o
from opsmith.autodiff.bodies import AtHand, Backward, Forward, definition_for, stored
from opsmith.autodiff.extra_outputs import extend_op
from opsmith.autodiff.registry import FUNCTION_CALL, rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.autodiff.shared_work import once
from opsmith.core.bindings import Op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, attr_of, schema_of
from opsmith.datasets.specs import dtypes_of
from opsmith.functions.branching import build_branches
from opsmith.functions.calls import call_definition
from opsmith.functions.inlining import inline
from opsmith.functions.signatures import bind_attrs
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.known_values import without_inference
from opsmith.graphs.walking import consumers
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.protos.op_kinds import CALLS
from opsmith.values.attrs import FunctionRef
from opsmith.values.dtypes import DType, Resource, String, Variant

_IF_BRANCHES = ("then_branch", "else_branch")

_Slot: TypeAlias = tuple[type[DType], int]
"""A result that saves a value: its dtype, and its place among those of that dtype."""


def incoming(grads: Any) -> dict[int, Tensor]:
    """The gradients that are not None, by output. `grads` is no tuple for one output."""
    listed = grads if isinstance(grads, tuple) else (grads,)
    return {place: grad for place, grad in enumerate(listed) if grad is not None}


def zeros_for(ops: Ops, x: Tensor, dtype: type[DType]) -> Tensor:
    """A zero gradient for `x`. If that is a handle, `dtype` is its variable's."""
    if x.dtype is Resource:
        return ops.fill(ops.variable_shape(x), ops.constant(0, dtype))
    return ops.zeros_like(x)


@rule(o.PartitionedCall, o.StatefulPartitionedCall, FUNCTION_CALL)
@without_inference()
def call(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op, seeds = wrapped.op, incoming(grads)
    is_by_name = op.type not in CALLS
    if is_by_name:
        attrs = {name: attr_of(op, name) for name in schema_of(op).attrs}
        reference = FunctionRef(op.type, attrs)
    else:
        reference = op.get_attr("f")

    # The gradient of a variable that the function only gathers from stays sparse.
    variables = tuple(
        place
        for place, x in enumerate(op.inputs)
        if x.dtype is Resource or x.op.type == "ReadVariableOp"
    )

    def derive() -> tuple[Forward, Backward]:
        forward = Forward(op, reference)
        return forward, _differentiate(forward, seeds, needed, variables)

    # Calls of the same function share one backward function.
    bound = bind_attrs(
        definition_for(op, reference.name).schema, reference.attrs
    ).encoded
    key = reference.name, bound, needed, variables, *seeds, *dtypes_of(seeds.values())
    forward, backward = once(key, derive)
    if not backward.dtypes:
        return [None] * len(op.inputs)
    nodes = (x for each in backward.definition.closure() for x in each.proto.node_def)
    if once(("arrays", key), lambda: any(x.op == "TensorArrayGradV3" for x in nodes)):
        refuse(
            "through a TensorArray in a call, since each call keeps its own arrays; "
            "take the gradient inside the function, or use a TensorList"
        )
    at_hand = forward.at_hand(op.inputs, op.outputs)
    if missing := backward.missing(at_hand):
        new = stored(op.env, once(forward, lambda: forward.finish(missing)))
        saved = extend_op(
            op,
            {} if is_by_name else {"f": new},
            dtypes_of(missing),
            op_type=new.name if is_by_name else None,
            drops_jit=JIT_ATTR not in forward.attrs,
        )
        at_hand |= zip(missing, saved, strict=True)
    inputs = [*seeds.values(), *backward.supply(ops, at_hand)]
    results = call_definition(ops, backward.definition, inputs)
    return forward.call_gradients(ops, backward, results)


@rule(o.If, o.StatelessIf, o.Case, o.StatelessCase)
@without_inference()
def branch(ops: Ops, wrapped: Op, grads: Any, *, needed: Sequence[bool]) -> Gradients:
    op, seeds = wrapped.op, incoming(grads)
    selector, *inputs = op.inputs
    forwards = [Forward(op, reference) for reference in _branches_of(op)]
    backwards = [_differentiate(forward, seeds, needed[1:]) for forward in forwards]
    dtypes = {i: dtype for each in backwards for i, dtype in each.dtypes.items()}
    if not dtypes:
        return [None] * len(op.inputs)

    def reverse(backward: Backward, at_hand: AtHand, ops: Ops) -> tuple[Tensor, ...]:
        given = [*seeds.values(), *backward.supply(ops, at_hand)]
        results = inline(ops, backward.definition, given).outputs
        found = dict(zip(backward.dtypes, results, strict=True))
        return tuple(
            found[place] if place in found else zeros_for(ops, inputs[place], dtype)
            for place, dtype in dtypes.items()
        )

    branches = {
        f"branch {number}": partial(reverse, backwards[number], at_hand)
        for number, at_hand in enumerate(_save_in_branches(op, forwards, backwards))
    }
    kind = op.type.removeprefix("Stateless")
    subject = Subject(kind, ops.make_op_name(kind))
    results = build_branches(ops, subject, kind, selector, branches)
    return [None, *forwards[0].gradients(ops, dict(zip(dtypes, results, strict=True)))]


def _branches_of(op: Operation) -> list[FunctionRef]:
    if op.type.endswith("If"):
        return list(map(op.get_attr, _IF_BRANCHES))
    return list(op.get_attr("branches"))


def _save_in_branches(
    op: Operation, forwards: Sequence[Forward], backwards: Sequence[Backward]
) -> list[AtHand]:
    """All branches need the same results, so each fills those that it has no use for.

    Only one branch runs, so they can all save values of one dtype in the same results.
    """
    at_hand = [forward.at_hand(op.inputs[1:], op.outputs) for forward in forwards]
    wanted = [_by_slot(x) for x in map(Backward.missing, backwards, at_hand)]
    slots = list(dict.fromkeys(slot for each in wanted for slot in each))
    if not slots:
        return at_hand
    dtypes = [dtype for dtype, _ in slots]
    if Resource in dtypes:
        refuse("for a resource that a branch chooses or makes")

    def saving(forward: Forward, own: Mapping[_Slot, Output[Any]]) -> FunctionRef:
        ops = Ops(forward.scope)
        results = [own[x] if x in own else _filler(ops, x[0]) for x in slots]
        return stored(op.env, forward.finish(results))

    new = list(map(saving, forwards, wanted))
    attrs: Mapping[str, object] = {"branches": new}
    if op.type.endswith("If"):
        attrs = dict(zip(_IF_BRANCHES, new, strict=True))
    saved = dict(zip(slots, extend_op(op, attrs, dtypes), strict=True))
    return [
        each | {x: saved[slot] for slot, x in own.items()}
        for each, own in zip(at_hand, wanted, strict=True)
    ]


def _by_slot(tensors: Sequence[Output[Any]]) -> dict[_Slot, Output[Any]]:
    groups = consumers(tensors, lambda x: [x.dtype.name]).values()
    return {(x.dtype, number): x for each in groups for number, x in enumerate(each)}


def _differentiate(
    forward: Forward,
    seeds: Mapping[int, Tensor],
    needed: Sequence[bool],
    may_be_sparse: Sequence[int] = (),
) -> Backward:
    wanted = [place for place, is_needed in enumerate(needed) if is_needed]
    dtypes = {place: grad.dtype for place, grad in seeds.items()}
    return forward.differentiate(dtypes, wanted, may_be_sparse=may_be_sparse)


def _filler(ops: Ops, dtype: type[DType]) -> Tensor:
    if dtype is Variant:
        return ops.optional_none()
    return ops.constant(b"" if dtype is String else 0, dtype)
