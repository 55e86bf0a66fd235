"""`minimize` follows each variable's `trainable`, and so do saved graphs."""

import pytest
import tensorflow as tf

from opsmith import Eager, Graph, ResourceVariable, SavedModel, Session
from opsmith.ops import Ops
from opsmith.training import SGD

v1 = tf.compat.v1


def flags(graph):
    listed = graph.get_collection("trainable_variables")
    found = {x.op.name: x.trainable for x in graph.get_collection("variables")}
    assert {x.op.name for x in listed} == {name for name in found if found[name]}
    return found


def test_setting_trainable_freezes_and_thaws(ops, graph, tmp_path):
    w = ResourceVariable.create(ops, 1.0, name="w")
    b = ResourceVariable.create(ops, 1.0, name="b", trainable=False)
    w.trainable, b.trainable = False, True
    with Session(graph) as session:
        session.run(SGD(1.0).minimize(ops, w + b))
        assert session.run([w, b]) == [1, 0]
        SavedModel.export(tmp_path, session, {"f": ({}, {"y": w + b})})
        w.trainable = b.trainable = True
        session.run(SGD(1.0).minimize(ops, w + b))
        assert session.run([w, b]) == [0, -1]
    assert flags(Graph.load(tmp_path)) == {"w": False, "b": True}
    theirs = tf.saved_model.load(str(tmp_path)).variables
    assert [x.trainable for x in theirs] == [False, True]


@pytest.mark.parametrize("use_resource", [False, True])
def test_a_tensorflow_1_variable_is_frozen(use_resource):
    with tf.Graph().as_default():
        for name in "wb":
            v1.Variable(1.0, name=name, use_resource=use_resource)
        graph = Graph.load(v1.train.export_meta_graph())
    graph.get_collection("variables")[0].trainable = False
    assert flags(Graph.load(graph.to_meta_graph_def())) == {"w": False, "b": True}


def test_a_tensorflow_2_variable_is_frozen(tmp_path):
    module = tf.Module()
    module.w, module.b = tf.Variable(2.0, name="w"), tf.Variable(3.0, name="b")
    module.get = tf.function(lambda: {"y": module.w * module.b}, input_signature=[])
    tf.saved_model.save(module, str(tmp_path / "m"), module.get)
    with SavedModel.load(tmp_path / "m") as model:
        graph, y = model.graph, model.signatures["serving_default"].outputs["y"]
        order = graph.get_collection("variables")
        model.variables["w"].trainable = False
        assert graph.get_collection("variables") == order
        assert flags(Graph.load(graph.to_meta_graph_def())) == {"w": False, "b": True}
        model.session.run(SGD(1.0).minimize(Ops(graph), y))
        SavedModel.export(tmp_path / "tuned", model.session, model.signatures)
    theirs = tf.saved_model.load(str(tmp_path / "tuned"))
    assert {x.trainable: x.numpy() for x in theirs.variables} == {False: 2, True: 1}
    assert theirs.signatures["serving_default"]()["y"] == 2


def test_an_eager_variable_takes_the_flag():
    w = ResourceVariable.create(Ops(Eager()), 1.0)
    w.trainable = False
    assert not w.trainable
