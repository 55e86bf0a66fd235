"""Biases and activations. Their fused gradient ops have rules too, for second derivatives."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, conj, scalar, where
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


@rule(o.Relu)
def relu(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    # The output has the input's sign, and using it lets TensorFlow fuse the forward op.
    return ops.relu_grad(grad, y)


@rule(o.ReluGrad)
def relu_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor) -> Gradients:
    return lambda: ops.relu_grad(grad, x), None


@rule(o.Relu6)
def relu6(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.relu6_grad(grad, y)


@rule(o.Relu6Grad)
def relu6_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor) -> Gradients:
    return lambda: ops.relu6_grad(grad, x), None


@rule(o.LeakyRelu)
def leaky_relu(ops: Ops, op: Op, grad: Tensor, x: Tensor, *, alpha: float) -> Gradients:
    return ops.leaky_relu_grad(grad, x, alpha=alpha)


@rule(o.LeakyReluGrad)
def leaky_relu_grad(
    ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor, *, alpha: float
) -> Gradients:
    return lambda: ops.leaky_relu_grad(grad, x, alpha=alpha), None


@rule(o.Elu)
def elu(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.elu_grad(grad, y)


@rule(o.EluGrad)
def elu_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, y: Tensor) -> Gradients:
    return lambda: ops.elu_grad(grad, y), lambda: where(ops, y < 0, grad * dy)


@rule(o.Selu)
def selu(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.selu_grad(grad, y)


@rule(o.SeluGrad)
def selu_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, y: Tensor) -> Gradients:
    return lambda: ops.selu_grad(grad, y), lambda: where(ops, y < 0, grad * dy)


@rule(o.Softplus)
def softplus(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return ops.softplus_grad(grad, x)


@rule(o.SoftplusGrad)
def softplus_grad(ops: Ops, op: Op, grad: Tensor, dy: Tensor, x: Tensor) -> Gradients:
    return (
        lambda: ops.softplus_grad(grad, x),
        lambda: ops.sigmoid_grad(ops.sigmoid(x), grad * dy),
    )


@rule(o.Softsign)
def softsign(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return ops.softsign_grad(grad, x)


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
