"""Images and sound."""

import struct

import numpy as np

from opsmith import Float32
from tests.every_op.programs import Table
from tests.every_op.values import IMAGES, f32, positive, wave

table = t = Table()
PIXELS = (positive(8, 8, 3) * 255).astype(np.uint8)
BOXES = f32([[0, 0, 0.6, 0.6], [0.1, 0, 0.7, 0.6], [0.5, 0.5, 1, 1]])
SCORES, GRADS = f32([0.8, 0.9, 0.3]), wave(1, 3, 5, 3)

t.each("AdjustContrastv2 AdjustHue AdjustSaturation", IMAGES, 0.3)
t.each("HSVToRGB RGBToHSV", IMAGES)
t.ResizeArea(IMAGES, [3, 5])
for method in ("Bicubic", "Bilinear", "NearestNeighbor"):
    t.each(f"Resize{method}", IMAGES, [3, 5], half_pixel_centers=True)
t.each("ResizeBicubicGrad ResizeBilinearGrad", GRADS, IMAGES, align_corners=True)
t.ResizeNearestNeighborGrad(GRADS, [4, 4])
t.ScaleAndTranslate(IMAGES, [3, 5], [0.75, 1.25], [0.5, 0], kernel_type="triangle")
t.ScaleAndTranslateGrad(GRADS, IMAGES, [0.75, 1.25], [0.5, 0])
t.CropAndResize(IMAGES, BOXES, [0, 0, 0], [2, 3])
t.CropAndResizeGradBoxes(GRADS, IMAGES, BOXES[:1], [0])
t.CropAndResizeGradImage(GRADS, BOXES[:1], [0], [1, 4, 4, 3], T=Float32)
t.each("ExtractGlimpse ExtractGlimpseV2", IMAGES, [2, 2], [[0.1, -0.2]])
SHEAR = [[1, 0.5, 0, 0, 1, 0, 0, 0]]
t.ImageProjectiveTransformV2(IMAGES, SHEAR, [4, 4], interpolation="BILINEAR")
t.ImageProjectiveTransformV3(IMAGES, SHEAR, [4, 4], 0.5, interpolation="NEAREST")
t.DrawBoundingBoxes(IMAGES, BOXES[None])
t.DrawBoundingBoxesV2(IMAGES, BOXES[None], [[1, 0, 0, 1]])

t.NonMaxSuppression(BOXES, SCORES, 3, iou_threshold=0.4)
t.NonMaxSuppressionV2(BOXES, SCORES, 3, 0.4)
t.each("NonMaxSuppressionV3 NonMaxSuppressionV4", BOXES, SCORES, 3, 0.4, 0.1)
t.NonMaxSuppressionV5(BOXES, SCORES, 3, 0.9, 0.1, 0.5)
t.NonMaxSuppressionWithOverlaps(positive(3, 3), SCORES, 3, 0.6, 0.1)
t.CombinedNonMaxSuppression(BOXES[None, :, None], positive(1, 3, 2), 2, 3, 0.4, 0.1)
t.SampleDistortedBoundingBox([40, 30, 3], BOXES[None], seed=7)
t.SampleDistortedBoundingBoxV2([40, 30, 3], BOXES[None], 0.2, seed=7)
t.StatelessSampleDistortedBoundingBox([40, 30, 3], BOXES[None], 0.2, [7, 11])


@t
def png(o):
    file = o.EncodePng(PIXELS, compression=3)
    o.DecodePng(file, channels=1)
    o.DecodeImage(file, dtype=Float32)


@t
def jpeg(o):
    file = o.EncodeJpeg(PIXELS, quality=80)
    o.DecodeJpeg(file, ratio=2)
    o.DecodeAndCropJpeg(file, [1, 2, 4, 3])
    o.ExtractJpegShape(o.EncodeJpegVariableQuality(PIXELS, 50))


BMP_HEADER = struct.pack("<2sI4xIIiiHH24x", b"BM", 54 + 192, 54, 40, 8, 8, 1, 24)
t.DecodeBmp(BMP_HEADER + PIXELS.tobytes())
# One pixel, of the second of two colours.
GIF_SCREEN = struct.pack("<6sHHBxx6B", b"GIF89a", 1, 1, 0x80, 0, 0, 0, 200, 100, 50)
t.DecodeGif(GIF_SCREEN + struct.pack("<c4xHHx", b",", 1, 1) + b"\2\2\x4c\1\0;")


@t
def sound(o):
    samples, rate = o.DecodeWav(o.EncodeWav(wave(256, 1), 16000))
    spectrogram = o.AudioSpectrogram(samples, 128, 64, magnitude_squared=True)
    o.Mfcc(spectrogram, rate, filterbank_channel_count=8, dct_coefficient_count=4)
