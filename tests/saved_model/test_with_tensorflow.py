"""TensorFlow's three loaders read what we export, and we read what it does."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.tools import saved_model_cli

from opsmith import Float32, Graph, ResourceVariable, SavedModel, Session
from opsmith.ops import Ops
from opsmith.training import SGD
from tests.support.loaders import (
    LOADERS,
    NAME,
    by_tensorflow_1,
    by_tensorflow_2,
)
from tests.support.models import RICH_INPUTS, RICH_OUTPUTS, as_lists, export_rich_model

v1 = tf.compat.v1


every_loader = pytest.mark.parametrize("loader", LOADERS)


@pytest.fixture(scope="module")
def rich(tmp_path_factory):
    return export_rich_model(tmp_path_factory.mktemp("rich"))


@every_loader
def test_every_loader_gives_the_same_values(rich, loader):
    assert as_lists(loader(rich, RICH_INPUTS)) == RICH_OUTPUTS


def test_python_lists_the_variables(rich):
    variables = tf.saved_model.load(str(rich)).variables
    assert [(x.name, x.numpy(), x.trainable) for x in variables] == [
        ("w:0", 3, True),
        ("b:0", 10, False),
    ]


def test_saved_model_cli_shows_it(rich, capsys):
    saved_model_cli._show_all(str(rich))
    shown = capsys.readouterr().out
    assert (
        "inputs['word'] tensor_info:\n        dtype: DT_STRING\n        shape: (-1)"
        in shown
    )


def test_names_that_differ_only_in_case_load_in_tensorflow_2(tmp_path):
    ops = Ops(Graph())
    lower = ops.constant([1, 2], name="sum")
    outputs = {"lower": lower, "upper": ops.sum(lower, 0, name="Sum")}
    SavedModel.export(tmp_path, Session(ops.env), {NAME: ({}, outputs)})
    assert as_lists(by_tensorflow_2(tmp_path, {})) == {"lower": [1, 2], "upper": 3}


@every_loader
def test_an_input_may_be_an_output(tmp_path, loader):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=[None])
    SavedModel.export(tmp_path, Session(ops.env), {NAME: ({"x": x}, {"same": x})})
    assert as_lists(loader(tmp_path, {"x": RICH_INPUTS["x"]})) == {"same": [1, 2]}


def write_keras(path, words):
    keras.utils.set_random_seed(0)
    layers = keras.layers
    model = keras.Sequential(
        [
            keras.Input([4, 2], name="x"),
            layers.Conv1D(3, 2),
            layers.BatchNormalization(),
            layers.Dropout(0.5),
            layers.LSTM(2),
        ]
    )
    model.export(path, verbose=False)
    return {"x": np.linspace(-1, 1, 8, dtype=np.float32).reshape(1, 4, 2)}


def write_module(path, words):
    module = tf.Module()
    module.first, module.second = tf.Variable(2.0), tf.Variable(5.0, trainable=False)
    module.ids = tf.lookup.StaticHashTable(
        tf.lookup.TextFileInitializer(words, tf.string, -2, tf.int64, -1), -1
    )
    module.counts = tf.lookup.experimental.MutableHashTable(tf.string, tf.int64, 0)
    module.counts.insert(["blue"], tf.constant([9], tf.int64))
    module.file = tf.saved_model.Asset(words)

    @tf.function(input_signature=[tf.TensorSpec([None], tf.string)])
    def serve(word):
        number = module.ids.lookup(word) + module.counts.lookup(word)
        size = tf.cast(tf.strings.length(tf.io.read_file(module.file)), tf.float32)
        return {"y": tf.cast(number, tf.float32) * module.first + module.second + size}

    tf.saved_model.save(module, path, serve)
    return {"word": RICH_INPUTS["word"]}


def write_tensorflow_1(path, words):
    with tf.Graph().as_default(), v1.Session() as session:
        word = v1.placeholder(tf.string, [None])
        w = v1.Variable(1.0, use_resource=False)
        ids = tf.lookup.StaticHashTable(
            tf.lookup.TextFileInitializer(words, tf.string, -2, tf.int64, -1), -1
        )
        y = tf.cast(ids.lookup(word), tf.float32) * w
        session.run(w.assign(4))
        v1.saved_model.simple_save(
            session, path, {"word": word}, {"y": y}, v1.tables_initializer()
        )
    return {"word": RICH_INPUTS["word"]}


@pytest.fixture(scope="module", params=[write_keras, write_module, write_tensorflow_1])
def extended(request, tmp_path_factory):
    """A model of TensorFlow's, times a new variable; its inputs; and the right result."""
    folder = tmp_path_factory.mktemp("extended")
    theirs, words = folder / "theirs", folder / "words.txt"
    words.write_text("red\ngreen\n")
    inputs = request.param(str(theirs), str(words))
    words.unlink()
    (expected,) = by_tensorflow_1(theirs, inputs).values()
    with SavedModel.load(theirs) as model:
        ops, old = Ops(model.graph), model.signatures[NAME]
        np.testing.assert_allclose(*old(**inputs).values(), expected, rtol=1e-6)
        gain = ResourceVariable.create(ops, 1.0)
        model.session.run(gain.assign(ops, 3))
        (y,) = old.outputs.values()
        signatures = {NAME: (old.inputs, {"y": y * gain}), "old": old}
        SavedModel.export(folder / "ours", model.session, signatures)
    shutil.rmtree(theirs)
    return folder / "ours", inputs, expected * 3


