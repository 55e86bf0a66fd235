"""Small Keras models with random weights and statistics, and a batch for each."""

import keras
import numpy as np
from keras import layers

from benchmarks.applications import randomize, serving


def _floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def _chain(example, *steps):
    dtype = "string" if example.dtype == object else example.dtype.name
    x = keras.Input(example.shape[1:], dtype=dtype, name="x")
    y = x
    for step in steps:
        y = step(y)
    return keras.Model(x, y), example


def convolutional():
    norm = layers.BatchNormalization
    return _chain(
        _floats(2, 12, 12, 3),
        layers.Conv2D(4, 3, padding="same"),
        norm(),
        layers.Activation("swish"),
        layers.DepthwiseConv2D(3, depth_multiplier=2, use_bias=False, padding="same"),
        norm(scale=False),
        layers.Conv2D(4, 3, dilation_rate=2, padding="same"),
        norm(center=False),
        layers.DepthwiseConv2D(3, dilation_rate=2, padding="same"),
        norm(),
        layers.SeparableConv2D(5, 3),
        norm(),
        layers.Conv2DTranspose(4, 2),
        norm(),
        layers.Reshape((11, 11, 2, 2)),
        layers.Conv3D(3, 2),
        norm(),
        layers.Reshape((100, 3)),
        layers.Conv1D(4, 3),
        norm(),
        layers.Conv1D(4, 3, dilation_rate=2, use_bias=False, padding="causal"),
        norm(),
        layers.DepthwiseConv1D(3),
        norm(),
        layers.Dense(6),
        norm(),
        layers.GlobalAveragePooling1D(),
        layers.Dropout(0.5),
        layers.Dense(3),
        norm(),
    )


def recurrent():
    return _chain(
        np.int32([[1, 4, 2, 0], [3, 0, 1, 1]]),
        layers.Embedding(5, 3),
        layers.Bidirectional(layers.LSTM(3, return_sequences=True)),
        layers.GRU(2),
    )


def attention():
    return _chain(
        _floats(2, 5, 4),
        lambda x: x + layers.MultiHeadAttention(2, 3)(x, x, use_causal_mask=True),
        layers.LayerNormalization(),
        layers.Dense(2, activation="gelu"),
    )


def text_lookup():
    return _chain(
        np.array([[b"red fox"], [b"a blue, red sky"]], object),
        layers.TextVectorization(vocabulary=["red", "blue", "fox"]),
        layers.Embedding(5, 3),
        layers.GlobalAveragePooling1D(),
    )


MODELS = [convolutional, recurrent, attention, text_lookup]


def export(make, path):
    """Gives the batch, and what TensorFlow's own loader makes of it."""
    model, example = make()
    randomize(model)
    model.export(str(path), verbose=False)
    return example, serving(str(path))(example)
