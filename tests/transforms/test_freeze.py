"""`freeze` gives the session's values, wherever a variable's handle goes."""

import re

import numpy as np
import pytest
import tensorflow as tf
from google.protobuf import text_format

from opsmith import (
    Float32,
    Function,
    Graph,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    String,
    TensorSpec,
    Variant,
    cond,
    iterator_of,
    while_loop,
)
from opsmith.ops import Ops
from opsmith.transforms import freeze
from tests.support.transforming import op_types

v1 = tf.compat.v1
X = np.float32([0.5, -2.0])
W = np.arange(6, dtype=np.float32).reshape(3, 2) / 4
_FLOAT = 'attr { key: "dtype" value { type: DT_FLOAT } }'
_SIGNATURE = """
    input_arg { name: "n" type: DT_INT32 } input_arg { name: "w" type: DT_RESOURCE }
    output_arg { name: "y" type: DT_FLOAT } is_stateful: true"""
_READ = f'node_def {{ name: "read" op: "ReadVariableOp" input: "w" {_FLOAT} }}'
RECURSIVE = f"""
versions {{ producer: 1000 }}
node {{ name: "x" op: "Placeholder" {_FLOAT} }}
node {{ name: "n" op: "Placeholder" attr {{ key: "dtype" value {{ type: DT_INT32 }} }} }}
node {{ name: "w" op: "VarHandleOp" {_FLOAT}
    attr {{ key: "shape" value {{ shape {{ dim {{ size: 2 }} }} }} }} }}
node {{ name: "set" op: "AssignVariableOp" input: ["w", "x"] {_FLOAT} }}
node {{ name: "y" op: "power" input: ["n", "w"] }}
library {{
  function {{
    signature {{ name: "power" {_SIGNATURE} }}
    node_def {{ name: "if" op: "If" input: ["n", "n", "w"]
      attr {{ key: "Tcond" value {{ type: DT_INT32 }} }}
      attr {{ key: "Tin" value {{ list {{ type: [DT_INT32, DT_RESOURCE] }} }} }}
      attr {{ key: "Tout" value {{ list {{ type: DT_FLOAT }} }} }}
      attr {{ key: "then_branch" value {{ func {{ name: "more" }} }} }}
      attr {{ key: "else_branch" value {{ func {{ name: "last" }} }} }} }}
    ret {{ key: "y" value: "if:output:0" }} }}
  function {{
    signature {{ name: "last" {_SIGNATURE} }} {_READ}
    ret {{ key: "y" value: "read:value:0" }} }}
  function {{
    signature {{ name: "more" {_SIGNATURE} }} {_READ}
    node_def {{ name: "one" op: "OnesLike" input: "n"
      attr {{ key: "T" value {{ type: DT_INT32 }} }} }}
    node_def {{ name: "less" op: "Sub" input: ["n", "one:y:0"]
      attr {{ key: "T" value {{ type: DT_INT32 }} }} }}
    node_def {{ name: "rest" op: "power" input: ["less:z:0", "w"] }}
    node_def {{ name: "all" op: "Mul" input: ["rest:y:0", "read:value:0"]
      attr {{ key: "T" value {{ type: DT_FLOAT }} }} }}
    ret {{ key: "y" value: "all:z:0" }} }}
}}"""


def start():
    graph = Graph()
    ops = Ops(graph)
    return graph, ops, ops.placeholder(Float32, shape=(2,), name="x")


def assert_frozen(session, name="y", feeds=({"x": X}, {"x": -X})):
    """Also as TensorFlow's Python imports it, which runs Grappler."""
    before = session.graph.to_meta_graph_def()
    frozen = freeze(session, name)
    assert session.graph.to_meta_graph_def() == before
    assert not [x for x in op_types(frozen) if re.search("Var|^Ref|^Resource", x)]
    frozen.validate()
    with tf.Graph().as_default(), v1.Session() as theirs, Session(frozen) as ours:
        graph_def = frozen.to_graph_def().SerializeToString()
        tf.import_graph_def(v1.GraphDef.FromString(graph_def), name="")
        for feed in feeds:
            expected = session.run(name, feed)
            np.testing.assert_allclose(ours.run(name, feed), expected, rtol=1e-6)
            found = theirs.run(f"{name}:0", {f"{k}:0": v for k, v in feed.items()})
            np.testing.assert_allclose(found, expected, rtol=1e-6)
    return frozen


