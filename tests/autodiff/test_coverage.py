"""How many of TensorFlow's differentiable ops have a rule, and that each has a case."""

from opsmith.autodiff import registry
from opsmith.engine.kernels import kernel_devices
from tests.support.gradient_cases import CASES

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

    return {name for name in known.list() if known.lookup(name) is not None}


def test_rules_cover_what_tensorflow_differentiates():
    assert len(plain_rules() & with_rule_in_tensorflow()) >= 270


def test_every_op_of_the_cpp_registry_with_a_cpu_kernel_has_a_rule():
    wanted = {name for name in IN_CPP.split() if "CPU" in kernel_devices(name)}
    assert len(wanted) > 135
    assert wanted - own_rules().keys() == set()


def test_every_rule_is_compared_with_finite_differences():
    assert plain_rules() == {case.op_type for case in CASES if case.smooth}


def test_every_rule_is_compared_with_tensorflow():
    compared = {case.op_type for case in CASES if not case.unlike_tensorflow}
    assert plain_rules() & with_rule_in_tensorflow() == compared
