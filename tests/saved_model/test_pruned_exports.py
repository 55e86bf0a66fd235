"""`prune=True` ships only what the signatures need, and the default says what more it does."""

import shutil

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Bool,
    Float32,
    Function,
    Graph,
    Int64,
    ResourceVariable,
    SavedModel,
    Session,
    String,
    TensorSpec,
)
from opsmith.errors import EngineError, OpsmithError, OpsmithValueError
from opsmith.ops import Ops
from opsmith.protos.model_files import read_model
from opsmith.training import Adam
from tests.support.loaders import LOADERS, NAME, by_c_api, by_opsmith
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model

v1 = tf.compat.v1
X = np.float32([[1, 2]])
pytestmark = pytest.mark.filterwarnings("error:the export has")


def linear():
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None, 2], name="x")
    w = ResourceVariable.create(ops, [2.0, 3.0], name="w")
    return ops, x, x * w


def export(path, ops, x, y, **options):
    with Session(ops.env) as session:
        SavedModel.export(path, session, {NAME: ({"x": x}, {"y": y})}, **options)
    return path


def keys_of(path):
    return {key for key, _ in tf.train.list_variables(f"{path}/variables/variables")}


def trained(folder):
    """A session with all that training leaves behind, and its one signature."""
    ops = Ops(Graph())
    init, random = ops.with_init_scope(), np.random.default_rng(0)
    x = ops.placeholder(Float32, shape=[None, 2], name="x")
    w = ResourceVariable.create(ops, random.random((2, 999), np.float32), name="w")
    fixed = ResourceVariable.create(ops, w * 2, name="fixed", trainable=False)
    y = ops.mat_mul(x, w + fixed)
    rows = ops.constant(random.random((999, 2), np.float32), name="rows")
    square = Function.trace(lambda _, a: a * a, TensorSpec(Float32))
    loss = ops.mean(square(ops, ops.mat_mul(rows, w)), [0, 1])
    step = Adam(0.1).minimize(ops, loss)
    writer = init.summary_writer(shared_name="writer")
    init.create_summary_file_writer(writer, str(folder / "logs"), 1, 1, "", name="log")
    (words := folder / "words.txt").write_text("red\n")
    table = init.hash_table_v2(String, Int64)
    init.initialize_table_from_text_file_v2(table, str(words), -2, -1)
    ops.env.add_to_collection("notes", "private")
    ops.env.add_to_collection("outputs", y)
    session = Session(ops.env)
    session.run(step)
    return session, x, y


def test_what_training_leaves_behind_stays_behind(tmp_path):
    session, x, y = trained(tmp_path)
    before, path = session.graph.to_meta_graph_def(), tmp_path / "m"
    SavedModel.export(path, session, {NAME: ({"x": x}, {"y": y})}, prune=True)
    assert session.graph.to_meta_graph_def() == before
    expected = session.run(y, {x: X})
    session.close()
    shutil.rmtree(tmp_path / "logs")

    meta_graph = read_model(path).select()
    assert (path / "saved_model.pb").stat().st_size < 4000
    assert not meta_graph.graph_def.library.function
    assert {*meta_graph.collection_def} == {
        "variables",
        "trainable_variables",
        "saved_model_main_op",
    }
    assert keys_of(path) == {"w", "fixed"}
    assert not (path / "assets").exists()
    for load in LOADERS:
        np.testing.assert_allclose(load(path, {"x": X})["y"], expected, rtol=1e-6)
    assert not (tmp_path / "logs").exists()

    flags = {x.name: x.trainable for x in tf.saved_model.load(str(path)).variables}
    assert flags == {"w:0": True, "fixed:0": False}
    with tf.Graph().as_default(), v1.Session() as theirs:
        v1.saved_model.load(theirs, ["serve"], str(path))
        assert [x.name for x in v1.trainable_variables()] == ["w:0"]
        assert len(theirs.run(v1.global_variables())) == 2
    with SavedModel.load(path) as model:
        assert [x.trainable for x in model.variables.values()] == [True, False]


def test_the_default_names_what_it_ships_at_the_users_line(tmp_path):
    session, x, y = trained(tmp_path)
    signatures = {NAME: ({"x": x}, {"y": y})}
    with session, pytest.warns(UserWarning, match="prune=True") as caught:
        SavedModel.export(tmp_path / "default", session, signatures)
        SavedModel.export(tmp_path / "whole", session, signatures, prune=False)
    (warning,) = caught
    assert warning.filename == __file__
    spare = keys_of(tmp_path / "default") - {"w", "fixed"}
    assert spare
    for name in (*spare, "rows", "log"):
        assert repr(name) in str(warning.message)
    assert "'w'" not in str(warning.message)
    default, whole = (tmp_path / x / "saved_model.pb" for x in ("default", "whole"))
    assert default.read_bytes() == whole.read_bytes()


def test_initial_values_are_worth_a_warning_only_if_large(tmp_path):
    ops, x, y = linear()
    ops.sum(y - ops.placeholder(Float32), 0)
    export(tmp_path, ops, x, y)
    with SavedModel.load(tmp_path) as model:
        SavedModel.export(tmp_path, model.session, model.signatures)
    array = np.random.default_rng(0).random(300_000, np.float32)
    y += ops.sum(ResourceVariable.create(ops, array, name="large"), 0)
    with pytest.warns(UserWarning, match=r"initial values.*\('large/initial'\)"):
        export(tmp_path, ops, x, y)


def wrong_shape(ops, x):
    ops.mat_mul(x, np.ones((3, 3), np.float32), name="spare")


