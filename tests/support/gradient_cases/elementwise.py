"""Elementwise ops, reductions and scans."""

import itertools

import numpy as np

from opsmith import Complex128, Float32, Float64
from tests.support.gradient_cases.making import (
    FAILS,
    NO_RULE,
    REAL_ONLY,
    Fixed,
    Held,
    built,
    case,
    i64,
    names,
    positive,
    r,
    single,
    unit,
    z,
)

BROADCASTS = [((2, 1, 3), (4, 1)), ((), (3,)), ((0, 3), (1, 3))]

for name in names("""
    Neg Square Exp Expm1 Sin Cos Tan Sinh Cosh Atan Asinh Sigmoid Tanh Reciprocal Inv
    Identity
"""):
    case(name, r(2, 3))
    case(name, z(3))
for name in ["Log", "Log1p", "Sqrt", "Rsqrt"]:
    case(name, positive(2, 3))
    case(name, z(3))
for name in ["Asin", "Acos", "Atanh"]:
    case(name, r(4, low=-0.9, high=0.9))
    case(name, z(3))
case("Acosh", positive(4) + 1)
case("Acosh", z(4))
for name in names("""
    Abs Erf Erfc Dawsn FresnelCos FresnelSin BesselI0 BesselI0e BesselI1 BesselI1e
    BesselJ0 BesselJ1 Relu Elu Selu Softplus Softsign LeakyRelu L2Loss Sign
"""):
    case(name, r(2, 3))
for name in names("""
    Lgamma Digamma Expint Spence BesselK0 BesselK0e BesselK1 BesselK1e BesselY0 BesselY1
"""):
    case(name, positive(4))
for name in "BesselI1", "BesselJ1":
    case(name, [0.0, 1.0]).but(twice=False)
case("Spence", [1.0, 2.0]).but(twice=False)
case("Sign", z(3)).unlike(REAL_ONLY)
case("Snapshot", r(3)).unlike(NO_RULE)
case("DeepCopy", r(3)).unlike(NO_RULE)
case("Erfinv", unit(4))
case("Ndtri", unit(4))
case("Relu6", r(8, low=-3, high=9))
case("LeakyRelu", r(6), alpha=-1.5)
for name in "Abs", "Relu", "Relu6", "LeakyRelu":
    case(name, [0.0, 6.0]).but(smooth=False)

for name in names("""
    SigmoidGrad TanhGrad ReciprocalGrad InvGrad SqrtGrad RsqrtGrad
"""):
    case(name, r(4), r(4))
    case(name, z(3), z(3))
for name in names("""
    ReluGrad Relu6Grad LeakyReluGrad EluGrad SeluGrad SoftplusGrad SoftsignGrad
"""):
    case(name, r(6), r(6))

for name in "Real", "Imag", "Angle", "ComplexAbs":
    case(name, z(2, 2), Tout=Float64)
case("ComplexAbs", z(3).astype(np.complex64))
case("Conj", z(3))
case("Complex", r(2, 1), r(3), Tout=Complex128)
case("Cast", r(3), DstT=Float32)
case("Cast", single(3), DstT=Float64)
case("Cast", r(3), DstT=Complex128)
case("Cast", z(3), DstT=Float64)
case("CheckNumerics", r(3), message="x")
case("CheckNumericsV2", r(3), message="x")
case("EnsureShape", r(3), shape=(3,))
case("PlaceholderWithDefault", r(3), shape=(None,))
case("IdentityN", [r(2), r(3)]).but(outputs=[1])
built("Print", lambda ops, x: ops.print(x, [x], first_n=0), r(2))

for name in names("""
    Add AddV2 Sub Mul Div RealDiv DivNoNan MulNoNan SquaredDifference Xdivy Pow Xlogy
    Xlog1py
"""):
    for x, y in BROADCASTS:
        case(name, positive(*x), positive(*y))
    is_real_only = name in ("MulNoNan", "SquaredDifference") or name.startswith("X")
    case(name, z(2, 1), z(3)).unlike(REAL_ONLY if is_real_only else "")
for name in "Maximum", "Minimum", "Atan2", "FloorMod":
    for x, y in BROADCASTS:
        case(name, r(*x), r(*y))
for name in "Maximum", "Minimum":
    case(name, [1.0, 2.0], [1.0, 3.0]).but(smooth=False)
for shape in (), (1,), (3,), (2, 3), (2, 1, 1):
    case("Mul", r(1, 3), Fixed(r(*shape)))
    built(
        "Mul",
        lambda ops, v, w: ops.read_variable_op(v, Float64) * w,
        Held(r(3)),
        r(*shape),
    )
built("Mul", lambda ops, x: x * x, r(3))
case("Pow", [0.0, -1.5, 0.0], Fixed(np.array([2.0, 3.0, 1.0])))
case("Pow", [0.0, 2.0], Fixed(np.zeros(2))).but(twice=False).unlike("it gives NaN")
case("Pow", Fixed(np.array([0.0, 2.0])), [2.0, 0.0])
case("DivNoNan", [1.0, 2.0], [0.0, 4.0]).but(smooth=False)
for name in "Xdivy", "Xlogy", "Xlog1py":
    case(name, [0.0, 1.0], [2.0, 3.0]).but(twice=False).unlike(
        "it gives 0 at x = 0" if name == "Xdivy" else ""
    )
