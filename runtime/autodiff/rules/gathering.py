"""Gathering and scattering, each of which is the other's gradient."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rows import Rows, spread
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Lazy,
    Tensor,
    cast,
    count_to,
    or_zeros,
    positions_in,
    reshape_like,
    scalar,
    shape_of,
    where_rows,
)
from opsmith.core.bindings import Op
from opsmith.datasets.specs import HandleSpec
from opsmith.functions.body import FunctionBody
from opsmith.graphs.backend import backend_of
from opsmith.graphs.known_values import evident_shape, known_sizes
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32, Int64, Resource
from opsmith.values.shapes import Shape


def _shape_of_value(ops: Ops, x: Tensor) -> Tensor:
    return ops.variable_shape(x) if x.dtype is Resource else shape_of(ops, x)


def _as_indices(ops: Ops, indices: Tensor) -> Tensor:
    return indices if indices.dtype is Int64 else cast(ops, indices, Int32)


def scatter_rows(ops: Ops, grad: Tensor, indices: Tensor, shape: Tensor) -> Tensor:
    """The gradient of gathering along the first axis of a tensor of `shape`."""
    return spread(ops, Rows(grad, _as_indices(ops, indices), shape[0]))


def _scatter_along(
    ops: Ops,
    grad: Tensor,
    indices: Tensor,
    shape: Tensor,
    axis: Tensor | int,
    batch_dims: Tensor | int,
) -> Tensor:
    """Treats any gather as one of rows. `axis` and `batch_dims` must not be negative."""

    def size(sizes: Tensor) -> Tensor:
        return ops.prod(sizes, scalar(ops, 0, Int32))

    wide, one = ops.cast(shape, Int64), scalar(ops, 1, Int64)
    batch, outer = size(wide[:batch_dims]), size(wide[batch_dims:axis])
    length, inner = wide[axis], size(wide[axis + 1 :])
    picks = size(ops.shape(indices, out_type=Int64)[batch_dims:])
    starts = count_to(ops, batch * outer) * length
    rows = ops.reshape(starts, ops.pack([batch, outer, one])) + ops.reshape(
        cast(ops, indices, Int64), ops.pack([batch, one, picks])
    )
    updates = ops.reshape(grad, ops.pack([batch, outer, picks, inner]))
    total = ops.unsorted_segment_sum(updates, rows, batch * outer * length)
    return ops.reshape(total, shape)


def _from_zero(ops: Ops, batch_dims: int, indices: Tensor) -> Tensor | int:
    return batch_dims if batch_dims >= 0 else ops.rank(indices) + batch_dims


def _is_first_axis(axis: Tensor, x: Tensor) -> bool:
    known = known_sizes(axis)
    if known is None or known.size != 1:
        return False
    return bool(known == 0 or (known < 0 and _declared_shape(x).rank == -known.item()))


def _declared_shape(x: Tensor) -> Shape:
    """`evident_shape`, which here also knows a variable that a function is given."""
    backend = backend_of(x.op.env)
    if x.op.type == "ReadVariableOp" and isinstance(backend, FunctionBody):
        spec = backend.stand_ins.get(x.op.inputs[0])
        if isinstance(spec, HandleSpec):
            return spec.held.shape
    return evident_shape(x)


def _gathered_rows(ops: Ops, grad: Tensor, x: Tensor, indices: Tensor) -> Tensor:
    """As `scatter_rows`, but where it can, it does not keep `x` alive for its shape.

    A sparse update has to copy a variable while any read of it is held.
    """
    shape = _declared_shape(x)
    length = shape[0] if shape.rank else None
    if length is None or length >= 2**31:
        return scatter_rows(ops, grad, indices, shape_of(ops, x))
    return spread(
        ops, Rows(grad, _as_indices(ops, indices), scalar(ops, length, Int32))
    )


@rule(o.Gather)
def gather(ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor) -> Gradients:
    return _gathered_rows(ops, grad, x, indices)


@rule(o.GatherV2)
def gather_v2(
    ops: Ops,
    op: Op,
    grad: Tensor,
    x: Tensor,
    indices: Tensor,
    axis: Tensor,
    *,
    batch_dims: int,
) -> Gradients:
    if batch_dims == 0 and _is_first_axis(axis, x):
        return _gathered_rows(ops, grad, x, indices)
    shape, batch = shape_of(ops, x), _from_zero(ops, batch_dims, indices)
    axis = cast(ops, axis, Int32) % ops.rank(x)
    return _scatter_along(ops, grad, indices, shape, axis, batch)


@rule(o.ResourceGather)
def resource_gather(
    ops: Ops, op: Op, grad: Tensor, handle: Tensor, indices: Tensor, *, batch_dims: int
) -> Gradients:
    shape = _shape_of_value(ops, handle)
    if batch_dims == 0:
        return scatter_rows(ops, grad, indices, shape)
    batch = _from_zero(ops, batch_dims, indices)
    return _scatter_along(ops, grad, indices, shape, batch, batch)


@rule(o.TopKV2)
def top_k(ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor) -> Gradients:
    last = ops.rank(x) - 1
    return _scatter_along(ops, grads[0], op.op.outputs[1], shape_of(ops, x), last, last)


@rule(o.NthElement)
def nth_element(ops: Ops, y: Tensor, grad: Tensor, x: Tensor) -> Gradients:
    is_taken = ops.cast(ops.equal(x, ops.expand_dims(y, -1)), x.dtype)
    return is_taken * ops.expand_dims(grad / ops.sum(is_taken, -1), -1)


@rule(o.GatherNd, o.ResourceGatherNd)
def gather_nd(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor, **policy: Any
) -> Gradients:
    indices = _as_indices(ops, indices)
    shape = cast(ops, _shape_of_value(ops, x), indices.dtype)
    # ScatterNd refuses a scalar update, as one full index gives, so an axis is added.
    rows, updates = ops.expand_dims(indices, 0), ops.expand_dims(grad, 0)
    return ops.scatter_nd(rows, updates, shape, **policy)


@rule(o.ScatterNd)
def scatter_nd(
    ops: Ops, op: Op, grad: Tensor, indices: Tensor, **policy: Any
) -> Gradients:
    return None, ops.gather_nd(grad, indices, **policy)


@rule(o.TensorScatterAdd, o.ScatterNdNonAliasingAdd)
def scatter_add(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor, **policy: Any
) -> Gradients:
    return grad, None, lambda: ops.gather_nd(grad, indices, **policy)


@rule(o.TensorScatterSub)
def scatter_sub(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, indices: Tensor, **policy: Any
) -> Gradients:
    return grad, None, lambda: -ops.gather_nd(grad, indices, **policy)


@rule(o.TensorScatterUpdate)
def scatter_update(ops: Ops, op: Op, grad: Tensor, **policy: Any) -> Gradients:
    x, indices, updates = op.op.inputs

    def d_updates() -> Tensor:
        # Of updates to one place, only the last has any effect.
        index_shape = shape_of(ops, indices)
        serials = positions_in(ops, index_shape[:-1])
        places = ops.fill(shape_of(ops, x)[: index_shape[-1]], -1)
        owners = ops.tensor_scatter_update(
            places, indices[None], serials[None], **policy
        )
        is_last = ops.equal(ops.gather_nd(owners, indices, **policy), serials)
        return where_rows(ops, is_last, ops.gather_nd(grad, indices, **policy))

    return (
        lambda: ops.tensor_scatter_update(
            grad, indices, ops.zeros_like(updates), **policy
        ),
        None,
        d_updates,
    )


@rule(o.TensorScatterMax, o.TensorScatterMin)
def scatter_extremum(ops: Ops, y: Tensor, grad: Tensor, **policy: Any) -> Gradients:
    x, indices, updates = y.op.inputs
    keeps = ops.cast(ops.equal(x, y), x.dtype)
    wins = ops.cast(ops.equal(updates, ops.gather_nd(y, indices, **policy)), x.dtype)
    share = grad / ops.tensor_scatter_add(keeps, indices, wins, **policy)
    return (
        lambda: share * keeps,
        None,
        lambda: ops.gather_nd(share, indices, **policy) * wins,
    )


@rule(o.DynamicPartition)
def dynamic_partition(
    ops: Ops, op: Op, grads: Grads, x: Tensor, partitions: Tensor
) -> Gradients:
    positions = positions_in(ops, shape_of(ops, partitions))
    origins = ops.dynamic_partition(positions, partitions, len(grads))
    merged = ops.dynamic_stitch(origins, or_zeros(ops, grads, op.op.outputs))
    return reshape_like(ops, merged, x)


@rule(o.DynamicStitch, o.ParallelDynamicStitch)
def dynamic_stitch(
    ops: Ops, op: Op, grad: Tensor, indices: Sequence[Tensor]
) -> Gradients:
    # Of rows sent to one place, only the last has any effect.
    serials: list[Tensor] = []
    start = scalar(ops, 0, Int32)
    for each in indices:
        serials.append(positions_in(ops, shape_of(ops, each)) + start)
        start += ops.size(each)
    owners = ops.dynamic_stitch(indices, serials)

    def d_data(places: Tensor, serial: Tensor) -> Lazy:
        return lambda: where_rows(
            ops, ops.equal(ops.gather(owners, places), serial), ops.gather(grad, places)
        )

    return [*[None] * len(indices), *map(d_data, indices, serials)]
