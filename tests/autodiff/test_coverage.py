"""How many of TensorFlow's differentiable ops have a rule, and that each has a case."""

import re
from pathlib import Path

import opsmith.ops
from opsmith.autodiff import registry
from opsmith.autodiff.rules.later import LATER_RULES
from opsmith.engine.kernels import kernel_devices
from tests.support.gradient_cases import CASES

DOCS = (Path(__file__).parents[2] / "docs/gradients.md").read_text()
# Finite differences say nothing of these, so test_sampling.py checks them.
SAMPLERS = {
    "RandomGamma",
    "StatelessParameterizedTruncatedNormal",
    "StatelessRandomGammaV2",
    "StatelessRandomGammaV3",
}
# TensorFlow's rule for each of these fails, gives nothing or is wrong, whatever the input.
NEVER_ALIKE = {
    "BlockLSTMV2",
    "QuantizeAndDequantizeV4Grad",
    "SparseDenseCwiseAdd",
    "SparseSparseMaximum",
    "SparseSparseMinimum",
}

# The ops in TensorFlow 2.22's C++ gradient registry, which no API lists.
IN_CPP = """
    Abs Acos Acosh Add AddN AddV2 Angle Asin Asinh Atan Atan2 Atanh AvgPool AvgPool3D
    BatchMatMul BatchMatMulV2 BatchMatMulV3 BatchToSpace BatchToSpaceND BiasAdd
    BroadcastTo Cast CheckNumerics ClipByValue Complex ConcatV2 Conj Conv2D
    Conv2DBackpropInput Cos Cosh CropAndResize Cumsum DepthToSpace DepthwiseConv2dNative
    Diag DiagPart Div DivNoNan DynamicPartition DynamicStitch Einsum Elu Erf Erfinv Exp
    ExpandDims Expm1 Fill FractionalAvgPool FractionalMaxPool FusedBatchNormV3 GatherNd
    GatherV2 Identity Imag Inv L2Loss LRN LeakyRelu LeakyReluGrad Lgamma Log Log1p
    LogSoftmax MatMul MatrixBandPart MatrixDiag Max MaxPool MaxPool3D MaxPoolV2 Maximum
    Mean Min Minimum MirrorPad MirrorPadGrad Mul Ndtri Neg Pack Pad PadV2
    ParallelDynamicStitch PartitionedCall Pow Prod QuantizeAndDequantize
    QuantizeAndDequantizeV3 QuantizeAndDequantizeV4 ReadVariableOp Real RealDiv
    Reciprocal RefIdentity Relu Relu6 Reshape ResizeBicubic ResizeBilinear
    ResizeNearestNeighbor ReverseSequence ReverseV2 Roll Rsqrt ScaleAndTranslate
    ScatterNd ScatterNdNonAliasingAdd SegmentSum Select SelectV2 Selu Sigmoid Sign Sin
    Sinh Slice Softmax SoftmaxCrossEntropyWithLogits Softplus Softsign SpaceToBatch
    SpaceToBatchND SpaceToDepth Split SplitV Sqrt Square SquaredDifference Squeeze
    StatefulPartitionedCall StridedSlice Sub Sum Tan Tanh Tile Transpose Unpack
    UnsortedSegmentMax UnsortedSegmentMin UnsortedSegmentSum
"""


def own_rules():
    assert registry.rule_for("NoSuchOp") is None  # which loads them all
    return registry._own_rules


def plain_rules():
    """Those of calls and control flow are tested with whole functions."""
    return {
        name
        for name, rule in own_rules().items()
        if name != "PreventGradient"  # whose rule only raises
        and not any(
            word in rule._function.__module__ for word in ("function", "control")
        )
    }


def with_rule_in_tensorflow():
    import tensorflow  # noqa: F401
    from tensorflow.python.framework.ops import _gradient_registry as known

    # Each tf.custom_gradient that other tests have run is listed too.
    stock = set(opsmith.ops.__all__)
    return {x for x in known.list() if x in stock and known.lookup(x) is not None}


def left_out():
    """The ops in each row of the docs' last table, by the row's reason."""
    rows = re.findall(
        r"^\| (\w.*?) \| (`.*) \|$", DOCS.split("## Ops with no rule")[1], re.M
    )
    return {reason: re.findall(r"`(\w+)`", names) for reason, names in rows}


def test_the_docs_list_exactly_the_ops_that_only_tensorflow_differentiates():
    theirs = with_rule_in_tensorflow()
    missing = {x for x in theirs - own_rules().keys() if not registry.is_flat(x)}
    assert sorted(sum(left_out().values(), [])) == sorted(missing)
    assert f"{len(theirs - missing)} of the {len(theirs)} ops" in DOCS


def test_ops_that_are_left_out_for_want_of_a_kernel_have_none():
    (names,) = (x for reason, x in left_out().items() if "no CPU kernel" in reason)
    assert [name for name in names if "CPU" in kernel_devices(name)] == []


def test_the_later_rules_are_rules():
    assert own_rules().keys() >= LATER_RULES


def test_every_op_of_the_cpp_registry_with_a_cpu_kernel_has_a_rule():
    wanted = {name for name in IN_CPP.split() if "CPU" in kernel_devices(name)}
    assert len(wanted) > 135
    assert wanted - own_rules().keys() == set()


def test_every_rule_is_compared_with_finite_differences():
    assert plain_rules() - SAMPLERS == {case.op_type for case in CASES if case.smooth}


def test_every_rule_is_compared_with_tensorflow():
    compared = {case.op_type for case in CASES if not case.unlike_tensorflow}
    assert (
        plain_rules() & with_rule_in_tensorflow() == compared | SAMPLERS | NEVER_ALIKE
    )
    assert not compared & NEVER_ALIKE
