"""Gradients that are zero but for some rows, as those of a gather are.

Such a gradient is an ordinary dense tensor to its users. An optimizer asks for the rows
behind it, and the dense tensor is then never computed: a graph runs only what is needed,
and eagerly it is deferred.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import form_of
from opsmith.core.scope import Scope, plain
from opsmith.graphs.backend import backend_of
from opsmith.graphs.walking import walk
from opsmith.ops import Ops
from opsmith.protos.op_kinds import ROWS_ATTR, SHAPES_ATTR
from opsmith.values.dtypes import Int64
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
    op_type = "UnsortedSegmentSum"
    attrs: dict[str, object] = {}

    def build(scope: Scope) -> Output[Any]:
        name = scope.make_op_name(op_type)
        return build_op(scope, op_type, name, rows, attrs).outputs[0]

    if not backend_of(scope.env).is_eager:
        attrs[ROWS_ATTR] = True
        if shape.rank is not None:
            attrs[SHAPES_ATTR] = [shape]
        return build(scope)
    row_shape = tuple(rows.values.shape)[len(rows.ids.shape) :]
    shape = Shape([int(rows.length.numpy()), *row_shape])
    return _deferred(scope, op_type, shape, build, [rows])


def add_up(ops: Ops, terms: Sequence[Output[Any]]) -> Output[Any]:
    """The sum of gradients. It has rows if they all do."""
    if backend_of(ops.env).is_eager and all(map(rows_of, terms)):
        terms = list(terms)
        parts = [part for term in terms for part in rows_of(term)]
        return _deferred(
            ops, "AddN", terms[0].shape, lambda s: Ops(s).add_n(terms).sum, parts
        )
    return ops.add_n(terms).sum


def _deferred(
    scope: Scope,
    op_type: str,
    shape: Shape,
    build: Callable[[Scope], Output[Any]],
    parts: list[Rows],
) -> Output[Any]:
    # Importing the engine loads TensorFlow, which the gradients of a graph do not need.
    from opsmith.engine.deferred import DeferredOperation

    name, dtype, scope = (
        scope.make_op_name(op_type),
        parts[0].values.dtype,
        plain(scope),
    )
    # An init scope stays eager even if the value is first used in a traced function.
    op = DeferredOperation(
        scope, name, dtype, shape, lambda: build(scope.with_init_scope()), parts
    )
    if backend_of(scope.env).is_recording():  # A tape must see it being computed.
        op.force()
    return op.outputs[0]


def rows_of(gradient: object) -> list[Rows]:
    """The parts that a gradient is the sum of, or none if it is dense."""
    if not isinstance(gradient, Operand) or is_lazy(gradient):
        return []
    op = output_of(gradient).op
    if backend_of(op.env).is_eager:
        return getattr(op, "note", [])
    ops = walk([op], lambda x: [y.op for y in x.inputs] if x.type == "AddN" else [])
    sums = [x for x in ops if x.type == "AddN" and x.inputs]
    terms = [y.op for x in sums for y in x.inputs] or [op]
    leaves = [x for x in terms if x.type != "AddN" or not x.inputs]
    # A sum that is used twice would be counted once, so it is left dense.
    is_tree = len(terms) - len(leaves) == max(len(sums) - 1, 0)
    # A user's own UnsortedSegmentSum has no mark. Its ids may be negative.
    if is_tree and all(ROWS_ATTR in form_of(x).attrs for x in leaves):
        return [Rows(*leaf.inputs) for leaf in leaves]
    return []


def joined(scope: Scope, parts: Sequence[Rows]) -> Rows:
    """The parts as one, whose ids are a vector."""
    ops = Ops(scope)
    is_mixed = len({part.ids.dtype for part in parts}) > 1
    all_values: list[Operand[Any]] = []
    all_ids: list[Operand[Any]] = []
    for values, ids, _ in parts:
        row_shape = ops.shape(values)[ops.rank(ids) :]
        shape = ops.concat_v2([ops.size(ids)[None], row_shape], 0)
        all_values.append(ops.reshape(values, shape))
        all_ids.append(ops.reshape(ops.cast(ids, Int64) if is_mixed else ids, [-1]))
    if len(parts) == 1:
        return Rows(all_values[0], all_ids[0], parts[0].length)
    return Rows(
        ops.concat_v2(all_values, 0), ops.concat_v2(all_ids, 0), parts[0].length
    )


def distinct(scope: Scope, parts: Sequence[Rows]) -> Rows:
    """The parts as one, whose ids are a vector without repeats."""
    ops, (values, ids, length) = Ops(scope), joined(scope, parts)
    unique, places = ops.unique(ids)
    totals = ops.unsorted_segment_sum(values, places, ops.size(unique))
    return Rows(totals, unique, length)
