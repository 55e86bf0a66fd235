"""Keras models whose weights and batch norm statistics are all random."""

from typing import Any

import numpy as np


def randomize(model: Any) -> None:
    """Keeps the signal's size from layer to layer, so that every weight tells."""
    rng = np.random.default_rng(0)
    for weight in model.weights:
        shape = tuple(weight.shape)
        if weight.name in ("gamma", "moving_variance"):
            weight.assign(rng.uniform(0.5, 1.5, shape))
        elif len(shape) == 1:
            weight.assign(rng.normal(0, 0.1, shape))
        elif shape:
            is_depthwise = "depthwise" in weight.path
            fan_in = np.prod(shape[: -2 if is_depthwise else -1])
            weight.assign(rng.normal(0, fan_in**-0.5, shape))
