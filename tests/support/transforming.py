"""Compares a transformed graph with its original, on seeded programs with state."""

import numpy as np

from opsmith import EngineError, Float64, Graph, Session
from opsmith.ops import Ops
from tests.support.random_programs import Machine, random_program

FEEDS = [[0.3, -0.4], [0.9, 0.8], [-0.2, 0.6]]
FETCHES = ["y", "weight_after", "size_after"]


def program_graph(seed):
    """A graph from `x` to `FETCHES`, with variables, tables, calls, branches and loops."""
    graph = Graph()
    ops = Ops(graph)
    machine = Machine(ops)
    x = ops.placeholder(Float64, shape=(2,), name="x")
    y = ops.identity(machine.run(ops, random_program(seed), x), name="y")
    after = ops.with_control_dependencies([y])
    for name, value in zip(FETCHES[1:], machine.state(after), strict=True):
        ops.identity(value, name=name)
    return graph


def history(graph):
    """What three runs give. It ends at a failure, after which effects are uncertain."""
    found = []
    with Session(graph, inline=True) as session:
        for feed in FEEDS:
            try:
                found.append(np.hstack(session.run(FETCHES, {"x": feed})).tolist())
            except EngineError:
                return [*found, "failed"]
    return found


def assert_same_history(graph, expected):
    """Also after a save and a load, which shows that the new graph is a whole one."""
    for each in graph, Graph.load(graph.to_meta_graph_def()):
        found = history(each)
        assert len(found) == len(expected)
        for one, other in zip(found, expected, strict=True):
            assert one == other or np.allclose(one, other, rtol=1e-9)


def op_types(graph):
    """Those in the graph and in its functions."""
    nodes = (node for each in graph.functions.values() for node in each.node_def)
    return {op.type for op in graph.operations} | {node.op for node in nodes}
