"""Convolutions.

A convolution and its two gradient ops are the three partial derivatives of one form
that is linear in the input, the filter and the output. So each has the other two as its
gradients.
"""

from typing import Any, NamedTuple

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, shape_of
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
    """The three ops of a family, with one op's attrs."""

    def __init__(self, ops: Ops, op: Op, attrs: dict[str, Any]) -> None:
        self._ops, self._attrs = ops, attrs
        self._family = next(each for each in _FAMILIES if type(op) in each)

    def output(self, x: Tensor, w: Tensor) -> Tensor:
        return self._build(self._family.forward, x, w)

    def input(self, like: Tensor, w: Tensor, y: Tensor) -> Tensor:
        return self._build(self._family.for_input, shape_of(self._ops, like), w, y)

    def filter(self, x: Tensor, like: Tensor, y: Tensor) -> Tensor:
        return self._build(self._family.for_filter, x, shape_of(self._ops, like), y)

    def _build(self, op_class: Any, *inputs: Tensor) -> Tensor:
        result: Tensor = op_class.create(self._ops, *inputs, **self._attrs)
        return result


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
        lambda: ops.dilation2d_backprop_input(x, w, grad, **attrs),
        lambda: ops.dilation2d_backprop_filter(x, w, grad, **attrs),
    )
