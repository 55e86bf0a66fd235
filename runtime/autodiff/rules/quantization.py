"""Simulated quantisation, which passes gradients straight through within its range."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    cast,
    scalar,
    unavailable,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Float64, Int32


def _is_inside(
    ops: Ops,
    x: Tensor,
    low: Tensor,
    high: Tensor,
    bits: Tensor,
    is_signed: bool,
    is_narrow: bool,
) -> Tensor:
    """Whether x is within the range, which the op widens so that zero is on a level."""
    levels = ops.pow(2, ops.cast(bits, Float64))
    top = levels / 2 - 1 if is_signed else levels - 1
    step: Tensor = cast(ops, high, Float64) / top
    bottom = scalar(ops, 0, Float64)
    if is_signed:
        bottom = -top if is_narrow else -top - 1
        step = ops.maximum(step, cast(ops, low, Float64) / bottom)
    lowest, highest = (cast(ops, end * step, x.dtype) for end in (bottom, top))
    return (x >= lowest) & (x <= highest)


@rule("QuantizeAndDequantize")
def with_fixed_range(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, **attrs: Any
) -> Gradients:
    if not attrs["range_given"]:
        return grad
    low, high, bits = (
        scalar(ops, attrs[name], Float64)
        for name in ("input_min", "input_max", "num_bits")
    )
    is_inside = _is_inside(ops, x, low, high, bits, attrs["signed_input"], False)
    return where(ops, is_inside, grad)


@rule(o.QuantizeAndDequantizeV2, o.QuantizeAndDequantizeV3, o.QuantizeAndDequantizeV4)
def with_range_inputs(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Gradients:
    if not attrs["range_given"]:
        return grad, None, None

    def dx() -> Tensor:
        inputs: Sequence[Tensor] = op.op.inputs
        x, low, high, *rest = inputs
        bits = rest[0] if rest else scalar(ops, attrs["num_bits"], Int32)
        if attrs["axis"] != -1:
            shape = ops.one_hot(attrs["axis"], ops.rank(x), -1, 1)
            low, high = ops.reshape(low, shape), ops.reshape(high, shape)
        kind = attrs["signed_input"], attrs["narrow_range"]
        return where(ops, _is_inside(ops, x, low, high, bits, *kind), grad)

    return dx, unavailable("input_min"), unavailable("input_max")


_FAKE_QUANT_GRADIENTS: dict[type[Op], Any] = {
    o.FakeQuantWithMinMaxArgs: o.FakeQuantWithMinMaxArgsGradient,
    o.FakeQuantWithMinMaxVars: o.FakeQuantWithMinMaxVarsGradient,
    o.FakeQuantWithMinMaxVarsPerChannel: o.FakeQuantWithMinMaxVarsPerChannelGradient,
}


@rule(*_FAKE_QUANT_GRADIENTS)
def fake_quant(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Any:
    return _FAKE_QUANT_GRADIENTS[type(op)].create(ops, grad, *op.op.inputs, **attrs)


@rule(o.QuantizeAndDequantizeV4Grad)
def range_mask(ops: Ops, op: Op, grads: Grads, *, axis: int) -> Gradients:
    # The first output is the first input under a mask, and the others are zeros.
    if grads[0] is None:
        return [None] * 4
    _, x, low, high = op.op.inputs
    masked = ops.quantize_and_dequantize_v4_grad(grads[0], x, low, high, axis=axis)
    return masked.input_backprop, None, None, None
