"""What users pass by habit or by mistake: the right value, or an error of ours."""

import io
import json

import numpy as np
import pytest
from google.protobuf import text_format

from opsmith import (
    Constant,
    Float32,
    FunctionRef,
    Graph,
    Int32,
    QUInt8,
    Session,
    Shape,
    String,
    Zeros,
)
from opsmith.core import registry
from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.ops import Ops, Square
from opsmith.protos.messages import AttrValue, GraphDef, TensorProto


def value_of(constant):
    return constant.op.get_attr("value")


@pytest.mark.parametrize(
    "row",
    [
        np.array([0.1, 0.2]),
        np.array([1, 255], np.uint8),
        np.array([2**64 - 1], np.uint64),
        np.array([1, 2], ">i2"),
        np.array(0.1),
        np.zeros((0, 3), np.int8),
    ],
)
def test_a_list_of_like_arrays_is_an_array(ops, row):
    expected = np.stack([np.stack([row, row])])
    for constant in (
        ops.constant([[row, row]]),
        ops.identity([[row, row]]).op.inputs[0],
    ):
        np.testing.assert_array_equal(value_of(constant), expected, strict=True)


def test_a_list_of_arrays_converts_as_exactly_as_an_array(ops):
    rows = [np.array([1, 300])] * 2
    assert value_of(ops.constant(rows, Float32)).tolist() == [[1, 300]] * 2
    with pytest.raises(OpsmithValueError, match="300 does not fit quint8"):
        ops.constant(rows, QUInt8)


def test_other_lists_count_as_python_values(ops):
    assert ops.constant([np.array([0.5]), [1]]).dtype is Float32
    assert ops.constant([np.int64(1), np.int64(2)]).dtype is Int32
    words = ops.constant([np.array(["a"]), np.array(["bc"])])
    assert value_of(words).tolist() == [[b"a"], [b"bc"]]


def test_numpys_string_scalars_stay_whole(ops):
    assert value_of(ops.constant(np.bytes_(b"a\0"))).item() == b"a\0"
    assert value_of(ops.constant([np.str_("a\0")], String)).tolist() == [b"a\0"]


def test_masked_values_are_refused(ops):
    masked = np.ma.array([1, 2], mask=[0, 1])
    for value in (masked, [masked], np.ma.masked):
        with pytest.raises(OpsmithValueError, match="masked"):
            ops.constant(value)
    assert value_of(ops.constant(np.ma.array([1, 2]))).tolist() == [1, 2]


@pytest.mark.parametrize(
    "value",
    [
        [np.array(["2020"], "M8[ns]")],
        [np.timedelta64(3), 1],
        np.ones(2, [("float32", "i4")]),
        np.ones(2, [("qint8", "f8")]),
        [np.ones(2, [("a", "i4"), ("b", "i4")])],
        memoryview(np.ones((2, 2))),
    ],
)
def test_what_is_no_number_never_turns_into_one(ops, value):
    with pytest.raises(OpsmithTypeError):
        ops.constant(value)


def test_a_huge_literal_is_refused_before_it_takes_memory(graph, ops):
    with pytest.raises(OpsmithValueError, match=r"Const 'Const': .* limit of 2 GB"):
        ops.constant(np.broadcast_to(np.float32(0), (10**6, 10**6)))
    with pytest.raises(OpsmithValueError, match="fewer than 2,147,483,648 items"):
        ops.constant([range(10**6)] * 10**6)
    assert not graph.operations


def test_a_list_input_has_an_order(ops):
    x = ops.constant(1)
    for values in ({x}, {x: 1}, bytearray(b"ab")):
        with pytest.raises(OpsmithTypeError, match="takes a list of operands"):
            ops.pack(values)
    assert ops.pack({"a": x}.values()).op.inputs == (x.output,)


