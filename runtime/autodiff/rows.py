"""Gradients that are zero but for some rows, as those of a gather are.

Such a gradient is an ordinary dense tensor to its users. An optimizer asks for the rows
behind it, and the dense tensor is then never computed: a graph runs only what is needed,
and eagerly it is deferred.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope, altered, plain
from opsmith.graphs.backend import backend_of
from opsmith.graphs.known_values import known_shape, stated_shape
from opsmith.graphs.row_marks import spreading_ops
from opsmith.ops import Ops
from opsmith.protos.op_kinds import ROWS_ATTR, SHAPES_ATTR
from opsmith.values.dtypes import Int64, Resource
from opsmith.values.shapes import UNKNOWN_RANK, Shape


class Rows(NamedTuple):
    """The tensor with `length` rows in which each value is added to the row of its id."""

    values: Operand[Any]
    ids: Operand[Any]
    """They may have any shape, and may repeat."""
    length: Operand[Any]


def spread(scope: Scope, rows: Rows, shape: Shape = UNKNOWN_RANK) -> Output[Any]:
    """The dense tensor, from which `rows_of` gets the rows back.

    `shape` is what is known of its shape, where inference would not find that.
    """
    op_type, backend = "UnsortedSegmentSum", backend_of(scope.env)
    if backend.is_eager:
        row_shape = tuple(rows.values.shape)[len(rows.ids.shape) :]
        shape = Shape([int(rows.length.numpy()), *row_shape])
        return _deferred(
            scope, op_type, shape, lambda s: Ops(s).unsorted_segment_sum(*rows), [rows]
        )
    if not backend.is_function:
        # A run that feeds the dense tensor also feeds these, which nothing else has.
        values, ids = _marked(scope, "IdentityN", [[rows.values, rows.ids]]).outputs
        rows = Rows(values, ids, rows.length)
    return _marked(scope, op_type, rows, shape).outputs[0]


def add_up(ops: Ops, tensor: Output[Any], terms: Sequence[Output[Any]]) -> Output[Any]:
    """The sum of the gradients for a tensor. It has rows if they all do."""
    terms, found = list(terms), list(map(rows_of, terms))
    # If sums of sums kept their parts, a deep network could double them at each layer.
    is_nested = tensor.dtype is not Resource and any(len(x) > 1 for x in found)
    if is_nested or not all(found):
        return ops.add_n(terms).sum
    if backend_of(ops.env).is_eager:
        parts = [part for each in found for part in each]
        return _deferred(
            ops, "AddN", terms[0].shape, lambda s: Ops(s).add_n(terms), parts
        )
    # A term may also be another tensor's gradient, which a feed of this sum must spare.
    copies = [
        spread(
            altered(ops, device=op.device),
            Rows(*op.inputs),
            stated_shape(op.outputs[0]),
        )
        for term in terms
        for op in spreading_ops(term)
    ]
    return _marked(ops, "AddN", [copies]).outputs[0]


def _marked(
    scope: Scope, op_type: str, inputs: Sequence[Any], shape: Shape = UNKNOWN_RANK
) -> Operation:
    attrs: dict[str, object] = {ROWS_ATTR: True}
    if shape.rank is not None:
        attrs[SHAPES_ATTR] = [shape]
    return build_op(scope, op_type, scope.make_op_name(op_type), inputs, attrs)


def _deferred(
    scope: Scope,
    op_type: str,
    shape: Shape,
    build: Callable[[Scope], Operand[Any]],
    parts: list[Rows],
) -> Output[Any]:
    # Importing the engine loads TensorFlow, which the gradients of a graph do not need.
    from opsmith.engine.deferred import DeferredOperation

    def compute() -> Output[Any]:
        # An init scope stays eager even if the value is first used in a traced function.
        return output_of(build(plain(scope).with_init_scope()))

    name, dtype = scope.make_op_name(op_type), parts[0].values.dtype
    op = DeferredOperation(plain(scope), name, dtype, shape, compute, parts)
    if backend_of(scope.env).is_recording():  # A tape must see it being computed.
        op.force()
    return op.outputs[0]


def rows_of(gradient: object) -> list[Rows]:
    """The parts that a gradient is the sum of, or none if it is dense."""
    if not isinstance(gradient, Operand) or is_lazy(gradient):
        return []
    output = output_of(gradient)
    if backend_of(output.op.env).is_eager:
        return getattr(output.op, "note", [])
    return [Rows(*op.inputs) for op in spreading_ops(output)]


def joined(scope: Scope, parts: Sequence[Rows]) -> Rows:
    """The parts as one."""
    if len(parts) == 1:
        return parts[0]
    ops = Ops(scope)
    is_mixed = len({part.ids.dtype for part in parts}) > 1
    all_values: list[Operand[Any]] = []
    all_ids: list[Operand[Any]] = []
    for values, ids, _ in parts:
        row_shape = ops.shape(values)[ops.rank(ids) :]
        shape = ops.concat_v2([ops.size(ids)[None], row_shape], 0)
        all_values.append(ops.reshape(values, shape))
        all_ids.append(ops.reshape(ops.cast(ids, Int64) if is_mixed else ids, [-1]))
    return Rows(
        ops.concat_v2(all_values, 0), ops.concat_v2(all_ids, 0), parts[0].length
    )


def distinct(scope: Scope, parts: Sequence[Rows]) -> Rows:
    """The parts as one, whose ids are a vector without repeats."""
    ops = Ops(scope)
    values, ids, length = joined(scope, parts)
    is_flat = known_shape(ids).rank == 1
    unique, places = ops.unique(ids if is_flat else ops.reshape(ids, [-1]))
    if backend_of(scope.env).is_function:
        # XLA pads a vector whose length varies, and its Unique counts the padding too.
        is_real = ops.range(0, ops.size(places), 1) < ops.size(ids)
        places = ops.select_v2(is_real, places, -1).output
        is_used = ops.range(0, ops.size(unique), 1) <= ops.max(places, 0)
        unique = ops.gather_nd(unique, ops.where(is_used)).output
    if not is_flat:
        places = ops.reshape(places, ops.shape(ids)).output
    totals = ops.unsorted_segment_sum(values, places, ops.size(unique))
    return Rows(totals, unique, length)
