import numpy as np
import pytest

from opsmith import Float32, Graph, OpsmithError, Session
from tests.support.child import run_python
from tests.support.wild import wild_files
from tests.support.wild_runs import check_graph


def test_the_same_graph_def_gives_the_same_results_and_shapes(graph, ops):
    import tensorflow as tf

    random = np.random.default_rng(0)
    x = ops.placeholder(Float32, shape=(None, 6, 6, 1), name="x")
    kernel = random.normal(size=(3, 3, 1, 4)).astype(np.float32)
    hidden = ops.relu(ops.conv2d(x, kernel, [1, 2, 2, 1], "SAME"))
    scores = ops.softmax(ops.reshape(hidden, [-1, 36]) @ random.normal(size=(36, 5)))
    best = ops.top_k_v2(scores, 2)
    noise = ops.random_standard_normal([3], Float32, seed=1, seed2=2)
    fetches = [hidden, scores, best.indices, ops.as_string(best.indices), noise]
    images = random.normal(size=(2, 6, 6, 1)).astype(np.float32)

    ours = Session(graph).run(fetches, {x: images})
    with tf.Graph().as_default() as their_graph:
        encoded = graph.to_graph_def().SerializeToString()
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(encoded), name="")
        tensors = [their_graph.get_tensor_by_name(each.name) for each in fetches]
        theirs = tf.compat.v1.Session().run(tensors, {"x:0": images})
    assert [each.shape for each in fetches] == [tuple(t.shape) for t in tensors]
    for mine, expected in zip(ours, theirs, strict=True):
        assert mine.dtype == expected.dtype
        if mine.dtype == np.float32:
            np.testing.assert_allclose(mine, expected, rtol=1e-5, atol=1e-7)
        else:
            assert mine.tolist() == expected.tolist()

    config = tf.compat.v1.ConfigProto(device_count={"CPU": 2})
    assert Session(graph, config=config).run(ops.with_device("/cpu:1").neg(1)) == -1


OURS = """
from opsmith import Eager, Graph, Session
from opsmith.ops import Ops
graph = Graph()
print(Session(graph).run(Ops(graph).neg(1)), Ops(Eager()).neg(2).numpy())
"""
THEIRS = """
import tensorflow as tf
print(tf.function(lambda x: -x)(tf.constant(3)).numpy())
"""


@pytest.mark.parametrize("first", [OURS, THEIRS], ids=["ours", "theirs"])
def test_works_beside_tensorflow_whichever_comes_first(first):
    second = THEIRS if first is OURS else OURS
    printed = run_python(first + second + first).stdout.split()
    one, other = (["-1", "-2"], ["-3"])[:: 1 if first is OURS else -1]
    assert printed == one + other + one


@pytest.mark.parametrize(("path", "facts"), wild_files("GraphDef"))
def test_outside_graphs_give_their_recorded_values(path, facts):
    if facts["loads"]:
        graph = Graph.load(path)
        graph.validate()
        check_graph(graph, facts)
    else:
        culprit = facts["error"].split("'")[1]
        with pytest.raises(OpsmithError, match=culprit):
            Graph.load(path).validate()
