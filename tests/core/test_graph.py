import re

import numpy as np
import pytest

from opsmith import UNKNOWN_RANK, Float32, Graph, Int32, OpsmithError, Scope
from opsmith.graphs import exporting
from opsmith.ops import Ops
from opsmith.protos.messages import GraphDef, SavedModel
from opsmith.protos.parsing import parse_text, read_message
from tests.support.child import run_python
from tests.support.running import run
from tests.support.wild import wild_files

UNTIDY = """
node { name: "sum" op: "Sum" input: "x:0" input: "s/axis" input: "^x"
       device: "/cpu:0" attr { key: "T" value { type: DT_FLOAT } }
       attr { key: "from_the_future" value { i: 1 } }
       attr { key: "_class" value { list { s: "loc:@x" } } }
       experimental_debug_info { original_node_names: "old" } }
node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } }
       attr { key: "shape" value { shape {} } } }
node { name: "s/axis" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 0 } } } }
library {}
versions { producer: 21 bad_consumers: 3 }
"""

CALL = """
node { name: "x" op: "Const" attr { key: "dtype" value { type: DT_INT32 } }
       attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 3 } } } }
node { name: "y" op: "f" input: "x" }
library { function {
  signature { name: "f" input_arg { name: "a" type: DT_INT32 }
              output_arg { name: "b" type: DT_INT32 } }
  node_def { name: "n" op: "OP" input: "a" attr { key: "T" value { type: DT_INT32 } } }
  ret { key: "b" value: "n:y:0" } } }
"""


def parse(text):
    return parse_text(text, GraphDef, "text")


@pytest.mark.parametrize("name", ["g.pb", "g.pbtxt", "g"])
def test_load_and_save_lose_nothing(tmp_path, name):
    (tmp_path / "in.txt").write_bytes(
        b"\xef\xbb\xbf# a comment\r\n" + UNTIDY.replace("\n", "\r\n").encode()
    )
    Graph.load(tmp_path / "in.txt").save(tmp_path / name)
    assert (tmp_path / name).read_bytes().startswith(b"node {") == (name == "g.pbtxt")
    graph = Graph.load(tmp_path / name)
    assert graph.to_graph_def() == parse(UNTIDY)
    assert graph.operation("sum").get_attr("keep_dims") is False


def test_unknown_fields_survive_or_are_refused(tmp_path):
    graph_def = parse(UNTIDY)
    for message in (graph_def, graph_def.node[0]):
        message.MergeFromString(b"\xf8\x07\x01")
    (tmp_path / "g.pb").write_bytes(graph_def.SerializeToString())
    graph = Graph.load(tmp_path / "g.pb")
    assert graph.to_graph_def() == graph_def
    with pytest.raises(OpsmithError, match="would lose fields"):
        graph.save(tmp_path / "g.pbtxt")


@pytest.mark.parametrize("path, facts", wild_files("GraphDef"))
def test_outside_graphs_round_trip(path, facts):
    if facts["loads"]:
        assert Graph.load(path).to_graph_def() == read_message(path, GraphDef)
    else:
        culprit = re.search("'(.*?)'", facts["error"])[1]
        with pytest.raises(OpsmithError, match=culprit):
            Graph.load(path).validate()


def test_init_ops_survive_saving(tmp_path, graph, ops):
    ops.with_init_scope().no_op(name="setup")
    ops.no_op()
    graph.save(tmp_path / "g.pb")
    assert [op.name for op in Graph.load(tmp_path / "g.pb").init_ops] == ["setup"]


def test_import_with_a_prefix_and_an_input_map(graph, ops):
    source = parse(UNTIDY)
    first = graph.import_graph_def(source.SerializeToString(), prefix="m")
    mapped = {"x:0": ops.constant([1.0, 2.0])}
    second = graph.import_graph_def(source, prefix="m", input_map=mapped)
    assert source == parse(UNTIDY)
    assert second["sum"].node_def.input == ["Const", "m_1/s/axis", "^m_1/x"]
    assert first["sum"].get_attr("_class") == [b"loc:@m/x"]
    assert first["x"].get_attr("shape") is UNKNOWN_RANK
    assert graph.output("m/sum:0") is first["sum"].outputs[0]
    assert ops.with_sub_scope("m").no_op().op.name == "m_2/NoOp"


def test_two_imports_share_no_variable(graph):
    source = Ops(Graph())
    handle = source.var_handle_op(Int32, (), shared_name="v")
    source.assign_variable_op(handle, source.placeholder(Int32, name="x"), name="set")
    source.read_variable_op(handle, Int32, name="get")
    for prefix in "ab":
        graph.import_graph_def(source.env.to_graph_def(), prefix=prefix)
    names = {graph.operation(f"{p}/VarHandleOp").get_attr("shared_name") for p in "ab"}
    assert names == {b"a/v", b"b/v"}


def test_functions_that_share_a_name_are_kept_apart(graph):
    for prefix, op_type in [("a", "Neg"), ("b", "Square"), ("c", "Neg")]:
        graph.import_graph_def(parse(CALL.replace("OP", op_type)), prefix=prefix)
    assert list(graph.functions) == ["f", "f_1"]
    call = Scope(graph).op_builder("f_1", "call").add_input(5).build().outputs[0]
    assert run(graph, ["a/y:0", "b/y:0", "c/y:0", call]) == [-3, 9, -3, 25]


