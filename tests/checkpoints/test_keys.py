"""Which of a checkpoint's entries each variable gets."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import Graph, Int64, OpsmithError, ResourceVariable, SavedModel, Session
from opsmith.errors import FileError
from opsmith.ops import Ops

v1 = tf.compat.v1
AVERAGE = "w/ExponentialMovingAverage"
create = ResourceVariable.create


def write(prefix, values, mapping=None, **options):
    """A checkpoint by names, and a `.meta` whose saver has `mapping`, key to name."""
    with tf.Graph().as_default(), v1.Session() as session:
        made = {name: v1.Variable(x, name=name) for name, x in values.items()}
        tf.multiply(v1.placeholder(tf.float32, name="x"), made["w"], name="y")
        session.run(v1.global_variables_initializer())
        v1.train.Saver(**options).save(session, str(prefix))
        if mapping:
            saver = v1.train.Saver({key: made[name] for key, name in mapping.items()})
            saver.export_meta_graph(f"{prefix}.meta")
    return str(prefix)


def meta_graph(prefix):
    return Graph.load(f"{prefix}.meta").to_meta_graph_def()


def values_of(session):
    return session.run(
        {x.op.name: x for x in session.graph.get_collection("variables")}
    )


@pytest.mark.parametrize(
    "options", [{}, {"write_version": v1.train.SaverDef.V1}], ids=["new", "old"]
)
@pytest.mark.parametrize("has_average", [False, True])
def test_a_files_own_saver_comes_first(tmp_path, has_average, options):
    values = {"w": 9.0, AVERAGE: 5.0}
    trained = write(tmp_path / "trained", values, **options)
    served = write(
        tmp_path / "m", values if has_average else {"w": 0.0}, {AVERAGE: "w"}
    )
    with tf.Graph().as_default(), v1.Session() as theirs:
        v1.train.import_meta_graph(f"{served}.meta").restore(theirs, trained)
        assert theirs.run("y:0", {"x:0": 1}) == 5
    with Session(Graph.load(f"{served}.meta")) as session:
        session.restore(trained)
        assert session.run("y", {"x": 1}) == 5
        if options:
            with pytest.raises(FileError, match="old formats cannot be listed"):
                session.restore(trained, partial=True)


@pytest.mark.parametrize(
    "mapping", [{AVERAGE: "w"}, {AVERAGE: "w", "w": AVERAGE}, {"other": "w"}]
)
def test_what_we_saved_restores_as_it_was_whatever_the_saver_says(tmp_path, mapping):
    graph = Graph.load(
        write(tmp_path / "m", {"w": 9.0, AVERAGE: 5.0}, mapping) + ".meta"
    )
    with Session(graph) as session:
        session.run("init")
        prefix = session.save(tmp_path / "ours")
        SavedModel.export(
            tmp_path / "e",
            session,
            {"f": ({}, {"y": graph.output("w/Read/ReadVariableOp")})},
        )
    for path in prefix, tmp_path / "e" / "variables" / "variables":
        with Session(graph) as session:
            session.restore(path)
            assert values_of(session) == {"w": 9, AVERAGE: 5}
    assert tf.train.load_variable(prefix, "w") == 9


def test_a_saver_of_some_variables_needs_only_those(tmp_path):
    graph = Graph.load(
        write(tmp_path / "m", {"w": 0.0, "b": 0.0}, {"w": "w"}) + ".meta"
    )
    with Session(graph) as session:
        session.restore(write(tmp_path / "some", {"w": 4.0}))
        assert session.run("y", {"x": 1}) == 4


@pytest.fixture(scope="module")
def two_and_five(tmp_path_factory):
    folder = tmp_path_factory.mktemp("copies")
    return [write(folder / str(x), {"w": x}) for x in (2.0, 5.0)]


@pytest.mark.parametrize("under", ["", "a", "a/"])
def test_one_import_is_restored_from_its_file(two_and_five, under):
    graph = Graph()
    graph.import_meta_graph_def(meta_graph(two_and_five[0]), prefix="a")
    with Session(graph) as session:
        session.restore(two_and_five[0], under=under)
        assert session.run("a/y", {"a/x": 3}) == 6


def test_two_copies_each_get_their_own_file(two_and_five, tmp_path):
    graph = Graph()
    create(Ops(graph), 1.0, name="w")
    for prefix in "a", "ab":
        graph.import_meta_graph_def(meta_graph(two_and_five[0]), prefix=prefix)
    with Session(graph) as session:
        for partial in False, True:
            with pytest.raises(FileError, match="'w' fits both .* under="):
                session.restore(two_and_five[0], partial=partial)
        session.restore(two_and_five[1], under="ab")
        session.restore(two_and_five[0], under="a")
        assert session.run(["a/y", "ab/y"], {"a/x": 3, "ab/x": 3}) == [6, 15]
        whole = session.save(tmp_path / "whole")
    for unders in [""], ["a", "ab"]:
        with Session(graph) as session:
            for under in unders:
                session.restore(whole, under=under)
            assert values_of(session) == {"w": 1, "a/w": 2, "ab/w": 5}


def test_an_import_keeps_the_keys_of_its_saver(tmp_path):
    prefix = write(tmp_path / "m", {"w": 9.0, AVERAGE: 5.0}, {AVERAGE: "w"})
    graph = Graph()
    graph.import_meta_graph_def(meta_graph(prefix), prefix="a")
    with Session(graph) as session:
        session.restore(prefix, under="a")
        assert session.run("a/y", {"a/x": 1}) == 5


def test_under_takes_any_sub_scope(two_and_five, ops):
    create(ops.with_sub_scope("tower"), 0.0, name="w")
    create(ops, 1.0, name="w")
    with Session(ops.env) as session:
        session.restore(two_and_five[1], under="tower")
        assert values_of(session) == {"tower/w": 5, "w": 1}


def test_keys_and_partial_as_the_error_advises(tmp_path, ops):
    prefix = write(tmp_path / "m", {"w": 2.0, "old": 3.0})
    w, new = create(ops, 0.0, name="w"), create(ops, 7.0, name="new")
    with Session(ops.env) as session:
        with pytest.raises(FileError, match="no value for 'new'.*keys=.*partial=True"):
            session.restore(prefix)
        session.restore(prefix, partial=True)
        assert session.run([w, new]) == [2, 7]
        session.restore(prefix, keys={new: "old"})
        assert session.run([w, new]) == [2, 3]
        session.restore(prefix, keys={new: "w", w: "old"})
        assert session.run([w, new]) == [3, 2]
        with pytest.raises(FileError, match="no value for 'w'"):
            session.restore(prefix, keys={new: "old", w: "misspelt"})
        with pytest.raises(FileError, match="no value for 'new', 'w'.*keys=$"):
            session.restore(prefix, keys={new: "no", w: "no"}, partial=True)
        with pytest.warns(UserWarning, match="keys= names 'Old'") as caught:
            session.restore(prefix, keys={new: "Old"}, partial=True)
        assert caught[0].filename == __file__ and session.run([w, new]) == [2, 2]


def test_a_table_takes_a_key_too(tmp_path):
    def table_named(name):
        ops = Ops(Graph())
        return ops, ops.mutable_hash_table_v2(Int64, Int64, name=name)

    ops, table = table_named("old")
    with Session(ops.env) as session:
        session.run(ops.lookup_table_insert_v2(table, np.array([1]), np.array([2])))
        prefix = session.save(tmp_path / "m")
    ops, table = table_named("new")
    with Session(ops.env) as session:
        session.restore(prefix, keys={table: "old"})
        assert session.run(ops.lookup_table_size_v2(table)) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda w: {"under": "b"}, "no variables under 'b/'; it has 'w'"),
        (lambda w: {"under": None}, "under is the prefix"),
        (lambda w: {"partial": "no"}, "partial is a bool"),
        (lambda w: {"keys": [w]}, "keys is a dict"),
        (lambda w: {"keys": {"w": w}}, "keys maps variables"),
        (lambda w: {"keys": {w: 1}}, "key is a str"),
        (lambda w: {"keys": {w + 1: "w"}}, "is not among the session's variables"),
        (lambda w: {"partial": True}, r"it is float32 \(1,\), but"),
    ],
)
def test_refusals(two_and_five, ops, options, message):
    w = create(ops, [0.0], name="w")
    with pytest.raises(OpsmithError, match=message):
        Session(ops.env).restore(two_and_five[0], **options(w))


def module(a, b):
    made = tf.Module()
    made.a, made.b = tf.Variable(a), tf.Variable(b)
    made.get = tf.function(
        lambda: {"a": made.a + 0, "b": made.b + 0}, input_signature=[]
    )
    return made


@pytest.fixture
def model(tmp_path):
    first = module(1.0, 2.0)
    tf.saved_model.save(first, str(tmp_path / "m"), first.get)
    with SavedModel.load(tmp_path / "m") as loaded:
        yield loaded


def test_two_objects_like_the_model_need_keys(model, tmp_path):
    both = tf.train.Checkpoint(live=module(3.0, 4.0), mean=module(5.0, 6.0))
    prefix = both.write(str(tmp_path / "both"))
    with pytest.raises(FileError, match="several objects like the model.* keys="):
        model.session.restore(prefix)
    keys = {
        x: f"mean/{'a' if model.session.run(x) == 1 else 'b'}/.ATTRIBUTES/VARIABLE_VALUE"
        for x in model.variables.values()
    }
    model.session.restore(prefix, keys=keys)
    assert model.signatures["serving_default"]() == {"a": 5, "b": 6}


def test_a_part_of_a_model_is_restored_and_a_stranger_is_not(model, tmp_path):
    stranger = tf.train.Checkpoint(step=tf.Variable(9.0)).write(str(tmp_path / "step"))
    with pytest.raises(FileError, match="no value for"):
        model.session.restore(stranger, partial=True)
    part = tf.train.Checkpoint(deep=[tf.train.Checkpoint(b=tf.Variable(8.0))])
    model.session.restore(part.write(str(tmp_path / "part")), partial=True)
    assert model.signatures["serving_default"]() == {"a": 1, "b": 8}


def test_an_optimizers_slots_are_found_by_path(tmp_path):
    def trained(gradient):
        made = module(1.0, 2.0)
        made.optimizer = v1.train.MomentumOptimizer(1.0, 0.5)
        made.optimizer.apply_gradients([(gradient, made.a), (gradient * 2, made.b)])
        return made

    first = trained(tf.constant(1.0))
    tf.saved_model.save(first, str(tmp_path / "m"), first.get)
    later = tf.train.Checkpoint(model=trained(tf.constant(10.0)))
    with SavedModel.load(tmp_path / "m") as model:
        model.session.restore(later.write(str(tmp_path / "later")))
        assert sorted(values_of(model.session).values()) == [-18, -9, 10, 20]
