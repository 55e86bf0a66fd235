"""Special functions."""

import math

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.elementary import derivative
from opsmith.autodiff.rules.support import Tensor, sum_like, unavailable, unbroadcast
from opsmith.core.bindings import Op
from opsmith.ops import Ops

_ERF_SLOPE = 2 / math.sqrt(math.pi)


def _over(ops: Ops, top: Tensor, x: Tensor, limit: Tensor | float) -> Tensor:
    """top / x, or its limit where x is zero."""
    is_zero = ops.equal(x, 0)
    return ops.select_v2(is_zero, limit, top / ops.select_v2(is_zero, 1, x))


derivative(o.Erf, lambda ops, x, y: _ERF_SLOPE * ops.exp(-x * x))
derivative(o.Erfc, lambda ops, x, y: -_ERF_SLOPE * ops.exp(-x * x))
derivative(o.Erfinv, lambda ops, x, y: ops.exp(y * y) / _ERF_SLOPE)
derivative(o.Ndtri, lambda ops, x, y: math.sqrt(2 * math.pi) * ops.exp(0.5 * y * y))
derivative(o.Lgamma, lambda ops, x, y: ops.digamma(x))
derivative(o.Digamma, lambda ops, x, y: ops.polygamma(1, x))
derivative(o.Dawsn, lambda ops, x, y: 1 - 2 * x * y)
derivative(o.Expint, lambda ops, x, y: ops.exp(x) / x)
derivative(o.FresnelCos, lambda ops, x, y: ops.cos(math.pi / 2 * x * x))
derivative(o.FresnelSin, lambda ops, x, y: ops.sin(math.pi / 2 * x * x))
derivative(o.Spence, lambda ops, x, y: _over(ops, ops.log(x), 1 - x, (x - 3) / 2))
derivative(o.BesselI0, lambda ops, x, y: ops.bessel_i1(x))
derivative(o.BesselI1, lambda ops, x, y: ops.bessel_i0(x) - _over(ops, y, x, 0.5))
derivative(o.BesselI0e, lambda ops, x, y: ops.bessel_i1e(x) - ops.sign(x) * y)
derivative(
    o.BesselI1e,
    lambda ops, x, y: ops.bessel_i0e(x) - ops.sign(x) * y - _over(ops, y, x, 0.5),
)
derivative(o.BesselJ0, lambda ops, x, y: -ops.bessel_j1(x))
derivative(o.BesselJ1, lambda ops, x, y: ops.bessel_j0(x) - _over(ops, y, x, 0.5))
derivative(o.BesselK0, lambda ops, x, y: -ops.bessel_k1(x))
derivative(o.BesselK1, lambda ops, x, y: -ops.bessel_k0(x) - y / x)
derivative(o.BesselK0e, lambda ops, x, y: y - ops.bessel_k1e(x))
derivative(o.BesselK1e, lambda ops, x, y: y - ops.bessel_k0e(x) - y / x)
derivative(o.BesselY0, lambda ops, x, y: -ops.bessel_y1(x))
derivative(o.BesselY1, lambda ops, x, y: ops.bessel_y0(x) - y / x)


@rule(o.Polygamma)
def polygamma(ops: Ops, op: Op, grad: Tensor, n: Tensor, x: Tensor) -> Gradients:
    return unavailable("a"), lambda: sum_like(ops, grad * ops.polygamma(n + 1, x), x)


@rule(o.Zeta)
def zeta(ops: Ops, op: Op, grad: Tensor, x: Tensor, q: Tensor) -> Gradients:
    return unavailable("x"), lambda: sum_like(ops, -grad * x * ops.zeta(x + 1, q), q)


@rule(o.Igamma, o.Igammac)
def igamma(ops: Ops, op: Op, grad: Tensor, a: Tensor, x: Tensor) -> Gradients:
    signed = grad if isinstance(op, o.Igamma) else -grad
    return unbroadcast(
        ops,
        a,
        x,
        lambda: signed * ops.igamma_grad_a(a, x),
        lambda: signed * ops.exp(ops.xlogy(a - 1, x) - x - ops.lgamma(a)),
    )


@rule(o.Betainc)
def betainc(
    ops: Ops, op: Op, grad: Tensor, a: Tensor, b: Tensor, x: Tensor
) -> Gradients:
    def dx() -> Tensor:
        log_beta = ops.lgamma(a) + ops.lgamma(b) - ops.lgamma(a + b)
        density = ops.exp(ops.xlogy(a - 1, x) + ops.xlog1py(b - 1, -x) - log_beta)
        return sum_like(ops, grad * density, x)

    return unavailable("a"), unavailable("b"), dx
