"""`inspect` and `draw` show a signature's network, and not its savers and wrappers."""

import itertools
import re

import keras
import numpy as np
import pytest
import tensorflow as tf

from opsmith import Float32, Graph, ResourceVariable, SavedModel, Session
from opsmith.ops import Ops
from opsmith.protos import messages
from opsmith.protos.function_names import all_nodes
from opsmith.training import Adam
from tests.support.cli import opsmith, opsmith_json
from tests.support.wild import wild_files
from tests.viewing.layered_models import KINDS, keras_export
from tests.viewing.test_draw import layout

NAME = "serving_default"


@pytest.fixture
def draw(tmp_path):
    def draw(model, *options):
        opsmith("draw", model, "--out", tmp_path / "m.dot", *options)
        return (tmp_path / "m.dot").read_text()

    return draw


@pytest.fixture
def export(tmp_path_factory):
    return lambda kind: keras_export(kind, tmp_path_factory.getbasetemp())


def lines_of(source, title):
    (box,) = [x for x in source.splitlines() if f"<td>{title}</td>" in x]
    return re.findall(">([^<>]+)</", box)[1:]


def summary_of(model, *options):
    (summary,) = opsmith_json("inspect", model, *options)["meta_graphs"]
    return summary


@pytest.fixture
def trained(tmp_path):
    """Our own export, with its optimizer and no shapes. Its keys are its layers' names."""
    ops = Ops(Graph())
    x = y = ops.placeholder(Float32, shape=(None, 4), name="x")
    for name, shape in ("hidden", (4, 3)), ("last", (3, 2)):
        w = ResourceVariable.create(ops, np.ones(shape, np.float32), name=f"{name}_w")
        layer = ops.with_sub_scope(name)
        y = layer.tanh(layer.mat_mul(y, w))
    Adam(0.1).minimize(ops, ops.mean(y, [0, 1]))
    with Session(ops.env) as session:
        signatures = {"predict": ({"hidden": x}, {"last": y})}
        with pytest.warns(UserWarning, match="what no signature needs"):
            SavedModel.export(tmp_path / "own", session, signatures)
    return tmp_path / "own"


def test_a_keras_export_is_drawn_as_its_layers(draw, export):
    source = draw(export("convolutional").path)
    boxes, frames, edges = layout(source)
    assert (len(boxes), frames) == (7, [])
    assert {edge[:3] for edge in edges} == {
        ("x", "conv", "float32 (None, 5, 5, 3)"),
        ("conv", "norm", "float32 (None, 3, 3, 4)"),
        ("norm", "relu", "float32 (None, 3, 3, 4)"),
        ("relu", "flat", "float32 (None, 3, 3, 4)"),
        ("flat", "scores", "float32 (None, 36)"),
        ("scores", "output_0", "float32 (None, 3)"),
    }
    conv = ["Conv2D, BiasAdd", "bias (4,)", "kernel (3, 3, 3, 4)"]
    assert lines_of(source, "conv") == conv


@pytest.mark.parametrize(
    ("kind", "frames", "layer", "line"),
    [
        ("recurrent", ["both"], "forward_lstm", "recurrent_kernel (3, 12)"),
        ("attention", ["attend"], "query", "kernel (4, 2, 3)"),
        ("text", [], "words", "hash_table (table)"),
    ],
)
def test_layers_hold_their_weights(kind, frames, layer, line, draw, export):
    source = draw(export(kind).path)
    assert layout(source)[1] == frames and line in lines_of(source, layer)
    assert not re.search("PartitionedCall|NoOp|dashed|Import", source)


def test_a_base_model_a_shared_layer_and_several_outputs(draw, tmp_path):
    one, two, shared = (keras.layers.Dense(5, name=x) for x in ("one", "two", "shared"))
    x = keras.Input([5], name="x")
    base = keras.Sequential([keras.Input([5]), one, two], name="base")
    outputs = {"a": base(x), "b": shared(shared(x))}
    keras.Model(x, outputs).export(str(tmp_path / "model"), verbose=False)
    _, frames, edges = layout(draw(tmp_path / "model"))
    paths = ["x", "one", "two", "a"], ["x", "shared", "shared_1", "b"]
    assert frames == ["base"]
    assert {edge[:3] for edge in edges} == {
        (*pair, "float32 (None, 5)") for x in paths for pair in itertools.pairwise(x)
    }


@pytest.mark.parametrize("checks", [False, True])
def test_a_function_that_is_called_twice(checks, draw, tmp_path):
    module = tf.Module()
    module.w = tf.Variable(tf.ones((2, 2)), name="w")

    @tf.function(autograph=False)
    def block(x):
        with tf.name_scope("block"):
            checked = tf.debugging.check_numerics(x, "x") if checks else x
            return tf.while_loop(lambda _: False, lambda x: [x @ module.w], [checked])[
                0
            ]

    twice = tf.function(lambda x: {"y": block(block(x))}, autograph=False)
    signature = twice.get_concrete_function(tf.TensorSpec((1, 2), name="x"))
    tf.saved_model.save(module, str(tmp_path / "model"), signature)
    assert {edge[:2] for edge in layout(draw(tmp_path / "model"))[2]} == {
        *itertools.pairwise(["x", "block", "block_1", "y"]),
        ("w", "block"),
        ("w", "block_1"),
    }
    # Only an effect, such as a check, is worth waiting for. The loop's body has a NoOp.
    ops = summary_of(tmp_path / "model", "--signature", NAME)["ops"]
    assert (ops["NoOp"] > 1) == checks


