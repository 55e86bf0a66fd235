"""Each transform gives the original's values, and leaves the original alone."""

import random

import numpy as np
import pytest

from opsmith import Graph, Operand, Session
from opsmith.ops import AddV2, Identity, Mul, Sin, Tanh
from opsmith.transforms import inline, prune, rewrite
from tests.support import transforming
from tests.support.random_graphs import random_graph
from tests.support.transforming import FETCHES, op_types
from tests.support.wild import wild_files
from tests.support.wild_runs import check_graph


def respell(ops, op):
    """Bypasses ops, swallows inner ones with their controls, and builds several."""
    match op:
        case Identity(x):
            return x
        case Tanh(AddV2(a, b)):
            return 2 * ops.sigmoid(2 * (b + a)) - 1
        case Sin(Mul(a, b)):
            return -ops.sin(-b * a)
        case Mul(a, b):
            return ops.mul(b, a)


def in_name_order(graph):
    meta_graph = graph.to_meta_graph_def()
    meta_graph.graph_def.node.sort(key=lambda node: node.name)
    return meta_graph


WILD = [x for x in wild_files("GraphDef", "MetaGraphDef") if x.values[1].get("runs")]
TRANSFORMS = {
    "keep": lambda graph: rewrite(graph, lambda ops, op: None),
    "respell": lambda graph: rewrite(graph, respell),
    "inline": inline,
    "prune": lambda graph: prune(graph, FETCHES),
    "all": lambda graph: rewrite(inline(prune(graph, FETCHES)), respell),
}


@pytest.mark.parametrize("seed", range(16))
def test_programs_with_state(seed):
    graph = transforming.program_graph(seed)
    before, expected = graph.to_meta_graph_def(), transforming.history(graph)
    for name, transform in TRANSFORMS.items():
        # Only what a transform has been asked for is sure to keep its name.
        new = transform(prune(graph, FETCHES) if name == "respell" else graph)
        transforming.assert_same_history(new, expected)
        if name in ("inline", "all"):
            assert not any("Call" in each for each in op_types(new))
        if name == "keep":
            assert in_name_order(new) == in_name_order(graph)
    assert graph.to_meta_graph_def() == before


@pytest.mark.parametrize("seed", range(40))
def test_shuffled_files_with_odd_names(seed):
    graph = Graph.load(random_graph(random.Random(seed)))
    names = [x.name for op in graph.operations for x in op.outputs]
    with Session(graph) as session:
        expected = session.run(names)

    def twice(ops, op):
        return ops.identity(op) if isinstance(op, Operand) else ops.identity_n(op)

    for new in rewrite(prune(graph, names), respell), rewrite(graph, twice):
        with Session(Graph.load(new.to_graph_def())) as session:
            np.testing.assert_equal(session.run(names), expected)


@pytest.mark.parametrize("name", ["keep", "respell", "inline", "prune"])
@pytest.mark.parametrize("path, facts", WILD)
def test_wild_graphs(path, facts, name):
    graph = Graph.load(path)
    fetches = [run["fetch"] for run in facts["runs"]]
    fed = [name for run in facts["runs"] for name in run["feeds"]]
    if name in ("respell", "prune"):
        graph = prune(graph, fetches + fed)
    check_graph(graph if name == "prune" else TRANSFORMS[name](graph), facts)
