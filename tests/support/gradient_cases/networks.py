"""Ops of neural networks and images."""

import itertools

import numpy as np

from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    Fixed,
    built,
    by_name,
    case,
    i64,
    positive,
    r,
    single,
    unit,
)

case("BiasAdd", r(2, 2, 3), r(3))
case("BiasAdd", r(2, 3, 2, 2), r(3), data_format="NCHW")
case("BiasAdd", r(2, 3, 2), r(3), data_format="NCHW")
case("BiasAdd", r(0, 3), r(3))
case("BiasAddV1", r(2, 3), r(3))
case("BiasAddGrad", r(2, 2, 3))
case("BiasAddGrad", r(2, 3, 2, 2), data_format="NCHW")
for name in "Softmax", "LogSoftmax":
    for shape in (3,), (2, 3), (2, 2, 3):
        case(name, r(*shape))

LABELS = np.array([[0.2, 0.3, 0.5], [0, 1, 0]])
case("SoftmaxCrossEntropyWithLogits", r(2, 3), LABELS).but(outputs=[0])
case("SoftmaxCrossEntropyWithLogits", r(2, 3), Fixed(LABELS))
case("SoftmaxCrossEntropyWithLogits", r(2, 3), unit(2, 3)).unlike(
    "it takes labels to sum to 1"
)
case("SoftmaxCrossEntropyWithLogits", r(1, 3), unit(2, 1)).unlike(FAILS)
case("SparseSoftmaxCrossEntropyWithLogits", r(2, 3), [2, 0]).but(outputs=[0])
case("SparseSoftmaxCrossEntropyWithLogits", r(2, 3), i64([1, 1]))
PLACES = i64([[0, 0], [0, 1], [1, 0]])
case("CTCLoss", single(4, 2, 3), PLACES, [1, 1, 1], [4, 3]).but(outputs=[0])

ONES = [1, 1, 1, 1]
EXPLICIT = {"padding": "EXPLICIT", "explicit_paddings": [0, 0, 1, 2, 0, 1, 0, 0]}
for name in "Conv2D", "DepthwiseConv2dNative":
    for attrs in [
        {"strides": ONES, "padding": "VALID"},
        {"strides": [1, 2, 2, 1], "padding": "SAME"},
        {"strides": [1, 2, 2, 1], **EXPLICIT},
    ]:
        case(name, r(2, 5, 6, 2), r(2, 2, 2, 3), **attrs)
        case(name, single(1, 5, 6, 2) / 2, single(2, 2, 2, 2) / 2, **attrs)
case("Conv2D", r(0, 3, 3, 2), r(2, 2, 2, 1), strides=ONES, padding="SAME")
case("Conv2D", r(1, 4, 5, 1), r(2, 3, 1, 2), strides=[1, 1, 2, 1], padding="SAME")
for attrs in [
    {"strides": ONES, "padding": "SAME", "dilations": [1, 2, 3, 1]},
    {"strides": [1, 2, 1, 1], "padding": "VALID", "dilations": [1, 1, 2, 1]},
    {"strides": [1, 2, 2, 1], "dilations": [1, 2, 2, 1], **EXPLICIT},
]:
    case("Conv2D", r(2, 5, 6, 2), r(3, 2, 2, 3), **attrs).unlike(FAILS)
STRIDED = {"strides": [1, 2, 2, 1], "padding": "SAME"}
for name, channels in ("Conv2D", 3), ("DepthwiseConv2dNative", 6):
    y = r(1, 2, 2, channels)
    case(f"{name}BackpropInput", [1, 4, 3, 2], r(2, 2, 2, 3), y, **STRIDED)
    case(f"{name}BackpropFilter", r(1, 4, 3, 2), [2, 2, 2, 3], y, **STRIDED)