case("Xlogy", [0.0], [0.0]).but(smooth=False).unlike("it gives an infinity")
case("NextAfter", r(3), r(2, 1) + 9)
case("AddN", [r(2, 2), r(2, 2), r(2, 2)])
case("AccumulateNV2", [r(3), r(3)], shape=(3,)).but(eager=False)
case("ClipByValue", r(2, 4), -1.0, 1.0)
case("ClipByValue", r(6), r(6, low=-1, high=0), r(6, low=0, high=1))
case("Select", [True, False], r(2, 3), r(2, 3))
case("Select", [[True, False]], r(1, 2), r(1, 2))
case("Select", True, r(2), r(2))
case("SelectV2", [[[True]], [[False]]], r(3, 1), r(2))
case("SelectV2", [True, False], r(), r(2))
case("Polygamma", Fixed(np.array([[1.0], [2.0]])), positive(3))
case("Zeta", Fixed(np.array([[2.0], [3.5]])), positive(3))
case("Igamma", positive(2, 1), positive(3))
case("Igammac", positive(2, 1), positive(3))
case("Betainc", Fixed(positive(3)), Fixed(positive(3)), unit(3))
case("Betainc", Fixed(positive(3)), Fixed(positive(3)), unit())

for name in "Sum", "Mean", "Max", "Min", "Prod", "EuclideanNorm":
    case(name, r(2, 3, 2), -2)
    case(name, r(2, 3, 2), i64([-1, 0]))
    case(name, r(2, 3), [1], keep_dims=True)
    case(name, r(2, 3), [])
    case(name, r(), [])
for name in "Sum", "Mean", "Prod", "EuclideanNorm":
    case(name, z(2, 3), [0]).unlike(REAL_ONLY if name == "EuclideanNorm" else "")
    case(name, r(0, 3), [1])
case("Sum", r(0, 3), [0])
case("Prod", r(0, 3), [0])
for name in "Max", "Min":
    case(name, [[1.0, 1.0, 1.0], [2.0, 0.0, 2.0]], 1).but(smooth=False)
WITH_ZEROS = np.array([[2, 0, 3, 1.5], [0, 2, 0, 3], [0, 0, 0, 2], [1, 2, 3, 0.5]])
case("Prod", WITH_ZEROS, 1)
for exclusive, reverse in itertools.product([False, True], repeat=2):
    case("Cumsum", r(2, 3), -1, exclusive=exclusive, reverse=reverse)
    case("Cumprod", r(3, 2), i64(0), exclusive=exclusive, reverse=reverse)
    case("Cumprod", WITH_ZEROS, -1, exclusive=exclusive, reverse=reverse)
case("Cumprod", z(3), 0).unlike(REAL_ONLY)

for name in ["SegmentSum", "SegmentMean", "SegmentMax", "SegmentMin", "SegmentProd"]:
    case(name, r(5, 2), [0, 0, 2, 2, 2])
    case(name, r(3), i64([0, 1, 1]))
for name in "Sum", "Max", "Min", "Prod":
    case(f"UnsortedSegment{name}", r(5, 2), [1, 0, -1, 1, 0], 2)
    case(f"UnsortedSegment{name}", r(2, 2, 2), i64([[1, 0], [1, 1]]), 2)
case("UnsortedSegmentSum", r(2, 3), [-1, -1], 0).unlike(FAILS)
case("UnsortedSegmentSum", r(3), 1, 3)
case("UnsortedSegmentMax", [1.0, 1.0, 0.0], [0, 0, 0], 1).but(smooth=False)
case("SegmentMin", [1.0, 1.0, 2.0], [0, 0, 0]).but(smooth=False)
case("SegmentProd", WITH_ZEROS.T, [0, 0, 0, 0])
case("UnsortedSegmentProd", WITH_ZEROS.T, [1, 1, 0, 1], 2)
case("UnsortedSegmentProd", z(3), [0, 0, 0], 1).unlike(REAL_ONLY)
for name in "Sum", "Mean", "SqrtN":
    case(f"SparseSegment{name}", r(4, 2), [3, 0, 3], [0, 0, 2])
    case(f"SparseSegment{name}WithNumSegments", r(4, 2), [3, 0, 3], [0, 0, 2], 5)

for predicate in True, False:

    def conditional(ops, x, y, predicate):
        otherwise, then = ops.switch(x, predicate)
        scaled = ops.sin(then) * ops.switch(y, predicate)[1]
        return ops.merge([otherwise * otherwise, scaled]).output

    built("Switch", conditional, r(3), r(3), predicate).but(eager=False)
    built("Merge", conditional, r(), r(), predicate).but(eager=False)

    def on_variable(ops, handle, predicate):
        value = ops.read_variable_op(ops.switch(handle, predicate)[1], Float64)
        return ops.merge([value * value, ops.switch(np.ones(3), predicate)[0]]).output

    def on_reference(ops, reference, predicate):
        otherwise, then = ops.ref_switch(reference, predicate)
        return ops.merge([ops.sin(otherwise), then * then]).output

    built("Switch", on_variable, Held(r(3)), predicate).but(eager=False).unlike(FAILS)
    built("RefSwitch", on_reference, Held(r(3), True), predicate).but(eager=False)

    def merging_references(ops, reference, predicate):
        return ops.square(ops.ref_merge(list(ops.ref_switch(reference, predicate)))[0])

    built("RefMerge", merging_references, Held(np.ones(3), True), predicate).but(
        eager=False
    )
