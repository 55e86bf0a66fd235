"""Diagonals and bands of matrices."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, adjoints, scalar, sum_all
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32

adjoints(o.Diag, o.DiagPart)
adjoints(o.MatrixBandPart)


class _Band:
    """The diagonals that an op works on. The V3 ops can do all that older ones do."""

    def __init__(self, ops: Ops, op: Op) -> None:
        self._ops, operation = ops, op.op
        has_k = operation.type[-2:] in ("V2", "V3")
        self._k = operation.input_list("k")[0] if has_k else scalar(ops, 0, Int32)
        self._align: Any = (
            operation.get_attr("align").decode()
            if operation.type.endswith("V3")
            else "LEFT_LEFT"
        )

    def take(self, matrix: Tensor, padding: int = 0) -> Tensor:
        value = scalar(self._ops, padding, matrix.dtype)
        return self._ops.matrix_diag_part_v3(matrix, self._k, value, align=self._align)

    def put(self, matrix: Tensor, band: Tensor) -> Tensor:
        return self._ops.matrix_set_diag_v3(matrix, band, self._k, align=self._align)


@rule(o.MatrixDiag, o.MatrixDiagV2, o.MatrixDiagV3)
def matrix_diag(ops: Ops, op: Op, grad: Tensor, diagonal: Tensor) -> Gradients:
    band = _Band(ops, op)
    if isinstance(op, o.MatrixDiag):
        return band.take(grad)
    return (
        lambda: band.take(grad),
        None,
        None,
        None,
        lambda: sum_all(ops, band.put(grad, ops.zeros_like(diagonal))),
    )


@rule(o.MatrixDiagPart, o.MatrixDiagPartV2, o.MatrixDiagPartV3)
def matrix_diag_part(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    band, zeros = _Band(ops, op), ops.zeros_like(x)
    if isinstance(op, o.MatrixDiagPart):
        return band.put(zeros, grad)
    return (
        lambda: band.put(zeros, grad),
        None,
        lambda: sum_all(ops, grad * band.take(zeros, padding=1)),
    )


@rule(o.MatrixSetDiag, o.MatrixSetDiagV2, o.MatrixSetDiagV3)
def matrix_set_diag(
    ops: Ops, op: Op, grad: Tensor, x: Tensor, diagonal: Tensor
) -> Gradients:
    band = _Band(ops, op)
    return lambda: band.put(grad, ops.zeros_like(diagonal)), lambda: band.take(grad)