@pytest.mark.parametrize(
    "old, new, cause",
    [
        ('op: "Sum"', 'op: "Summ"', "node 'sum' .Summ.: there is no op 'Summ'"),
        ('"x:0"', '"y:0"', "its input 'y:0' is not in the GraphDef"),
        ('"x:0"', '"x:1"', "has 1 outputs, so none at 1"),
        ('input: "x:0"', "", "takes 2 inputs, but has 1"),
        ('"x:0"', '"^x"', "follows a control input"),
        ('name: "s/axis"', 'name: "x"', "another op has this name"),
        ('name: "sum"', 'name: "mine"', "another op has this name"),
        ('key: "T"', 'key: "U"', "attr 'T' is missing"),
        ('op: "Sum"', 'op: "BatchFFT"', "removed in GraphDef version 15"),
    ],
)
def test_a_failed_import_adds_nothing(graph, ops, old, new, cause):
    ops.no_op(name="mine")
    graph_def = parse(CALL.split("\n", 4)[4])
    graph_def.MergeFrom(parse(UNTIDY.replace(old, new)))
    with pytest.raises(OpsmithError, match=cause):
        graph.import_graph_def(graph_def)
    assert len(graph.operations) == 1 and not graph.functions


def test_a_bad_input_map(graph, ops):
    for input_map, cause in [
        ({"x": ops.constant(1)}, "'x:0' is float32, but 'Const:0' is int32"),
        ({"z": ops.constant(1)}, "has no node 'z'"),
        ({"x": Ops(Graph()).constant(1.0)}, "another graph"),
    ]:
        with pytest.raises(OpsmithError, match=cause):
            graph.import_graph_def(parse(UNTIDY), input_map=input_map)


def test_lookups(graph, ops):
    ops.split(0, [1, 2], 2, name="halves")
    assert graph.output("halves:1").index == 1
    with pytest.raises(LookupError, match="did you mean 'halves'"):
        graph.operation("halfs")
    with pytest.raises(LookupError, match="none at 2"):
        graph.output("halves:2")


def test_default_attrs_can_be_stripped(graph, ops):
    ops.mat_mul([[1.0]], [[1.0]], transpose_b=True)
    node = graph.to_graph_def(strip_default_attrs=True).node[-1]
    assert set(node.attr) == {"T", "transpose_b"}


def test_tensorflow_runs_what_we_write_and_we_take_its_messages(graph, ops):
    import tensorflow as tf

    x = ops.placeholder(Float32, shape=(), name="x")
    y = ops.softmax(ops.pack([x, 2 * x]))
    theirs = tf.compat.v1.GraphDef.FromString(graph.to_graph_def().SerializeToString())
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(theirs, name="")
        expected = session.run(y.name, {"x:0": 1})
    again = Graph()
    again.import_graph_def(theirs)
    np.testing.assert_array_equal(run(again, y.name, {"x:0": 1}), expected)


def test_a_deep_chain_needs_no_recursion(graph, ops):
    x = ops.constant(1.0)
    for _ in range(100_000):
        x = ops.neg(x)
    assert len(Graph().import_graph_def(graph.to_graph_def())) == 100_001


def test_an_oversized_graph_names_its_largest_constants(monkeypatch, graph, ops):
    monkeypatch.setattr(exporting, "MAX_MESSAGE_BYTES", 10_000)
    for name, size in [("tiny", 1), ("small", 10), ("big", 1000), ("middle", 500)]:
        ops.constant(np.zeros(size), name=name)
    with pytest.raises(ValueError, match="2 GB.*'big'.*'middle'.*'small'") as caught:
        graph.to_graph_def()
    assert "tiny" not in str(caught.value)


@pytest.mark.parametrize(
    "fault",
    [
        "signal.signal(signal.SIGXFSZ, signal.SIG_IGN)",  # fails as a full disk does
        "signal.signal(signal.SIGXFSZ, signal.SIG_DFL)",  # dies in mid-write
    ],
)
def test_a_failed_save_leaves_the_old_file(tmp_path, fault):
    (tmp_path / "g.pb").write_bytes(b"old")
    result = run_python(
        f"""
        import resource, signal, opsmith
        graph = opsmith.Graph()
        opsmith.Constant.create(opsmith.Scope(graph), b"x" * 10_000)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))
        {fault}
        graph.save("g.pb")
        """,
        cwd=tmp_path,
        check=False,
    )
    assert result.returncode < 0 if "DFL" in fault else "cannot write" in result.stderr
    assert (tmp_path / "g.pb").read_bytes() == b"old"


def test_building_imports_neither_tensorflow_nor_the_generator():
    result = run_python("""
        import sys
        from opsmith import Graph
        from opsmith.ops import Ops
        graph = Graph()
        Ops(graph).constant(1.0) + 1
        graph.to_graph_def()
        print(*sys.modules)
        """)
    unwanted = {"tensorflow", "cffi", "jinja2", "black", "typer", "rich"}
    unwanted |= {"opsmith.generator"}
    assert not unwanted & set(result.stdout.split())


def test_tags_pick_one_of_a_saved_models_graphs(tmp_path):
    model = SavedModel(saved_model_schema_version=1)
    for tag in ("serve", "train"):
        meta_graph = model.meta_graphs.add(meta_info_def={"tags": [tag]})
        meta_graph.graph_def.node.add(name=tag, op="NoOp")
    (tmp_path / "saved_model.pb").write_bytes(model.SerializeToString())
    assert Graph.load(tmp_path, tags=["train"]).operations[0].name == "train"
    with pytest.raises(OpsmithError, match="choose the tags"):
        Graph.load(tmp_path)
