"""Keras exports of a few named layers, small enough to list all that is drawn."""

import functools
from pathlib import Path
from typing import NamedTuple

import keras
import numpy as np
from keras import layers


class Export(NamedTuple):
    path: Path
    model: keras.Model


def _convolutional():
    steps = [
        layers.Conv2D(4, 3, name="conv"),
        layers.BatchNormalization(name="norm"),
        layers.ReLU(name="relu"),
        layers.Flatten(name="flat"),
        layers.Dense(3, name="scores"),
    ]
    return steps, np.linspace(-1, 1, 150, dtype=np.float32).reshape(2, 5, 5, 3)


def _recurrent():
    both = layers.Bidirectional(layers.LSTM(3, name="lstm"), name="both")
    return [layers.Embedding(9, 2, name="embed"), both], np.int32(
        [[1, 8, 3], [0, 2, 2]]
    )


def _attention():
    attend = layers.MultiHeadAttention(2, 3, name="attend")
    steps = [lambda x: layers.Add(name="add")([x, attend(x, x)])]
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)
    return [*steps, layers.LayerNormalization(name="norm")], x


def _text():
    words = layers.TextVectorization(
        vocabulary=["red", "green"], output_sequence_length=3, name="words"
    )
    x = np.array([[b"Green red"], [b"blue"]], object)
    return [words, layers.Embedding(4, 2, name="embed")], x


KINDS = {
    "convolutional": _convolutional,
    "recurrent": _recurrent,
    "attention": _attention,
    "text": _text,
}


@functools.cache
def keras_export(kind, folder):
    """Its signatures map `x` to `output_0`."""
    steps, x = KINDS[kind]()
    dtype = "string" if x.dtype == object else x.dtype.name
    start = keras.Input(x.shape[1:], dtype=dtype, name="x")
    model = keras.Model(start, functools.reduce(lambda y, f: f(y), steps, start))
    random = np.random.default_rng(0)
    for weight in model.weights:
        weight.assign(random.uniform(0.1, 0.9, weight.shape))
    path = folder / f"layered_{kind}"
    model.export(str(path), verbose=False)
    return Export(path, model)
