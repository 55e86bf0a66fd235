"""Batch normalisation and local response normalisation."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Tensor, cast, or_zeros, refuse
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int64


@rule(o.LRN)
def lrn(ops: Ops, y: Tensor, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
    return ops.lrn_grad(grad, x, y, **attrs)


@rule(o.FusedBatchNorm, o.FusedBatchNormV2, o.FusedBatchNormV3)
def fused_batch_norm(
    ops: Ops, op: Op, grads: Grads, *, exponential_avg_factor: float, **attrs: Any
) -> Gradients:
    x, scale, _, mean, variance = op.op.inputs
    of_y, of_mean, of_variance, *of_reserves = grads
    if any(grad is not None for grad in of_reserves):
        refuse("of its reserve spaces")
    if of_y is None:
        of_y = ops.zeros_like(x)
    is_training = attrs["is_training"]
    reserves = op.op.outputs[3:]
    moments = reserves[:2] if is_training else (mean, variance)
    if not is_training and not attrs["data_format"].endswith("C"):
        fused = _frozen_channels_first(ops, op, of_y, attrs)
    elif isinstance(op, o.FusedBatchNormV3):
        fused = ops.fused_batch_norm_grad_v3(
            of_y, x, scale, moments[0], moments[1], reserves[2], **attrs
        )
    else:
        fused = ops.fused_batch_norm_grad_v2(
            of_y, x, scale, moments[0], moments[1], **attrs
        )
    dx, d_scale, d_offset = fused[:3]

    if is_training:
        # The op's outputs blend the batch's moments with the running ones it is given.
        factor = exponential_avg_factor

        def d_running(grad: Tensor | None) -> Tensor | None:
            return None if grad is None or factor == 1 else grad * (1 - factor)

        return (
            lambda: _with_moments(ops, dx, op, of_mean, of_variance, factor),
            d_scale,
            d_offset,
            lambda: d_running(of_mean),
            lambda: d_running(of_variance),
        )

    def d_mean() -> Tensor:
        through_y = -d_offset * scale * ops.rsqrt(variance + attrs["epsilon"])
        return through_y if of_mean is None else through_y + of_mean

    def d_variance() -> Tensor:
        through_y: Tensor = -0.5 * d_scale * scale / (variance + attrs["epsilon"])
        return through_y if of_variance is None else through_y + of_variance

    return dx, d_scale, d_offset, d_mean, d_variance


def _frozen_channels_first(
    ops: Ops, op: Op, grad: Tensor, attrs: dict[str, Any]
) -> Sequence[Tensor]:
    """In inference the fused kernel needs channels last, so this uses plain ops."""
    x, scale, _, mean, variance = op.op.inputs
    channels = _Channels(ops, attrs["data_format"], x, scale)
    g, r = cast(ops, grad, scale.dtype), ops.rsqrt(variance + attrs["epsilon"])
    centred = cast(ops, x, scale.dtype) - channels.spread(mean)
    dx = cast(ops, g * channels.spread(scale * r), x.dtype)
    return dx, channels.sum(g * centred) * r, channels.sum(g)


def _with_moments(
    ops: Ops,
    dx: Tensor,
    op: Op,
    of_mean: Tensor | None,
    of_variance: Tensor | None,
    factor: float,
) -> Tensor:
    """Adds what reaches x through the batch's mean and its unbiased variance."""
    if of_mean is None and of_variance is None:
        return dx
    x, scale = op.op.inputs[:2]
    channels = _Channels(ops, op.op.get_attr("data_format").decode(), x, scale)
    wide = cast(ops, x, scale.dtype)
    extra: Tensor = ops.zeros_like(wide)
    if of_mean is not None:
        extra += channels.spread(of_mean / channels.count)
    if of_variance is not None:
        weight = 2 * of_variance / ops.maximum(channels.count - 1, 1)
        extra += channels.spread(weight) * (wide - channels.mean(wide))
    total: Tensor = dx + cast(ops, extra * factor, x.dtype)
    return total


class _Channels:
    """Moves between a batch and one value for each of its channels."""

    def __init__(self, ops: Ops, data_format: str, x: Tensor, scale: Tensor) -> None:
        self._ops = ops
        self._shape = [-1 if axis == "C" else 1 for axis in data_format]
        self._axes = [i for i, axis in enumerate(data_format) if axis != "C"]
        size = ops.prod(ops.gather(ops.shape(x, out_type=Int64), self._axes), 0)
        self.count: Tensor = ops.cast(size, scale.dtype)

    def spread(self, values: Tensor) -> Tensor:
        return self._ops.reshape(values, self._shape)

    def mean(self, batch: Tensor) -> Tensor:
        return self._ops.mean(batch, self._axes, keep_dims=True)

    def sum(self, batch: Tensor) -> Tensor:
        return self._ops.sum(batch, self._axes)


@rule(o.FusedBatchNormGrad, o.FusedBatchNormGradV2, o.FusedBatchNormGradV3)
def fused_batch_norm_grad(
    ops: Ops,
    op: Op,
    grads: Grads,
    *,
    epsilon: float,
    data_format: str,
    is_training: bool,
) -> Gradients:
    """With n the normalised x and r its 1/σ, the op gives, for an incoming g:

    dx = scale r (g - mean(g) - n mean(g n)), dscale = Σ g n and doffset = Σ g. In
    inference the two means drop out of dx.
    """
    given, x, scale, mean, variance, *reserve = op.op.inputs
    channels = _Channels(ops, data_format, x, scale)
    of_dx, of_dscale, of_doffset = or_zeros(ops, grads[:3], op.op.outputs[:3])
    g, wide, a = (cast(ops, each, scale.dtype) for each in (given, x, of_dx))
    b, c, gain = map(channels.spread, (of_dscale, of_doffset, scale))
    rest = [None] * len(reserve)
    if not is_training:
        r = channels.spread(ops.rsqrt(variance + epsilon))
        n = (wide - channels.spread(mean)) * r
        return (
            lambda: cast(ops, a * gain * r + b * n + c, x.dtype),
            lambda: cast(ops, b * g * r, x.dtype),
            lambda: channels.sum(a * g * r),
            lambda: -channels.sum(b * g * r),
            lambda: -0.5 * channels.sum(g * (a * gain * r + b * n) * r * r),
            *rest,
        )

    # The reserve spaces only cache x's moments, so their gradient is part of x's.
    centred = wide - channels.mean(wide)
    r = ops.rsqrt(channels.mean(centred * centred) + epsilon)
    n = centred * r

    def project(v: Tensor) -> Tensor:
        return v - channels.mean(v) - n * channels.mean(v * n)

    def dx() -> Tensor:
        of_n = b * g - gain * r * (a * channels.mean(g * n) + g * channels.mean(a * n))
        through_r = gain * r * n * channels.mean(a * project(g))
        return cast(ops, r * (project(of_n) - through_r), x.dtype)

    return (
        lambda: cast(ops, gain * r * project(a) + b * n + c, x.dtype),
        dx,
        lambda: channels.sum(a * r * project(g)),
        None,
        None,
        *rest,
    )
