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
    String,
)
from opsmith.errors import FileError
from opsmith.ops import Ops
from opsmith.training import Adam


def declared(ops):
    layer = ops.with_sub_scope("layer")
    return [
        ResourceVariable.declare(layer, Float32, (None, 2), name="w"),
        ResourceVariable.declare(ops, String, (), name="label"),
    ]


def test_files_pass_between_eager_execution_a_session_and_tensorflow(tmp_path):
    import tensorflow as tf

    eager = Eager()
    w, label = variables = declared(Ops(eager))
    w.assign(Ops(eager), [[1, 2]]), label.assign(Ops(eager), "cat")
    prefix = eager.save(tmp_path / "a[1]", variables)
    assert prefix == str(tmp_path / "a[1]")
    reader = tf.train.load_checkpoint(eager.save(tmp_path / "plain", variables))
    assert reader.get_variable_to_shape_map() == {"layer/w": [1, 2], "label": []}
    assert reader.get_tensor("layer/w").tolist() == [[1, 2]]

    ops = Ops(Graph())
    twin, _ = declared(ops)
    with Session(ops.env) as session:
        session.restore(prefix)
        assert session.run("label/Read") == b"cat"
        session.assign({twin: [[3, 4], [5, 6]]})
        session.save(prefix)
    eager.restore(prefix, variables)
    assert w.numpy().tolist() == [[3, 4], [5, 6]]


def test_a_checkpoint_of_tensorflow_2_by_its_names_or_keys(tmp_path):
    import tensorflow as tf

    theirs = tf.train.Checkpoint(kernel=tf.Variable([1.0, 2.0], name="w"))
    prefix, ops = theirs.write(tmp_path / "theirs"), Ops(Eager())
    w, other = (ResourceVariable.declare(ops, Float32, (2,), name=x) for x in "wx")
    ops.env.restore(prefix, [w])
    ops.env.restore(prefix, [other], keys={other: "kernel/.ATTRIBUTES/VARIABLE_VALUE"})
    assert w.numpy().tolist() == other.numpy().tolist() == [1, 2]


def test_training_goes_on_from_a_checkpoint_eagerly_and_in_a_graph(tmp_path):
    def start(env):
        ops = Ops(env)
        return ops, ResourceVariable.create(ops, [1.0, 2.0], name="w"), Adam(0.1)

    def step(ops, w, adam):
        with GradientTape() as tape:
            loss = ops.sum(w**4, 0)
        adam.apply_gradients(ops, tape.gradient(loss, [w]), [w])
        return w.numpy()

    ops, w, adam = first = start(Eager())
    step(*first)
    prefix = ops.env.save(tmp_path / "step1", [w, *adam.state(ops, [w])])
    expected = step(*first)

    ops, w, adam = second = start(Eager())
    ops.env.restore(prefix, [w, *adam.state(ops, [w])])
    np.testing.assert_array_equal(step(*second), expected)

    ops, w, adam = start(Graph())
    update = adam.minimize(ops, ops.sum(w**4, 0))
    with Session(ops.env) as session:
        session.restore(prefix)
        session.run(update)
        np.testing.assert_allclose(session.run(w), expected, rtol=1e-6)


def test_keys_partial_restores_and_failures_that_change_nothing(tmp_path):
    ops = Ops(eager := Eager())
    a, b = (ResourceVariable.create(ops, value) for value in (1.0, [2.0]))
    prefix = eager.save(tmp_path / "model", [a, b, a], keys={b: "b"})
    new = ResourceVariable.create(ops, 7.0, name="new")
    a.assign(ops, 5)
    for keys, cause in [
        (None, "no value for 'new'"),
        ({new: "b"}, r"has float32 \(1,"),
    ]:
        with pytest.raises(FileError, match=cause):
            eager.restore(prefix, [a, new], keys=keys)
    assert (a.numpy(), new.numpy()) == (5, 7)
    eager.restore(prefix, [a, new], partial=True)
    assert (a.numpy(), new.numpy()) == (1, 7)


def test_refusals(tmp_path):
    ops, prefix = Ops(eager := Eager()), tmp_path / "model"
    a, b = (ResourceVariable.create(ops, 1.0) for _ in "ab")
    foreign = ResourceVariable.create(Ops(Graph()), 1.0)
    for call, cause in [
        (lambda: eager.save(prefix, [a, b]), "several variables .* 'Variable'"),
        (lambda: eager.restore(prefix, [a, b]), "several variables .* 'Variable'"),
        (lambda: eager.save(prefix, declared(ops)), "no value: 'label', 'layer/w'"),
        (lambda: eager.save(prefix, a), "takes a list"),
        (lambda: eager.save(prefix, []), "empty"),
        (lambda: eager.save(prefix, [a + 1]), "expected a ResourceVariable"),
        (lambda: eager.save(prefix, [foreign]), "belongs to <Graph"),
        (lambda: eager.save(prefix, [a], keys={a: ""}), "cannot be a checkpoint's key"),
        (lambda: eager.save(prefix, [a], keys={b: "b"}), "is not among"),
        (lambda: eager.save(f"{tmp_path}/", [a]), "ends in a name"),
        (lambda: eager.restore(prefix, [a]), "no such checkpoint"),
    ]:
        with pytest.raises(OpsmithError, match=cause):
            call()
    assert list(tmp_path.iterdir()) == []
