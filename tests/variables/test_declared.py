import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    Resource,
    ResourceVariable,
    SavedModel,
    Session,
    String,
    TensorSpec,
    Variant,
)
from opsmith.errors import FailedPreconditionError
from opsmith.ops import Ops
from opsmith.training import SGD, Adam, AdamW
from opsmith.transforms import freeze
from tests.support.child import run_python

WEIGHTS = np.random.default_rng(0).normal(size=(512, 256)).astype(np.float32)


@pytest.fixture
def ops():
    return Ops(Graph())


def declare(ops, shape=(2,), name="w", dtype=Float32):
    return ResourceVariable.declare(ops, dtype, shape, name=name)


def test_each_session_keeps_its_own_copy_and_the_graph_does_not_grow(ops):
    w, words = declare(ops, (None, None)), declare(ops, (2,), "words", String)
    step, before = w.assign_add(ops, w), ops.env.to_graph_def()
    with Session(ops.env) as first, Session(ops.env) as second:
        for array in WEIGHTS.copy(), WEIGHTS.copy().T, np.ones((1, 2), np.float32):
            expected = array.copy()
            first.assign({w: array, "words": ["a", b"\0"]})
            second.assign({"w:0": array})
            first.run(step)
            np.testing.assert_array_equal(array, expected)
            array[...] = 0
            np.testing.assert_array_equal(first.run(w), 2 * expected)
            np.testing.assert_array_equal(second.run(w), expected)
        assert first.run(words).tolist() == [b"a", b"\0"]
    assert ops.env.to_graph_def() == before
    assert ops.env.get_collection("trainable_variables") == [w]


def test_an_assigned_value_replaces_an_initial_one(ops):
    w = ResourceVariable.create(ops, 1.0)
    other = ResourceVariable.create(ops, w * 10)
    with Session(ops.env) as session:
        session.assign({w: Ops(Eager()).constant(2.0)})
        assert session.run([w, other]) == [2, 20]


@pytest.mark.parametrize("runs_too_early", [False, True])
def test_an_initial_value_waits_for_a_declared_variable(ops, runs_too_early):
    w = declare(ops, ())
    double, triple = (ResourceVariable.create(ops, w * n) for n in (2, 3))
    with Session(ops.env) as session:
        if runs_too_early:
            with pytest.raises(FailedPreconditionError, match="'w' has no value"):
                session.run(double)
        session.assign({w: 1, triple: 7})
        assert session.run([double, triple]) == [2, 7]
        session.assign({w: 5})
        assert session.run(double) == 2


def test_a_reference_variable_of_a_loaded_graph():
    import tensorflow as tf

    with tf.Graph().as_default() as theirs:
        tf.compat.v1.Variable([1.0], name="old", use_resource=False)
    with Session(Graph.load(theirs.as_graph_def().SerializeToString())) as session:
        session.assign({"old": [3]})
        assert session.run("old/read").tolist() == [3]


def test_refused_values_change_nothing(ops):
    w, count = declare(ops), declare(ops, (), "count", Int32)
    foreign, opaque = declare(Ops(Graph())), declare(ops, (), "opaque", Variant)
    with Session(ops.env) as session:
        session.assign({w: [1, 2]})
        for values, cause in [
            (
                {count: [1]},
                r"test_declared.py:\d+: .*'count'.* shape \(1,\), but .* \(\)",
            ),
            ({count: np.float32(0.5)}, "'count': cannot assign to this int32 variable"),
            ({count: "many"}, "'count': cannot assign to this int32 variable"),
            ({opaque: 1}, "no array has that dtype"),
            ({"w": [0, 0]}, "given twice"),
            ({"cuont": 1}, "did you mean 'count'"),
            ({w + 1: [0, 0]}, "expected a variable or its name"),
            ({foreign: [0, 0]}, "not to the session's graph"),
        ]:
            with pytest.raises(OpsmithError, match=cause):
                session.assign({w: [0, 0], **values})
        with pytest.raises(OpsmithError, match="takes a dict"):
            session.assign([w])
        assert session.run(w).tolist() == [1, 2]
    with pytest.raises(OpsmithError, match="closed"):
        session.assign({w: [1, 2]})


@pytest.mark.parametrize(
    "dtype, shape, cause",
    [(Resource, (), "handle"), ("wide", (), "wide"), (Float32, (-3,), "-3")],
)
def test_a_refused_declaration_adds_nothing(ops, dtype, shape, cause):
    with pytest.raises(OpsmithError, match=f"ResourceVariable 'w'.*{cause}"):
        declare(ops, shape, dtype=dtype)
    assert not ops.env.operations