def test_a_constants_tensor_has_its_dtype(ops):
    tensor = TensorProto(dtype=Float32.number, float_val=[1])
    for value in (tensor, AttrValue(tensor=tensor)):
        builder = ops.op_builder("Const", "c").set_attr("value", value)
        with pytest.raises(OpsmithTypeError, match="is float32, but 'dtype' is int32"):
            builder.set_attr("dtype", Int32).build()
        assert builder.set_attr("dtype", Float32).build().get_attr("value") == 1


def test_controls_keep_their_order_when_a_build_is_tried_again(ops):
    a, b, c = (ops.no_op().op for _ in range(3))
    builder = ops.with_control_dependencies([a]).op_builder("Neg", "n")
    with pytest.raises(OpsmithValueError):
        builder.add_control_input(b).build()
    op = builder.add_control_input(c).add_input(1).build()
    assert op.control_inputs == (a, b, c)


def test_minus_one_is_an_unknown_size_in_a_comparison_too():
    assert Shape((2, 3)).is_compatible_with((-1, 3))
    assert not Shape((2, 3)).is_compatible_with((-1, 4))


@pytest.mark.parametrize(
    "mistake",
    [
        lambda g, x: Square.create(g, x),
        lambda g, x: Square.create(g, x, name="y"),
        lambda g, x: Constant.create(g, 1),
        lambda g, x: Zeros.create(g, [1], Int32),
        lambda g, x: Ops(g).with_control_dependency_ops(x.op),
        lambda g, x: FunctionRef("f", {3: 1}),
        lambda g, x: x.op.get_attr(0),
        lambda g, x: g.operation(["Const"]),
        lambda g, x: g.save(None),
        lambda g, x: Graph.load(io.BytesIO()),
        lambda g, x: Graph.load(0),
        lambda g, x: g.import_graph_def(g.to_graph_def(), prefix=1),
        lambda g, x: g.import_graph_def(g.to_graph_def(), input_map=[x]),
        lambda g, x: g.import_graph_def(g.to_graph_def(), input_map={x: x}),
    ],
)
def test_an_argument_of_the_wrong_kind(graph, ops, mistake):
    x = ops.constant(1.0)
    with pytest.raises(OpsmithTypeError):
        mistake(graph, x)
    assert graph.operations == (x.op,)


def test_what_names_no_file(graph, tmp_path):
    for path in ("", "a\0b", "node {}\n" * 100):
        for use in (Graph.load, graph.save, lambda path: Graph(registry=path)):
            with pytest.raises(FileError, match="is not a path"):
                use(path)
    with pytest.raises(FileError, match="not a regular file"):
        graph.save(f"{tmp_path}/folder/")
    assert not list(tmp_path.iterdir())


def test_load_takes_bytes(graph, ops):
    graph.add_to_collection("mine", ops.constant(0.0))
    graph_def = graph.to_graph_def()
    assert Graph.load(graph_def.SerializeToString()).to_graph_def() == graph_def
    loaded = Graph.load(graph.to_meta_graph_def().SerializeToString())
    assert loaded.collection_keys == ("mine",)
    with pytest.raises(FileError, match="<bytes>: not a GraphDef"):
        Graph.load(graph_def.SerializeToString()[:9])


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("title", [[], ["# title"]])
def test_a_comment_ends_with_its_line(tmp_path, end, title):
    lines = [*title, 'node {name: "a" op: "NoOp"} # one', 'node {name: "b" op: "NoOp"}']
    (tmp_path / "g").write_bytes(end.join(lines).encode())
    assert [op.name for op in Graph.load(tmp_path / "g").operations] == ["a", "b"]


def test_the_error_in_a_long_line_keeps_its_reason(tmp_path):
    (tmp_path / "g").write_text('node {name: "a" op: "NoOp"} ' * 99 + "node {name: 1}")
    with pytest.raises(FileError, match="g:1: .{,250}Expected string"):
        Graph.load(tmp_path / "g")


def test_a_file_of_comments_holds_no_graph(tmp_path):
    (tmp_path / "g").write_text("# node {}\n")
    with pytest.raises(FileError, match="only blank lines or comments"):
        Graph.load(tmp_path / "g")


