import numpy as np
import pytest
import tensorflow as tf

from opsmith import Graph, ResourceVariable, SavedModel, Session
from opsmith.errors import FileError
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


def test_a_loaded_graph_is_restored_under_the_keys_of_its_own_saver(tmp_path):
    with tf.Graph().as_default(), v1.Session() as theirs:
        with tf.name_scope("scope"):
            table = tf.lookup.experimental.MutableHashTable(tf.int64, tf.int64, 0, "t")
        tf.identity(table.size(), name="size")
        w = v1.Variable(3, name="w")
        theirs.run([w.initializer, table.insert(np.array([1]), np.array([1]))])
        (saveable,) = v1.get_collection("saveable_objects")
        saver = v1.train.Saver({"renamed": w, "table": saveable})
        prefix = saver.save(theirs, str(tmp_path / "m"))
    with Session(Graph.load(f"{prefix}.meta")) as ours:
        ours.restore(prefix)
        assert ours.run(["size", *ours.graph.get_collection("variables")]) == [1, 3]


def test_object_based_checkpoints_of_a_loaded_model_are_checked(tmp_path):
    def module(*values):
        made = tf.Module()
        made.w = tf.Variable(values, name="w")
        made.get = tf.function(lambda: {"w": made.w + 0}, input_signature=[])
        return made

    first = module(1, 2)
    tf.saved_model.save(first, str(tmp_path / "m"), first.get)
    longer = tf.train.Checkpoint(module(1, 2, 3)).write(str(tmp_path / "longer"))
    nested = tf.train.Checkpoint(model=module(3, 4)).write(str(tmp_path / "nested"))
    with SavedModel.load(tmp_path / "m") as model:
        with pytest.raises(FileError, match=r"it is int32 \(2,\), but .* \(3,\)"):
            model.session.restore(longer)
        assert model.signatures["serving_default"]()["w"].tolist() == [1, 2]
        model.session.restore(nested)
        assert model.signatures["serving_default"]()["w"].tolist() == [3, 4]


def test_an_index_of_several_blocks_is_replaced_and_read(tmp_path):
    ops = Ops(Graph())
    names = [f"{n:03}{'x' * 3000}" for n in range(120)]
    variables = [ResourceVariable.create(ops, n, name=x) for n, x in enumerate(names)]
    with Session(ops.env) as session:
        session.save(tmp_path / "m")
        session.restore(session.save(tmp_path / "m"))
        assert session.run(variables) == list(range(120))
    assert tf.train.load_variable(str(tmp_path / "m"), names[-1]) == 119
