import numpy as np
import pytest

from opsmith import (
    BFloat16,
    Eager,
    Float16,
    Float32,
    Function,
    GradientTape,
    Graph,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
)
from opsmith.ops import Ops
from opsmith.training import SGD, Adam, AdamW, Momentum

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


def test_adamw_matches_keras_and_exempts_variables():
    import keras
    import tensorflow as tf

    start = [value.astype(np.float32) for value in START]
    theirs = [keras.Variable(value) for value in start]
    optimizer = keras.optimizers.AdamW(0.1, weight_decay=0.3, epsilon=1e-8)
    optimizer.exclude_from_weight_decay(theirs[1:])
    for _ in range(STEPS):
        optimizer.apply([tf.constant(x.numpy()) for x in theirs[::-1]], theirs)

    ops = Ops(Graph())
    a, b = (ResourceVariable.create(ops, value) for value in start)
    rate = ops.placeholder(Float32, shape=())
    step = AdamW(rate, weight_decay=0.3, exempt=[b]).minimize(ops, ops.sum(a * b, 0))
    with Session(ops.env) as session:
        for _ in range(STEPS):
            session.run(step, {rate: 0.1})
        expected = [x.numpy() for x in theirs]
        np.testing.assert_allclose(session.run([a, b]), expected, atol=2e-5)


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


def test_more_refusals_and_a_step_after_them():
    ops = Ops(Graph())
    x = ResourceVariable.create(ops, 1.0)
    half, brain = (ResourceVariable.create(ops, 1.0, d) for d in (Float16, BFloat16))
    loss, wide, adam = x * x, ops.constant(np.float64(1)), Adam("fast")
    size = len(ops.env.operations)
    for call, cause in [
        (lambda: SGD(1).minimize(ops, loss, x), "variables takes a list"),
        (lambda: SGD(1).minimize(ops, loss, [x, x]), "listed twice"),
        (lambda: SGD(1).minimize(loss, ops), "Scope"),
        (lambda: SGD(1).apply_gradients(ops, loss, [x]), "gradients takes a list"),
        (lambda: SGD(1).apply_gradients(ops, [wide], [x]), "'Variable' is float64"),
        (lambda: Adam(beta1=1).minimize(ops, loss), "beta1 is 1"),
        (lambda: Adam().minimize(ops, half), "epsilon .* float16"),
        (lambda: Adam().minimize(ops, brain), "beta2 .* bfloat16"),
        (lambda: adam.apply_gradients(ops, [loss], [x]), "fast"),
        (lambda: Function.trace(lambda o: adam.minimize(o, loss)), "graph's scope"),
    ]:
        with pytest.raises(OpsmithError, match=cause):
            call()
    assert len(ops.env.operations) == size
    adam.learning_rate = 0.25
    with Session(ops.env) as session:
        session.run(adam.apply_gradients(ops, [3.0], {"x": x}.values()))
        assert session.run(x) == pytest.approx(0.75, abs=1e-4)


@pytest.mark.parametrize("has_scope", [False, True])
def test_a_step_inside_a_function(has_scope):
    ops, adam = Ops(Eager()), Adam(0.1, beta1=0.5, beta2=0.75, epsilon=0.01)
    a, b = (ResourceVariable.create(ops, value) for value in START)
    step = Function.trace(
        lambda o: adam.minimize(o, o.sum(a * b, 0), [a, b]),
        scope=ops if has_scope else None,
    )
    for _ in range(STEPS):
        step(ops)
    expected = tensorflows_weights(OPTIMIZERS["adam"][1])
    np.testing.assert_allclose([a.numpy(), b.numpy()], expected, rtol=1e-6)


def test_fine_tuning_a_keras_export_under_a_new_head(tmp_path):
    import keras
    import tensorflow as tf

    keras.utils.set_random_seed(0)
    layers = [keras.layers.GRU(2), keras.layers.BatchNormalization()]
    base = keras.Sequential([keras.Input((3, 1)), *layers])
    base.export(tmp_path / "base", verbose=False)
    data = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3, 1)

    model = SavedModel.load(tmp_path / "base")
    signature, ops = model.signatures["serving_default"], Ops(model.graph)
    [x], [features] = signature.inputs.values(), signature.outputs.values()
    y = ops.sum(features * ResourceVariable.create(ops, [1.0, -2.0]), 1)
    model.session.run(SGD(0.5).minimize(ops, y), {x: data})
    SavedModel.export(tmp_path / "tuned", model.session, {"y": ({"x": x}, {"y": y})})
    model.session.close()

    head = tf.Variable([1.0, -2.0])
    with tf.GradientTape() as tape:
        loss = base(data) * head
    variables = [*base.trainable_variables, head]
    for variable, grad in zip(variables, tape.gradient(loss, variables), strict=True):
        variable.assign_sub(0.5 * grad)
    tuned = tf.saved_model.load(str(tmp_path / "tuned"))
    found = tuned.signatures["y"](x=tf.constant(data))["y"]
    np.testing.assert_allclose(found, np.sum(base(data) * head, 1), rtol=1e-4)
