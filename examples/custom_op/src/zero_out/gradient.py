"""The op's gradient, written once: for opsmith, and for TensorFlow's tape."""

from typing import Any

from opsmith import Operand, Output, register_gradient
from opsmith.ops import Ops
from zero_out.ops import ZeroOut


@register_gradient(ZeroOut)
def zero_out_gradient(
    ops: Ops, op: ZeroOut[Any], grad: Output[Any], values: Output[Any], *, keep: int
) -> Operand[Any]:
    """Only the elements that are kept affect the result."""
    return ZeroOut.create(ops, grad, keep=keep)
