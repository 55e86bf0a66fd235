"""Two graphs, each built both ways: one op by op, and one as people write them."""

import importlib
from typing import Any

import numpy as np

from opsmith import Float32, Float64, Graph, Operand
from opsmith.ops import Ops

OPS_PER_BLOCK = 10
OPS_PER_LAYER = 24
_WEIGHTS = np.eye(4, dtype=np.float32)


def tensorflow() -> Any:
    return importlib.import_module("tensorflow")


def quickest_tensorflow() -> Any:
    """Without the wrapper that tidies tracebacks, which costs time at each call."""
    tf = tensorflow()
    tf.debugging.disable_traceback_filtering()
    return tf


def build_ours(size: int) -> Graph:
    graph = Graph()
    ops = Ops(graph)
    x: Operand[Float32] = ops.placeholder(Float32, shape=(None, 4))
    for block in range(size // OPS_PER_BLOCK):
        product = ops.mat_mul(x, ops.constant(_WEIGHTS), transpose_b=True)
        shifted = ops.add_v2(product, ops.constant(float(block)))
        active = ops.leaky_relu(shifted, alpha=0.25)
        total = ops.add_n([product, shifted, active])
        joined = ops.concat_v2([total, x], ops.constant(0))
        x = ops.cast(ops.cast(joined, Float64), Float32)
    return graph


def build_peer(size: int) -> Any:
    tf = quickest_tensorflow()
    raw = tf.raw_ops
    with tf.Graph().as_default() as graph:
        x = raw.Placeholder(dtype=tf.float32, shape=(None, 4))
        for block in range(size // OPS_PER_BLOCK):
            product = raw.MatMul(a=x, b=tf.constant(_WEIGHTS), transpose_b=True)
            shifted = raw.AddV2(x=product, y=tf.constant(float(block)))
            active = raw.LeakyRelu(features=shifted, alpha=0.25)
            total = raw.AddN(inputs=[product, shifted, active])
            joined = raw.ConcatV2(values=[total, x], axis=tf.constant(0))
            x = raw.Cast(x=raw.Cast(x=joined, DstT=tf.float64), DstT=tf.float32)
    return graph


def _layer(ops: Any, x: Any, number: int) -> Any:
    """`ops` is an `Ops` or TensorFlow itself. Some literals differ from layer to layer."""
    hidden = ops.tanh(x * 0.5 + number / 1000)
    gate = ops.sigmoid(hidden[:, :2] - hidden[:, 2:])
    wide = ops.tile(ops.reshape(gate, [-1, 2]), [1, 2])
    return ops.maximum((1 - wide) * x, 0.0)


def write_ours(size: int) -> Graph:
    ops = Ops(graph := Graph())
    x = ops.placeholder(Float32, shape=(None, 4))
    for number in range(size // OPS_PER_LAYER):
        x = _layer(ops, x, number)
    return graph


def write_peer(size: int) -> Any:
    tf = quickest_tensorflow()
    with tf.Graph().as_default() as graph:
        x = tf.compat.v1.placeholder(tf.float32, (None, 4))
        for number in range(size // OPS_PER_LAYER):
            x = _layer(tf, x, number)
    return graph