def from_tensorflow(build, old_control_flow=False):
    """A session on the graph that `build(x)` makes, with its variables set."""
    if old_control_flow:
        v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default():
            tf.identity(build(v1.placeholder(tf.float32, [2], name="x")), name="y")
            init = v1.global_variables_initializer()
            data = v1.train.export_meta_graph().SerializeToString()
    finally:
        v1.enable_control_flow_v2()
    session = Session(Graph.load(data))
    session.run(init.name)
    return session


def test_takes_the_values_of_now_and_leaves_nothing_else():
    graph, ops, x = start()
    w = ResourceVariable.create(ops, X, name="w")
    inner = Function.trace(lambda o, a: a * w, TensorSpec(Float32, (2,)), scope=ops)
    ops.add_v2(inner(ops, x), w, name="y")
    with Session(graph) as session:
        session.run(w.assign(ops, [3.0, 4.0]))
        frozen = assert_frozen(session)
    types = sorted(op.type for op in frozen.operations)
    assert types == ["AddV2", "Const", "Mul", "Placeholder"]
    assert not frozen.functions
    assert not any(op.control_inputs or op.is_init for op in frozen.operations)
    assert frozen.operation("w").get_attr("value").tolist() == [3, 4]


def test_a_weight_in_loops_and_branches_is_stored_once():
    graph, ops, x = start()
    w = ResourceVariable.create(ops, np.ones(50_000, np.float32))

    def turn(o, i, a):
        return i + 1, cond(o, a[0] > 0, lambda p: a - w[:2], lambda p: a * w[2:4] + 3)

    ops.add_v2(while_loop(ops, lambda _, i, a: i < 3, turn, (0, x))[1], w[7], name="y")
    with Session(graph) as session:
        frozen = assert_frozen(session)
    assert {"StatelessWhile", "StatelessIf"} <= op_types(frozen)
    assert frozen.to_graph_def().ByteSize() < 1.1 * 200_000


@pytest.mark.parametrize("options", [{"jit_compile": True}, {}])
def test_one_function_with_other_variables_at_each_call(options):
    def build(x):
        a, b, c = (tf.Variable(value) for value in (W, W + 1, W[:2] * 3))

        @tf.function(input_signature=[tf.TensorSpec([], tf.resource)], **options)
        def total(handle):
            return tf.reduce_sum(
                tf.raw_ops.ReadVariableOp(resource=handle, dtype="float")
            )

        return x * total(a.handle) + total(b.handle) / total(c.handle)

    frozen = assert_frozen(from_tensorflow(build))
    assert len(frozen.functions) == (2 if options else 0)


def every_read(w):
    raw, handle = tf.raw_ops, w.handle
    return tf.add_n(
        [
            w.sparse_read(2),
            w.gather_nd([[0, 1], [2, 0]]),
            tf.gather(w, [1, 0, 1], batch_dims=1, axis=1)[:2],
            raw.ResourceGather(
                resource=handle, indices=[1, 0, 1], dtype=w.dtype, batch_dims=1
            )[1:],
            tf.cast(raw.VariableShape(input=handle, out_type=tf.int64), w.dtype),
            tf.cast(w.is_initialized(), w.dtype) * w[1],
        ]
    )


def nested(read, x):
    def turn(i, a):
        return i + 1, tf.cond(a[0] > 0, lambda: a - read(), lambda: a * read() + 1)

    return read() + tf.while_loop(lambda i, _: i < 3, turn, [0, x])[1]


@pytest.mark.parametrize("old", [False, True])
def test_every_kind_of_read_in_control_flow(old):
    def build(x):
        w = tf.Variable(W)
        return nested(lambda: every_read(w), x)

    frozen = assert_frozen(from_tensorflow(build, old))
    assert ("Enter" in op_types(frozen)) == old


def test_reference_variables_in_old_control_flow():
    def build(x):
        w = v1.Variable(W, use_resource=False)
        ready = v1.is_variable_initialized
        return nested(lambda: w[1] * tf.cast(ready(w), w.dtype), x)

    session = from_tensorflow(build, True)
    assert {"RefEnter", "RefSwitch"} <= op_types(session.graph)
    assert_frozen(session)


