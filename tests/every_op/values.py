"""Inputs that many cases share."""

import math

import numpy as np


def f32(value):
    return np.array(value, np.float32)


def i64(value):
    return np.array(value, np.int64)


def wave(*shape, phase=0):
    """Distinct float32 values of both signs, inside (-1, 1)."""
    steps = np.arange(math.prod(shape)) * 1.7 + 0.4 + phase
    return f32(0.95 * np.sin(steps)).reshape(shape)


def positive(*shape, phase=0):
    """Distinct float32 values inside (0, 1)."""
    return (wave(*shape, phase=phase) + 1) / 2


def count(*shape, dtype=np.int32):
    return np.arange(1, math.prod(shape) + 1).astype(dtype).reshape(shape)


def waves(*shape):
    return (wave(*shape) + 1j * wave(*shape, phase=1)).astype(np.complex64)


X, Y, P = wave(2, 3), wave(2, 3, phase=1), positive(2, 3)
IMAGES = positive(1, 4, 4, 3)
WORDS = ["pear", "Éclair au café", "", " fig "]
