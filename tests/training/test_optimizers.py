import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    GradientTape,
    Graph,
    OpsmithError,
    ResourceVariable,
    Session,
)
from opsmith.ops import Ops
from opsmith.training import SGD, Adam, Momentum

START = [np.array([1.0, -2.0]), np.array([0.5, 3.0])]
STEPS = 6
OPTIMIZERS = {
    "sgd": (lambda: SGD(0.1), lambda t: t.GradientDescentOptimizer(0.1)),
    "momentum": (lambda: Momentum(0.1, 0.8), lambda t: t.MomentumOptimizer(0.1, 0.8)),
    "nesterov": (
        lambda: Momentum(0.1, nesterov=True),
        lambda t: t.MomentumOptimizer(0.1, 0.9, use_nesterov=True),
    ),
    "adam": (
        lambda: Adam(0.1, beta1=0.5, beta2=0.75, epsilon=0.01),
        lambda t: t.AdamOptimizer(0.1, beta1=0.5, beta2=0.75, epsilon=0.01),
    ),
}


def tensorflows_weights(make):
    import tensorflow as tf

    a, b = map(tf.Variable, START)
    optimizer = make(tf.compat.v1.train)
    for _ in range(STEPS):
        optimizer.minimize(lambda: tf.reduce_sum(a * b), var_list=[a, b])
    return [a.numpy(), b.numpy()]


@pytest.mark.parametrize("ours, theirs", OPTIMIZERS.values(), ids=OPTIMIZERS)
def test_steps_match_tensorflows(ours, theirs):
    expected = tensorflows_weights(theirs)

    ops = Ops(Graph())
    a, b = (ResourceVariable.create(ops, value) for value in START)
    step = ours().minimize(ops, ops.sum(a * b, 0))
    with Session(ops.env) as session:
        for _ in range(STEPS):
            session.run(step)
        np.testing.assert_allclose(session.run([a, b]), expected, rtol=1e-6)

    ops, optimizer = Ops(Eager()), ours()
    a, b = (ResourceVariable.create(ops, value) for value in START)
    for _ in range(STEPS):
        with GradientTape() as tape:
            loss = ops.sum(a * b, 0)
        optimizer.apply_gradients(ops, tape.gradient(loss, [a, b]), [a, b])
    np.testing.assert_allclose([a.numpy(), b.numpy()], expected, rtol=1e-6)


def test_a_fed_rate_and_variables_that_do_not_train():
    ops = Ops(Graph())
    rate = ops.placeholder(Float32, shape=())
    used, unused = (ResourceVariable.create(ops, np.float64(1)) for _ in range(2))
    frozen = ResourceVariable.create(ops, np.float64(3), trainable=False)
    loss = used * frozen
    step = Momentum(rate).minimize(ops, loss)
    with Session(ops.env) as session:
        assert session.run([loss, step], {rate: 0.5}) == [3, None]
        assert session.run([used, unused, frozen]) == [-0.5, 1, 3]


def test_a_checkpoint_holds_the_optimizers_state(tmp_path):
    ops = Ops(Graph())
    x = ResourceVariable.create(ops, [1.0, 2.0], shape=(None,))
    step = Adam(0.1).minimize(ops, ops.sum(x * x, 0))
    with Session(ops.env) as first, Session(ops.env) as second:
        first.run(step)
        second.restore(first.save(tmp_path / "step1"))
        first.run(step), second.run(step)
        assert first.run(x).tolist() == second.run(x).tolist()


def test_refusals():
    ops = Ops(Graph())
    x = ResourceVariable.create(ops, 1.0)
    unrelated = ops.constant(1.0)
    size = len(ops.env.operations)
    for call, cause in [
        (lambda: SGD(1).minimize(ops, unrelated), "no variable has a gradient"),
        (lambda: SGD(1).apply_gradients(ops, [], [x]), "0 gradients for 1 variables"),
        (lambda: SGD(1).apply_gradients(ops, [x], [unrelated]), "only a Resource"),
        (lambda: SGD(1).minimize(Ops(Eager()), x), "GradientTape"),
    ]:
        with pytest.raises(OpsmithError, match=cause):
            call()
    assert len(ops.env.operations) == size
