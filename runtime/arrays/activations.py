"""`softmax` and `log_softmax` along any axis. The ops know only the last."""

from opsmith.arrays.axes import swapped
from opsmith.arrays.building import FLOAT, building
from opsmith.arrays.type_vars import FloatT
from opsmith.core.operands import Operand, Output


def softmax(x: Operand[FloatT], /, axis: int = -1) -> Output[FloatT]:
    """The exponentials of `x`, scaled to sum to 1 along an axis."""
    with building("softmax", x, kinds=FLOAT) as ops:
        return swapped(ops, ops.softmax(swapped(ops, x, axis)), axis)


def log_softmax(x: Operand[FloatT], /, axis: int = -1) -> Output[FloatT]:
    """The logarithm of `softmax`, which stays finite where that rounds to zero."""
    with building("log_softmax", x, kinds=FLOAT) as ops:
        return swapped(ops, ops.log_softmax(swapped(ops, x, axis)), axis)
