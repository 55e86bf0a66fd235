from opsmith import Graph, Int32
from opsmith.graphs.backend import graph_of
from opsmith.ops import Ops
from tests.support.running import run


def test_an_op_may_follow_the_nodes_that_are_named_under_it():
    ops = Ops(Graph())
    inner = (
        ops.env.op_builder("Const", "a/b").set_attr("dtype", Int32).set_attr("value", 1)
    )
    assert inner.build().outputs[0].shape == ()
    x = (
        ops.env.op_builder("Neg", "a")
        .add_input(ops.env.output("a/b"))
        .build()
        .outputs[0]
    )
    for _ in range(20):  # enough to be imported as one batch
        x = x + 1
    assert run(ops.env, [x, "a:0"]) == [19, -1]


def test_it_may_do_so_in_one_batch_with_a_rewired_op():
    graph = Graph()
    ops = Ops(graph)
    inner = graph.op_builder("Const", "a/b").set_attr("dtype", Int32)
    one = inner.set_attr("value", 1).build().outputs[0]
    rewired = ops.neg(5)
    graph.validate()
    graph_of(graph).close_loop(rewired.op, 0, one)
    outer = graph.op_builder("Neg", "a").add_input(rewired).build().outputs[0]
    assert run(graph, [outer, rewired]) == [1, -1]
