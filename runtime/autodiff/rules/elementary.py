"""Elementary functions of one input, real or complex."""

from collections.abc import Callable

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    adjoints,
    conj,
    grad_op,
    imag,
    is_complex,
    real,
    unbroadcast,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops


def derivative(
    op_class: type[Op], slope: Callable[[Ops, Tensor, Tensor], Tensor]
) -> None:
    """Registers y = f(x) by its derivative, `slope(ops, x, y)`."""

    @rule(op_class)
    def chain(ops: Ops, y: Tensor, grad: Tensor, x: Tensor) -> Gradients:
        return ops.mul(grad, conj(ops, slope(ops, x, y)))


derivative(o.Square, lambda ops, x, y: ops.add_v2(x, x))
derivative(o.Exp, lambda ops, x, y: y)
derivative(o.Expm1, lambda ops, x, y: ops.exp(x))
derivative(o.Log, lambda ops, x, y: ops.reciprocal(x))
derivative(o.Log1p, lambda ops, x, y: ops.reciprocal(1 + x))
derivative(o.Sin, lambda ops, x, y: ops.cos(x))
derivative(o.Cos, lambda ops, x, y: -ops.sin(x))
derivative(o.Tan, lambda ops, x, y: 1 + y * y)
derivative(o.Sinh, lambda ops, x, y: ops.cosh(x))
derivative(o.Cosh, lambda ops, x, y: ops.sinh(x))
derivative(o.Asin, lambda ops, x, y: ops.rsqrt((1 - x) * (1 + x)))
derivative(o.Acos, lambda ops, x, y: -ops.rsqrt((1 - x) * (1 + x)))
derivative(o.Atan, lambda ops, x, y: ops.reciprocal(1 + x * x))
derivative(o.Asinh, lambda ops, x, y: ops.reciprocal(ops.cosh(y)))
derivative(o.Acosh, lambda ops, x, y: ops.reciprocal(ops.sinh(y)))
derivative(o.Atanh, lambda ops, x, y: ops.reciprocal((1 - x) * (1 + x)))
derivative(o.Abs, lambda ops, x, y: ops.sign(x))


adjoints(o.Neg)
adjoints(o.Conj)


# The gradient ops of the next two rules conjugate y themselves.
@rule(o.Reciprocal, o.Inv)
def reciprocal(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return ops.reciprocal_grad(y, grad)


@rule(o.Sqrt, o.Rsqrt)
def root(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    return grad_op(ops, y, y, grad)


@rule(o.ReciprocalGrad, o.InvGrad)
def reciprocal_grad(ops: Ops, op: Op, grad: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (
        lambda: -2 * dy * conj(ops, grad * y),
        lambda: ops.reciprocal_grad(conj(ops, y), grad),
    )


@rule(o.SqrtGrad)
def sqrt_grad(ops: Ops, dx: Tensor, grad: Tensor, y: Tensor) -> Gradients:
    return (
        lambda: -dx * conj(ops, grad / y),
        lambda: ops.sqrt_grad(conj(ops, y), grad),
    )


@rule(o.RsqrtGrad)
def rsqrt_grad(ops: Ops, op: Op, grad: Tensor, y: Tensor, dy: Tensor) -> Gradients:
    return (
        lambda: -1.5 * dy * conj(ops, grad * y * y),
        lambda: ops.rsqrt_grad(conj(ops, y), grad),
    )


def _complex(ops: Ops, like: Tensor, re: Tensor | int, im: Tensor | int) -> Tensor:
    return ops.complex(re, im, Tout=like.dtype)


@rule(o.Sign)
def sign(ops: Ops, y: Tensor, grad: Tensor, x: Tensor) -> Gradients:
    if not is_complex(x):
        return ops.zeros_like(x)
    # x / |x| depends on the angle alone.
    return angle(ops, y, imag(ops, grad * ops.conj(y)), x)


@rule(o.Angle)
def angle(ops: Ops, y: Tensor, grad: Tensor, x: Tensor) -> Gradients:
    return ops.div_no_nan(_complex(ops, x, 0, grad), ops.conj(x))


@rule(o.ComplexAbs)
def complex_abs(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return _complex(ops, x, grad, 0) * ops.sign(x)


@rule(o.Real)
def real_(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return _complex(ops, x, grad, 0)


@rule(o.Imag)
def imag_(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return _complex(ops, x, 0, grad)


@rule(o.Complex)
def complex_(ops: Ops, op: Op, grad: Tensor, re: Tensor, im: Tensor) -> Gradients:
    return unbroadcast(ops, re, im, lambda: real(ops, grad), lambda: imag(ops, grad))
