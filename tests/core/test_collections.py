import dataclasses

import numpy as np
import pytest
from google.protobuf import any_pb2
from hypothesis import given, settings
from hypothesis import strategies as st

from opsmith import (
    Float32,
    Graph,
    Operand,
    OpsmithError,
    ResourceVariable,
    Session,
    register_proto_function,
)
from opsmith.ops import Ops
from opsmith.protos.messages import MetaGraphDef, TensorInfo, VersionDef


@dataclasses.dataclass
class Probe:
    tensor: Operand


register_proto_function(
    "test_probes",
    TensorInfo,
    lambda probe: TensorInfo(name=probe.tensor.name),
    lambda info, graph, prefix: Probe(graph.output(prefix + info.name)),
)


def full_graph():
    ops = Ops(graph := Graph())
    w = ResourceVariable.create(
        ops, ops.random_uniform([], Float32), name="w", shape=[]
    )
    ResourceVariable.create(ops, w * 2, name="twice", shape=[], trainable=False)
    y = ops.neg(w, name="y")
    for key, values in {
        "nodes": [y, y.op, ops.no_op(name="step")],
        "texts": ["é", b"\xff\0"],
        "ints": [-(2**63), np.int8(3)],
        "floats": [0.1, np.float16(2)],
        "messages": [VersionDef(producer=7)],
        "test_probes": [Probe(y)],
    }.items():
        for value in values:
            graph.add_to_collection(key, value)
    return graph


@pytest.mark.parametrize("file", ["graph.meta", "graph.meta.pbtxt"])
def test_every_kind_round_trips(tmp_path, file):
    built = full_graph()
    built.save(tmp_path / file)
    graph = Graph.load(tmp_path / file)
    y = graph.output("y")
    assert graph.get_collection("nodes") == [y, y.op, graph.operation("step")]
    assert graph.get_collection("test_probes") == [Probe(y)]
    w, twice = graph.get_collection("variables")
    assert graph.get_collection("trainable_variables") == [w] and not twice.trainable
    for each in built, graph:
        assert each.get_collection("texts") == ["é".encode(), b"\xff\0"]
        assert each.get_collection("ints") == [-(2**63), 3]
        assert each.get_collection("floats") == [float(np.float32(0.1)), 2]
        assert each.get_collection("messages")[0].Unpack(version := VersionDef())
        assert version.producer == 7
    assert graph.to_meta_graph_def() == built.to_meta_graph_def()


def test_the_list_is_a_copy():
    graph = full_graph()
    graph.get_collection("ints").clear()
    assert len(graph.get_collection("ints")) == 2
    assert (
        graph.get_collection("absent") == [] and "absent" not in graph.collection_keys
    )


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("ints", 1.5, "'ints': it holds integers, so it cannot take floats"),
        ("nodes", "y", "holds ops and operands, so it cannot take strings"),
        ("new", 2**63, "does not fit int64"),
        ("new", 1e60, "does not fit float32"),
        ("new", [1], "cannot store a list.*register_proto_function"),
        ("new", Ops(Graph()).constant(1), "in another graph"),
        ("variables", 1, "expected a variable"),
        (3, 1, "key is a str"),
    ],
)
def test_a_refused_value_changes_nothing(key, value, message):
    graph = full_graph()
    before = graph.to_meta_graph_def()
    with pytest.raises(OpsmithError, match=message):
        graph.add_to_collection(key, value)
    assert graph.to_meta_graph_def() == before


def test_imports_under_a_prefix_rename_and_share_no_state():
    source, built = full_graph().to_meta_graph_def(), Graph()
    source.collection_def["unknown"].bytes_list.value.append(b"\n\x03y:0")
    for _ in range(2):
        built.import_meta_graph_def(source, prefix="a")
    graph = Graph.load(built.to_meta_graph_def())
    assert [x.name for x in graph.get_collection("nodes")[::3]] == ["a/y:0", "a_1/y:0"]
    assert graph.get_collection("test_probes")[1] == Probe(graph.output("a_1/y"))
    assert graph.get_collection("unknown") == [b"\n\x03y:0"] * 2
    first, second = graph.get_collection("trainable_variables")
    with Session(graph) as session:
        session.run(first.assign(Ops(graph), 5))
        assert session.run(first) == 5 > session.run(second)


