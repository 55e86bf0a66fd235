import graphlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsmith import Graph
from opsmith.errors import OpsmithValueError
from opsmith.graphs.walking import (
    ancestors,
    before_identities,
    build_order,
    consumers,
    sources_of,
    walk,
)
from opsmith.protos.messages import GraphDef, NodeDef

NODES = st.integers(0, 9)
NEEDS = st.lists(st.lists(NODES, max_size=3), min_size=10, max_size=10)


@given(NEEDS, st.lists(NODES), st.sets(NODES, max_size=3))
def test_a_walk_agrees_with_the_standard_librarys_sort(needs, roots, known):
    reached = set(roots) - known
    for _ in needs:
        reached |= {need for item in reached for need in needs[item]} - known
    cycles = []
    order = walk(roots, needs.__getitem__, known, cycles.append)
    assert sorted(order) == sorted(reached)
    edges = {item: set(needs[item]) - known for item in reached}
    try:
        graphlib.TopologicalSorter(edges).prepare()
    except graphlib.CycleError:
        assert cycles
    else:
        assert not cycles
        assert all(order.index(x) < order.index(y) for y in edges for x in edges[y])


def test_an_order_that_is_right_stays_as_it_is(ops, graph):
    x, y = ops.constant(1.0), ops.constant(2.0)
    ops.with_control_dependencies([y - x]).no_op()
    assert ancestors(graph.operations) == list(graph.operations)


def test_any_depth_is_fine():
    assert walk([100_000], lambda n: [n - 1] if n else []) == list(range(100_001))


def test_consumers_count_each_use_and_control_edges(ops, graph):
    x = ops.constant(1.0)
    square, after = (x * x).op, ops.with_control_dependencies([x]).no_op().op
    users = consumers(graph.operations, sources_of)
    assert users[x.op] == [square, square, after] and users[after] == []


def loaded(*nodes):
    attrs = {"T": {"type": 1}}
    return Graph.load(
        GraphDef(
            node=[
                NodeDef(name=name, op=op, input=inputs, attr=attrs | more)
                for name, op, inputs, more in nodes
            ]
        )
    )


def test_a_loop_has_a_build_order_and_another_cycle_has_none():
    graph = loaded(
        ("next", "NextIteration", ["merge"], {}),
        ("merge", "Merge", ["x", "next"], {"N": {"i": 2}}),
        ("x", "Placeholder", [], {"dtype": {"type": 1}}),
    )
    assert [op.name for op in build_order(graph.operations)] == ["x", "merge", "next"]
    cycle = loaded(("a", "Identity", ["b"], {}), ("b", "Identity", ["a"], {}))
    with pytest.raises(OpsmithValueError, match="'a' .Identity.: it is in a cycle"):
        build_order(cycle.operations)
    assert before_identities(cycle.output("a")).op.name == "a"
