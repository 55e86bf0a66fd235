"""`from_tensorflow`, against the concrete function that it was given."""

import collections

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import opsmith
from opsmith import Eager, Float32, Graph, OpsmithError, SavedModel, Session
from opsmith.autodiff import registry
from opsmith.interop import from_tensorflow, to_tensorflow
from opsmith.ops import Exp, Ops

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], np.float32)
BATCH = tf.TensorSpec([None, 3])


@pytest.fixture(scope="module")
def model():
    """It has variables, a large and a small constant, a loop and a branch."""
    keras.utils.set_random_seed(0)
    dense = keras.layers.Dense(3, activation="tanh")
    table, scale = tf.constant(np.linspace(0, 1, 300, dtype="f")), tf.constant(2.0)

    @tf.function
    def f(x):
        for _ in tf.range(2):
            x = dense(x)
        return (x * scale if x[0, 0] < 5 else -x) + table[-3:]

    dense.build([None, 3])
    yield f.get_concrete_function(BATCH)
    tf.random.set_seed(None)


def slopes_of(concrete):
    with tf.GradientTape() as tape:
        y = concrete(tf.constant(X))
    return tape.gradient(y, concrete.variables)


def test_in_a_graph_it_runs_differentiates_and_exports(model, graph, ops, tmp_path):
    f, x = from_tensorflow(model, ops), ops.placeholder(Float32, shape=(None, 3))
    y = f(ops, x)
    assert isinstance(f, opsmith.Function) and y.shape == (None, 3)
    assert graph.get_collection("trainable_variables") == list(f.variables)
    grads = opsmith.gradients(ops, y, f.variables)
    with Session(graph) as session:
        found = session.run(grads, {x: X})
        SavedModel.export(
            tmp_path / "m", session, {"serving_default": ({"x": x}, {"y": y})}
        )
    for ours, theirs in zip(found, slopes_of(model), strict=True):
        assert_allclose(ours, theirs, rtol=1e-5)
    loaded = tf.saved_model.load(tmp_path / "m")
    served = loaded.signatures["serving_default"](x=tf.constant(X))
    assert_allclose(served["y"], model(tf.constant(X)), rtol=1e-5)


def test_eagerly_it_runs_and_differentiates(model):
    ops = Ops(Eager())
    f = from_tensorflow(model, ops)
    assert_allclose(f(ops, X).numpy(), model(tf.constant(X)), rtol=1e-5)
    with opsmith.GradientTape() as tape:
        y = f(ops, X)
    for ours, theirs in zip(
        tape.gradient(y, f.variables), slopes_of(model), strict=True
    ):
        assert_allclose(ours.numpy(), theirs, rtol=1e-5)


def test_variables_are_copies():
    count = tf.Variable(5, trainable=False, name="steps/count")
    step = tf.function(lambda: count.assign_add(1)).get_concrete_function()
    ops = Ops(Eager())
    f = from_tensorflow(step, ops)
    count.assign(0)
    assert [f(ops).numpy(), f(ops).numpy(), count.numpy()] == [6, 7, 0]
    assert not f.variables[0].trainable


def test_structures_keep_their_shape():
    Pair = collections.namedtuple("Pair", "low high")

    @tf.function
    def f(x, factor, parts, *, z, a):
        return {
            "pair": Pair(x * factor, [parts["q"] - parts["p"][1]]),
            "rest": z[0] - a,
        }

    one = tf.TensorSpec([])
    concrete = f.get_concrete_function(
        one, 3, {"q": one, "p": (one, one)}, a=one, z=[one]
    )
    ops = Ops(Eager())
    found = from_tensorflow(concrete, ops)(ops, 1, {"p": (0, 2), "q": 7}, 10, [30])
    assert found["pair"].low.numpy() == 3 and found["pair"].high[0].numpy() == 5
    assert found["rest"].numpy() == 20


def test_a_composite_tensor_is_its_parts_and_a_variable_its_handle():
    @tf.function
    def f(rows, v):
        return rows * v, None

    rows, ops = tf.ragged.constant([[1.0, 2.0], [3.0]]), Ops(Eager())
    converted = from_tensorflow(f.get_concrete_function(rows, tf.Variable(0.0)), ops)
    v = opsmith.ResourceVariable.create(ops, 2.0)
    values, splits = converted(ops, (rows.values, rows.row_splits), v.handle)
    assert (values.numpy().tolist(), splits.numpy().tolist()) == ([2, 4, 6], [0, 2, 3])


def test_the_signature_of_a_loaded_model(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(3.0)
    module.f = tf.function(lambda y, x: y - module.w * x, input_signature=[BATCH] * 2)
    tf.saved_model.save(module, tmp_path, signatures=module.f)
    loaded, ops = tf.saved_model.load(tmp_path), Ops(Eager())
    f = from_tensorflow(loaded.signatures["serving_default"], ops)
    assert_array_equal(f(ops, X, 5 * X)["output_0"].numpy(), 2 * X)


def test_there_and_back_keeps_a_rule(monkeypatch):
    monkeypatch.setattr(registry, "_user_rules", {})
    opsmith.register_gradient(Exp, replace=True)(lambda ops, op, grad: 3 * grad)
    there = tf.function(to_tensorflow(lambda ops, x: ops.exp(x)))
    graph = Graph()
    ops = Ops(graph)
    x = ops.constant(X)
    y = from_tensorflow(there.get_concrete_function(BATCH), ops)(ops, x)
    with Session(graph) as session:
        assert_array_equal(session.run(opsmith.gradients(ops, y, x))[0], 3 + 0 * X)


def test_back_and_there():
    @tf.function
    def halve(x):
        while tf.reduce_max(x) > 0.6:
            x /= 2
        return x

    f = from_tensorflow(halve.get_concrete_function(BATCH), Ops(Graph()))
    x = tf.Variable(X)
    with tf.GradientTape() as tape:
        y = to_tensorflow(f)(x)
    assert_array_equal([y, tape.gradient(y, x)], [X / 4, 0.25 + 0 * X])


def test_a_refusal_adds_nothing(graph, ops):
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    v = tf.Variable(1)
    f = tf.function(lambda: v * table.lookup(tf.constant(1)))
    with pytest.raises(OpsmithError, match="captures a table.*SavedModel.load"):
        from_tensorflow(f.get_concrete_function(), ops)
    with pytest.raises(OpsmithError, match="get_concrete_function"):
        from_tensorflow(f, ops)
    with pytest.raises(OpsmithError, match="takes a scope"):
        from_tensorflow(f.get_concrete_function(), graph)
    assert not graph.operations and not graph.get_collection("variables")
