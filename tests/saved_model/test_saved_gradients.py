"""Custom gradients that a SavedModel keeps, beyond what the matrix of models covers."""

import cProfile
import functools
import pstats

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Eager,
    Function,
    GradientTape,
    Graph,
    SavedModel,
    Session,
    gradients,
    register_gradient,
)
from opsmith.autodiff import registry
from opsmith.errors import NoGradientError
from opsmith.ops import IdentityN, Ops, Round
from opsmith.protos.function_names import all_nodes

v1 = tf.compat.v1
NAME = "serving_default"


def save(path, function, **options):
    module = tf.Module()
    module.f = tf.function(
        lambda x: {"y": function(x)}, [tf.TensorSpec([])], autograph=False
    )
    tf.saved_model.save(
        module, str(path), module.f, tf.saved_model.SaveOptions(**options)
    )
    return path


def with_slope(slope):
    return tf.custom_gradient(lambda x: (x * 1, lambda grad: grad * x * slope))


def derivatives(graph, x, y, at, order=1):
    found = []
    for _ in range(order):
        found.append(y := gradients(Ops(graph), y, x)[0])
    with Session(graph) as session:
        return session.run(found, {x: at})


def of_model(path, at, order=1):
    with SavedModel.load(path) as model:
        serve = model.signatures[NAME]
        return derivatives(
            model.graph, serve.inputs["x"], serve.outputs["y"], at, order
        )


def test_a_saved_gradient_is_differentiated_again(tmp_path):
    x = tf.constant(0.7)
    with tf.GradientTape() as outer, tf.GradientTape() as inner:
        outer.watch(x)
        inner.watch(x)
        first = inner.gradient(tf.nn.silu(x) ** 2, x)
    path = save(tmp_path, lambda x: tf.nn.silu(x) ** 2)
    expected = [first, outer.gradient(first, x)]
    np.testing.assert_allclose(of_model(path, 0.7, order=2), expected, rtol=1e-5)


def straight_through(x):
    with v1.get_default_graph().gradient_override_map({"Round": "Identity"}):
        return tf.round(x, name="round") * 3 + x


def test_an_override_gives_a_flat_op_a_gradient(tmp_path):
    assert of_model(save(tmp_path, straight_through), 0.2) == [4]


def test_an_override_that_no_file_holds_takes_a_rule_as_advised(monkeypatch, tmp_path):
    monkeypatch.setattr(registry, "_user_rules", {})
    with tf.Graph().as_default() as theirs:
        tf.identity(straight_through(v1.placeholder(tf.float32, [], "x")), "y")
    graph = Graph.load(theirs.as_graph_def())
    ends = graph.output("x"), graph.output("y")
    advice = r"(?s)no file holds.*register_gradient\(\.\.\., replace=True\)"
    with pytest.raises(NoGradientError, match=advice):
        derivatives(graph, *ends, 0.2)
    register_gradient(Round, replace=True)(lambda ops, op, grad: grad)
    assert derivatives(graph, *ends, 0.2) == [4]

    path = save(tmp_path, with_slope(5), experimental_custom_gradients=False)
    with pytest.raises(NoGradientError, match=advice):
        of_model(path, 2)
    register_gradient(IdentityN, replace=True)(lambda ops, op, grads: [None, grads[0]])
    assert of_model(path, 2) == [1]


def test_a_graph_without_its_objects_is_refused(tmp_path):
    graph = Graph.load(Graph.load(save(tmp_path, with_slope(5))).to_graph_def())
    ends = graph.output("serving_default_x"), graph.output("PartitionedCall")
    with pytest.raises(NoGradientError, match="a saved function whose inputs"):
        derivatives(graph, *ends, 2)


def imported_side_by_side(folder, slopes):
    """Models whose gradients have one name, as those of two processes may."""
    graph = Graph()
    for slope in slopes:
        model = Graph.load(
            save(folder / str(slope), with_slope(slope))
        ).to_meta_graph_def()
        model.graph_def.library.registered_gradients[0].registered_op_type = "Same"
        for _, node in all_nodes(model.graph_def):
            if node.op == "IdentityN":
                node.attr["_gradient_op_type"].s = b"Same"
        ops = graph.import_meta_graph_def(model, prefix="copy")
        yield graph, ops["serving_default_x"].outputs[0], ops[
            "PartitionedCall"
        ].outputs[0]


def test_two_imports_never_get_each_others_gradient(tmp_path):
    first, second = imported_side_by_side(tmp_path, [5, 7])
    assert derivatives(*first, 2) + derivatives(*second, 2) == [10, 14]


def test_a_tape_does_not_pass_over_an_override():
    traced = tf.function(straight_through, autograph=False)
    theirs = traced.get_concrete_function(tf.TensorSpec([])).function_def
    ops = Ops(Eager())
    x = ops.constant(0.2)
    with GradientTape() as tape:
        tape.watch(x)
        (y,) = Function.from_function_def(theirs)(ops, x)
    with pytest.raises(NoGradientError, match="no file holds"):
        tape.gradient(y, x)


def test_finding_the_captures_costs_the_same_for_each_layer(tmp_path):
    def calls(layers):
        module = tf.Module()
        module.weights = [tf.Variable(1.0) for _ in range(layers)]
        module.f = tf.function(
            lambda x: functools.reduce(
                lambda y, w: tf.nn.silu(y * w), module.weights, x
            ),
            [tf.TensorSpec([])],
            autograph=False,
        )
        tf.saved_model.save(module, path := str(tmp_path / str(layers)), module.f)
        meta_graph, graph = Graph.load(path).to_meta_graph_def(), Graph()
        with cProfile.Profile() as profile:
            graph.import_meta_graph_def(meta_graph)
        return pstats.Stats(profile).total_calls

    many, few = calls(32), calls(8)
    assert many < 5 * few
