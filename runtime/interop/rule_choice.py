"""Which ops get opsmith's gradient rule under TensorFlow's tape.

A rule costs an `IdentityN` and hides the op from TensorFlow's optimisers. So a built-in
one serves only where TensorFlow's own is missing, raises or is wrong, and for a common
op only in the forms in which it is.
"""

from collections.abc import Callable

from opsmith.autodiff.paths import is_differentiable
from opsmith.autodiff.registry import rule_for, user_rule_for
from opsmith.autodiff.rule import Rule
from opsmith.core.operation import Operation
from opsmith.graphs.known_values import constant_value
from opsmith.values.dtypes import Int32, kind_of

_MISSING = "DeepCopy Snapshot SparseDenseCwiseAdd"
_RAISING = """
    IRFFT IRFFT2D IsotonicRegression MatrixSolveLs QuantizeAndDequantizeV4Grad RFFT RFFT2D
    RaggedTensorToTensor SparseSparseMaximum SparseSparseMinimum SparseToDense
"""
_WRONG = """
    BlockLSTM BlockLSTMV2 MatrixDiagPartV2 MatrixDiagV2 MatrixSetDiagV2 RGBToHSV
    SparseSoftmax TensorScatterUpdate
"""
_ALWAYS = frozenset(f"{_MISSING} {_RAISING} {_WRONG}".split())

_RIGHT_ONLY_IF_REAL = """
    Cumprod EuclideanNorm LogMatrixDeterminant MatrixSquareRoot MulNoNan Sign
    SquaredDifference TridiagonalSolve UnsortedSegmentProd Xdivy Xlog1py Xlogy
"""


def _is_complex(op: Operation) -> bool:
    return any(kind_of(x.dtype) == "complex" for x in op.inputs)


def _has_computed_padding(op: Operation) -> bool:
    """TensorFlow gives no gradient to the value that fills the rest, the last input."""
    return constant_value(op.inputs[-1]) is None


def _counts_from_the_end(op: Operation) -> bool:
    order = constant_value(op.inputs[1])
    return order is not None and bool((order < 0).any())


def _is_odd_gather(op: Operation) -> bool:
    indices = constant_value(op.inputs[1])
    is_one_index = indices is not None and indices.ndim == 1
    return is_one_index or op.get_attr("bad_indices_policy") in ("IGNORE", b"IGNORE")


_SOMETIMES: dict[str, Callable[[Operation], bool]] = {
    **dict.fromkeys(_RIGHT_ONLY_IF_REAL.split(), _is_complex),
    **dict.fromkeys(
        ["MatrixDiagPartV3", "MatrixDiagV3", "PadV2"], _has_computed_padding
    ),
    "ConcatV2": lambda op: op.inputs[-1].dtype is not Int32,
    "Conv2D": lambda op: max(op.get_attr("dilations")) > 1,
    "GatherNd": _is_odd_gather,
    "ResourceGather": lambda op: op.get_attr("batch_dims") != 0,
    "Svd": lambda op: _is_complex(op) and not op.get_attr("compute_uv"),
    "TopKV2": lambda op: op.outputs[1].dtype is not Int32,
    "Transpose": _counts_from_the_end,
}


def rule_in_tensorflow(op: Operation) -> Rule | None:
    """None leaves the gradient to TensorFlow."""
    if op.outputs and (rule := user_rule_for(op.type)):
        return rule
    test = _SOMETIMES.get(op.type)
    is_needed = test(op) if test else op.type in _ALWAYS
    if is_needed and any(map(is_differentiable, op.outputs)):
        return rule_for(op.type)
    return None
