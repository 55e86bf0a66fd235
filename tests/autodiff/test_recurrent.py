"""The fused LSTMs run only in low precision, so they are compared with one written out."""

import numpy as np
import pytest

from opsmith import Float32, Session, gradients
from tests.support.gradient_checks import plain_config

STEPS = 4


def written_out(ops, order, length, inputs, clip, peephole):
    x, cs, h, w, wci, wcf, wco, b = inputs
    steps = []
    for step in range(length):
        sums = ops.split(1, ops.concat_v2([x[step], h], 1) @ w + b, 4)
        gates = dict(zip(order, sums, strict=True))
        i = ops.sigmoid(gates["i"] + cs * wci * peephole)
        f = ops.sigmoid(gates["f"] + cs * wcf * peephole)
        ci = ops.tanh(gates["c"])
        cs = ops.clip_by_value(i * ci + f * cs, -clip, clip)
        o, co = ops.sigmoid(gates["o"] + cs * wco * peephole), ops.tanh(cs)
        h = o * co
        steps.append([i, cs, f, o, ci, co, h])
    return [ops.pack(list(each)) for each in zip(*steps, strict=True)]


@pytest.mark.parametrize("peephole", [0, 1])
@pytest.mark.parametrize("length, clip", [(STEPS, 0.4), (STEPS - 1, 50.0)])
@pytest.mark.parametrize("order", ["icfo", "ifco"])
def test_every_output_to_every_input(ops, order, length, clip, peephole):
    random = np.random.default_rng(0)
    shapes = (STEPS, 2, 3), (2, 2), (2, 2), (5, 8), (2,), (2,), (2,), (8,)
    inputs = [ops.constant(random.uniform(-1, 1, shape), Float32) for shape in shapes]
    attrs = {"cell_clip": clip, "use_peephole": bool(peephole)}
    if order == "icfo":
        fused = ops.block_lstm(length, *inputs, forget_bias=0.0, **attrs)
    else:
        fused = ops.block_lstm_v2(length, *inputs, **attrs)
    plain = written_out(ops, order, length, inputs, clip, peephole)
    weights = [random.uniform(-1, 1, (length, 2, 2)) for _ in plain]
    found = gradients(ops, [y[:length] for y in fused], inputs, weights)
    expected = gradients(ops, plain, inputs, weights)
    with Session(ops.env, config=plain_config()) as session:
        for pair in zip(session.run(found), session.run(expected), strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-5)