def imported_twice(graph_def):
    graph = Graph()
    for prefix in "ab":
        graph.import_graph_def(graph_def, prefix=prefix)
    return graph


@pytest.mark.parametrize("strip", [False, True])
def test_two_imports_do_not_share_a_variable_that_has_no_name(graph, ops, strip):
    handle = ops.var_handle_op(Int32, ())
    ops.with_init_scope().assign_variable_op(handle, 0)
    after = ops.with_control_dependencies([ops.assign_add_variable_op(handle, 1)])
    after.read_variable_op(handle, Int32, name="n")
    with Session(imported_twice(graph.to_graph_def(strip_default_attrs=strip))) as s:
        assert [s.run("a/n"), s.run("b/n"), s.run("a/n")] == [1, 1, 2]


def test_anonymous_variables_stay_apart_in_an_import(graph, ops):
    name = "cd2c89b7-88b7-44c8-ad83-06c2a9158347"
    handles = [ops.var_handle_op(Int32, (), shared_name=name) for _ in range(2)]
    after = ops.with_control_dependencies(map(ops.assign_variable_op, handles, [1, 2]))
    after.pack([after.read_variable_op(h, Int32) for h in handles], name="both")
    with Session(imported_twice(graph.to_graph_def())) as session:
        assert session.run("a/both").tolist() == [1, 2]


READS_BY_NAME = """
node { name: "read" op: "f" }
library { function {
  signature { name: "f" output_arg { name: "y" type: DT_INT32 } is_stateful: true }
  node_def { name: "v" op: "VarHandleOp" attr { key: "shared_name" value { s: "v" } }
    attr { key: "dtype" value { type: DT_INT32 } } attr { key: "shape" value { shape {} } } }
  node_def { name: "r" op: "ReadVariableOp" input: "v:resource:0"
    attr { key: "dtype" value { type: DT_INT32 } } }
  ret { key: "y" value: "r:value:0" } } }
"""


def test_an_imported_function_finds_its_own_imports_variable(graph, ops):
    handle = ops.var_handle_op(Int32, (), shared_name="v")
    ops.assign_variable_op(handle, ops.placeholder(Int32, name="x"), name="set")
    graph_def = graph.to_graph_def()
    graph_def.MergeFrom(text_format.Parse(READS_BY_NAME, GraphDef()))
    whole = imported_twice(graph_def)
    with Session(whole) as session:
        for prefix, value in (("a", 1), ("b", 2)):
            session.run(whole.operation(f"{prefix}/set"), {f"{prefix}/x": value})
        assert session.run(["a/read", "b/read"]) == [1, 2]


def test_input_map_errors_use_the_names_that_were_given(graph, ops):
    x = ops.constant(1)
    with pytest.raises(OpsmithValueError, match="has no node 'y'"):
        graph.import_graph_def(graph.to_graph_def(), prefix="m", input_map={"y:0": x})
    assert (
        graph.import_graph_def(graph.to_graph_def(), prefix="m")["Const"].name
        == "m/Const"
    )


@pytest.mark.parametrize("is_library", [False, True])
def test_a_registry_of_a_few_ops(tmp_path, request, is_library):
    request.addfinalizer(lambda: registry.library_ops.pop("Few", None))
    manifest = {"format": 1, "libraries": {"few.so": ["Few"]} if is_library else {}}
    (tmp_path / "registry.json").write_text(json.dumps(manifest))
    (tmp_path / "ops.pbtxt").write_text(
        'op { name: "Few" input_arg { name: "x" type: DT_INT32 } }'
    )
    graph = Graph(registry=tmp_path)
    op = Ops(graph).op_builder("Few", "few").add_input(1).build()
    assert op.inputs[0].op.type == "Const"
    if is_library:
        assert (op.inputs[0] + 1).op.type == "AddV2"
    else:
        with pytest.raises(OpsmithValueError, match="there is no op 'Add'"):
            op.inputs[0] + 1