def no_kernel(ops, x):
    ops.tpu_replicated_input([x], name="spare")


def unknown_device(ops, x):
    ops.with_device("/device:TPU:7").neg(x, name="spare")


def unfed_init_op(ops, x):
    init = ops.with_init_scope()
    init.assert_(init.placeholder(Bool), ["never"], name="spare")


def failing_variable(ops, x):
    ResourceVariable.create(ops, ops.read_file("no such file"), shape=(), name="spare")


@pytest.mark.parametrize(
    "abandon", [wrong_shape, no_kernel, unknown_device, unfed_init_op, failing_variable]
)
def test_an_abandoned_op_harms_no_loader(abandon, tmp_path):
    ops, x, y = linear()
    abandon(ops, x)
    export(tmp_path, ops, x, y, prune=True)
    assert by_c_api(tmp_path, {"x": X})["y"].tolist() == [[2, 6]]


@pytest.mark.parametrize("abandon", [no_kernel, unknown_device])
def test_the_default_warns_of_an_op_that_the_loader_refuses(abandon, tmp_path):
    ops, x, y = linear()
    abandon(ops, x)
    with pytest.warns(UserWarning, match=r"refuse the model \('spare'\)"):
        export(tmp_path, ops, x, y)
    with pytest.raises(EngineError, match="spare"):
        by_c_api(tmp_path, {"x": X})


def test_an_op_that_blocks_the_default_points_to_pruning(tmp_path):
    ops, x, y = linear()
    wrong_shape(ops, x)
    with pytest.raises(OpsmithError, match="(?s)'spare'.*prune=True leaves it out"):
        export(tmp_path, ops, x, y)


def test_a_fault_in_what_is_needed_is_still_refused(tmp_path):
    ops, x, y = linear()
    text = ResourceVariable.create(ops, ops.read_file("no such file"), shape=())
    with pytest.raises(OpsmithError, match="no such file"):
        export(tmp_path / "m", ops, x, text, prune=True)
    with Session(ops.env) as session, pytest.raises(OpsmithValueError, match="one sig"):
        SavedModel.export(tmp_path / "m", session, {}, prune=True)
    with pytest.raises(TypeError, match="prune is a bool"):
        export(tmp_path / "m", ops, x, y, prune="yes")
    assert not (tmp_path / "m").exists()


@pytest.mark.parametrize("load", LOADERS)
def test_every_kind_of_state_survives_pruning_twice(load, tmp_path):
    path = export_rich_model(tmp_path)
    for name in ("once", "twice"):
        with SavedModel.load(path) as model:
            SavedModel.export(
                tmp_path / name, model.session, model.signatures, prune=True
            )
        shutil.rmtree(path)
        path = tmp_path / name
    assert as_lists(load(path, RICH_INPUTS)) == RICH_OUTPUTS


def test_one_output_of_a_loaded_model_takes_only_its_own_state(tmp_path):
    with SavedModel.load(export_rich_model(tmp_path)) as model:
        serve = model.signatures[NAME]
        only = {"word": serve.inputs["word"]}, {"id": serve.outputs["id"]}
        SavedModel.export(
            path := tmp_path / "m", model.session, {NAME: only}, prune=True
        )
    assert [x.read_text() for x in (path / "assets").iterdir()] == ["red\ngreen\n"]
    assert not any((path / "variables").iterdir())
    for load in LOADERS:
        assert load(path, {"word": RICH_INPUTS["word"]})["id"].tolist() == [1, -1]


@pytest.mark.parametrize("load", LOADERS)
def test_an_input_in_the_middle_cuts_off_what_computes_it(load, tmp_path):
    ops, _, y = linear()
    halves = ops.split(1, y, 2)
    export(tmp_path, ops, halves.output[1], halves.output[1] + 1, prune=True)
    assert not SavedModel.load(tmp_path).variables
    assert load(tmp_path, {"x": np.float32([[4]])})["y"].tolist() == [[5]]


def test_an_input_that_another_signature_computes_stays(tmp_path):
    ops, x, hidden = linear()
    scale = ops.placeholder_with_default(np.float32(10), [])
    y = hidden * scale
    signatures = {
        NAME: ({"x": x, "scale": scale}, {"y": y}),
        "head": ({"hidden": hidden}, {"y": y}),
    }
    with Session(ops.env) as session:
        SavedModel.export(tmp_path, session, signatures, prune=True)
    assert by_opsmith(tmp_path, {"x": X})["y"].tolist() == [[20, 60]]
    head = SavedModel.load(tmp_path).signatures["head"]
    assert head(hidden=X)["y"].tolist() == [[10, 20]]


def test_a_partitioned_variable_keeps_its_parts(tmp_path):
    with tf.Graph().as_default(), v1.Session() as session:
        halves = v1.fixed_size_partitioner(2)
        w = v1.get_variable(
            "w", [2], tf.float32, v1.constant_initializer(2), partitioner=halves
        )
        x = v1.placeholder(tf.float32, [None, 2])
        y = x * w
        session.run(v1.global_variables_initializer())
        session.run(list(w)[1].assign([3.0]))
        v1.saved_model.simple_save(session, str(tmp_path / "a"), {"x": x}, {"y": y})
    for old, new in ("ab", "bc"):
        with SavedModel.load(tmp_path / old) as model:
            SavedModel.export(
                tmp_path / new, model.session, model.signatures, prune=True
            )
    assert keys_of(tmp_path / "c") == {"w"}
    for load in LOADERS:
        assert load(tmp_path / "c", {"x": X})["y"].tolist() == [[2, 6]]