VOLUME = {"strides": [1, 2, 1, 2, 1], "padding": "SAME"}
case("Conv3D", r(1, 3, 2, 4, 2), r(2, 2, 2, 2, 2), **VOLUME)
case("Conv3D", r(1, 3, 3, 3, 1), r(2, 1, 2, 1, 2), strides=[1] * 5, padding="VALID")
y = r(1, 2, 2, 2, 2)
case("Conv3DBackpropInputV2", [1, 3, 2, 4, 2], r(2, 2, 2, 2, 2), y, **VOLUME)
case("Conv3DBackpropFilterV2", r(1, 3, 2, 4, 2), [2, 2, 2, 2, 2], y, **VOLUME)
case("Dilation2D", r(1, 5, 4, 2), r(2, 2, 2), rates=[1, 2, 1, 1], **STRIDED)

WINDOW = {"ksize": [1, 3, 2, 1], "strides": [1, 2, 1, 1]}
BOX = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 1, 2, 1]}
for padding in "SAME", "VALID":
    for name in "AvgPool", "MaxPool":
        case(name, r(2, 4, 3, 2), padding=padding, **WINDOW)
        case(f"{name}3D", single(1, 3, 3, 4, 1), padding=padding, **BOX)
    case("MaxPoolV2", r(1, 4, 3, 2), *WINDOW.values(), padding=padding)
case("MaxPool", r(1, 4, 3, 2), **WINDOW, **EXPLICIT)
case("MaxPool", np.ones((1, 4, 3, 1)), padding="SAME", **WINDOW).but(smooth=False)
# Results as large as the input, whose memory a kernel may then take for them.
DENSE = {"ksize": [1, 2, 2, 1], "strides": [1] * 4}
DENSE_BOX = {"ksize": [1, 2, 2, 2, 1], "strides": [1] * 5}
grid = np.float64([3, 8, 1, 6, 2, 9, 4, 7, 5]).reshape(1, 3, 3, 1) / 4
cube = np.float32([3, 8, 1, 6, 2, 9, 4, 7]).reshape(1, 2, 2, 2, 1) / 4
for name in "AvgPool", "MaxPool":
    case(name, grid, padding="SAME", **DENSE)
    case(f"{name}3D", cube, padding="SAME", **DENSE_BOX)
case("MaxPoolV2", grid, *DENSE.values(), padding="SAME")
case("MaxPoolWithArgmax", grid, padding="SAME", **DENSE)
case(
    "Dilation2D",
    grid,
    np.zeros((2, 2, 1)),
    strides=[1] * 4,
    rates=[1] * 4,
    padding="SAME",
)
for name in "Conv2D", "DepthwiseConv2dNative":
    case(name, grid, grid.reshape(3, 3, 1, 1), strides=[1] * 4, padding="SAME")
case(
    "FractionalAvgPool",
    grid,
    pooling_ratio=[1] * 4,
    seed=1,
    seed2=2,
    deterministic=True,
)
for batched in False, True:
    case(
        "MaxPoolWithArgmax",
        r(2, 4, 3, 2),
        padding="SAME",
        include_batch_in_index=batched,
        **WINDOW,
    )
case("AvgPoolGrad", [1, 4, 3, 1], r(1, 2, 3, 1), padding="SAME", **WINDOW)
case("AvgPool3DGrad", [1, 3, 3, 4, 1], single(1, 2, 3, 2, 1), padding="SAME", **BOX)


def at_maxima(op_type, method, pool, x, grad, window):
    def build(ops, grad):
        image = ops.constant(x)
        pooled = getattr(ops, pool)(image, padding="SAME", **window)
        return getattr(ops, method)(image, pooled, grad, padding="SAME", **window)

    built(op_type, build, grad)


