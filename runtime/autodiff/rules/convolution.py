"""Convolutions.

A convolution and its two gradient ops are the three partial derivatives of one form
that is linear in the input, the filter and the output. So each has the other two as its
gradients.
"""

from typing import Any, NamedTuple

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, shape_of, unless_empty
from opsmith.core.bindings import Op
from opsmith.ops import Ops


class _Family(NamedTuple):
    forward: Any
    for_input: Any
    for_filter: Any


_FAMILIES = (
    _Family(o.Conv2D, o.Conv2DBackpropInput, o.Conv2DBackpropFilter),
    _Family(o.Conv3D, o.Conv3DBackpropInputV2, o.Conv3DBackpropFilterV2),
    _Family(
        o.DepthwiseConv2dNative,
        o.DepthwiseConv2dNativeBackpropInput,
        o.DepthwiseConv2dNativeBackpropFilter,
    ),
)


class _Convolution:
    """Builds any of the three ops of a family, with the attrs of the given op."""

    def __init__(self, ops: Ops, op: Op, attrs: dict[str, Any]) -> None:
        self._ops, self._attrs = ops, attrs
        self._family = next(each for each in _FAMILIES if type(op) in each)
        self._is_2d = self._family.forward is o.Conv2D
        rates = dict(zip(attrs["data_format"], attrs["dilations"], strict=False))
        self._rates = rates.get("H", 1), rates.get("W", 1)
        # On a CPU, only the forward kernel can dilate. So its filter is dilated instead.
        self._dilates_filter = self._is_2d and self._rates != (1, 1)

    def output(self, x: Tensor, w: Tensor) -> Tensor:
        y: Tensor = self._family.forward.create(self._ops, x, w, **self._attrs)
        return y

    def input(self, like: Tensor, w: Tensor, y: Tensor) -> Tensor:
        shape = shape_of(self._ops, like)
        x = self._backward(self._family.for_input, shape, self._dilated(w), y)
        return x if self._is_2d else unless_empty(self._ops, y, x)

    def filter(self, x: Tensor, like: Tensor, y: Tensor) -> Tensor:
        w = self._backward(self._family.for_filter, x, self._dilated_shape(like), y)
        if self._dilates_filter:
            w = w[:: self._rates[0], :: self._rates[1]]
        if self._is_2d and self._attrs["padding"] == "SAME":
            return w
        return unless_empty(self._ops, y, w)

    def _backward(self, op_class: Any, *inputs: Tensor) -> Tensor:
        attrs = self._attrs
        if self._dilates_filter:
            attrs = {**attrs, "dilations": (1, 1, 1, 1)}
        result: Tensor = op_class.create(self._ops, *inputs, **attrs)
        return result

    def _dilated_shape(self, w: Tensor) -> Tensor:
        shape = shape_of(self._ops, w)
        return (shape - 1) * [*self._rates, 1, 1] + 1 if self._dilates_filter else shape

    def _dilated(self, w: Tensor) -> Tensor:
        """The filter with zeros between its taps."""
        if not self._dilates_filter:
            return w
        shape = self._dilated_shape(w)
        return self._ops.strided_slice_grad(shape, [0, 0], shape[:2], self._rates, w)


@rule(*[family.forward for family in _FAMILIES])
def convolution(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, w: Tensor, **attrs: Any
) -> Gradients:
    conv = _Convolution(ops, op, attrs)
    return lambda: conv.input(x, w, grad), lambda: conv.filter(x, w, grad)


@rule(*[family.for_input for family in _FAMILIES])
def backprop_input(
    ops: Ops, op: Op, grad: Tensor, sizes: Tensor, w: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    conv = _Convolution(ops, op, attrs)
    return None, lambda: conv.filter(grad, w, y), lambda: conv.output(grad, w)


@rule(*[family.for_filter for family in _FAMILIES])
def backprop_filter(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, sizes: Tensor, y: Tensor, **attrs: Any
) -> Gradients:
    conv = _Convolution(ops, op, attrs)
    return lambda: conv.input(x, grad, y), None, lambda: conv.output(x, grad)


@rule(o.Dilation2D)
def dilation2d(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, w: Tensor, **attrs: Any
) -> Gradients:
    return (
        lambda: unless_empty(
            ops, grad, ops.dilation2d_backprop_input(x, w, grad, **attrs)
        ),
        lambda: unless_empty(
            ops, grad, ops.dilation2d_backprop_filter(x, w, grad, **attrs)
        ),
    )
