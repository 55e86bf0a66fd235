from opsmith import Float32, QInt8, QInt32, QUInt8
from tests.every_op.programs import Table, Typed
from tests.every_op.values import P, X, Y, count, f32

table = t = Table()
LOWS, HIGHS = f32([-0.5, -0.25, -1]), f32([0.5, 1, 0.25])


def quantized(*shape, dtype=QUInt8, step=7):
    return Typed((count(*shape) * step).tolist(), dtype)


Q, PICTURE = quantized(2, 3), quantized(1, 4, 4, 1)
WIDE = quantized(2, 3, dtype=QInt32, step=2**24)
RANGE = -1.0, 3.0

t.FakeQuantWithMinMaxArgs(X, min=-0.5, max=0.5, num_bits=4)
t.FakeQuantWithMinMaxArgsGradient(Y, X, min=-0.5, max=0.5)
t.FakeQuantWithMinMaxVars(X, -0.5, 0.5, narrow_range=True)
t.FakeQuantWithMinMaxVarsGradient(Y, X, -0.5, 0.5)
t.FakeQuantWithMinMaxVarsPerChannel(X, LOWS, HIGHS)
t.FakeQuantWithMinMaxVarsPerChannelGradient(Y, X, LOWS, HIGHS)
t.each("QuantizeAndDequantizeV2 QuantizeAndDequantizeV4", X, -1.0, 1.0, num_bits=3)
t.QuantizeAndDequantizeV3(X, -1.0, 1.0, 3)
t.QuantizeAndDequantizeV4Grad(Y, X, -0.5, 0.5)
t.QuantizeV2(X, -1.0, 1.0, T=QInt8, mode="SCALED")
t.Dequantize(Q, *RANGE)
t.QuantizeDownAndShrinkRange(WIDE, *RANGE, out_type=QUInt8)
t.RequantizationRange(WIDE, *RANGE)
t.Requantize(WIDE, -1.0, 1.0, 0.0, 0.5, out_type=QUInt8)
t.each("QuantizedAdd QuantizedMul", Q, quantized(3), *RANGE, *RANGE)
t.each("QuantizedRelu QuantizedRelu6", Q, *RANGE)
POOL = [1, 2, 2, 1], [1, 2, 2, 1], "VALID"
t.each("QuantizedAvgPool QuantizedMaxPool", PICTURE, *RANGE, *POOL)
t.QuantizedBiasAdd(Q, quantized(3), *RANGE, *RANGE, out_type=QInt32)
t.QuantizedConcat(0, [Q, Q], [-1.0, 0.0], [3.0, 1.0])
t.QuantizedConv2D(PICTURE, quantized(2, 2, 1, 2), *RANGE, *RANGE, [1] * 4, "VALID")
t.QuantizedInstanceNorm(PICTURE, *RANGE)
t.QuantizedMatMul(Q, quantized(3, 2), *RANGE, *RANGE)
t.QuantizedReshape(Q, [3, 2], *RANGE)
t.QuantizedResizeBilinear(PICTURE, [3, 3], *RANGE)


def limits(*prefixes, bits=8):
    low, high = -(2 ** (bits - 1)), 2 ** (bits - 1) - 1
    return {
        f"{prefix}quantization_{end}_val": value
        for prefix in prefixes
        for end, value in {"min": low, "max": high}.items()
    }


@t
def uniform(o):
    scale = 0.01, 3
    x = o.UniformQuantize(X, *scale, Tout=QInt8, **limits(""))
    y = o.UniformQuantize(P.T, *scale, Tout=QInt8, **limits(""))
    o.UniformDequantize(x, *scale, Tout=Float32, **limits(""))
    o.UniformQuantizedDotHybrid(X, y, *scale, Tout=Float32, **limits("rhs_"))
    wide = {"Tout": QInt32, **limits("output_", bits=32)}
    o.UniformQuantizedDot(x, y, *scale * 3, **wide, **limits("lhs_", "rhs_"))
    o.UniformRequantize(x, *scale, 0.05, 0, Tout=QInt8, **limits("input_", "output_"))
    z = o.UniformQuantize(X * 9, *scale, Tout=QInt32, **limits("", bits=32))
    o.UniformQuantizedAdd(
        z, z, *scale * 3, **limits("lhs_", "rhs_", "output_", bits=32)
    )
    bounds = Typed(-100, QInt32), Typed(400, QInt32)
    o.UniformQuantizedClipByValue(z, *bounds, *scale, **limits("", bits=32))
