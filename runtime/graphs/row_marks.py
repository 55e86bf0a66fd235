"""Reads the marks on the gradient of a gather, which `autodiff/rows.py` builds.

In a graph such a gradient is an `UnsortedSegmentSum`, or an `AddN` of several. Outside
functions, each takes its values and ids through an `IdentityN` of its own.
"""

from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.protos.op_kinds import ROWS_ATTR


def spreading_ops(gradient: Output[Any]) -> list[Operation]:
    """The `UnsortedSegmentSum` ops that a gradient is the sum of, or none if it is dense.

    One that a user builds has no mark. Its ids may be negative, unlike a gather's.
    """
    op = gradient.op
    ops = [x.op for x in op.inputs] if _is_marked(op, "AddN") else [op]
    return ops if all(_is_marked(x, "UnsortedSegmentSum") for x in ops) else []


def feedable_rows(gradient: Output[Any]) -> list[tuple[Output[Any], Output[Any]]]:
    """The values and ids that belong to this gradient alone, so a feed may replace them."""
    pairs = [(op.inputs[0], op.inputs[1]) for op in spreading_ops(gradient)]
    return pairs if all(is_feedable(x) for pair in pairs for x in pair) else []


def is_feedable(rows: Output[Any]) -> bool:
    """Whether these are such values or ids. A run may then give them another shape."""
    return _is_marked(rows.op, "IdentityN")


def _is_marked(op: Operation, op_type: str) -> bool:
    return op.type == op_type and ROWS_ATTR in form_of(op).attrs
