"""The type checkers must refuse the lines that end in `# wrong`, and no others."""

from typing import Any, assert_type, cast

import tensorflow as tf

from opsmith import Float32, Function, Graph, Int32, Operand, Output, TensorSpec
from opsmith.interop import from_tensorflow, to_tensorflow
from opsmith.ops import Ops


@to_tensorflow
def scaled(ops: Ops, x: Output[Float32], w: Operand[Float32]) -> Output[Float32]:
    return x * w


@to_tensorflow
def both(ops: Ops, x: Output[Float32]) -> tuple[Output[Float32], Output[Int32]]:
    return x, ops.rank(x).output


@to_tensorflow
def named(ops: Ops, x: Output[Float32]) -> dict[str, Output[Float32]]:
    return {"y": x}


def without_ops(x: Output[Float32]) -> Output[Float32]:
    return x


def uses(tensor: tf.Tensor, variable: tf.Variable, concrete: Any) -> None:
    assert_type(scaled(tensor, variable), tf.Tensor)
    assert_type(both(tensor), tuple[tf.Tensor, tf.Tensor])
    assert_type(named(tensor), dict[str, tf.Tensor])
    to_tensorflow(without_ops)  # wrong

    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=tensor.shape)
    assert_type(x * tensor + variable, Output[Float32])
    assert_type(ops.mat_mul(x, variable).product, Output[Float32])
    ops.constant(tensor, Float32)
    TensorSpec(Float32, tensor.shape)
    ops.mat_mul(x, ops.constant(1))  # wrong
    ops.constant(x)  # wrong
    ops.placeholder(Float32, shape=x)  # wrong
    ops.placeholder(tf.float32)  # wrong
    ops.placeholder(cast(type[Float32], tensor.dtype))

    function: Function = from_tensorflow(concrete, ops)
    function(ops, x)
    from_tensorflow(concrete, ops).variables[0].assign(ops, tensor)
    from_tensorflow(concrete, Graph())  # wrong
