"""Trains a Keras layer that uses the op, and saves it. Install the wheel first.

python train.py MODEL_FOLDER
"""

import sys

import numpy as np
import tensorflow as tf
import zero_out.gradient  # noqa: F401 (it registers the rule)
from zero_out import tf_ops
from zero_out.ops import ZeroOut

from opsmith.interop import to_tensorflow

KEEP = 2


@to_tensorflow
def kept(ops, weights):
    """TensorFlow has no gradient for the op, so its tape takes opsmith's rule."""
    return ZeroOut.create(ops, weights, keep=KEEP)


class FirstFeatures(tf.keras.layers.Layer):
    """A weighted sum in which only the first few features count."""

    def build(self, shape):
        self.kernel = self.add_weight(shape=(shape[-1], 1), initializer="ones")

    def call(self, x):
        return tf.matmul(x, kept(self.kernel.value))


x = np.random.default_rng(0).normal(size=(256, 4)).astype(np.float32)
y = tf.matmul(x, tf_ops.zero_out([[2.0], [-3.0], [5.0], [7.0]], keep=KEEP))

layer = FirstFeatures()
model = tf.keras.Sequential([tf.keras.Input((4,)), layer])
model.compile(tf.keras.optimizers.SGD(0.1), "mse")
model.fit(x, y, epochs=10, verbose=0)
model.export(sys.argv[1], verbose=False)

# The weights that the op zeroes get no gradient, and so stay as they began.
print(layer.kernel.numpy().ravel().round(2))  # [ 2. -3.  1.  1.]
