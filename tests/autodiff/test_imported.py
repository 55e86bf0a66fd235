"""Gradients of graphs that TensorFlow wrote."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import Graph, Session, gradients
from opsmith.errors import NoGradientError
from opsmith.ops import Ops
from tests.support.gradient_checks import plain_config
from tests.support.wild import wild_files
from tests.support.wild_runs import array_of

v1 = tf.compat.v1


@pytest.fixture
def theirs():
    v1.disable_control_flow_v2()
    with tf.Graph().as_default() as graph:
        yield graph
    v1.enable_control_flow_v2()


def imported(theirs):
    """With the nodes backwards, since a file promises no order."""
    graph_def = theirs.as_graph_def()
    graph_def.node.reverse()
    graph = Graph()
    graph.import_graph_def(graph_def)
    return graph


def slope(graph, y, x, feeds):
    (grad,) = gradients(Ops(graph), graph.output(y.name), graph.output(x.name))
    with Session(graph, config=plain_config()) as session:
        return session.run(grad, feeds).tolist()


def test_nested_conditionals(theirs):
    x = v1.placeholder(tf.float32, (), name="x")
    y = tf.cond(
        x > 0, lambda: tf.cond(x > 2, lambda: x**3, lambda: 5 * x), lambda: tf.ones(())
    )
    graph = imported(theirs)
    assert [slope(graph, y, x, {"x": value}) for value in (-1, 1, 3)] == [0, 5, 27]


def test_a_loop_is_refused_only_on_the_path(theirs):
    x = v1.placeholder(tf.float32, (), name="x")
    start = tf.constant(1.0)
    (eight,) = tf.while_loop(lambda n: n < 5, lambda n: [n * 2], [start])
    (power,) = tf.while_loop(lambda n: n < 5, lambda n: [n * x], [start])
    y = eight * x
    graph = imported(theirs)
    assert slope(graph, y, x, {"x": 3}) == 8
    for target, source in (power, x), (y, start):
        with pytest.raises(NoGradientError, match="a TensorFlow 1 loop"):
            slope(graph, target, source, {"x": 3})


def test_a_custom_gradient_is_not_passed_over(theirs):
    x = v1.placeholder(tf.float32, (), name="x")
    y = tf.custom_gradient(lambda x: (tf.identity(x), lambda grad: -grad))(x)
    with pytest.raises(NoGradientError, match="CustomGradient.* was Python code"):
        slope(imported(theirs), y, x, {"x": 1})


def test_variables_of_both_kinds(theirs, tmp_path):
    old = v1.Variable([1.0, 2.0], use_resource=False)
    new = v1.Variable([3.0, 4.0], use_resource=True)
    y = old * new + tf.gather(old, [1, 1]) + tf.gather(new, [0, 0])
    start = v1.global_variables_initializer()
    v1.train.export_meta_graph(str(tmp_path / "model.meta"))
    graph = Graph.load(tmp_path / "model.meta")
    variables = graph.get_collection("trainable_variables")
    grads = gradients(Ops(graph), graph.output(y.name), variables)
    with Session(graph) as session:
        session.run(graph.operation(start.name))
        assert np.array(session.run(grads)).tolist() == [[3, 6], [3, 2]]


WILD_RUNS = [
    pytest.param(file.values[0], run, id=file.id)
    for file in wild_files("GraphDef")
    for run in file.values[1].get("runs", [])
    if run["variables"] == "none" and run["expected"]["dtype"] == "float32"
]


@pytest.mark.parametrize("path, run", WILD_RUNS)
def test_outside_graphs_agree_with_tensorflow(path, run):
    graph = Graph.load(path)
    feeds = {name: array_of(facts) for name, facts in run["feeds"].items()}
    with tf.Graph().as_default():
        graph_def = v1.GraphDef.FromString(graph.to_graph_def().SerializeToString())
        names = [run["fetch"], *feeds]
        y, *xs = tf.import_graph_def(graph_def, name="", return_elements=names)
        with v1.Session() as session:
            expected = session.run(tf.gradients(y, xs), feeds)
    grads = gradients(Ops(graph), graph.output(y.name), list(map(graph.output, feeds)))
    with Session(graph) as session:
        for found, wanted in zip(session.run(grads, feeds), expected, strict=True):
            np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-4)


def test_a_loop_over_the_rows_of_a_ragged_tensor():
    @tf.function(input_signature=[tf.TensorSpec([None], tf.float32, "x")])
    def loss(x):
        rows = tf.RaggedTensor.from_row_splits(x, [0, 2, 2, 5])
        spec = tf.RaggedTensorSpec([None], tf.float32, ragged_rank=0)
        sums = tf.map_fn(tf.cumsum, rows, fn_output_signature=spec)
        return tf.reduce_sum(tf.gather(sums, [2, 0, 2]).to_tensor() ** 2)

    traced, x = loss.get_concrete_function(), tf.range(5.0)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = traced(x)
    graph = imported(traced.graph)
    found = slope(graph, traced.outputs[0], traced.inputs[0], {"x": x.numpy()})
    assert found == tape.gradient(y, x).numpy().tolist()
