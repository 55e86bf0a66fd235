"""A free attr that changes a gradient does so in the rebuilt graph too."""

import pytest
import tensorflow as tf

from opsmith import Graph, OpsmithError, Session, gradients
from opsmith.ops import Ops
from tests.support.rebuilding import decompile, rebuild


def slope(graph):
    """The gradient of `y` at x = 3, or the words of its refusal."""
    x, y = graph.output("x:0"), graph.output("y:0")
    try:
        (gradient,) = gradients(Ops(graph), y, [x])
    except OpsmithError as error:
        assert "Identity" in str(error)
        return "refused"
    with Session(graph) as session:
        return session.run(gradient, {x: 3})


@pytest.mark.parametrize("in_function", [False, True])
def test_an_overridden_gradient_is_as_when_loaded(in_function, tmp_path):
    def square(x):
        with tf.compat.v1.get_default_graph().gradient_override_map(
            {"Square": "Identity"}
        ):
            return tf.square(x)

    with tf.Graph().as_default() as reference, tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, (), name="x")
        body = tf.function(square, autograph=False) if in_function else square
        y = tf.identity(body(x), name="y")
        (tmp_path / "m.pb").write_bytes(reference.as_graph_def().SerializeToString())
        overridden = session.run(tf.gradients(y, x)[0], {x: 3})
    decompile(tmp_path / "m.pb", tmp_path / "m.py")
    loaded = slope(Graph.load(tmp_path / "m.pb"))
    assert overridden == 1 and loaded in (overridden, "refused")
    assert slope(rebuild(tmp_path / "m.py")) == loaded
