import pytest
from google.protobuf import text_format

from opsmith import UNKNOWN_RANK, Float32, Graph, Int32, Session, Shape
from opsmith.core.registry import Registry, bundled_registry
from opsmith.engine.native_graph import NativeGraph
from opsmith.errors import InvalidArgumentError, NotFoundError, ShapeError
from opsmith.graphs.backend import graph_of
from opsmith.ops import Ops
from opsmith.protos.messages import GraphDef, OpDef


def test_shapes_come_from_inference(ops):
    x = ops.placeholder(Float32, shape=(None, 6))
    assert ops.reshape(x, [-1, 2, 3]).shape == (None, 2, 3)
    assert ops.sum(x, [0, 1]).shape == ()
    assert ops.fill(ops.shape(ops.constant([[1, 2]])), 0.0).shape == (1, 2)
    assert [part.shape for part in ops.split(1, x, 2)] == [(None, 3), (None, 3)]
    assert (-ops.placeholder(Float32)).shape is UNKNOWN_RANK
    assert ops.read_variable_op(ops.var_handle_op(Int32, (4,)), Int32).shape == (4,)


@pytest.mark.parametrize("others", [0, 50], ids=["alone", "in a batch"])
def test_declared_output_shapes_narrow_the_inferred(ops, others):
    def declared(x, shape):
        for _ in range(others):
            ops.no_op()
        builder = ops.op_builder("Identity", "declared").add_input(x)
        return builder.set_attr("_output_shapes", [Shape(shape)]).build().outputs[0]

    x = ops.placeholder(Float32, shape=(None, 3))
    assert (-declared(x, (2, None))).shape == (2, 3)
    wrong = declared(x, (2, 4))
    for _ in range(2):
        with pytest.raises(InvalidArgumentError, match="Identity 'declared_1'"):
            _ = wrong.shape


@pytest.mark.parametrize("others", [0, 50], ids=["alone", "in a batch"])
def test_a_wrong_shape_fails_only_what_needs_it(graph, ops, session, others):
    x = ops.constant([[1.0, 2.0]])
    bad = ops.mat_mul(x, x, name="bad")
    good = ops.add_n([x] + [-x for _ in range(others)])
    after = ops.with_control_dependencies([bad]).identity(x)
    for _ in range(2):
        for needs_it in (
            lambda: bad.shape,
            lambda: (-bad).shape,
            lambda: session.run([good, after]),
            graph.validate,
        ):
            with pytest.raises(ShapeError, match="MatMul 'bad': Dimensions must be"):
                needs_it()
        assert good.shape == (1, 2)
        assert session.run(good + 0).tolist() == [[1 - others, 2 - 2 * others]]


def test_check_shapes_raises_at_the_call_and_adds_nothing():
    graph = Graph(check_shapes=True)
    ops = Ops(graph)
    x = ops.constant([[1.0, 2.0]])
    with pytest.raises(ShapeError, match=r"input shapes: \[1,2\], \[1,1\]"):
        ops.mat_mul(x, [[1.0]])
    assert graph.operations == (x.op,)
    graph.validate()
    assert Session(graph).run(ops.mat_mul(x, [[1.0], [1.0]])).tolist() == [[3]]


def test_a_name_can_be_used_again_after_a_roll_back(graph, ops, session):
    def add(value):
        builder = graph.op_builder("Const", "same").set_attr("dtype", Int32)
        return builder.set_attr("value", value).build().outputs[0]

    with pytest.raises(ZeroDivisionError), graph_of(graph).transaction():
        gone = add(1)
        assert session.run("same") == 1
        _ = 1 / 0
    again = add([2, 3])
    assert again.shape == (2,)
    assert session.run("same").tolist() == [2, 3]
    assert session.run(-again).tolist() == [-2, -3]
    with pytest.raises(ValueError, match="not in the graph"):
        session.run(gone)


def test_asking_after_every_op_hands_each_over_once_and_alone(ops, monkeypatch):
    """An import costs time for each node of the whole graph."""
    x = ops.placeholder(Float32, shape=(2, 2))
    assert x.shape == (2, 2)
    added, add_node = [], NativeGraph.add_node
    monkeypatch.delattr(NativeGraph, "import_nodes")
    monkeypatch.setattr(
        NativeGraph, "add_node", lambda *args: (added.append(args[2]), add_node(*args))
    )
    for _ in range(100):
        x = ops.add_n([ops.with_device("/cpu:0").mat_mul(x, x), x + 1])
        assert x.shape == (2, 2)
    assert sorted(added) == sorted(op.name for op in ops.env.operations[1:])


