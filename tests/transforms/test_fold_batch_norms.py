"""`fold_batch_norms` on each layer, in each layout, with each way to write a batch norm."""

import itertools

import numpy as np
import pytest

from opsmith import Float32, Graph, Session, cond
from opsmith.ops import Conv2D, DepthwiseConv2dNative, Ops
from opsmith.transforms import fold_batch_norms, prune, rewrite
from tests.support.transforming import op_types

# All sizes are equal, so that a wrong axis gives wrong values and not an error.
N = 4
ARITHMETIC = {"Mul", "Sub", "RealDiv", "Rsqrt", "Sqrt"}
ARITHMETIC |= {f"FusedBatchNorm{x}" for x in ("", "V2", "V3")}
_seeds = itertools.count()


def values(*shape):
    rng = np.random.default_rng(next(_seeds))
    return rng.uniform(0.5, 1.5, shape).astype(np.float32)


def start(rank=4):
    global _seeds
    _seeds = itertools.count()
    ops = Ops(Graph())
    return ops, ops.placeholder(Float32, shape=(N,) * rank, name="x")


def channels_last(ops, op):
    """Without oneDNN, a CPU has no convolution with its channels first."""
    match op:
        case Conv2D(x, w, data_format="NCHW") | DepthwiseConv2dNative(
            x, w, data_format="NCHW"
        ):
            y = op.create(ops, ops.transpose(x, [0, 2, 3, 1]), w, [1] * 4, op.padding)
            return ops.transpose(y, [0, 3, 1, 2])


def folded(y):
    graph = y.op.env
    feeds = {"x": values(*graph.output("x").shape) - 1}
    new = fold_batch_norms(graph)
    old, runnable = (rewrite(prune(x, y.name), channels_last) for x in (graph, new))
    with Session(old) as before, Session(runnable) as after:
        expected = before.run(y.name, feeds)
        np.testing.assert_allclose(after.run(y.name, feeds), expected, 1e-5, 1e-5)
    return new


def plain(ops, x, layout="NHWC"):
    return ops.conv2d(x, values(2, 2, N, N), [1] * 4, "SAME", data_format=layout)


def depthwise(ops, x, layout):
    x = x[:, :2] if layout == "NCHW" else x[..., :2]
    weights = values(2, 2, 2, 2)
    return ops.depthwise_conv2d_native(x, weights, [1] * 4, "SAME", data_format=layout)


def transposed(ops, x, layout):
    """As Keras runs a convolution with its channels first on a CPU."""
    there, back = ([0, 2, 3, 1], [0, 3, 1, 2])[:: 1 if layout == "NCHW" else -1]
    other = "NHWC" if layout == "NCHW" else "NCHW"
    return ops.transpose(plain(ops, ops.transpose(x, there), other), back)


def dilated(ops, x, layout):
    blocks = [1, 2, 2] if layout == "NCHW" else [2, 2]
    margins = [[0, 0]] * len(blocks)
    y = plain(ops, ops.space_to_batch_nd(x, blocks, margins), layout)
    return ops.batch_to_space_nd(y, blocks, margins)


def fused(version):
    def norm(ops, x, layout="NHWC"):
        build = getattr(ops, f"fused_batch_norm{version}")
        statistics = [values(N) for _ in range(4)]
        return build(
            x, *statistics, data_format=layout, is_training=False, epsilon=0.1
        ).y

    return norm


def statistics(ops, layout):
    shape = (1, N, 1, 1) if layout == "NCHW" else (N,)
    return [ops.reshape(values(N), shape) for _ in range(4)]


def as_keras(ops, x, layout="NHWC"):
    gamma, beta, mean, variance = statistics(ops, layout)
    factor = ops.rsqrt(variance + 0.1) * gamma
    return x * factor + (beta - mean * factor)


def as_in_the_paper(ops, x, layout):
    gamma, beta, mean, variance = statistics(ops, layout)
    return beta + gamma * ((x - mean) / ops.sqrt(variance + 0.1))


NORMS = [as_keras, as_in_the_paper, fused(""), fused("_v2"), fused("_v3")]


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("layer", [plain, depthwise, transposed, dilated])
def test_convolutions(layer, layout):
    ops, x = start()
    results = []
    for norm, has_bias in itertools.product(NORMS, [False, True]):
        y = layer(ops, x, layout)
        y = ops.bias_add(y, values(N), data_format=layout) if has_bias else y
        results.append(ops.relu(norm(ops, y, layout)))
    assert not ARITHMETIC & op_types(folded(ops.pack(results)))


@pytest.mark.parametrize("flips", [False, True])
def test_dense_layers(flips):
    ops, x = start(2)
    y = as_keras(ops, ops.mat_mul(x, values(N, N), transpose_b=flips) + values(N))
    y = as_keras(
        ops, ops.batch_mat_mul_v2(ops.pack([y, -y]), values(N, N), adj_y=flips)
    )
    assert not ARITHMETIC & op_types(folded(y))


def test_in_a_branch():
    ops, x = start()
    y = cond(ops, x[0, 0, 0, 0] < 9, lambda o: NORMS[-1](o, plain(o, x)), lambda o: x)
    assert not ARITHMETIC & op_types(folded(y))


def test_two_layers_that_share_their_weights():
    ops, x = start(2)
    weights = ops.constant(values(N, N))
    y = as_keras(ops, ops.mat_mul(as_keras(ops, ops.mat_mul(x, weights)), weights))
    assert not ARITHMETIC & op_types(folded(y))


def _used_twice(ops, x):
    y = plain(ops, x)
    return as_keras(ops, y) + y


def _in_training(ops, x):
    return ops.fused_batch_norm_v3(plain(ops, x), values(N), values(N), [], []).y


def _with_statistics(ops, x):
    norm = NORMS[-1](ops, plain(ops, x))
    return norm + norm.op.outputs[1]


LEFT_ALONE = [
    _used_twice,
    _in_training,
    _with_statistics,
    lambda ops, x: as_keras(ops, ops.relu(plain(ops, x))),
    lambda ops, x: as_keras(ops, plain(ops, x), "NCHW"),
    lambda ops, x: NORMS[-1](ops, ops.transpose(plain(ops, x), [0, 1, 3, 2])),
    lambda ops, x: as_keras(ops, ops.conv2d(x, x, [1] * 4, "SAME")),
    lambda ops, x: plain(ops, x) * values(N, N),
    lambda ops, x: plain(ops, x) * values(1, 1, 1, 1, N),
    lambda ops, x: ops.real_div(values(N), plain(ops, x)),
    lambda ops, x: ops.real_div(plain(ops, x), np.float32([1, 0, 2, 3])),
    lambda ops, x: ops.reshape(plain(ops, x), [-1, 2]) * values(2),
    lambda ops, x: plain(ops, x) + values(N),
]


@pytest.mark.parametrize("build", LEFT_ALONE)
def test_what_is_no_batch_norm_of_one_layer_stays(build):
    ops, x = start()
    y = ops.identity(build(ops, x))
    new = folded(y)
    assert [op.name for op in new.operations if op.type == "Conv2D"] == ["Conv2D"]


def test_a_layer_that_was_asked_for_stays():
    ops, x = start()
    y = plain(ops, x)
    new = fold_batch_norms(prune(ops.env, [y, as_keras(ops, y)]))
    assert [op.name for op in new.operations if op.type == "Conv2D"] == ["Conv2D"]
