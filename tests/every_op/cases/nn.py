from opsmith import Float32, Int64
from tests.every_op.programs import Table
from tests.every_op.values import IMAGES, P, X, Y, f32, positive, wave

table = t = Table()
ONES, TWOS, CHANNELS = [1, 1, 1, 1], [1, 2, 2, 1], positive(3)
POOL = {"ksize": TWOS, "strides": TWOS, "padding": "VALID"}
POOL_3D = {"ksize": [1, 2, 2, 2, 1], "strides": [1, 2, 2, 2, 1], "padding": "VALID"}
SAME = {"strides": ONES, "padding": "SAME"}
SAME_3D = {"strides": [1] * 5, "padding": "SAME"}
VOLUME, FILTER, FILTER_3D = wave(1, 2, 4, 4, 1), wave(2, 2, 3, 2), wave(2, 2, 2, 1, 2)
GRADS, POOLED_GRADS = wave(1, 4, 4, 3, phase=1), wave(1, 2, 2, 3)

t.each("Elu Relu Relu6 Selu Softplus Softsign Softmax LogSoftmax L2Loss", X * 8)
t.each("EluGrad ReluGrad Relu6Grad SeluGrad SoftplusGrad SoftsignGrad", Y, X * 8)
t.LeakyRelu(X, alpha=0.3)
t.LeakyReluGrad(Y, X, alpha=0.3)
t.each("BiasAdd BiasAddV1", X, CHANNELS)
t.BiasAddGrad(IMAGES)
t.SoftmaxCrossEntropyWithLogits(X, P / P.sum(1, keepdims=True))
t.SparseSoftmaxCrossEntropyWithLogits(X, [2, 0])
t.TopKV2(X, 2, index_type=Int64)
t.InTopK(X, [1, 2], k=1)
t.InTopKV2(X, [1, 2], 1)
t.NthElement(X, 0, reverse=True)
t.IsotonicRegression(X, output_dtype=Float32)
t.DataFormatDimMap([1, 3, -1])
t.DataFormatVecPermute([8, 32, 24, 3])
t.LRN(IMAGES, depth_radius=1, alpha=0.5)
t.LRNGrad(GRADS, IMAGES, IMAGES / 2, depth_radius=1)

t.Conv(IMAGES, FILTER, **SAME)
t.Conv2D(IMAGES, FILTER, TWOS, "EXPLICIT", explicit_paddings=[0, 0, 1, 0, 0, 2, 0, 0])
t.Conv2DBackpropFilter(IMAGES, [2, 2, 3, 2], wave(1, 4, 4, 2), **SAME)
t.Conv2DBackpropInput([1, 4, 4, 3], FILTER, wave(1, 4, 4, 2), **SAME)
t.Conv3D(VOLUME, FILTER_3D, **SAME_3D)
t.Conv3DBackpropFilterV2(VOLUME, [2, 2, 2, 1, 2], wave(1, 2, 4, 4, 2), **SAME_3D)
t.Conv3DBackpropInputV2([1, 2, 4, 4, 1], FILTER_3D, wave(1, 2, 4, 4, 2), **SAME_3D)
t.DepthwiseConv2dNative(IMAGES, FILTER, **SAME)
t.DepthwiseConv2dNativeBackpropFilter(IMAGES, [2, 2, 3, 2], wave(1, 4, 4, 6), **SAME)
t.DepthwiseConv2dNativeBackpropInput([1, 4, 4, 3], FILTER, wave(1, 4, 4, 6), **SAME)
t.Dilation2D(IMAGES, wave(2, 2, 3), rates=ONES, **SAME)
for side in ("Filter", "Input"):
    t.each(
        f"Dilation2DBackprop{side}", IMAGES, wave(2, 2, 3), GRADS, rates=ONES, **SAME
    )
PADS = [[0, 0], [1, 1], [1, 1], [0, 0]]
t.FusedPadConv2D(IMAGES, PADS, FILTER, mode="REFLECT", **SAME)
t.FusedResizeAndPadConv2D(IMAGES, [5, 5], PADS, FILTER, mode="REFLECT", **SAME)

