"""A rule that says what an op does in older ops, which another pass may take further."""

from typing import Any

from opsmith import ops as stock
from opsmith.core.op_classes import Op
from opsmith.core.operands import Operand
from opsmith.core.operation import schema_of
from opsmith.graphs.backend import backend_of
from opsmith.graphs.known_values import constant_value
from opsmith.ops import Ops
from opsmith.protos.op_defs import parameter_attrs
from opsmith.transforms.older_nodes import facts
from opsmith.transforms.replacements import Result
from opsmith.transforms.uses import consumers
from opsmith.values.dtypes import Float32, Int32


def older_equal(ops: Ops, op: Op) -> Result:
    match op:
        case _ if op.op.type in facts().idle_ops:
            return []
        case stock.BatchMatMulV3(x, y):
            x, y = (a if a.dtype is op.dtype else ops.cast(a, op.dtype) for a in (x, y))
            return ops.batch_mat_mul_v2(x, y, adj_x=op.adj_x, adj_y=op.adj_y)
        case stock.BatchMatMulV2(x, y):
            batch = ops.broadcast_args(ops.shape(x)[:-2], ops.shape(y)[:-2])
            x, y = (
                ops.broadcast_to(a, ops.concat_v2([batch, ops.shape(a)[-2:]], 0))
                for a in (x, y)
            )
            return ops.batch_mat_mul(x, y, adj_x=op.adj_x, adj_y=op.adj_y)
        case stock.SelectV2(condition, t, e):
            shape = ops.broadcast_args(ops.shape(t), ops.shape(e))
            shape = ops.broadcast_args(ops.shape(condition), shape)
            condition, t, e = (ops.broadcast_to(a, shape) for a in (condition, t, e))
            return ops.select(condition, t, e)
        case stock.BroadcastTo(x, wanted):
            sizes = ops.cast(wanted, Int32)
            ones = ops.fill(ops.pack([ops.size(sizes) - ops.rank(x)]), 1)
            own = ops.concat_v2([ones, ops.shape(x)], 0)
            return ops.tile(ops.reshape(x, own), sizes // ops.maximum(own, 1))
        case stock.DenseBincount():
            return _dense_bincount(ops, op)
        case stock.FusedBatchNormV3() if len(op.data_format) == 4:
            outputs = ops.fused_batch_norm_v2(*op.op.inputs, **_attrs(op)).op.outputs
            # The last output is scratch space for the gradient, which V2 does without.
            scratch = op.op.outputs[-1]
            is_used = consumers(scratch) or backend_of(ops.env).is_function
            return [*outputs, 0 if is_used else None]
        case stock.FusedBatchNormGradV3() if len(op.data_format) == 4:
            return ops.fused_batch_norm_grad_v2(*op.op.inputs[:-1], **_attrs(op))
        case stock.FusedBatchNormV2(x) if x.dtype is Float32:
            return ops.fused_batch_norm(*op.op.inputs, **_attrs(op))
        case stock.FusedBatchNormGradV2(x) if x.dtype is Float32:
            return ops.fused_batch_norm_grad(*op.op.inputs, **_attrs(op))
        case stock.LeakyRelu(x):
            return ops.select(x > 0, x, x * op.alpha)
        case stock.MatrixDiagV3() if _is_aligned_left(op.k, op.align):
            return ops.matrix_diag_v2(*op.op.inputs)
        case stock.MatrixDiagPartV3() if _is_aligned_left(op.k, op.align):
            return ops.matrix_diag_part_v2(*op.op.inputs)
        case stock.MatrixSetDiagV3() if _is_aligned_left(op.k, op.align):
            return ops.matrix_set_diag_v2(*op.op.inputs)
        case stock.TensorListGetItem(items, index, sizes) if sizes.dtype is not Int32:
            return ops.tensor_list_get_item(
                items, index, ops.cast(sizes, Int32), element_dtype=op.dtype
            )
        case stock.TensorListSetItem(
            items, index, item, resize_if_index_out_of_bounds=True
        ):
            length = ops.maximum(ops.tensor_list_length(items), index + 1)
            longer = ops.tensor_list_resize(items, length)
            return ops.tensor_list_set_item(longer, index, item)
        case stock.TopKV2(x, k) if {k.dtype, op.indices.dtype} != {Int32}:
            top = ops.top_k_v2(x, ops.cast(k, Int32), sorted=op.sorted)
            return [top.values, ops.cast(top.indices, op.indices.dtype)]
    return None


def _dense_bincount(ops: Ops, op: stock.DenseBincount[Any]) -> Operand[Any]:
    """Each row gets its own stretch of one long list of bins."""
    values, size = ops.reshape(op.input, [-1]), ops.cast(op.size, Int32)
    outer = ops.shape(op.input)[:-1]
    rows, count = ops.prod(outer, 0), ops.size(values)
    row = ops.range(0, count, 1) // ops.maximum(count // ops.maximum(rows, 1), 1)
    at = row * size + ops.cast(values, Int32)
    # A value that has no bin must not land in the next row's.
    places = ops.select(values < op.size, at, ops.zeros_like(at) + rows * size)
    weights = ops.reshape(op.weights, [-1])
    bins: Operand[Any]
    if op.binary_output:
        bins = ops.minimum(ops.bincount(places, rows * size, weights[:0]), 1)
    else:
        bins = ops.bincount(places, rows * size, weights)
    return ops.reshape(bins, ops.concat_v2([outer, ops.reshape(size, [1])], 0))


def _attrs(op: Op) -> dict[str, Any]:
    """The attrs to pass on, which are those that the inputs do not settle."""
    names = parameter_attrs(schema_of(op.op).op_def)
    return {name: op.op.get_attr(name) for name in names}


def _is_aligned_left(k: Operand[Any], align: str) -> bool:
    """A single diagonal has no padding, so its alignment means nothing."""
    band = constant_value(k)
    return align == "LEFT_LEFT" or (band is not None and len(set(band.flat)) == 1)
