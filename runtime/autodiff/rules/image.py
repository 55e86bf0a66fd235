"""Resizing, cropping, warping, colours and patches of images."""

import itertools
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.activations import sum_last
from opsmith.autodiff.rules.support import (
    Tensor,
    cast,
    count_to,
    same_op,
    scalar,
    sent_back,
    serials_like,
    shape_of,
    sum_all,
    unavailable,
    where,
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
    origins = same_op(ops, op, serials_like(ops, x) + 1, **attrs)
    return sent_back(ops, grad, origins - 1, x)


@rule(o.ImageProjectiveTransformV2, o.ImageProjectiveTransformV3)
def projective_transform(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    x, transforms, size, *fill_value = op.op.inputs
    batch, height, width, depth = ops.unpack(ops.shape(x, out_type=Int64), 4)
    # Transforming an image of ones shows how much of each result came from inside the
    # image. Transforming the pixels' coordinates then shows from where.
    rows = ops.cast(count_to(ops, height), Float32)[:, None]
    columns = ops.cast(count_to(ops, width), Float32)
    ones = ops.fill(ops.pack([batch, height, width]), scalar(ops, 1, Float32))
    probe = ops.pack([ones, ones * rows, ones * columns], axis=-1)
    moved = ops.image_projective_transform_v3(probe, transforms, size, 0.0, **attrs)
    inside, *coordinates = ops.unpack(moved, 3, axis=-1)

    def neighbours(weighted: Tensor, length: Tensor) -> list[tuple[Tensor, Tensor]]:
        """The two pixels around a coordinate, and the share of each."""
        at = ops.div_no_nan(weighted, inside)
        before, share = ops.cast(ops.floor(at), Int64), at - ops.floor(at)
        return [
            (ops.minimum(before, length - 1), 1 - share),
            (ops.minimum(before + 1, length - 1), share),
        ]

    def dx() -> Tensor:
        first_rows = count_to(ops, batch)[:, None, None] * height
        terms = [
            ops.unsorted_segment_sum(
                grad * cast(ops, inside * down * across, x.dtype)[..., None],
                (first_rows + row) * width + column,
                batch * height * width,
            )
            for (row, down), (column, across) in itertools.product(
                *map(neighbours, coordinates, (height, width))
            )
        ]
        return ops.reshape(ops.add_n(terms), ops.pack([batch, height, width, depth]))

    def d_fill() -> Tensor:
        return sum_all(ops, cast(ops, grad, Float32) * (1 - inside)[..., None])

    return [dx, unavailable("transforms"), None, *[d_fill] * len(fill_value)]


@rule(o.RGBToHSV)
def rgb_to_hsv(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    # The value is the top channel, and the saturation is the spread over the value. The
    # hue is a constant plus the difference of the other two channels over six spreads.
    one, zero = scalar(ops, 1, x.dtype), scalar(ops, 0, x.dtype)
    top = ops.one_hot(ops.arg_max(x, -1), 3, one, zero)
    bottom = ops.one_hot(ops.arg_min(x, -1), 3, one, zero)
    others = ops.roll(top, 1, -1) - ops.roll(top, 2, -1)
    value, spread, difference = (
        sum_last(ops, x * weights) for weights in (top, top - bottom, others)
    )
    of_hue, of_saturation, of_value = ops.split(-1, grad, 3)
    of_difference = ops.div_no_nan(of_hue, 6 * spread)
    per_value = ops.div_no_nan(where(ops, value > 0, of_saturation), value)
    of_spread = per_value - of_difference * ops.div_no_nan(difference, spread)
    of_top = of_value - per_value * ops.div_no_nan(spread, value)
    return of_top * top + of_spread * (top - bottom) + of_difference * others
