"""`convert` and `diff` on Keras exports that have several towers, loops or tables."""

import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from opsmith import SavedModel
from tests.support.cli import opsmith, opsmith_json

FLAGS = pytest.mark.parametrize("flags", [[], ["--optimize"]])
STEPS = np.random.default_rng(0).random((2, 5, 4), np.float32)


def export(folder, *parts, shape=(5, 4), dtype="float32"):
    keras.utils.set_random_seed(0)
    model = keras.Sequential(
        [keras.Input(shape, dtype=dtype, name="x"), *parts], name="m"
    )
    model.export(folder, verbose=False)
    return model


def serve(folder, **inputs):
    loaded = tf.saved_model.load(str(folder))
    return loaded.signatures["serving_default"](**inputs)


def inputs_of(folder):
    return list(SavedModel.load(folder).signatures["serving_default"].inputs)


@FLAGS
def test_one_output_keeps_only_its_own_tower(tmp_path, flags):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    towers = {"p": layers.Dense(2, name="left")(a), "q": layers.Dense(2)(b)}
    (model := keras.Model([a, b], towers)).export(tmp_path / "in", verbose=False)
    out = tmp_path / "out"
    opsmith("convert", tmp_path / "in", "--output", "q", "--out", out, *flags)
    assert not any("left" in x.name for x in SavedModel.load(out).graph.operations)
    expected = model([STEPS[0], STEPS[1]])["q"]
    np.testing.assert_allclose(serve(out, b=STEPS[1])["q"], expected, atol=1e-5)


@FLAGS
@pytest.mark.parametrize("before", ["loop", "table"])
def test_a_cut_loses_all_that_comes_before_it(tmp_path, before, flags):
    middle, head = layers.Dense(3, "tanh", name="middle"), layers.Dense(2)
    if before == "loop":
        export(tmp_path / "in", layers.LSTM(3), middle, head)
    else:
        lookup = layers.StringLookup(vocabulary=["a", "b"])
        parts = lookup, layers.Embedding(3, 3), layers.Flatten(), middle, head
        export(tmp_path / "in", *parts, shape=(1,), dtype="string")
    out, hidden = tmp_path / "out", STEPS[0, :, :3]
    opsmith("convert", tmp_path / "in", "--input", "middle/Tanh", "--out", out, *flags)
    assert inputs_of(out) == ["middle/Tanh"]
    found = SavedModel.load(out).signatures["serving_default"](
        **{"middle/Tanh": hidden}
    )
    np.testing.assert_allclose(found["output_0"], head(hidden), atol=1e-5)


def test_two_signatures_share_their_folded_weights(tmp_path):
    export(
        tmp_path / "in", layers.Dense(200), layers.BatchNormalization(), shape=(200,)
    )
    opsmith("convert", tmp_path / "in", "--optimize", "--out", tmp_path / "out")
    assert len(SavedModel.load(tmp_path / "out").signatures) == 2
    assert (tmp_path / "out/saved_model.pb").stat().st_size < 1.2 * 4 * 200 * 200


@pytest.mark.parametrize("kind", [layers.LSTM, layers.GRU])
def test_a_recurrent_layer_with_dropout_freezes(tmp_path, kind):
    model = export(tmp_path / "in", kind(3, dropout=0.2, recurrent_dropout=0.2))
    opsmith("convert", tmp_path / "in", "--freeze", "--out", tmp_path / "out")
    found = serve(tmp_path / "out", x=STEPS)["output_0"]
    np.testing.assert_allclose(found, model(STEPS), atol=1e-5)


def test_dropout_that_reaches_an_output_does_not_freeze(tmp_path):
    x = keras.Input((4,))
    model = keras.Model(x, layers.Dropout(0.5)(x))
    archive = keras.export.ExportArchive()
    archive.track(model)
    spec = tf.TensorSpec([None, 4])
    archive.add_endpoint("serve", lambda x: model(x, training=True), [spec])
    archive.write_out(str(tmp_path / "in"), verbose=False)
    command = "convert", tmp_path / "in", "--freeze", "--out", tmp_path / "out"
    assert "seed_generator_state" in opsmith(*command, exit_code=2).stderr


def test_made_up_inputs_share_a_stated_batch_size(tmp_path):
    a, b = keras.Input((4,), name="a"), keras.Input((4,), name="b")
    keras.Model([a, b], a + b).export(tmp_path / "in", verbose=False)
    command = "convert", tmp_path / "in", "--shape", "a=3,4", "--out", tmp_path / "out"
    assert "largest difference: 0" in opsmith(*command).stdout


def differing_weights(old, new):
    return {
        x["name"]: x["difference"] for x in opsmith_json("diff", old, new)["weights"]
    }


def test_diff_sees_a_constant_that_made_up_inputs_do_not_reach(tmp_path):
    for name, limit in ("old", 60), ("same", 60), ("new", 40):
        export(tmp_path / name, layers.ReLU(max_value=limit, name="relu"))
    assert not differing_weights(tmp_path / "old", tmp_path / "same")
    assert [*differing_weights(tmp_path / "old", tmp_path / "new").values()] == [20]


@pytest.mark.parametrize("from_file", [False, True])
def test_diff_compares_vocabularies_and_not_their_paths(tmp_path, from_file):
    for name, words in ("old", ["red", "green"]), ("new", ["green", "red"]):
        (file := tmp_path / "words.txt").write_text("\n".join(words))
        lookup = layers.StringLookup(vocabulary=str(file) if from_file else words)
        export(tmp_path / name, lookup, shape=(1,), dtype="string")
    shutil.copytree(tmp_path / "old", tmp_path / "copy")
    assert not differing_weights(tmp_path / "old", tmp_path / "copy")
    assert differing_weights(tmp_path / "old", tmp_path / "new")["hash_table (values)"]


def test_diff_compares_the_entries_of_a_dense_table_and_not_its_buckets(tmp_path):
    for name, keys in (
        ("old", [1, 17, 3]),
        ("same", [3, 99, 17, 1]),
        ("new", [1, 17, 4]),
    ):
        module = tf.Module()
        module.table = table = tf.lookup.experimental.DenseHashTable(
            tf.int64, tf.int64, 0, -1, -2, initial_num_buckets=16
        )
        table.insert(np.int64(keys), np.int64(keys))
        table.remove(np.int64([99]))
        lookup = tf.function(table.lookup).get_concrete_function(
            tf.TensorSpec([1], tf.int64)
        )
        tf.saved_model.save(module, str(tmp_path / name), lookup)
    assert not differing_weights(tmp_path / "old", tmp_path / "same")
    assert [*differing_weights(tmp_path / "old", tmp_path / "new").values()] == [1, 1]