def test_the_other_views_of_an_export(draw, export):
    path = export("convolutional").path
    assert "saver_filename" in layout(draw(path, "--signature", ""))[0]
    boxes, frames, _ = layout(draw(path, "--depth", 1))
    assert {"conv", "norm"} <= {*frames} and {"kernel", "BiasAdd"} <= {*boxes}
    functions = summary_of(path)["functions"]
    wrapper = next(x for x in functions if "signature_wrapper" in x)
    assert "float32 (None, 3)" in draw(path, "--function", wrapper)


def test_shapes_that_the_file_lacks_are_inferred(draw, trained):
    source = draw(trained, "--signature", "predict")
    assert {edge[:3] for edge in layout(source)[2]} == {
        ("hidden", "hidden", "float32 (None, 4)"),
        ("hidden", "last", "float32 (None, 3)"),
        ("last", "last", "float32 (None, 2)"),
    }
    assert "last_w (3, 2)" in source and len(layout(source)[0]) == 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("options", [[], ["--signature", NAME]])
def test_parameters_are_as_keras_counts_them(kind, options, export):
    path, model = export(kind)
    parameters = summary_of(path, *options)["parameters"]
    trainable = sum(x.numpy().size for x in model.trainable_weights)
    assert parameters["trainable"] == {"count": trainable, "bytes": 4 * trainable}
    # The whole file also has the state of each random generator: two integers.
    spare = 0 if options else 2 * (len(model.variables) - len(model.weights))
    assert parameters["total"]["count"] == model.count_params() + spare


def test_a_signature_leaves_out_training(trained):
    whole, part = summary_of(trained), summary_of(trained, "--signature", "predict")
    assert whole.keys() == part.keys()
    assert whole["parameters"]["total"]["count"] >= 3 * 18
    assert part["ops"] == {
        **dict.fromkeys(["MatMul", "ReadVariableOp", "Tanh", "VarHandleOp"], 2),
        "Placeholder": 1,
    }
    assert part["signatures"] == {"predict": whole["signatures"]["predict"]}
    text = " ".join(
        opsmith("inspect", trained, "--signature", "predict").stdout.split()
    )
    assert "Parameters total 18 72 bytes trainable 18 72 bytes Inputs" in text


def test_a_frozen_models_parameters_are_its_constants(tmp_path):
    ops = Ops(Graph())
    y = ops.mat_mul(ops.placeholder(Float32), np.ones((4, 3), np.float32))
    ops.reshape(y * 0.5, [-1, 1])
    ops.constant(np.ones(5, np.float16))
    ops.env.save(tmp_path / "m.pb")
    amount = {"count": 17, "bytes": 58}
    assert summary_of(tmp_path / "m.pb")["parameters"] == {
        "total": amount,
        "trainable": {"count": 0, "bytes": 0},
        "constants": amount,
    }


@pytest.mark.parametrize("has_op_def", [True, False])
def test_an_unknown_op(has_op_def, draw, tmp_path):
    module = tf.Module()
    module.f = tf.function(lambda x: tf.sin(x), input_signature=[tf.TensorSpec([2])])
    tf.saved_model.save(module, str(tmp_path / "model"), module.f)
    file = tmp_path / "model" / "saved_model.pb"
    saved = messages.SavedModel.FromString(file.read_bytes())
    (meta_graph,) = saved.meta_graphs
    for _, node in all_nodes(meta_graph.graph_def):
        node.op = node.op.replace("Sin", "Odd")
    for op_def in meta_graph.meta_info_def.stripped_op_list.op if has_op_def else ():
        op_def.name = op_def.name.replace("Sin", "Odd")
    file.write_bytes(saved.SerializeToString())
    summary = summary_of(file, "--signature", NAME)
    assert summary["unknown_ops"] == ["Odd"] and "SaveV2" not in summary["ops"]
    assert ("PartitionedCall" in summary["ops"]) != has_op_def
    assert ("Odd" in draw(file)) == has_op_def
    note = opsmith("inspect", file, "--signature", NAME).stderr
    assert ("there is no op 'Odd'" in note) != has_op_def


@pytest.mark.parametrize("command", ["inspect", "draw", "decompile"])
def test_a_wrong_name_gets_the_right_ones(command, tmp_path, export):
    path = export("text").path
    out = {"draw": "m.dot", "decompile": "m.py"}.get(command)
    options = ["--signature", "serv", *(["--out", tmp_path / out] if out else [])]
    error = opsmith(command, path, *options, exit_code=2).stderr
    assert "no signature 'serv'; the model has 'serve', 'serving_default'" in error
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("path", "facts"), wild_files("SavedModel"))
def test_an_outside_model(path, facts, draw):
    for name in set(facts["signatures"]) - {"__saved_model_init_op"}:
        summary = summary_of(path, "--signature", name)
        assert not any(re.search("Call|Save|Restore", op) for op in summary["ops"])
        boxes = layout(draw(path, "--signature", name))[0]
        assert {*summary["signatures"][name]["outputs"]} <= {*boxes}
