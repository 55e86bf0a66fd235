"""Elementwise ops of several inputs, which broadcast."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Tensor,
    conj,
    is_complex,
    scalar,
    sum_like,
    unbroadcast,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops


@rule(o.Add, o.AddV2)
def add(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(ops, x, y, lambda: grad, lambda: grad)


@rule(o.AddN, o.AccumulateNV2)
def add_n(ops: Ops, op: Op, grad: Tensor, inputs: Sequence[Tensor]) -> Gradients:
    return [grad] * len(inputs)


@rule(o.Sub)
def sub(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(ops, x, y, lambda: grad, lambda: ops.neg(grad))


@rule(o.Mul)
def mul(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(
        ops,
        x,
        y,
        lambda: ops.mul(grad, conj(ops, y)),
        lambda: ops.mul(grad, conj(ops, x)),
    )


@rule(o.MulNoNan)
def mul_no_nan(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(
        ops,
        x,
        y,
        lambda: ops.mul_no_nan(grad, conj(ops, y)),
        lambda: ops.mul_no_nan(conj(ops, x), grad),
    )


@rule(o.Div, o.RealDiv, o.DivNoNan)
def div(ops: Ops, z: Tensor, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    divide = ops.div_no_nan if isinstance(z, o.DivNoNan) else ops.real_div
    scaled = divide(grad, conj(ops, y))
    return unbroadcast(ops, x, y, lambda: scaled, lambda: -scaled * conj(ops, z))


@rule(o.FloorMod)
def floor_mod(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(ops, x, y, lambda: grad, lambda: -grad * (x // y))


@rule(o.SquaredDifference)
def squared_difference(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor
) -> Gradients:
    # For complex inputs the op is |x - y|², which is real.
    dx = (grad + conj(ops, grad)) * (x - y)
    return unbroadcast(ops, x, y, lambda: dx, lambda: -dx)


@rule(o.Pow)
def pow_(ops: Ops, z: Tensor, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    zero, one = scalar(ops, 0, x.dtype), scalar(ops, 1, x.dtype)

    def dx() -> Tensor:
        # The slope of x⁰ is 0 at x = 0 too, not 0 × ∞.
        is_flat = ops.equal(x, zero) & ops.equal(y, zero)
        return grad * conj(ops, y * x ** ops.select_v2(is_flat, one, y - one))

    def dy() -> Tensor:
        has_log = ops.not_equal(x, zero) if is_complex(x) else x > zero
        return grad * conj(ops, z * ops.log(ops.select_v2(has_log, x, one)))

    return unbroadcast(ops, x, y, dx, dy)


@rule(o.Maximum, o.Minimum)
def extremum(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    takes_x = x >= y if isinstance(op, o.Maximum) else x <= y
    return unbroadcast(
        ops, x, y, lambda: where(ops, takes_x, grad), lambda: where(ops, ~takes_x, grad)
    )


@rule(o.ClipByValue)
def clip_by_value(
    ops: Ops, y: Tensor, grad: Tensor, x: Tensor, low: Tensor, high: Tensor
) -> Gradients:
    clipped = (x < low) | (x > high)

    def to_bound(bound: Tensor, is_taken: Tensor) -> Tensor:
        return sum_like(ops, where(ops, clipped & is_taken, grad), bound)

    def is_low() -> Tensor:
        return ops.equal(y, low) & ((x < low) | (high < low))

    return (
        lambda: where(ops, ~clipped, grad),
        lambda: to_bound(low, is_low()),
        lambda: to_bound(high, ~is_low()),
    )


@rule(o.Select)
def select(ops: Ops, op: Op, grad: Tensor, condition: Tensor) -> Gradients:
    zeros = ops.zeros_like(grad)
    return (
        None,
        lambda: ops.select(condition, grad, zeros),
        lambda: ops.select(condition, zeros, grad),
    )


@rule(o.SelectV2)
def select_v2(
    ops: Ops, op: Op, grad: Tensor, condition: Tensor, t: Tensor, e: Tensor
) -> Gradients:
    zero = scalar(ops, 0, grad.dtype)
    return (
        None,
        lambda: sum_like(ops, ops.select_v2(condition, grad, zero), t),
        lambda: sum_like(ops, ops.select_v2(condition, zero, grad), e),
    )


@rule(o.Atan2)
def atan2(ops: Ops, op: Op, grad: Tensor, y: Tensor, x: Tensor) -> Gradients:
    scaled = grad / (x * x + y * y)
    return unbroadcast(ops, y, x, lambda: scaled * x, lambda: -scaled * y)


@rule(o.NextAfter)
def next_after(ops: Ops, op: Op, grad: Tensor, x1: Tensor, x2: Tensor) -> Gradients:
    return lambda: sum_like(ops, grad, x1), lambda: ops.zeros_like(x2)


def _off_pole(ops: Ops, x: Tensor, y: Tensor, safe: float) -> tuple[Tensor, Tensor]:
    """A mask of where x or y is not zero, and y with `safe` where both are zero."""
    is_regular = ops.not_equal(x, 0) | ops.not_equal(y, 0)
    return is_regular, ops.select_v2(is_regular, y, safe)


@rule(o.Xdivy)
def xdivy(ops: Ops, z: Tensor, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    is_regular, divisor = _off_pole(ops, x, y, 1)
    dx = where(ops, is_regular, grad / conj(ops, divisor))
    return unbroadcast(ops, x, y, lambda: dx, lambda: -dx * conj(ops, z))


@rule(o.Xlogy)
def xlogy(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    return unbroadcast(
        ops,
        x,
        y,
        lambda: grad * conj(ops, ops.log(_off_pole(ops, x, y, 1)[1])),
        lambda: grad * conj(ops, ops.xdivy(x, y)),
    )


@rule(o.Xlog1py)
def xlog1py(ops: Ops, op: Op, grad: Tensor, x: Tensor, y: Tensor) -> Gradients:
    def dx() -> Tensor:
        is_regular, _ = _off_pole(ops, x, y + 1, 1)
        return grad * conj(ops, ops.log1p(where(ops, is_regular, y)))

    return unbroadcast(ops, x, y, dx, lambda: grad * conj(ops, ops.xdivy(x, y + 1)))
