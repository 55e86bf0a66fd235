"""Importing a GraphDef of another version, against TensorFlow's own importer."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import Float32, Graph, OpsmithError, Session
from opsmith.ops import Ops
from opsmith.protos.messages import GraphDef, MetaGraphDef
from tests.support.rebuilding import graph_def_of

v1 = tf.compat.v1


def theirs(graph_def):
    return v1.GraphDef.FromString(graph_def.SerializeToString())


def normalization(producer=0):
    """`y:0` comes from an op that was removed in version 9."""
    ops = Ops(Graph())
    ops.constant(np.float32([[[[1, 2]]]]), name="x")
    ops.constant([0.5, 4.0], name="c")
    graph_def = ops.env.to_graph_def()
    graph_def.versions.producer = producer
    attrs = {
        "T": {"type": Float32.number},
        "variance_epsilon": {"f": 0.01},
        "scale_after_normalization": {"b": True},
    }
    graph_def.node.add(
        name="y", op="BatchNormWithGlobalNormalization", input=[*"xcccc"], attr=attrs
    )
    return graph_def


def tensorflows_result(graph_def):
    with tf.Graph().as_default(), v1.Session() as session:
        tf.import_graph_def(theirs(graph_def), name="")
        return session.run("y:0")


@pytest.mark.parametrize("checks_shapes", [False, True])
def test_a_removed_op_runs_in_a_graph_that_was_in_use(checks_shapes):
    graph = Graph(check_shapes=checks_shapes)
    before = Ops(graph).constant([1.0], name="before")
    with Session(graph) as session:
        session.run(before)
    graph.import_graph_def(normalization())
    expected = tensorflows_result(normalization())
    with Session(graph) as session:
        assert np.allclose(session.run(graph.output("y:0") * before), expected)
    assert np.allclose(tensorflows_result(graph.to_graph_def()), expected)


def test_a_removed_op_in_a_function_runs(graph):
    graph_def = graph_def_of("""
        node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_FLOAT } }
               attr { key: "value" value { tensor {
                   dtype: DT_FLOAT tensor_shape { dim { size: 2 } } float_val: 3 } } } }
        node { name: "y" op: "f" input: "x" }
        library { function {
            signature { name: "f" input_arg { name: "a" type: DT_FLOAT }
                        output_arg { name: "b" type: DT_FLOAT } }
            node_def { name: "n" op: "BatchMatrixDiag" input: "a"
                       attr { key: "T" value { type: DT_FLOAT } } }
            ret { key: "b" value: "n:output:0" } } }
        versions { producer: 12 }""")
    graph.import_graph_def(graph_def)
    with Session(graph) as session:
        assert (session.run("y:0") == tensorflows_result(graph_def)).all()


def test_an_open_session_must_be_closed_first_and_then_it_runs(graph, ops):
    with Session(graph) as session:
        with pytest.raises(OpsmithError, match="close the graph's sessions first"):
            graph.import_graph_def(normalization())
        assert session.run(ops.constant(1, name="one")) == 1
    graph.import_graph_def(normalization())
    with Session(graph) as session:
        assert np.allclose(session.run("y:0"), tensorflows_result(normalization()))


def test_an_old_graph_without_removed_ops_disturbs_nothing(graph, ops):
    old = normalization()
    del old.node[-1]
    scalar = ops.placeholder(Float32, shape=())
    graph.import_graph_def(old)
    assert scalar.shape == ()
    assert Graph.load(graph.to_graph_def()).output(scalar.name).shape == ()
    with Session(graph) as session:
        assert session.run(scalar + 1, {scalar: 1}) == 2
        graph.import_graph_def(old, prefix="again")
        assert session.run("again/c:0").tolist() == [0.5, 4]


def test_versions_merge_as_in_tensorflow(graph):
    reference = tf.Graph()
    for versions in [
        {"producer": 9000, "bad_consumers": [7, 3]},
        {"producer": 100, "min_consumer": 12},
        {"producer": 200, "min_consumer": 5, "bad_consumers": [5, 3]},
        {},
    ]:
        graph.import_graph_def(GraphDef(versions=versions))
        with reference.as_default():
            tf.import_graph_def(v1.GraphDef(versions=versions))
        assert theirs(graph.to_graph_def()).versions == reference.graph_def_versions


@pytest.mark.parametrize(
    "graph_def, cause",
    [
        (
            normalization(9),
            "removed in GraphDef version 9, and the graph has version 9",
        ),
        (GraphDef(versions={"min_consumer": 9000}), "needs GraphDef version 9000"),
        (GraphDef(versions={"bad_consumers": [tf.version.GRAPH_DEF_VERSION]}), "rules"),
    ],
)
def test_what_tensorflow_refuses_for_its_version_is_refused(graph, graph_def, cause):
    with tf.Graph().as_default(), pytest.raises((ValueError, tf.errors.OpError)):
        tf.import_graph_def(theirs(graph_def))
    with pytest.raises(OpsmithError, match=cause):
        graph.import_graph_def(graph_def)


def test_the_successor_that_a_refusal_names_is_taken(graph):
    graph_def = normalization(100)
    del graph_def.node[-1]
    node = graph_def.node.add(name="y", op="BatchMatrixDiag", input=["c"])
    node.attr["T"].type = Float32.number
    with pytest.raises(OpsmithError, match="; use ") as refusal:
        graph.import_graph_def(graph_def)
    node.op = str(refusal.value).rpartition("; use ")[2]
    graph.import_graph_def(graph_def)
    with Session(graph) as session:
        assert session.run("y:0").tolist() == [[0.5, 0], [0, 4]]


@pytest.mark.parametrize("fails_in", ["nodes", "collections"])
def test_a_failed_import_leaves_the_versions(graph, ops, fails_in):
    meta_graph = MetaGraphDef(graph_def=normalization())
    if fails_in == "nodes":
        meta_graph.graph_def.node.add(name="z", op="NoOp", input=["^gone"])
    else:
        meta_graph.collection_def["variables"].bytes_list.value.append(b"\xff")
    with pytest.raises(OpsmithError):
        graph.import_meta_graph_def(meta_graph, prefix="old")
    assert graph.to_graph_def() == Graph().to_graph_def()
    assert ops.placeholder(Float32, shape=()).shape == ()