t.AvgPool(IMAGES, **POOL)
t.AvgPoolGrad([1, 4, 4, 3], POOLED_GRADS, **POOL)
t.AvgPool3D(VOLUME, **POOL_3D)
t.AvgPool3DGrad([1, 2, 4, 4, 1], wave(1, 1, 2, 2, 1), **POOL_3D)


@t
def max_pool(o):
    pooled = o.MaxPool(IMAGES, **POOL)
    o.MaxPoolV2(IMAGES, **POOL)
    for op in (o.MaxPoolGrad, o.MaxPoolGradV2):
        op(IMAGES, pooled, POOLED_GRADS, **POOL)
    for op in (o.MaxPoolGradGrad, o.MaxPoolGradGradV2):
        op(IMAGES, pooled, GRADS, **POOL)
    _, places = o.MaxPoolWithArgmax(IMAGES, **POOL)
    o.MaxPoolGradWithArgmax(IMAGES, POOLED_GRADS, places, **POOL)


@t
def max_pool_3d(o):
    pooled = o.MaxPool3D(VOLUME, **POOL_3D)
    o.MaxPool3DGrad(VOLUME, pooled, wave(1, 1, 2, 2, 1), **POOL_3D)
    o.MaxPool3DGradGrad(VOLUME, pooled, VOLUME * 2, **POOL_3D)


@t
def fractional_pools(o):
    attrs = {"pooling_ratio": [1, 1.5, 1.5, 1], "deterministic": True, "seed": 3}
    _, rows, columns = o.FractionalAvgPool(IMAGES, **attrs)
    o.FractionalAvgPoolGrad([1, 4, 4, 3], POOLED_GRADS, rows, columns)
    pooled, rows, columns = o.FractionalMaxPool(IMAGES, **attrs)
    o.FractionalMaxPoolGrad(IMAGES, pooled, POOLED_GRADS, rows, columns)


# The other outputs are scratch space, which the CPU kernels need not fill.
FILLED = [0, 1, 2]
STATISTICS = CHANNELS, wave(3), wave(3, phase=1), CHANNELS + 1
for version in ("", "V2", "V3"):
    t.each(
        f"FusedBatchNorm{version}", IMAGES, *STATISTICS, epsilon=0.01, compare=FILLED
    )
SAVED = GRADS, IMAGES, CHANNELS, wave(3), CHANNELS + 1
t.each("FusedBatchNormGrad FusedBatchNormGradV2", *SAVED, compare=FILLED)
t.FusedBatchNormGradV3(*SAVED, f32(0), compare=FILLED)

STATE = wave(2, 2, phase=2)
LSTM = STATE, -STATE, wave(5, 8), wave(2), -wave(2), wave(2) / 2, wave(8)


@t
def lstm_cell(o):
    *gates, _ = o.LSTMBlockCell(X, *LSTM, use_peephole=True)
    o.LSTMBlockCellGrad(X, *LSTM, *gates, STATE, STATE, use_peephole=True)


@t
def lstm(o):
    steps, grads = wave(3, 2, 3), wave(3, 2, 2)
    for run, back in (o.BlockLSTM, o.BlockLSTMGrad), (o.BlockLSTMV2, o.BlockLSTMGradV2):
        gates = run(3, steps, *LSTM, use_peephole=True)
        back(3, steps, *LSTM, *gates, grads, -grads, use_peephole=True)


@t
def gru_cell(o):
    inputs = X, STATE, wave(5, 4), wave(5, 2), wave(4), wave(2)
    *gates, _ = o.GRUBlockCell(*inputs)
    o.GRUBlockCellGrad(*inputs, *gates, STATE)


LOGITS = wave(4, 2, 3) * 3
t.CTCGreedyDecoder(LOGITS, [4, 3], merge_repeated=True)
t.CTCBeamSearchDecoder(LOGITS, [4, 3], beam_width=3, top_paths=2)
t.CTCLoss(LOGITS, [[0, 0], [0, 1], [1, 0]], [0, 1, 1], [4, 3])