image, volume = r(1, 4, 3, 1), single(1, 3, 3, 4, 1)
at_maxima("MaxPoolGrad", "max_pool_grad", "max_pool", image, r(1, 2, 3, 1), WINDOW)
at_maxima("MaxPoolGradV2", "max_pool_grad_v2", "max_pool", image, r(1, 2, 3, 1), WINDOW)
at_maxima("MaxPoolGradGrad", "max_pool_grad_grad", "max_pool", image, image, WINDOW)
pooled = single(1, 2, 3, 2, 1)
at_maxima("MaxPool3DGrad", "max_pool3d_grad", "max_pool3d", volume, pooled, BOX)
at_maxima(
    "MaxPool3DGradGrad", "max_pool3d_grad_grad", "max_pool3d", volume, volume, BOX
)
at_maxima("MaxPoolGrad", "max_pool_grad", "max_pool", grid, -grid, DENSE)
at_maxima("MaxPoolGradV2", "max_pool_grad_v2", "max_pool", grid, -grid, DENSE)
at_maxima("MaxPool3DGrad", "max_pool3d_grad", "max_pool3d", cube, -cube, DENSE_BOX)
for name, overlapping in itertools.product(["Avg", "Max"], [False, True]):
    case(
        f"Fractional{name}Pool",
        r(1, 6, 4, 1),
        pooling_ratio=[1, 2, 2, 1],
        overlapping=overlapping,
        deterministic=True,
        seed=1,
        seed2=2,
    )

case("LRN", single(1, 2, 1, 5), depth_radius=1, bias=2.0, alpha=0.5, beta=0.75)


def batch_norm(name, shape, *, fixed_moments=False, **attrs):
    moments = single(3), positive(3).astype(np.float32)
    moments = map(Fixed, moments) if fixed_moments else moments
    return case(name, single(*shape), single(3), single(3), *moments, **attrs)


for training in True, False:
    common = {"is_training": training, "epsilon": 0.1}
    for name, shape, data_format in [
        ("FusedBatchNorm", (2, 2, 1, 3), "NHWC"),
        ("FusedBatchNormV2", (2, 2, 1, 3), "NHWC"),
        ("FusedBatchNormV3", (2, 2, 1, 3), "NHWC"),
        ("FusedBatchNormV3", (2, 3, 1, 2), "NCHW"),
        ("FusedBatchNormV3", (2, 1, 2, 1, 3), "NDHWC"),
        ("FusedBatchNormV3", (2, 3, 1, 2, 1), "NCDHW"),
    ]:
        batch_norm(
            name, shape, fixed_moments=True, data_format=data_format, **common
        ).but(outputs=[0])
    for factor in 1.0, 0.25:
        batch_norm(
            "FusedBatchNormV3", (2, 2, 1, 3), exponential_avg_factor=factor, **common
        ).but(outputs=[0, 1, 2]).unlike(OMITS)

    for version in "", "V2", "V3":

        def fused_grad(ops, g, x, scale, version=version, attrs=common):
            moments = np.float32([0, 1, 2]), np.float32([1, 2, 3])
            forward = ops.fused_batch_norm_v3(x, scale, scale, *moments, **attrs)
            if attrs["is_training"]:
                moments = [ops.stop_gradient(each) for each in forward[3:5]]
            rest = [ops.stop_gradient(forward[5])] if version == "V3" else []
            method = f"fused_batch_norm_grad_{version.lower()}".rstrip("_")
            return getattr(ops, method)(g, x, scale, *moments, *rest, **attrs)[:3]

        batches = single(2, 2, 1, 3), single(2, 2, 1, 3)
        built(f"FusedBatchNormGrad{version}", fused_grad, *batches, single(3))

for name in "ResizeBilinear", "ResizeBicubic", "ResizeNearestNeighbor":
    for attrs in {}, {"align_corners": True}, {"half_pixel_centers": True}:
        case(name, single(1, 3, 4, 1), [5, 2], **attrs)
    case(name, r(1, 2, 2, 2), [3, 3])
