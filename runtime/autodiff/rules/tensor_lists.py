"""Tensor lists. A list's gradient is a list as long, whose unset items are zeros."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Tensor, count_to, shape_of, where_rows
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32


def _row_shape(ops: Ops, x: Tensor) -> Tensor:
    return shape_of(ops, x)[1:]


def _unset_like(ops: Ops, handle: Tensor, item: Tensor) -> Tensor:
    shape = ops.tensor_list_element_shape(handle, Int32)
    return ops.tensor_list_reserve(shape, ops.tensor_list_length(handle), item.dtype)


def _resized_like(ops: Ops, grad: Tensor, handle: Tensor) -> Tensor:
    return ops.tensor_list_resize(grad, ops.tensor_list_length(handle))


def _rows_at(ops: Ops, grad: Tensor, rows: Tensor, indices: Tensor) -> Tensor:
    """Of rows that were sent to one place, only the last has any effect."""
    serials = count_to(ops, ops.size(indices))
    owners = ops.dynamic_stitch([indices], [serials])
    taken = ops.tensor_list_gather(grad, indices, _row_shape(ops, rows), rows.dtype)
    return where_rows(ops, ops.equal(ops.gather(owners, indices), serials), taken)


@rule(o.TensorListFromTensor)
def from_tensor(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return ops.tensor_list_stack(grad, _row_shape(ops, x), x.dtype)


@rule(o.TensorListStack)
def stack(ops: Ops, op: Op, grad: Tensor, handle: Tensor) -> Gradients:
    return ops.tensor_list_from_tensor(
        grad, ops.tensor_list_element_shape(handle, Int32)
    )


@rule(o.TensorListGetItem)
def get_item(
    ops: Ops, op: Op, grad: Tensor, handle: Tensor, index: Tensor
) -> Gradients:
    return ops.tensor_list_set_item(_unset_like(ops, handle, grad), index, grad)


@rule(o.TensorListSetItem)
def set_item(
    ops: Ops, op: Op, grad: Tensor, *, resize_if_index_out_of_bounds: bool
) -> Gradients:
    handle, index, item = op.op.inputs

    def d_list() -> Tensor:
        cleared = ops.tensor_list_set_item(grad, index, ops.zeros_like(item))
        if resize_if_index_out_of_bounds:
            return _resized_like(ops, cleared, handle)
        return cleared

    return (
        d_list,
        None,
        lambda: ops.tensor_list_get_item(grad, index, shape_of(ops, item), item.dtype),
    )


@rule(o.TensorListPushBack)
def push_back(
    ops: Ops, op: Op, grad: Tensor, handle: Tensor, item: Tensor
) -> Gradients:
    return ops.tensor_list_pop_back(grad, shape_of(ops, item), item.dtype)


@rule(o.TensorListPopBack)
def pop_back(ops: Ops, op: Op, grads: Grads) -> Gradients:
    rest, item = op.op.outputs
    of_rest, of_item = grads
    return ops.tensor_list_push_back(
        _unset_like(ops, rest, item) if of_rest is None else of_rest,
        ops.zeros_like(item) if of_item is None else of_item,
    )


@rule(o.TensorListResize)
def resize(ops: Ops, op: Op, grad: Tensor, handle: Tensor) -> Gradients:
    return _resized_like(ops, grad, handle)


@rule(o.TensorListGather)
def gather(
    ops: Ops, op: Op, grad: Tensor, handle: Tensor, indices: Tensor
) -> Gradients:
    places, segments = ops.unique(indices)
    rows = ops.unsorted_segment_sum(grad, segments, ops.size(places))
    unset = _unset_like(ops, handle, rows)
    return ops.tensor_list_scatter_into_existing_list(unset, rows, places)


@rule(o.TensorListScatter, o.TensorListScatterV2)
def scatter(ops: Ops, op: Op, grad: Tensor, rows: Tensor, indices: Tensor) -> Gradients:
    return _rows_at(ops, grad, rows, indices)


@rule(o.TensorListScatterIntoExistingList)
def scatter_into(
    ops: Ops, op: Op, grad: Tensor, handle: Tensor, rows: Tensor, indices: Tensor
) -> Gradients:
    def d_list() -> Tensor:
        zeros = ops.zeros_like(rows)
        cleared = ops.tensor_list_scatter_into_existing_list(grad, zeros, indices)
        return _resized_like(ops, cleared, handle)

    return d_list, lambda: _rows_at(ops, grad, rows, indices)


@rule(o.TensorListConcat, o.TensorListConcatV2)
def concat(ops: Ops, op: Op, grads: Sequence[Tensor], handle: Tensor) -> Gradients:
    shape = ops.tensor_list_element_shape(handle, Int32)
    return ops.tensor_list_split(grads[0], shape, op.op.outputs[1])


@rule(o.TensorListSplit)
def split(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    x, _, lengths = op.op.inputs
    shape = ops.concat_v2([[-1], _row_shape(ops, x)], 0)
    return ops.tensor_list_concat_v2(grad, shape, lengths, x.dtype).tensor