@pytest.mark.parametrize("use_resource", [False, True])
def test_partitioned_variables(use_resource):
    def build(x):
        parts = v1.fixed_size_partitioner(2)
        w = v1.get_variable("w", [5, 2], partitioner=parts, use_resource=use_resource)
        return x * v1.nn.embedding_lookup(w, [4, 1]) + tf.convert_to_tensor(w)[:2]

    assert_frozen(from_tensorflow(build))


@pytest.mark.parametrize("old", [False, True])
def test_handles_that_are_chosen_at_run_time(old):
    def build(x):
        a, b = tf.Variable(W), tf.Variable(W[:2] + 5)
        first, second = tf.cond(
            x[0] > 0, lambda: (a.handle, b.handle), lambda: (b.handle, a.handle)
        )
        if old:
            _, first, second = tf.while_loop(
                lambda i, *_: i < 3, lambda i, p, q: (i + 1, q, p), [0, first, second]
            )
        return tf.raw_ops.ReadVariableOp(resource=first, dtype=tf.float32) * x

    assert_frozen(from_tensorflow(build, old))


def test_a_variable_that_a_datasets_function_reads():
    def build(x):
        w = tf.Variable(W)
        rows = tf.data.Dataset.range(3).map(lambda i: w[i])
        return rows.reduce(x, lambda total, row: total * w[1] + row)

    assert_frozen(from_tensorflow(build))


def test_a_handle_that_a_function_makes_by_name():
    def build(x):
        tf.Variable(W, name="w")

        def branch():
            handle = tf.raw_ops.VarHandleOp(
                dtype="float", shape=W.shape, shared_name="w"
            )
            return tf.raw_ops.ReadVariableOp(resource=handle, dtype="float")

        return tf.cond(x[0] > 0, branch, lambda: -branch()) + tf.function(branch)()

    assert_frozen(from_tensorflow(build))


@pytest.mark.parametrize("place", ["plain", "loop", "old loop", "reference"])
def test_a_write_is_an_error_that_names_the_variable(place):
    def build(x):
        v1.Variable(X, name="other")
        w = v1.Variable(X, name="count", use_resource=place != "reference")
        if "loop" in place:
            return nested(lambda: w.assign_add(x), x)
        return w.assign_add(x)

    session = from_tensorflow(build, place == "old loop")
    with pytest.raises(OpsmithError, match="variable 'count', since this op writes it"):
        freeze(session, "y")


def test_a_variable_with_no_value_is_named():
    graph, ops, x = start()
    w = ResourceVariable.create(ops, X, name="w")
    with Session(graph, initialize=False) as session:
        y = x * w
        with pytest.raises(OpsmithError, match="have no value: 'w'"):
            freeze(session, y)


def test_a_variable_as_an_output_adds_no_op():
    graph, ops, _ = start()
    w = ResourceVariable.create(ops, X, name="w")
    count = len(graph.operations)
    with Session(graph) as session, Session(freeze(session, [w])) as frozen:
        assert frozen.run("w").tolist() == X.tolist()
    assert len(graph.operations) == count


def test_checks_and_the_users_own_names_stay():
    graph, ops, x = start()
    w = ResourceVariable.create(ops, X)
    check = ops.assert_(x[0] > w[1], ["too small"])
    after = ops.with_control_dependencies([check])
    hidden = ops.identity(x * w.read(after), name="hidden")
    ops.neg(hidden, name="y")
    with Session(graph) as session, Session(freeze(session, "y")) as frozen:
        assert frozen.run("hidden", {"x": X}).tolist() == (X * X).tolist()
        with pytest.raises(OpsmithError, match="too small"):
            frozen.run("y", {"x": [-9, 0]})


def test_inputs_cut_and_names_inside_calls_are_found():
    graph, ops, x = start()
    w = ResourceVariable.create(ops, X, name="w")

    def body(o, a):
        return o.exp(o.mul(a, w, name="inner"))

    a = ops.mul(x, ResourceVariable.create(ops, X, name="cut_off"), name="a")
    call = Function.trace(body, TensorSpec(Float32, (2,)), scope=ops)(ops, a)
    name = f"{call.op.name}/inner"
    with Session(graph) as session:
        frozen = freeze(session, name, inputs=a)
    assert {op.name for op in frozen.operations} == {"a", "w", name}
    with Session(frozen) as session:
        assert session.run(name, {"a": [2, 2]}).tolist() == (2 * X).tolist()


