"""Projective transforms and colours of images."""

import itertools

import numpy as np

from tests.support.gradient_cases.making import (
    Fixed,
    case,
    r,
    single,
    unit,
)

SHIFT = Fixed(np.float32([[1, 0, 1, 0, 1, -1, 0, 0]]))
# The second transform sends one column to infinity.
SKEWS = Fixed(
    np.float32(
        [[0.9, 0.4, -1.3, -0.3, 1.2, 0.6, 0.05, 0.1], [0.5, 0, 0.2, 0, 0.7, 0, -0.5, 0]]
    )
)
INVERTS = "it warps back, which is not the adjoint"

for interpolation in "NEAREST", "BILINEAR":
    kind = {"interpolation": interpolation}
    images = single(2, 3, 4, 2)
    case("ImageProjectiveTransformV2", images, SHIFT, [3, 4], **kind)
    case("ImageProjectiveTransformV3", images, SHIFT, [3, 4], Fixed(single()), **kind)
    for mode in "CONSTANT", "REFLECT", "WRAP", "NEAREST":
        case(
            "ImageProjectiveTransformV3",
            *(images, SKEWS, [4, 5], single()),
            fill_mode=mode,
            **kind,
        ).unlike(INVERTS)

case("RGBToHSV", unit(2, 3, 3))
case("RGBToHSV", np.array(list(itertools.permutations([0.2, 0.5, 0.7]))))
case("RGBToHSV", r(3, low=-2, high=-1)).unlike("it drops the hue of negative colours")
