"""Ops that rearrange or repeat elements. Each gradient undoes the arrangement."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    cast,
    flatten,
    or_zeros,
    reshape_like,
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
    if isinstance(op, o.Transpose):
        return ops.transpose(grad, back)
    return ops.conjugate_transpose(grad, back)


@rule(o.BroadcastTo)
def broadcast_to(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return sum_like(ops, grad, x)


@rule(o.Fill)
def fill(ops: Ops, op: Op, grad: Tensor, dims: Tensor, value: Tensor) -> Gradients:
    return None, reshape_like(ops, sum_all(ops, grad), value)


@rule(o.Tile)
def tile(ops: Ops, op: Op, grad: Tensor, x: Tensor, multiples: Tensor) -> Gradients:
    # Each axis splits in two: which copy, and where in it.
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


def _joined(ops: Ops, op: Op, grads: Grads, axis: Tensor) -> Tensor:
    parts = or_zeros(ops, grads, op.op.outputs)
    return ops.concat_v2(parts, axis) if len(parts) > 1 else parts[0]


@rule(o.Split)
def split(ops: Ops, op: Op, grads: Grads, axis: Tensor) -> Gradients:
    return None, _joined(ops, op, grads, axis)


@rule(o.SplitV)
def split_v(
    ops: Ops, op: Op, grads: Grads, x: Tensor, sizes: Tensor, axis: Tensor
) -> Gradients:
    return _joined(ops, op, grads, axis)


@rule(o.Reverse)
def reverse(ops: Ops, op: Op, grad: Tensor, x: Tensor, dims: Tensor) -> Gradients:
    return ops.reverse(grad, dims)


@rule(o.ReverseV2)
def reverse_v2(ops: Ops, op: Op, grad: Tensor, x: Tensor, axis: Tensor) -> Gradients:
    return ops.reverse_v2(grad, axis)


@rule(o.ReverseSequence)
def reverse_sequence(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, lengths: Tensor, **attrs: Any
) -> Gradients:
    return ops.reverse_sequence(grad, lengths, **attrs)


@rule(o.Roll)
def roll(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, shift: Tensor, axis: Tensor
) -> Gradients:
    return ops.roll(grad, -shift, axis)


@rule(o.SpaceToDepth)
def space_to_depth(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    return ops.depth_to_space(grad, **attrs)


@rule(o.DepthToSpace)
def depth_to_space(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    return ops.space_to_depth(grad, **attrs)


@rule(o.SpaceToBatch)
def space_to_batch(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, paddings: Tensor, *, block_size: int
) -> Gradients:
    return ops.batch_to_space(grad, paddings, block_size)


@rule(o.BatchToSpace)
def batch_to_space(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, crops: Tensor, *, block_size: int
) -> Gradients:
    return ops.space_to_batch(grad, crops, block_size)


@rule(o.SpaceToBatchND)
def space_to_batch_nd(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, block: Tensor, paddings: Tensor
) -> Gradients:
    return ops.batch_to_space_nd(grad, block, paddings)


@rule(o.BatchToSpaceND)
def batch_to_space_nd(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, block: Tensor, crops: Tensor
) -> Gradients:
    return ops.space_to_batch_nd(grad, block, crops)
