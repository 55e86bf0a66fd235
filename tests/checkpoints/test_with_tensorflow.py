import numpy as np
import pytest
import tensorflow as tf

from opsmith import Graph, ResourceVariable, Session
from opsmith.ops import Ops

v1 = tf.compat.v1


def test_tensorflow_reads_our_checkpoint(tmp_path):
    ops = Ops(Graph())
    ResourceVariable.create(ops.with_sub_scope("layer"), [[1.0, 2.0]], name="w")
    ResourceVariable.create(ops, b"\xff", name="text")
    with Session(ops.env) as session:
        session.save(tmp_path / "m")
        prefix = session.save(tmp_path / "m")
    reader = tf.train.load_checkpoint(prefix)
    assert reader.get_variable_to_shape_map() == {"layer/w": [1, 2], "text": []}
    assert reader.get_tensor("text") == b"\xff"
    with tf.Graph().as_default(), v1.Session() as session:
        saver = v1.train.import_meta_graph(as_theirs(ops.env.to_meta_graph_def()))
        saver.restore(session, prefix)
        assert session.run(v1.trainable_variables())[0].tolist() == [[1, 2]]


def as_theirs(meta_graph):
    return v1.MetaGraphDef.FromString(meta_graph.SerializeToString())


@pytest.mark.parametrize("use_resource", [False, True])
def test_both_ways_with_a_saver(tmp_path, use_resource):
    with tf.Graph().as_default(), v1.Session() as theirs:
        w = v1.get_variable("w", initializer=[1.0, 2.0], use_resource=use_resource)
        parts = v1.get_variable(
            "parts",
            [5, 2],
            partitioner=v1.fixed_size_partitioner(2),
            use_resource=use_resource,
        )
        whole = tf.identity(parts, name="whole")
        v1.get_local_variable("local", [])
        v1.Variable(0, trainable=False, collections=[], name="scratch")
        theirs.run(v1.global_variables_initializer())
        saver = v1.train.Saver()
        prefix = saver.save(theirs, str(tmp_path / "theirs"))
        expected = theirs.run(whole)

        graph = Graph.load(f"{prefix}.meta")
        with Session(graph) as ours:
            ours.restore(prefix)
            assert ours.run("whole").tolist() == expected.tolist()
            for variable in graph.get_collection("trainable_variables"):
                ours.run(variable.assign_add(Ops(graph), variable))
            saved = ours.save(tmp_path / "ours")
        saver.restore(theirs, saved)
        assert theirs.run(w).tolist() == [2, 4]
        assert theirs.run(whole).tolist() == (expected * 2).tolist()


def test_an_object_based_checkpoint_is_matched_by_variable_names(tmp_path):
    written = tf.train.Checkpoint(anything=tf.Variable([3.0], name="w"))
    prefix = written.write(str(tmp_path / "objects"))
    graph = Graph()
    w = ResourceVariable.create(Ops(graph), np.zeros(1, np.float32), name="w")
    with Session(graph) as session:
        session.restore(prefix)
        assert session.run(w).tolist() == [3]


def test_an_index_of_several_blocks_is_replaced_and_read(tmp_path):
    ops = Ops(Graph())
    names = [f"{n:03}{'x' * 3000}" for n in range(120)]
    variables = [ResourceVariable.create(ops, n, name=x) for n, x in enumerate(names)]
    with Session(ops.env) as session:
        session.save(tmp_path / "m")
        session.restore(session.save(tmp_path / "m"))
        assert session.run(variables) == list(range(120))
    assert tf.train.load_variable(str(tmp_path / "m"), names[-1]) == 119