def test_a_failed_import_adds_nothing():
    graph, source = full_graph(), full_graph().to_meta_graph_def()
    source.collection_def["ints"].float_list.value.append(1)
    before = graph.to_meta_graph_def()
    with pytest.raises(OpsmithError, match="holds integers"):
        graph.import_meta_graph_def(source, prefix="a")
    assert graph.to_meta_graph_def() == before


def test_empty_collections_and_unknown_fields_are_kept():
    source = full_graph().to_meta_graph_def()
    source.collection_def["no_kind"].SetInParent()
    source.collection_def["no_values"].int64_list.SetInParent()
    source.collection_def["ints"].MergeFromString(b"\xf8\x07\x01")
    source.collection_def["messages"].any_list.value.add(type_url="x/y", value=b"\xff")
    source.MergeFromString(b"\xf8\x07\x01")
    graph = Graph.load(source)
    assert graph.get_collection("messages")[1] == any_pb2.Any(
        type_url="x/y", value=b"\xff"
    )
    assert graph.to_meta_graph_def() == source


SEED = full_graph().to_meta_graph_def()
COLLECTIONS = MetaGraphDef(collection_def=SEED.collection_def).SerializeToString(
    deterministic=True
)


@settings(max_examples=400)
@given(
    st.dictionaries(
        st.integers(0, len(COLLECTIONS) - 1), st.integers(0, 127), max_size=3
    )
)
def test_a_damaged_meta_graph_raises_only_our_errors(changes):
    damaged = bytes(changes.get(i, byte) for i, byte in enumerate(COLLECTIONS))
    data = MetaGraphDef(graph_def=SEED.graph_def).SerializeToString() + damaged
    for prefix in "", "a":
        graph = Graph()
        try:
            graph.import_meta_graph_def(data, prefix=prefix)
            for key in graph.collection_keys:
                graph.get_collection(key)
            assert {*graph.to_meta_graph_def().collection_def} == {
                *graph.collection_keys
            }
        except OpsmithError:
            assert changes


def test_tensorflow_sees_the_same_collections():
    import tensorflow.compat.v1 as v1

    data = full_graph().to_meta_graph_def().SerializeToString()
    with v1.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(v1.MetaGraphDef.FromString(data))
        assert [x.name for x in v1.get_collection("nodes")] == ["y:0", "y", "step"]
        assert v1.get_collection("texts") == ["é".encode(), b"\xff\0"]
        assert v1.get_collection("ints") == [-(2**63), 3]
        assert v1.get_collection("floats") == [float(np.float32(0.1)), 2]
        assert v1.get_collection("messages")[0].Is(VersionDef.DESCRIPTOR)
        assert [x.name for x in v1.trainable_variables()] == ["w:0"]
        session.run(v1.global_variables_initializer())
        w, twice = session.run(v1.global_variables())
        assert twice == 2 * w


def test_tensorflows_own_collections_survive_a_prefix():
    import tensorflow.compat.v1 as v1

    v1.disable_control_flow_v2()
    try:
        with v1.Graph().as_default():
            step = v1.train.get_or_create_global_step()
            v1.add_to_collection(
                "ends", v1.while_loop(lambda i: i < 3, lambda i: i + 1, [step])
            )
            v1.add_to_collection(
                "ends", v1.cond(step > 0, lambda: step + 1, lambda: step - 1)
            )
            theirs = v1.train.export_meta_graph()
    finally:
        v1.enable_control_flow_v2()
    assert {"cond_context", "while_context"} < {*theirs.collection_def}
    graph = Graph()
    graph.import_meta_graph_def(theirs, prefix="in")
    assert [x.op.name for x in graph.get_collection("global_step")] == [
        "in/global_step"
    ]
    data = graph.to_meta_graph_def().SerializeToString()
    with v1.Graph().as_default(), v1.Session() as session:
        v1.train.import_meta_graph(v1.MetaGraphDef.FromString(data))
        assert v1.get_collection("while_context")[0].pivot.name.startswith("in/")
        session.run(v1.global_variables_initializer())
        assert session.run(v1.get_collection("ends")) == [3, -1]
