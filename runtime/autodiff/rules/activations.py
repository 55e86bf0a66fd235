"""Biases and activations. Their fused gradient ops have rules too, for second derivatives."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, conj, grad_op, same_op, scalar, where
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32


def sum_last(ops: Ops, x: Tensor) -> Tensor:
    return ops.sum(x, scalar(ops, -1, Int32), keep_dims=True)


def through_softmax(ops: Ops, softmax: Tensor, grad: Tensor) -> Tensor:
    return (grad - sum_last(ops, grad * softmax)) * softmax


@rule(o.BiasAdd, o.BiasAddV1)
def bias_add(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    return grad, lambda: ops.bias_add_grad(grad, **attrs)


@rule(o.BiasAddGrad)
def bias_add_grad(ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return ops.bias_add(ops.zeros_like(x), grad, **attrs)


@rule(o.Relu, o.Relu6, o.Elu, o.Selu)
def from_output(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    # Relu's input would serve too, but using the output lets TensorFlow fuse the op.
    return grad_op(ops, y, grad, y)


@rule(o.LeakyRelu, o.Softplus, o.Softsign)
def from_input(ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return grad_op(ops, op, grad, x, **attrs)


@rule(o.ReluGrad, o.Relu6Grad, o.LeakyReluGrad)
def relu_grad(
    ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    return lambda: same_op(ops, op, grad, x, **attrs), None


@rule(o.EluGrad, o.SeluGrad)
def elu_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, y: Tensor) -> Gradients:
    return lambda: same_op(ops, op, grad, y), lambda: where(ops, y < 0, grad * dy)


@rule(o.SoftplusGrad)
def softplus_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor) -> Gradients:
    return (
        lambda: ops.softplus_grad(grad, x),
        lambda: ops.sigmoid_grad(ops.sigmoid(x), grad * dy),
    )


@rule(o.SoftsignGrad)
def softsign_grad(
    ops: Ops, dx: Tensor, grad: Tensor, dy: Tensor, x: Tensor
) -> Gradients:
    return (
        lambda: ops.softsign_grad(grad, x),
        lambda: -2 * grad * dx * ops.sign(x) / (1 + ops.abs(x)),
    )


@rule(o.Sigmoid)
def sigmoid(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.sigmoid_grad(conj(ops, y), grad)


@rule(o.SigmoidGrad)
def sigmoid_grad(ops: Ops, op: Op, grad: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (
        lambda: grad * conj(ops, dy * (1 - 2 * y)),
        lambda: ops.sigmoid_grad(conj(ops, y), grad),
    )


@rule(o.Tanh)
def tanh(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.tanh_grad(conj(ops, y), grad)


@rule(o.TanhGrad)
def tanh_grad(ops: Ops, op: Op, grad: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (
        lambda: grad * conj(ops, -2 * dy * y),
        lambda: ops.tanh_grad(conj(ops, y), grad),
    )


@rule(o.Softmax)
def softmax(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return through_softmax(ops, y, grad)


@rule(o.LogSoftmax)
def log_softmax(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return grad - sum_last(ops, grad) * ops.exp(y)
