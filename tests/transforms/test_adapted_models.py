"""Whole SavedModels, given other shapes, no devices and an older release."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from opsmith import OpsmithError, SavedModel, Session
from opsmith.graphs.known_values import without_inference
from opsmith.transforms import clear_devices, retarget, set_shapes
from opsmith.values.shapes import UNKNOWN_RANK, shape_from_proto
from tests.support import cli
from tests.support.older_registries import like_2_5, write_op_list
from tests.support.wild import FOLDER, wild_files
from tests.support.wild_runs import array_of, assert_expected


def floats(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


def convolutional():
    x = keras.Input((12, 12, 3), batch_size=1)
    y = layers.BatchNormalization()(layers.Conv2D(4, 3)(x))
    y = layers.GlobalAveragePooling2D()(layers.DepthwiseConv2D(3)(y))
    return x, y, floats(1, 12, 12, 3), floats(3, 8, 8, 3)


def recurrent():
    x = keras.Input((5, 3))
    return x, layers.LSTM(4)(x), floats(2, 5, 3), floats(3, 5, 3)


def attention():
    x = keras.Input((4,), dtype="int32")
    y = layers.Embedding(10, 8, mask_zero=True)(x)
    y = layers.LayerNormalization()(layers.MultiHeadAttention(2, 4)(y, y))
    return x, y, np.int32([[1, 2, 3, 0]]), np.int32([[4, 5, 0, 0], [9, 8, 7, 6]])


def text():
    x = keras.Input((1,), dtype="string")
    y = layers.TextVectorization(vocabulary=["a", "cat"], output_sequence_length=3)(x)
    words = np.array([[b"A cat"], [b"dog a"]], object)
    return x, layers.Embedding(4, 3)(y), words[:1], words


@pytest.fixture(scope="module")
def exported(request, tmp_path_factory):
    """The Keras model, its folder, an input that it takes, and one of another shape."""
    keras.utils.set_random_seed(0)
    x, y, *samples = request.param()
    model = keras.Model(x, layers.Dense(2)(y))
    folder = tmp_path_factory.mktemp("keras") / "model"
    signature = [tf.TensorSpec(x.shape, x.dtype, name="x")]
    model.export(folder, input_signature=signature, verbose=False)
    return model, folder, *samples


KINDS = [convolutional, recurrent, attention, text]
each_kind = pytest.mark.parametrize("exported", KINDS, indirect=True)


def export(model, graph, folder):
    """Writes `graph` with the weights and signatures of the model that it came from."""
    signatures = {
        name: [
            {key: graph.output(x.name) for key, x in side.items()}
            for side in (signature.inputs, signature.outputs)
        ]
        for name, signature in model.signatures.items()
        if signature.outputs
    }
    with Session(graph) as session:
        if model.variables:
            session.restore(model.session.save(folder.with_name("weights")))
        SavedModel.export(folder, session, signatures)
    return folder


def assert_like_keras(folder, keras_model, x):
    (y,) = tf.saved_model.load(folder).signatures["serve"](x=tf.constant(x)).values()
    np.testing.assert_allclose(y, keras_model.call(tf.constant(x)), atol=1e-5)


def stated_shapes(graph):
    signature = graph.to_meta_graph_def().signature_def["serve"]
    infos = *signature.inputs.values(), *signature.outputs.values()
    return [shape_from_proto(info.tensor_shape) for info in infos]


@each_kind
def test_a_refused_keras_export_passes_check_with_its_variables(exported, tmp_path):
    keras_model, folder, x, _ = exported
    older = like_2_5("AddV2", "SelectV2", "DenseBincount", "StatefulPartitionedCall")
    releases = [
        write_op_list(like_2_5(), tmp_path / "old.pb"),
        write_op_list(older, tmp_path / "older.pb"),
        *([FOLDER / "oplist" / "java_tf2.5.pb"] if FOLDER else []),
    ]
    with SavedModel.load(folder) as model:
        for release in releases:
            cli.opsmith("check", folder, "--registry", release, exit_code=1)
            new = export(model, retarget(model.graph, release), tmp_path / "new")
            cli.opsmith("check", new, "--registry", release)
            assert_like_keras(new, keras_model, x)
        with SavedModel.load(new) as loaded:
            assert loaded.variables.keys() == model.variables.keys() != set()


@each_kind
def test_a_keras_export_takes_another_shape(exported, tmp_path):
    keras_model, folder, _, x = exported
    with SavedModel.load(folder) as model:
        inputs = [each.inputs["x"] for each in model.signatures.values()]
        wider = set_shapes(model.graph, dict.fromkeys(inputs, [None] * x.ndim))
        graph = set_shapes(wider, {each.name: x.shape for each in inputs})
        new = export(model, clear_devices(graph), tmp_path / "new")
    assert stated_shapes(wider)[0] == (None,) * x.ndim
    given, result = stated_shapes(graph)
    assert given == x.shape and result[-1] == 2
    assert_like_keras(new, keras_model, x)


@pytest.mark.parametrize("exported", KINDS[:1], indirect=True)
def test_a_signature_states_the_new_shapes_or_refuses_them(exported):
    with SavedModel.load(exported[1]) as model:
        graph, x = model.graph, model.signatures["serve"].inputs["x"]
    shape = (5, 8, 8, 3)
    assert stated_shapes(set_shapes(graph, {x: shape})) == [shape, (5, 2)]
    with without_inference():
        assert stated_shapes(set_shapes(graph, {x: shape})) == [shape, UNKNOWN_RANK]
    with pytest.raises(OpsmithError, match="(?s)a signature cannot give.*conv2d"):
        set_shapes(graph, {x: (1, 8, 3)})


@pytest.mark.parametrize("path, facts", wild_files("SavedModel"))
def test_wild_models(path, facts, tmp_path):
    release = FOLDER / "oplist" / "java_tf2.5.pb"
    with SavedModel.load(path) as model:
        inputs = [x for each in model.signatures.values() for x in each.inputs.values()]
        shapes = {x: None for x in inputs if x.op.type == "Placeholder"}
        graph = retarget(clear_devices(set_shapes(model.graph, shapes)), release)
        new = export(model, graph, tmp_path / "new")
    cli.opsmith("check", new, "--registry", release)
    with SavedModel.load(new) as model:
        for run in facts["runs"]:
            feeds = {name: array_of(value) for name, value in run["feeds"].items()}
            assert_expected(model.session.run(run["fetch"], feeds), run)
