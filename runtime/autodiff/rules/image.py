"""Resizing, cropping and patches of images."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    positions_in,
    same_op,
    shape_of,
    sum_all,
    unavailable,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Float32, Int64


@rule(o.ResizeBilinear)
def resize_bilinear(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    return ops.resize_bilinear_grad(grad, x, **attrs)


@rule(o.ResizeBicubic)
def resize_bicubic(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    # The kernel gives float32 whatever it is given.
    dx = ops.resize_bicubic_grad(grad, cast(ops, x, Float32), **attrs)
    return cast(ops, dx, x.dtype)


@rule(o.ResizeNearestNeighbor)
def resize_nearest(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    return ops.resize_nearest_neighbor_grad(grad, shape_of(ops, x)[1:3], **attrs)


@rule(o.ScaleAndTranslate)
def scale_and_translate(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    x, _, scale, translation = op.op.inputs

    def dx() -> Tensor:
        like = cast(ops, x, Float32)
        result = ops.scale_and_translate_grad(grad, like, scale, translation, **attrs)
        return cast(ops, result, x.dtype)

    return dx, None, unavailable("scale"), unavailable("translation")


@rule(o.CropAndResize)
def crop_and_resize(ops: Ops, op: Op, grad: Tensor, *, method: Any) -> Gradients:
    image, boxes, box_ind, _ = op.op.inputs

    def d_boxes() -> Tensor:
        if method == "nearest":
            return ops.zeros_like(boxes)
        return ops.crop_and_resize_grad_boxes(grad, image, boxes, box_ind)

    return (
        lambda: ops.crop_and_resize_grad_image(
            grad, boxes, box_ind, shape_of(ops, image), image.dtype, method=method
        ),
        d_boxes,
    )


@rule(o.AdjustContrastv2)
def adjust_contrast(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, factor: Tensor
) -> Gradients:
    def d_factor() -> Tensor:
        centred = x - ops.mean(x, [-3, -2], keep_dims=True)
        return sum_all(ops, cast(ops, grad * centred, Float32))

    # The op is linear in the image, and its own adjoint.
    return lambda: ops.adjust_contrastv2(grad, factor), d_factor


@rule(o.ExtractImagePatches, o.ExtractVolumePatches)
def extract_patches(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    # Taking patches of the elements' numbers shows where each value came from. The
    # numbers start at 1, because padding is 0.
    shape = ops.shape(x, out_type=Int64)
    origins = same_op(ops, op, positions_in(ops, shape) + 1, **attrs)
    total = ops.unsorted_segment_sum(grad, origins - 1, ops.prod(shape, 0))
    return ops.reshape(total, shape)
