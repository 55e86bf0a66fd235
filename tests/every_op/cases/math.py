import numpy as np

from opsmith import BFloat16, Float16, Float32, Float64, Int32, Int64, UInt8
from tests.every_op.programs import Table
from tests.every_op.values import P, X, Y, count, f32, i64, wave, waves

table = t = Table()
A, B = [7, -7, 12, 5], [2, 2, -5, 3]
FLAGS = [[True, False, True], [True, True, True]]

t.each("Abs Acos Asin Asinh Atan Atanh Cos Cosh Erf Erfc Erfinv Exp Expm1 Inv", X)
t.each("Log1p Neg Reciprocal Sigmoid Sign Sin Sinh Square Tan Tanh", X)
t.each("Digamma Lgamma Log Ndtri Rsqrt Sqrt", P)
t.each("Ceil Floor Rint Round", [-1.5, -0.2, 0.5, 2.5, 2.7])
t.each("IsFinite IsInf IsNan", [1.0, np.inf, -np.inf, np.nan])
t.each("Angle ComplexAbs Conj Imag Real", waves(2, 3))
t.Acosh(P + 1)
t.each("BesselI0 BesselI0e BesselI1 BesselI1e BesselJ0 BesselJ1 BesselK0", P * 3)
t.each("BesselK0e BesselK1 BesselK1e BesselY0 BesselY1", P * 3)
t.each("Dawsn Expint FresnelCos FresnelSin Spence", P * 3)

t.each("Add AddV2 Atan2 Div Maximum Minimum Mul NextAfter RealDiv Sub", X, Y[0])
t.each("SquaredDifference Complex Cross", X, Y)
t.each("InvGrad ReciprocalGrad RsqrtGrad SigmoidGrad SqrtGrad TanhGrad", P, Y)
t.each("FloorDiv FloorMod Mod TruncateDiv TruncateMod", A, B)
t.each("BitwiseAnd BitwiseOr BitwiseXor", A, B)
t.each("LeftShift RightShift", A, [1, 2, 0, 3])
t.each("Invert PopulationCount", np.array([0, 5, 255], np.uint8))
t.each("Equal NotEqual Greater GreaterEqual Less LessEqual", A, [[7], [5]])
t.each("DivNoNan MulNoNan", [1.5, np.inf], [2.0, 0.0])
t.each("Xdivy Xlog1py Xlogy", [0.0, 2.0], [0.0, 3.0])
t.each("Igamma Igammac IgammaGradA RandomGammaGrad Pow", P + 1, P * 2)
t.each("LogicalAnd LogicalOr", FLAGS, [False, False, True])
t.LogicalNot(FLAGS)
t.AddN([X, Y, P])
t.ApproximateEqual([1.0, 1.0], [1.05, 1.2], tolerance=0.1)
t.Betainc(P + 1, P + 2, P)
t.Polygamma([1.0, 2.0], [0.5, 3.0])
t.Zeta([2.0, 3.5], [1.0, 2.0])
t.ClipByValue(X, -0.25, 0.5)
t.each("Select SelectV2", FLAGS, X, Y)
t.Bucketize(X, boundaries=[-0.5, 0.0, 0.5])
t.LinSpace(1.0, 2.0, 5)
t.Range(3, 18, 4)
t.SobolSample(2, 4, 1, dtype=Float64)
for dtype in (BFloat16, Float16, Float64, Int64, UInt8):
    t.Cast(P * 100, DstT=dtype)
for numpy_dtype in ["f2", "f8", "i1", "i2", "i8", "u1", "u2", "u4", "u8", "c8", "c16"]:
    t.Mul(count(2, 3, dtype=numpy_dtype), count(3, dtype=numpy_dtype))

t.each("Sum Prod Mean Max Min EuclideanNorm", wave(2, 3, 2), [0, -1], keep_dims=True)
t.each("All Any", FLAGS, 0)
t.each("ArgMax ArgMin", X, 1, output_type=Int32)
t.each("Cumsum Cumprod CumulativeLogsumexp", X, 1, exclusive=True, reverse=True)
t.MatMul(X, Y, transpose_a=True)
t.SparseMatMul(X, Y, transpose_b=True, a_is_sparse=True)
t.each("BatchMatMul BatchMatMulV2", wave(2, 2, 3), wave(2, 4, 3), adj_y=True)
t.BatchMatMulV3(wave(2, 2, 3), wave(3, 2), Tout=Float32)

ROWS = wave(4, 2)
t.each("SegmentMax SegmentMean SegmentMin SegmentProd SegmentSum", ROWS, [0, 0, 1, 1])
for reduction in ("Max", "Min", "Prod", "Sum"):
    t.each(f"UnsortedSegment{reduction}", ROWS, [2, 0, 2, 1], 3)
for reduction in ("Mean", "SqrtN", "Sum"):
    name = f"SparseSegment{reduction}"
    t.each(name, ROWS, [0, 3, 1], [0, 0, 1])
    t.each(f"{name}WithNumSegments", ROWS, [0, 3, 1], [0, 0, 2], 4)
    t.each(f"{name}Grad {name}GradV2", ROWS[:2], [0, 3, 1], [0, 0, 1], 4)

WEIGHTS = f32([0.5, 1, 2, 4])
t.each("Bincount DenseBincount", [1, 1, 3, 0], 5, WEIGHTS)
t.RaggedBincount([0, 3, 4], [1, 1, 3, 0], 4, WEIGHTS)
t.SparseBincount(
    i64([[0, 0], [0, 1], [1, 0], [1, 2]]), [1, 1, 3, 0], [2, 3], 4, WEIGHTS
)
t.HistogramFixedWidth(X, [-1.0, 1.0], 4)
t.NearestNeighbors(ROWS, wave(3, 2, phase=2), 2)
t.KmeansPlusPlusInitialization(ROWS, 2, 7, 1)
t.KMC2ChainInitialization(WEIGHTS, 7)
