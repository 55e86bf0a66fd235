"""What a model needs before its first call: filled tables, devices and default inputs."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Float32,
    Graph,
    Int64,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
)
from opsmith.ops import Ops
from opsmith.protos import messages
from tests.support.foreign_models import NAME, by_builder

v1 = tf.compat.v1


def by_both(path, **inputs):
    theirs = tf.saved_model.load(str(path))
    given = {key: tf.constant(x) for key, x in inputs.items()}
    with SavedModel.load(path) as ours:
        y = ours.signatures[NAME](**inputs)["y"]
    assert y == theirs.signatures[NAME](**given)["y"].numpy()
    return y


def test_local_variables_start_with_no_init_op(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.placeholder(tf.float32, [])
        y = x * v1.get_local_variable("local", initializer=4.0)
        by_builder(session, str(tmp_path / "m"), x, y)
    assert by_both(tmp_path / "m", x=2.0) == 8


def test_an_initialiser_that_needs_a_feed_is_left_to_the_user(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        x, values = v1.placeholder(tf.string, []), v1.placeholder(tf.int32, [1], "ids")
        table = tf.lookup.StaticHashTable(
            tf.lookup.KeyValueTensorInitializer(["a"], values), -1
        )
        by_builder(session, str(tmp_path / "m"), x, table.lookup(x))
    with SavedModel.load(tmp_path / "m") as model:
        model.session.run(model.graph.get_collection("table_initializer"), {"ids": [6]})
        assert model.signatures[NAME](x="a")["y"] == 6


@pytest.mark.parametrize("device", ["/job:ps/task:1", "/task:2/device:GPU:1"])
def test_a_model_pinned_to_a_cluster_runs_here(tmp_path, device):
    with tf.Graph().as_default(), v1.Session() as session:
        x, w = v1.placeholder(tf.float32, []), v1.Variable(3.0)
        y = tf.function(lambda x: x * w)(x)
        session.run(w.initializer)
        by_builder(session, str(tmp_path / "m"), x, y)
    file = tmp_path / "m" / "saved_model.pb"
    model = messages.SavedModel.FromString(file.read_bytes())
    (variable,) = [
        x for x in model.meta_graphs[0].graph_def.node if x.op == "VarHandleOp"
    ]
    variable.device = device
    file.write_bytes(model.SerializeToString())
    assert by_both(tmp_path / "m", x=2.0) == 6
    assert Graph.load(tmp_path / "m").operation(variable.name).device == device


def frozen_lookup(folder, kind):
    """A GraphDef from `x` to `y`, with a table that only `init_all_tables` fills."""
    raw, types = tf.raw_ops, {"key_dtype": tf.string, "value_dtype": tf.int64}
    with tf.Graph().as_default() as graph:
        x, missing = v1.placeholder(tf.string, [], "x"), np.int64(-1)
        pairs = {"keys": ["a", "b"], "values": np.int64([0, 1])}
        if kind in ("HashTable", "MutableHashTable"):
            table = getattr(raw, kind)(**types)
            fill = raw.LookupTableImport(table_handle=table, **pairs)
            y = raw.LookupTableFind(table_handle=table, keys=x, default_value=missing)
            tf.group(fill, name="init_all_tables")
        else:
            (folder / "words").write_text("a\nb\n")
            source = tf.lookup.KeyValueTensorInitializer(**pairs)
            if kind == "file":
                source = tf.lookup.TextFileInitializer(
                    str(folder / "words"), tf.string, -2, tf.int64, -1
                )
            y = tf.lookup.StaticHashTable(source, missing).lookup(x)
            v1.tables_initializer()
        tf.identity(y, name="y")
    return Graph.load(graph.as_graph_def())


@pytest.mark.parametrize("kind", ["pairs", "file", "HashTable", "MutableHashTable"])
def test_a_table_filled_by_hand_is_exported(tmp_path, kind):
    graph, path = frozen_lookup(tmp_path, kind), tmp_path / "m"
    signatures = {NAME: ({"x": graph.output("x")}, {"y": graph.output("y")})}
    with Session(graph) as session:
        if kind != "MutableHashTable":
            with pytest.raises(OpsmithError, match="fill it there first"):
                SavedModel.export(path, session, signatures)
        session.run("init_all_tables")
        SavedModel.export(path, session, signatures)
    (tmp_path / "words").unlink(missing_ok=True)
    with tf.Graph().as_default(), v1.Session() as theirs:
        v1.saved_model.load(theirs, ["serve"], str(path))
        assert theirs.run("y:0", {"x:0": "b"}) == 1
    with SavedModel.load(path) as model:
        SavedModel.export(path, model.session, model.signatures)
    assert by_both(path, x="b") == 1


def test_an_empty_table_is_filled_under_the_init_scope_as_advised(tmp_path, ops):
    table = ops.hash_table_v2(Int64, Int64)
    signatures = {NAME: ({}, {"y": ops.lookup_table_size_v2(table)})}
    with Session(ops.env) as session:
        with pytest.raises(OpsmithError, match=r"under with_init_scope\(\)"):
            SavedModel.export(tmp_path, session, signatures)
        ops.with_init_scope().lookup_table_import_v2(
            table, np.int64([1]), np.int64([2])
        )
        SavedModel.export(tmp_path, session, signatures)
    assert by_both(tmp_path) == 1


def test_defaults_are_written_unless_they_can_change(tmp_path, ops):
    x, w = ops.placeholder(Float32, shape=[]), ResourceVariable.create(ops, 1.0)
    sources = {"plain": 2.0, "made": ops.sqrt(9.0), "of_w": w, "of_x": x + 1}
    inputs = {k: ops.placeholder_with_default(v, []) for k, v in sources.items()}
    y = ops.pack(list(inputs.values()))
    inputs |= {"x": x, "text": ops.placeholder_with_default(b"\xff\0", [])}
    SavedModel.export(tmp_path, Session(ops.env), {NAME: (inputs, {"y": y})})
    with tf.Graph().as_default(), v1.Session() as theirs:
        signature = v1.saved_model.load(theirs, ["serve"], str(tmp_path)).signature_def[
            NAME
        ]
    defaults = {key: tf.make_ndarray(x).item() for key, x in signature.defaults.items()}
    assert defaults == {"plain": 2, "made": 3, "text": b"\xff\0"}
    with SavedModel.load(tmp_path) as model:
        model.session.run(model.variables["Variable"].assign(Ops(model.graph), 4.0))
        assert model.signatures[NAME](x=4.0)["y"].tolist() == [2, 3, 4, 5]


@pytest.mark.parametrize("is_plain", [True, False])
def test_a_restore_function_runs_if_it_does_more_than_assign(tmp_path, is_plain):
    model = tf.Module()
    model.w = w = tf.Variable(3.0)
    serve = tf.function(lambda x: {"y": x * w}, input_signature=[tf.TensorSpec([])])
    tf.saved_model.save(model, str(tmp_path / "m"), {NAME: serve})
    if not is_plain:
        file = tmp_path / "m" / "saved_model.pb"
        saved = messages.SavedModel.FromString(file.read_bytes())
        functions = saved.meta_graphs[0].graph_def.library.function
        (restore,) = (x for x in functions if "restore" in x.signature.name)
        (value,) = (x for x in restore.node_def if x.name == "Identity")
        assign = next(x for x in restore.node_def if x.op == "AssignVariableOp")
        value.op, assign.input[1] = "Neg", "Identity:y:0"
        file.write_bytes(saved.SerializeToString())
    with SavedModel.load(tmp_path / "m") as loaded:
        assert loaded.signatures[NAME](x=2.0)["y"] == (6 if is_plain else -6)