USES = {
    "read": lambda ops, w: w + 1,
    "gather": lambda ops, w: ops.resource_gather(w.handle, 0, Float32),
    "add": lambda ops, w: w.assign_add(ops, [1, 1]),
    "step": lambda ops, w: SGD(1).apply_gradients(ops, [[1, 1]], [w]),
    "call": lambda ops, w: Function.trace(lambda _: w * 2, scope=ops)(ops),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_using_it_too_early_names_it_and_the_cure(ops, use):
    fetch = use(ops, declare(ops))
    with (
        Session(ops.env) as session,
        pytest.raises(OpsmithError, match=r"'w' has no value.*session\.assign"),
    ):
        session.run(fetch)
    ops = Ops(Eager())
    w = declare(ops)
    with pytest.raises(OpsmithError, match=r"'w' has no value.*variable\.assign"):
        use(ops, w)
    w.assign(ops, [1, 2])
    use(ops, w)


def test_storing_it_too_early_names_it_and_the_cure(ops, tmp_path):
    y = declare(ops) + 1
    with Session(ops.env) as session:
        for store in [
            lambda: session.save(tmp_path / "checkpoint"),
            lambda: SavedModel.export(tmp_path / "a", session, {"f": ({}, {"y": y})}),
            lambda: freeze(session, [y]),
        ]:
            with pytest.raises(OpsmithError, match=r"no value: 'w'.*session\.assign"):
                store()
    assert list(tmp_path.iterdir()) == []


def test_eager_variables_of_one_name_are_apart():
    ops = Ops(Eager())
    first, second = declare(ops), declare(ops)
    Function.trace(lambda o: first.assign(o, [1, 2]))(ops)
    second.assign(ops, [3, 4])
    assert (first * second).numpy().tolist() == [3, 8]


def test_a_partial_restore_leaves_the_rest_to_assign(ops, tmp_path):
    w = declare(ops)
    with Session(ops.env) as session:
        session.assign({w: [1, 2]})
        prefix = session.save(tmp_path / "base")
    head, copy = declare(ops, name="head"), declare(ops, name="copy")
    step = Adam(0.5).minimize(ops, ops.sum(w * head * copy, 0))
    with Session(ops.env) as session:
        session.restore(prefix, keys={copy: "w"}, partial=True)
        with pytest.raises(OpsmithError, match="'head' has no value"):
            session.run(step)
        session.assign({head: [1, 1]})
        session.run(step)
        np.testing.assert_allclose(session.run([w, copy]), [[0.5, 1.5]] * 2, rtol=1e-5)

    larger = Graph()
    larger.import_meta_graph_def(ops.env.to_meta_graph_def(), prefix="tower")
    with Session(larger) as session:
        session.restore(prefix, under="tower", partial=True)
        session.assign({"tower/head": [3, 3]})
        assert session.run("tower/Mul").tolist() == [3, 6]


@pytest.mark.parametrize("prune", [False, True])
def test_a_trained_model_exports_and_freezes(ops, tmp_path, prune):
    import tensorflow as tf

    w, ids = declare(ops, WEIGHTS.shape), ops.placeholder(Int32, shape=(None,))
    lookup = Function.trace(
        lambda o, i: o.gather(w, i), TensorSpec(Int32, (None,)), scope=ops
    )
    y = lookup(ops, ids)
    step = AdamW(lazy=True).minimize(ops, ops.sum(ops.gather(w, ids), [0, 1]))
    with Session(ops.env) as session:
        session.assign({w: WEIGHTS})
        session.run(step, {ids: [3]})
        expected = session.run(y, {ids: [3, 4]})
        signatures = {"serving_default": ({"ids": ids}, {"y": y})}
        SavedModel.export(tmp_path, session, signatures, prune=prune)
        frozen = freeze(session, [y])
    assert (expected != WEIGHTS[3:5]).all(axis=1).tolist() == [True, False]
    assert (tmp_path / "saved_model.pb").stat().st_size < WEIGHTS.nbytes / 20

    theirs = tf.saved_model.load(tmp_path)
    found = theirs.signatures["serving_default"](ids=tf.constant([3, 4]))["y"]
    np.testing.assert_array_equal(found, expected)
    assert len(theirs.variables) == (1 if prune else 5)
    with SavedModel.load(tmp_path) as ours:
        found = ours.signatures["serving_default"](ids=[3, 4])["y"]
        np.testing.assert_array_equal(found, expected)
    with Session(frozen) as session:
        np.testing.assert_array_equal(session.run(y.name, {ids.name: [3, 4]}), expected)


def test_assigning_makes_one_copy_and_eager_memory_is_freed():
    run_python("""
        import resource
        import numpy as np
        from opsmith import *
        from opsmith.ops import Ops

        def peak():
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024

        ops, eager = Ops(Graph()), Ops(Eager())
        w = ResourceVariable.declare(ops, Float32, None)
        session, array = Session(ops.env), np.ones((2**13, 2**13), np.float32)
        session.assign({w: 1})
        before = peak()
        session.assign({w: array.T})
        assert peak() < before + 1.5 * array.nbytes
        session.close()
        for _ in range(3):
            ResourceVariable.declare(eager, Float32, None).assign(eager, array)
        assert peak() < before + 1.5 * array.nbytes
    """)
