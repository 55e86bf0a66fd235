import pytest
import tensorflow as tf

from tests.support.cli import opsmith, opsmith_json
from tests.support.wild import wild_files


class Scaler(tf.Module):
    def __init__(self):
        self.w = tf.Variable([1.0, 2.0], name="w")
        self.step = tf.Variable(0, trainable=False, name="step")

    @tf.function(input_signature=[tf.TensorSpec((None, 2), name="x")])
    def scale(self, x):
        return {"y": x * self.w}


def test_a_saved_model(tmp_path):
    model = Scaler()
    tf.saved_model.save(model, str(tmp_path), {"scale": model.scale})
    report = opsmith_json("inspect", tmp_path)
    (summary,) = report["meta_graphs"]
    assert (report["kind"], summary["tags"]) == ("SavedModel", ["serve"])
    assert summary["versions"]["tensorflow"] == tf.__version__
    x = {"name": "scale_x:0", "dtype": "float32", "shape": [None, 2]}
    assert summary["signatures"]["scale"]["inputs"] == {"x": x}
    assert {**x, "name": "scale_x"} in summary["inputs"]
    assert {each.pop("name"): each for each in summary["variables"]} == {
        "w": {"dtype": "float32", "shape": [2], "trainable": True},
        "step": {"dtype": "int32", "shape": [], "trainable": False},
    }
    assert summary["collections"]["saved_model_main_op"] == {"kind": "node", "size": 1}
    assert summary["ops"]["Mul"] == 1 and summary["unknown_ops"] == []
    text = " ".join(opsmith("inspect", tmp_path).stdout.split())
    assert "input x scale_x:0 float32 (None, 2)" in text
    assert "step int32 () not trainable" in text
    assert summary["functions"] and all(name in text for name in summary["functions"])


def test_a_models_own_list_says_what_is_trainable(tmp_path):
    model = tf.__internal__.tracking.AutoTrackable()
    model.variables = [tf.Variable(1.0, name="w"), tf.Variable(1.0, name="frozen")]
    model.trainable_variables = model.variables[:1]
    tf.saved_model.save(model, str(tmp_path))
    (summary,) = opsmith_json("inspect", tmp_path)["meta_graphs"]
    trainable = {each["name"]: each["trainable"] for each in summary["variables"]}
    assert trainable == {"w": True, "frozen": False}


def test_a_meta_graph_says_what_is_trainable(tmp_path):
    with tf.Graph().as_default():
        tf.compat.v1.Variable(1.0, name="w", use_resource=False)
        tf.compat.v1.Variable(1, name="step", trainable=False)
        tf.compat.v1.train.export_meta_graph(str(tmp_path / "m.meta"))
    (summary,) = opsmith_json("inspect", tmp_path / "m.meta")["meta_graphs"]
    trainable = {each["name"]: each["trainable"] for each in summary["variables"]}
    assert trainable == {"w": True, "step": False}


def test_an_old_graph_with_an_unknown_op(tmp_path):
    (tmp_path / "m").write_text(r"""
        node { name: "x\033[2J" op: "Placeholder"
               attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "shape" value { shape { } } } }
        node { name: "y" op: "Odd" }""")
    text = " ".join(opsmith("inspect", tmp_path / "m").stdout.split())
    assert r"x\x1b[2J float32 (unknown rank)" in text and "Odd 1 unknown op" in text


@pytest.mark.parametrize(
    ("path", "facts"), wild_files("GraphDef", "MetaGraphDef", "SavedModel")
)
def test_an_outside_model(path, facts):
    (summary,) = opsmith_json("inspect", path)["meta_graphs"]
    assert summary["nodes"] == facts["nodes"]
    assert f"{facts['nodes']} nodes" in opsmith("inspect", path).stdout