PLACEMENT = Fixed(np.float32([1.5, 0.7])), Fixed(np.float32([0.3, -0.2]))
case("ScaleAndTranslate", single(1, 3, 4, 1), [4, 3], *PLACEMENT)
case(
    "ScaleAndTranslate",
    *(single(1, 3, 4, 1), [4, 3], *PLACEMENT),
    kernel_type="triangle",
    antialias=False,
)
BOXES = np.float32([[0.1, 0.2, 0.8, 0.9], [0.6, -0.3, 0.15, 0.55]])
for method in "bilinear", "nearest":
    case(
        "CropAndResize", single(2, 4, 4, 1), BOXES, [1, 0], [2, 3], method=method
    ).unlike("it differentiates boxes as if bilinear" if method == "nearest" else "")
case("AdjustContrastv2", single(2, 2, 3, 2), np.float32(1.5))
case(
    "ExtractImagePatches",
    r(2, 4, 3, 2),
    ksizes=[1, 2, 2, 1],
    rates=[1, 2, 1, 1],
    **STRIDED,
)
case("ExtractVolumePatches", r(1, 3, 2, 3, 2), ksizes=[1, 2, 2, 2, 1], **VOLUME)

# Sixteen bits make a staircase fine enough for a long step to find its slope.
FINE = {"step": 0.05, "twice": False}
INSIDE, PARTLY_OUTSIDE = np.float32([[-0.6, 0.2], [0.7, -0.3]]), np.float32(
    [-2, 0.3, 2]
)
RANGE = Fixed(np.float32(-1)), Fixed(np.float32(1))
RANGES = Fixed(np.float32([-1, -0.1])), Fixed(np.float32([0.4, 1]))
by_name("QuantizeAndDequantize", INSIDE, num_bits=16).but(
    producer=21, eager=False, **FINE
)
by_name(
    "QuantizeAndDequantize",
    PARTLY_OUTSIDE,
    num_bits=16,
    range_given=True,
    input_min=-1.0,
    input_max=1.0,
).but(producer=21, eager=False, **FINE).unlike("it ignores the clipping")
CLIPS = "it clips to another range than the op does"
LOPSIDED = Fixed(np.float32(-1)), Fixed(np.float32(0.1))
for x, bounds, attrs, unlike in [
    (INSIDE, RANGE, {"range_given": True}, []),
    (PARTLY_OUTSIDE, RANGE, {"range_given": True, "narrow_range": True}, [2, 3]),
    (PARTLY_OUTSIDE, RANGE, {"range_given": False}, [4]),
    (PARTLY_OUTSIDE, LOPSIDED, {"range_given": True}, [2, 3, 4]),
    (
        INSIDE,
        (Fixed(np.float32(0)), RANGE[1]),
        {"range_given": True, "signed_input": False},
        [2, 3],
    ),
]:
    for version in 2, 3, 4:
        rest, bits = ([16], {}) if version == 3 else ([], {"num_bits": 16})
        each = case(
            f"QuantizeAndDequantizeV{version}", x, *bounds, *rest, **bits, **attrs
        )
        each.but(**FINE).unlike(CLIPS if version in unlike else "")
case("QuantizeAndDequantizeV3", INSIDE, *RANGES, 16, axis=1).but(**FINE)
case("QuantizeAndDequantizeV3", 2 * INSIDE, *RANGES, 16, axis=0).but(**FINE).unlike(
    CLIPS
)
case("FakeQuantWithMinMaxArgs", PARTLY_OUTSIDE, min=-1.0, max=1.0, num_bits=16).but(
    **FINE
)
case(
    "FakeQuantWithMinMaxVars",
    PARTLY_OUTSIDE,
    np.float32(-1),
    np.float32(1),
    num_bits=16,
).but(**FINE)
case(
    "FakeQuantWithMinMaxVarsPerChannel",
    *(INSIDE, RANGES[0].array, RANGES[1].array),
    num_bits=16,
).but(**FINE)
case(
    "QuantizeAndDequantizeV4Grad",
    single(4),
    np.float32([-2, -0.5, 0.5, 2]),
    np.float32(-1),
    np.float32(1),
).unlike(FAILS)
