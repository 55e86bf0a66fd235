"""Pooling. A maximum's gradient goes to one of the elements that tie for it."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    grad_op,
    refuse,
    shape_of,
    unless_empty,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int64


def _checked(ops: Ops, op: Op | Tensor, grad: Tensor, dx: Tensor) -> Tensor:
    """Without SAME padding, a window larger than its input leaves `grad` empty."""
    return dx if op.op.get_attr("padding") == b"SAME" else unless_empty(ops, grad, dx)


@rule(o.AvgPool, o.AvgPool3D)
def avg_pool(ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return _checked(ops, op, grad, grad_op(ops, op, shape_of(ops, x), grad, **attrs))


@rule(o.AvgPoolGrad)
def avg_pool_grad(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    return None, ops.avg_pool(grad, **attrs)


@rule(o.AvgPool3DGrad)
def avg_pool3d_grad(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    return None, ops.avg_pool3d(grad, **attrs)


@rule(o.MaxPool, o.MaxPool3D)
def max_pool(ops: Ops, y: Tensor, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return _checked(ops, y, grad, grad_op(ops, y, x, y, grad, **attrs))


@rule(o.MaxPoolGrad, o.MaxPool3DGrad)
def max_pool_grad(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    attrs.pop("explicit_paddings", None)
    if attrs["padding"] == "EXPLICIT":
        refuse("with explicit padding; pad the input instead")
    return None, None, lambda: grad_op(ops, op, x, y, grad, **attrs)


@rule(o.MaxPoolGradGrad)
def max_pool_grad_grad(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    return None, None, lambda: ops.max_pool_grad(x, y, grad, **attrs)


@rule(o.MaxPoolV2)
def max_pool_v2(ops: Ops, y: Tensor, grad: Tensor, **attrs: Any) -> Gradients:
    x, ksize, strides = y.op.inputs
    dx = ops.max_pool_grad_v2(x, y, grad, ksize, strides, **attrs)
    return _checked(ops, y, grad, dx)


@rule(o.MaxPoolGradV2)
def max_pool_grad_v2(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    x, y, _, ksize, strides = op.op.inputs
    return (
        None,
        None,
        lambda: ops.max_pool_grad_grad_v2(x, y, grad, ksize, strides, **attrs),
    )


@rule(o.MaxPoolWithArgmax)
def max_pool_with_argmax(
    ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor, **attrs: Any
) -> Gradients:
    argmax = cast(ops, op.op.outputs[1], Int64)
    dx = ops.max_pool_grad_with_argmax(x, grads[0], argmax, **attrs)
    return _checked(ops, op, grads[0], dx)


@rule(o.MaxPool3DGradGrad)
def max_pool3d_grad_grad(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    return None, None, lambda: ops.max_pool3d_grad(x, y, grad, **attrs)


@rule(o.FractionalAvgPool)
def fractional_avg_pool(
    ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor, *, overlapping: bool
) -> Gradients:
    _, rows, columns = op.op.outputs
    return ops.fractional_avg_pool_grad(
        ops.shape(x, out_type=Int64), grads[0], rows, columns, overlapping=overlapping
    )


@rule(o.FractionalMaxPool)
def fractional_max_pool(
    ops: Ops, op: Op, grads: Sequence[Tensor], x: Tensor, *, overlapping: bool
) -> Gradients:
    y, rows, columns = op.op.outputs
    return ops.fractional_max_pool_grad(
        x, y, grads[0], rows, columns, overlapping=overlapping
    )
