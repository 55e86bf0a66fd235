"""Random samples, which move with their parameters so as to keep their quantiles."""

import math

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Lazy, Tensor, cast, sum_like
from opsmith.ops import Ops
from opsmith.values.dtypes import Float32, Float64

# In standard deviations: a bound that stands for infinity, and where erfc nears underflow.
_FAR = 1e9
_TAIL = -30.0


@rule(o.RandomGamma, o.StatelessRandomGammaV2, o.StatelessRandomGammaV3)
def gamma(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    *others, alpha = y.op.inputs
    wide = Float64 if y.dtype is Float64 else Float32
    slope = ops.random_gamma_grad(cast(ops, alpha, wide), cast(ops, y, wide))
    total = sum_like(ops, cast(ops, grad, wide) * slope, alpha)
    return [*[None] * len(others), cast(ops, total, y.dtype)]


def _log_normal_cdf(ops: Ops, x: Tensor) -> Tensor:
    is_near = x > _TAIL
    near, far = ops.select_v2(is_near, x, _TAIL), ops.select_v2(is_near, _TAIL, x)
    t = 1 / (far * far)
    series = (1 - t * (1 - 3 * t * (1 - 5 * t))) / (-far * math.sqrt(2 * math.pi))
    return ops.select_v2(
        is_near,
        ops.log(0.5 * ops.erfc(-near / math.sqrt(2))),
        ops.log(series) - 0.5 * far * far,
    )


@rule(o.StatelessParameterizedTruncatedNormal)
def truncated_normal(ops: Ops, y: Tensor, grad: Tensor) -> Gradients:
    mean, deviation, low, high = y.op.inputs[2:]
    centre, scale = cast(ops, mean, Float64), cast(ops, deviation, Float64)

    def standard(x: Tensor) -> Tensor:
        offset = cast(ops, x, Float64) - centre
        return ops.maximum(ops.minimum(offset, _FAR * scale), -_FAR * scale) / scale

    z, a, b = standard(y), standard(low), standard(high)
    # Probabilities are precise only on the left, so a range on the right is mirrored.
    sign = ops.select_v2(a + b > 0, -ops.ones_like(a), 1)
    at_z, at_a, at_b = (_log_normal_cdf(ops, sign * each) for each in (z, a, b))
    top = ops.maximum(at_a, at_b)
    to_z, to_a, to_b = (ops.expm1(each - top) for each in (at_z, at_a, at_b))
    # A bound pulls the sample by the share of the mass on the sample's other side, times
    # the ratio of their densities.
    by_low = (to_b - to_z) / (to_b - to_a) * ops.exp(0.5 * (z - a) * (z + a))
    by_high = (to_z - to_a) / (to_b - to_a) * ops.exp(0.5 * (z - b) * (z + b))

    def total(slope: Tensor, x: Tensor) -> Lazy:
        weighted = cast(ops, grad, Float64) * slope
        return lambda: cast(ops, sum_like(ops, weighted, x), x.dtype)

    return (
        None,
        None,
        total(1 - by_low - by_high, mean),
        total(z - a * by_low - b * by_high, deviation),
        total(by_low, low),
        total(by_high, high),
    )
