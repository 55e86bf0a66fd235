"""Pooling. A maximum's gradient goes to one of the elements that tie for it."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    flatten,
    grad_op,
    refuse,
    reshape_like,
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


def _sparing(ops: Ops, grad: Tensor, result: Tensor) -> Tensor:
    """`result`, made to need `grad` once more.

    The kernels of the second derivative put their result in the memory of `grad` if it
    fits and has no other user, and they clear that memory before they read it.
    """
    both = ops.concat_v2([flatten(ops, result), flatten(ops, grad)], 0)
    return reshape_like(ops, both[: ops.size(result, out_type=Int64)], result)


def _to_maxima_3d(
    ops: Ops,
    x: Tensor,
    grad: Tensor,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: Any,
    data_format: str,
) -> Tensor:
    """`MaxPool3DGrad`, whose own kernel takes all within 1e-5 of a maximum for it.

    A box's maximum is that of the maxima of its planes, so two 2D pools give it.
    """
    is_channels_first = data_format == "NCDHW"
    if is_channels_first:
        order = [0, 2, 3, 4, 1]
        x, grad = ops.transpose(x, order), ops.transpose(grad, order)
        ksize, strides = [ksize[i] for i in order], [strides[i] for i in order]
    batch, depth, height, width, channels = ops.unpack(shape_of(ops, x), 5)
    _, _, rows, columns, _ = ops.unpack(shape_of(ops, grad), 5)
    flat: dict[str, Any] = {"ksize": [1, *ksize[2:]], "strides": [1, *strides[2:]]}
    deep: dict[str, Any] = {
        "ksize": [*ksize[:2], 1, 1],
        "strides": [*strides[:2], 1, 1],
    }
    planes = ops.reshape(x, ops.pack([batch * depth, height, width, channels]))
    maxima = ops.max_pool(planes, padding=padding, **flat)
    stacks = ops.reshape(maxima, ops.pack([batch, depth, rows * columns, channels]))
    y = ops.max_pool(stacks, padding=padding, **deep)
    dx: Tensor = ops.max_pool_grad(
        stacks, y, reshape_like(ops, grad, y), padding=padding, **deep
    )
    dx = reshape_like(ops, dx, maxima)
    dx = reshape_like(
        ops, ops.max_pool_grad(planes, maxima, dx, padding=padding, **flat), x
    )
    return ops.transpose(dx, [0, 4, 1, 2, 3]) if is_channels_first else dx


@rule(o.MaxPool3D)
def max_pool3d(ops: Ops, y: Tensor, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return _checked(ops, y, grad, _to_maxima_3d(ops, x, grad, **attrs))


@rule(o.MaxPool)
def max_pool(ops: Ops, y: Tensor, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return _checked(ops, y, grad, grad_op(ops, y, x, y, grad, **attrs))


@rule(o.MaxPoolGrad, o.MaxPool3DGrad)
def max_pool_grad(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    attrs.pop("explicit_paddings", None)
    if attrs["padding"] == "EXPLICIT":
        refuse("with explicit padding; pad the input with -inf instead")
    return (
        None,
        None,
        lambda: _sparing(ops, grad, grad_op(ops, op, x, y, grad, **attrs)),
    )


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
        lambda: _sparing(
            ops, grad, ops.max_pool_grad_grad_v2(x, y, grad, ksize, strides, **attrs)
        ),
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
    return None, None, lambda: _to_maxima_3d(ops, x, grad, **attrs)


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
