"""Slicing and padding, each of which is the other's gradient."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    adjoints,
    cast,
    shape_of,
    sum_all,
    sum_like,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32


@rule(o.Slice)
def slice_(ops: Ops, op: Op, grad: Tensor, x: Tensor, begin: Tensor) -> Gradients:
    before = cast(ops, begin, Int32)
    after = shape_of(ops, x) - shape_of(ops, grad) - before
    return ops.pad(grad, ops.pack([before, after], axis=1))


@rule(o.StridedSlice)
def strided_slice(ops: Ops, op: Op, grad: Tensor, **masks: Any) -> Gradients:
    x, begin, end, strides = op.op.inputs
    shape = cast(ops, shape_of(ops, x), begin.dtype)
    return ops.strided_slice_grad(shape, begin, end, strides, grad, **masks)


@rule(o.StridedSliceGrad)
def strided_slice_grad(ops: Ops, op: Op, grad: Tensor, **masks: Any) -> Gradients:
    _, begin, end, strides, _ = op.op.inputs
    return None, None, None, None, ops.strided_slice(grad, begin, end, strides, **masks)


@rule(o.TensorStridedSliceUpdate)
def strided_slice_update(ops: Ops, op: Op, grad: Tensor, **masks: Any) -> Gradients:
    _, begin, end, strides, value = op.op.inputs
    part = ops.strided_slice(grad, begin, end, strides, **masks)

    def dx() -> Tensor:
        zeros = ops.zeros_like(part)
        return ops.tensor_strided_slice_update(
            grad, begin, end, strides, zeros, **masks
        )

    return dx, None, None, None, lambda: sum_like(ops, part, value)


@rule(o.Pad)
def pad(ops: Ops, op: Op, grad: Tensor, x: Tensor, paddings: Tensor) -> Tensor:
    return ops.slice(grad, cast(ops, paddings, Int32)[:, 0], shape_of(ops, x))


@rule(o.PadV2)
def pad_v2(ops: Ops, op: Op, grad: Tensor, x: Tensor, paddings: Tensor) -> Gradients:
    def d_value() -> Tensor:
        is_inside = ops.pad(ops.fill(shape_of(ops, x), True), paddings)
        return sum_all(ops, where(ops, ~is_inside, grad))

    return lambda: pad(ops, op, grad, x, paddings), None, d_value


adjoints(o.MirrorPad, o.MirrorPadGrad)