@every_loader
def test_a_model_of_tensorflows_is_extended_and_exported_again(extended, loader):
    path, inputs, expected = extended
    assert expected.all()
    np.testing.assert_allclose(loader(path, inputs)["y"], expected, rtol=1e-5)


def test_a_tensorflow_2_models_variables_are_found_set_and_restored(tmp_path):
    (tmp_path / "words").write_text("red\n")
    write_module(str(tmp_path / "m"), str(tmp_path / "words"))
    with SavedModel.load(tmp_path / "m") as model:
        variables = list(model.variables.values())

        def values():
            return {x.trainable: model.session.run(x) for x in variables}

        assert values() == {True: 2, False: 5}
        model.session.run([x.assign(Ops(model.graph), 7) for x in variables])
        SavedModel.export(tmp_path / "tuned", model.session, model.signatures)
        model.session.restore(tmp_path / "m" / "variables" / "variables")
        assert values() == {True: 2, False: 5}
    tuned = tf.saved_model.load(str(tmp_path / "tuned"))
    assert {x.trainable: x.numpy() for x in tuned.variables} == {True: 7, False: 7}


def test_minimize_trains_a_tensorflow_2_models_trainable_variables(tmp_path):
    module = tf.Module()
    module.w, module.fixed = tf.Variable(2.0), tf.Variable(5.0, trainable=False)
    module.get = tf.function(lambda: {"y": module.w * module.fixed}, input_signature=[])
    tf.saved_model.save(module, str(tmp_path), module.get)
    with SavedModel.load(tmp_path) as model:
        graph, ops = model.graph, Ops(model.graph)
        loss = model.signatures[NAME].outputs["y"] + ResourceVariable.create(ops, 0.0)
        model.session.run(SGD(1.0).minimize(ops, loss))
        assert sorted(model.session.run(graph.get_collection("variables"))) == [
            -3,
            -1,
            5,
        ]
        copy = Graph.load(graph.to_meta_graph_def())
    assert len(copy.get_collection("trainable_variables")) == 2


def test_keras_weights_are_trainable_as_keras_has_them(tmp_path):
    layers = [keras.layers.Dense(1, name="d"), keras.layers.BatchNormalization()]
    keras.Sequential([keras.Input([1]), *layers]).export(str(tmp_path), verbose=False)
    variables = Graph.load(tmp_path).get_collection("trainable_variables")
    names = sorted(x.op.name.rpartition("/")[2] for x in variables)
    assert names == ["beta", "bias", "gamma", "kernel"]


def test_sparse_tensors_and_several_graphs(tmp_path):
    builder = v1.saved_model.Builder(str(tmp_path / "m"))
    with tf.Graph().as_default(), v1.Session() as session:
        x = v1.sparse_placeholder(tf.float32)
        signature = v1.saved_model.predict_signature_def(
            {"x": x}, {"y": tf.sparse.to_dense(x)}
        )
        builder.add_meta_graph_and_variables(session, ["serve"], {NAME: signature})
        builder.add_meta_graph(["train"])
    builder.save(as_text=True)
    assert not SavedModel.load(tmp_path / "m", tags=["train"]).signatures
    call = SavedModel.load(tmp_path / "m", tags=["serve"]).signatures[NAME]
    assert call(x_indices=[[1]], x_values=[4], x_dense_shape=[2])["y"].tolist() == [
        0,
        4,
    ]