def test_tables_survive_a_save_and_an_export(tmp_path):
    graph = Graph()
    ops = Ops(graph)
    init, key = ops.with_init_scope(), ops.placeholder(String, shape=(2,), name="x")
    w = ResourceVariable.create(ops, np.int64([7, 8]))
    (words := tmp_path / "words.txt").write_text("b\na\n")
    from_file, from_variable, by_hand = (
        init.hash_table_v2(String, Int64, shared_name=name) for name in "pqr"
    )
    changing, emptied = (init.mutable_hash_table_v2(String, Int64) for _ in "pq")
    init.initialize_table_from_text_file_v2(from_file, str(words), -2, -1)
    init.lookup_table_import_v2(from_variable, ["a", "b"], w)
    for table in changing, emptied:
        init.lookup_table_insert_v2(table, ["a"], np.int64([1]))
    tables = [from_file, from_variable, by_hand, changing, emptied]
    y = ops.pack([ops.lookup_table_find_v2(x, key, np.int64(-1)) for x in tables])
    with Session(graph) as session:
        session.run(
            [
                w.assign(ops, np.int64([0, 0])),
                ops.lookup_table_import_v2(by_hand, ["b"], np.int64([5])),
                ops.lookup_table_insert_v2(changing, ["a", "b"], np.int64([2, 3])),
                ops.lookup_table_remove_v2(emptied, ["a"]),
            ]
        )
        frozen = freeze(session, y)
    expected = [[1, 0], [7, 8], [-1, 5], [2, 3], [-1, -1]]
    assert "InitializeTableFromTextFileV2" in op_types(frozen)
    assert "VarHandleOp" not in op_types(frozen)
    for each in frozen, Graph.load(frozen.to_graph_def()):
        with Session(each) as session:
            assert session.run(y.name, {"x": ["a", "b"]}).tolist() == expected
            sides = {"x": each.output("x")}, {"y": each.output(y.name)}
            SavedModel.export(tmp_path / "model", session, {"f": sides})
    words.unlink()
    theirs = tf.saved_model.load(str(tmp_path / "model"))
    assert theirs.signatures["f"](x=tf.constant(["a", "b"]))["y"].numpy().tolist() == (
        expected
    )


def test_an_iterator_keeps_its_init_op():
    graph, ops, _ = start()
    (n,) = ops.iterator_get_next(iterator_of(ops, ops.range_dataset(3, 9, 1)))
    y = ops.cast(n, Int32) * ResourceVariable.create(ops, np.int32(2))
    with Session(graph) as session, Session(freeze(session, y)) as frozen:
        assert [frozen.run(y.name) for _ in range(2)] == [6, 8]


def test_a_case_and_a_function_that_calls_itself():
    def build(x):
        w = tf.Variable(X)
        return tf.switch_case(tf.cast(x[0] > 0, tf.int32), [lambda: x * w, lambda: -w])

    assert "StatelessCase" in op_types(assert_frozen(from_tensorflow(build)))

    graph = Graph.load(text_format.Parse(RECURSIVE, v1.GraphDef()).SerializeToString())
    with Session(graph) as session:
        session.run("set", {"x": X})
        with Session(freeze(session, "y")) as frozen:
            assert frozen.run("y", {"n": 3}).tolist() == (X**4).tolist()


def test_a_variable_that_no_constant_can_hold():
    graph, ops, _ = start()
    handle = ops.var_handle_op(Variant, (), name="list")
    y = ops.tensor_list_length(ops.read_variable_op(handle, Variant))
    with Session(graph) as session, pytest.raises(OpsmithError, match="'list' holds a"):
        freeze(session, y)


def test_a_table_of_tensorflow_1():
    graph, ops, _ = start()
    table = ops.mutable_hash_table(String, Int64)
    y = ops.lookup_table_find(table, ["a", "b"], np.int64(0))
    with Session(graph) as session:
        session.run(ops.lookup_table_insert(table, ["b"], np.int64([4])))
        with Session(freeze(session, y)) as frozen:
            assert frozen.run(y.name).tolist() == [0, 4]