@pytest.mark.parametrize("step", [1, -1], ids=["in order", "backwards"])
def test_a_refused_node_in_a_file_leaves_asking_linear(ops, monkeypatch, step):
    good = ops.constant([[1.0, 2.0]])
    bad = ops.mat_mul(good, good, name="bad")
    for _ in range(1000):
        good, bad = ops.neg(good, name="good"), ops.neg(bad, name="bad")
    nodes = list(ops.env.to_graph_def().node)[::step]
    graph = Graph.load(GraphDef(node=nodes))
    sizes, import_nodes = [], NativeGraph.import_nodes
    monkeypatch.setattr(
        NativeGraph,
        "import_nodes",
        lambda *args: (sizes.append(len(args[1])), import_nodes(*args)),
    )
    for op in graph.operations:
        if op.name.startswith("bad"):
            with pytest.raises(ShapeError, match="MatMul 'bad': Dimensions"):
                _ = op.outputs[0].shape
        else:
            assert op.outputs[0].shape == (1, 2)
    assert len(sizes) < 60 and sum(sizes) < 30 * sizes[1]


def test_a_refusal_ends_with_its_cause(graph, ops):
    x = ops.constant([[1.0, 2.0]])
    product = ops.mat_mul(x, x)
    after = -product
    with pytest.raises(ShapeError):
        _ = after.shape
    graph_of(graph).close_loop(product.op, 1, ops.constant([[1.0], [2.0]])._output)
    assert after.shape == (1, 1)


def test_declared_output_shapes_of_another_kind_mean_nothing(ops):
    builder = ops.op_builder("Identity", "x").add_input([1])
    assert builder.set_attr("_output_shapes", 3).build().outputs[0].shape == (1,)


def test_a_deep_chain_meets_no_recursion_limit(ops, session):
    x = ops.constant(1)
    for _ in range(5000):
        x = ops.neg(x)
    assert x.shape == () and session.run(x) == 1


@pytest.mark.parametrize("seen_before", [False, True])
def test_a_loop_can_be_closed_after_tensorflow_has_seen_it(
    graph, ops, session, seen_before
):
    start = ops.enter(ops.constant([1]), "loop")
    limit = ops.enter(ops.constant(8), "loop", is_constant=True)
    axis = ops.enter(ops.constant(0), "loop", is_constant=True)
    merge = ops.merge([start, start])
    done, going = ops.switch(merge[0], ops.loop_cond(ops.size(merge[0]) < limit))
    result = ops.exit(done)
    back = ops.next_iteration(ops.concat_v2([going, going], axis))
    if seen_before:
        graph.validate()
        assert session.run(ops.constant(0)) == 0
    graph_of(graph).close_loop(merge.op, 1, back._output)
    assert session.run(result).tolist() == [1] * 8


@pytest.mark.parametrize(
    ("nodes", "cause"),
    [
        ('node { name: "_bad" op: "NoOp" }', "NoOp '_bad': .*invalid characters"),
        ('node { name: "bad" op: "Const" attr { key: "dtype" value { type: 1 } } }',
         "Const 'bad': .*missing attr 'value'"),
        ('node { name: "bad" op: "NoOp" input: "^bad" }', "cycle"),
        ("""node { name: "bad" op: "FIFOQueueV2"
            attr { key: "component_types" value { list { type: 1 } } }
            attr { key: "capacity" value { s: "3" } } }""", "'bad': .*'int' expected"),
    ],
)  # fmt: skip
def test_a_bad_imported_node_leaves_the_session_usable(
    graph, ops, session, nodes, cause
):
    (op,) = graph.import_graph_def(text_format.Parse(nodes, GraphDef())).values()
    with pytest.raises(InvalidArgumentError, match=cause):
        session.run(op)
    assert session.run(ops.constant(1)) == 1


def test_ops_of_another_release_leave_the_session_usable():
    op_defs = dict(bundled_registry().op_defs)
    lenient = op_defs["Lgamma"] = OpDef.FromString(
        op_defs["Lgamma"].SerializeToString()
    )
    lenient.attr[0].ClearField("allowed_values")
    op_defs["FromTheFuture"] = OpDef(name="FromTheFuture")
    graph = Graph(registry=Registry(op_defs, None))
    ops, session = Ops(graph), Session(graph)
    with pytest.raises(InvalidArgumentError, match="Lgamma 'g': .*not in the list"):
        session.run(ops.op_builder("Lgamma", "g").add_input(1).build())
    with pytest.raises(NotFoundError, match="'f': TensorFlow .* has no op or function"):
        session.run(ops.op_builder("FromTheFuture", "f").build())
    assert session.run(ops.constant(1)) == 1
