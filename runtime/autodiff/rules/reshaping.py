"""Ops that rearrange or repeat elements. Each gradient undoes the arrangement."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    adjoints,
    cast,
    flatten,
    or_zeros,
    reshape_like,
    same_op,
    shape_of,
    sum_all,
    sum_like,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32


@rule(o.Reshape, o.ExpandDims, o.Squeeze)
def reshape(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return reshape_like(ops, grad, x)


@rule(o.Transpose, o.ConjugateTranspose)
def transpose(ops: Ops, op: Op, grad: Tensor, x: Tensor, perm: Tensor) -> Gradients:
    back = ops.invert_permutation(cast(ops, perm, Int32) % ops.size(perm))
    return same_op(ops, op, grad, back)


@rule(o.BroadcastTo)
def broadcast_to(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return sum_like(ops, grad, x)


@rule(o.Fill)
def fill(ops: Ops, op: Op, grad: Tensor, dims: Tensor, value: Tensor) -> Gradients:
    return None, reshape_like(ops, sum_all(ops, grad), value)


@rule(o.Tile)
def tile(ops: Ops, op: Op, grad: Tensor, x: Tensor, multiples: Tensor) -> Gradients:
    # Each axis is split in two: the number of the copy, and the position within it.
    pairs = ops.pack([cast(ops, multiples, Int32), shape_of(ops, x)], axis=1)
    copies = ops.range(0, ops.size(pairs), 2)
    return ops.sum(ops.reshape(grad, flatten(ops, pairs)), copies)


@rule(o.Pack)
def pack(
    ops: Ops, op: Op, grad: Tensor, values: Sequence[Tensor], *, axis: int
) -> Gradients:
    return ops.unpack(grad, len(values), axis=axis)


@rule(o.Unpack)
def unpack(ops: Ops, op: Op, grads: Grads, *, axis: int) -> Gradients:
    return ops.pack(or_zeros(ops, grads, op.op.outputs), axis=axis)


@rule(o.ConcatV2)
def concat_v2(
    ops: Ops, op: Op, grad: Tensor, values: Sequence[Tensor], axis: Tensor
) -> Sequence[Tensor]:
    axis = ops.reshape(cast(ops, axis, Int32), ops.constant([], Int32))
    sizes = ops.pack(ops.shape_n(values), axis=1)[axis]
    return ops.split_v(grad, sizes, axis, len(values))


@rule(o.Concat)
def concat(
    ops: Ops, op: Op, grad: Tensor, axis: Tensor, values: Sequence[Tensor]
) -> Gradients:
    return None, *concat_v2(ops, op, grad, values, axis)


@rule(o.Split, o.SplitV)
def split(ops: Ops, op: Op, grads: Grads) -> Gradients:
    (axis,) = op.op.input_list("split_dim")
    parts = or_zeros(ops, grads, op.op.outputs)
    dx = ops.concat_v2(parts, axis) if len(parts) > 1 else parts[0]
    return (None, dx) if isinstance(op, o.Split) else dx


@rule(o.Roll)
def roll(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, shift: Tensor, axis: Tensor
) -> Gradients:
    return ops.roll(grad, -shift, axis)


adjoints(o.Reverse)
adjoints(o.ReverseV2)
adjoints(o.ReverseSequence)
adjoints(o.SpaceToDepth, o.DepthToSpace)
adjoints(o.SpaceToBatch, o.BatchToSpace)
adjoints(o.SpaceToBatchND, o.BatchToSpaceND)
