"""Ops on ragged tensors, which are differentiated with respect to their values.

The gradient of a ragged tensor in a variant is one with the same rows, in a variant.
"""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    count_to,
    refuse,
    reshape_like,
    scalar,
    sent_back,
    serials_like,
    shape_of,
    sum_like,
    where,
)
from opsmith.core.bindings import Op
from opsmith.graphs.known_values import known_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import Int64


@rule(o.RaggedGather)
def gather(
    ops: Ops,
    op: Op,
    grads: Sequence[Tensor],
    splits: Sequence[Tensor],
    x: Tensor,
    indices: Tensor,
) -> Gradients:
    count = ops.shape(x, out_type=Int64)[0]
    moved = ops.ragged_gather(splits, count_to(ops, count), indices, len(grads) - 1)
    dx = ops.unsorted_segment_sum(grads[-1], moved.output_dense_values, count)
    return [*[None] * len(splits), dx]


@rule(o.RaggedTensorToSparse)
def to_sparse(
    ops: Ops, op: Op, grads: Sequence[Tensor], splits: Sequence[Tensor], x: Tensor
) -> Gradients:
    return [*[None] * len(splits), reshape_like(ops, grads[1], x)]


@rule(o.RaggedTensorToTensor)
def to_tensor(ops: Ops, op: Op, grad: Tensor, *, row_partition_types: Any) -> Gradients:
    shape, x, default, *partitions = op.op.inputs
    origins = ops.ragged_tensor_to_tensor(
        shape,
        serials_like(ops, x),
        scalar(ops, -1, Int64),
        partitions,
        row_partition_types,
    )
    return (
        None,
        lambda: sent_back(ops, grad, origins, x),
        lambda: sum_like(ops, where(ops, origins < 0, grad), default),
    )


@rule(o.RaggedTensorToVariant)
def to_variant(
    ops: Ops,
    op: Op,
    grad: Tensor,
    splits: Sequence[Tensor],
    x: Tensor,
    *,
    batched_input: bool,
) -> Gradients:
    # The kernel needs to know which rows of the values each variant holds, so as to give
    # zeros for one that has no gradient.
    count = ops.shape(x, out_type=Int64)[0]
    bounds: Tensor
    if not batched_input:
        bounds = ops.pack([scalar(ops, 0, Int64), count])
    elif not splits:
        bounds = count_to(ops, count + 1)
    else:
        bounds = splits[0]
        for inner in splits[1:]:
            bounds = ops.gather(inner, bounds)
    dx = ops.ragged_tensor_to_variant_gradient(grad, bounds, shape_of(ops, x), x.dtype)
    return [*[None] * len(splits), reshape_like(ops, dx, x)]


@rule(o.RaggedTensorFromVariant)
def from_variant(
    ops: Ops,
    op: Op,
    grads: Sequence[Tensor],
    encoded: Tensor,
    *,
    input_ragged_rank: int,
) -> Gradients:
    splits, grad = op.op.outputs[:-1], grads[-1]
    if not splits:
        # The variants hold dense tensors, which the op has stacked.
        item_shape = shape_of(ops, grad)[ops.rank(encoded) :]
        grad = ops.reshape(
            grad, ops.concat_v2([ops.size(encoded)[None], item_shape], 0)
        )
        rank: int | None = 1
    elif input_ragged_rank >= 0:
        rank = len(splits) - input_ragged_rank
    else:
        rank = known_shape(encoded).rank
    if rank is None:
        refuse("for variants of unknown rank; give input_ragged_rank")
    packed = ops.ragged_tensor_to_variant(splits[max(rank - 1, 0) :], grad, rank > 0)
    return reshape_like(ops, packed, encoded)
