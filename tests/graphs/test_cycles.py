"""A cycle that TensorFlow cannot run gives an error, and neither a hang nor an abort."""

import pytest

from tests.support.child import run_python

LOAD = """
from opsmith import Graph, OpsmithError, TensorSpec
from opsmith.protos.messages import GraphDef

nodes = [
    {{"name": name, "op": "Identity", "input": [source], "attr": {{"T": {{"type": {0}}}}}}}
    for name, source in ["ab", "ba"]
]
graph = Graph.load(GraphDef(node=nodes, versions={{"producer": 2000}}))
x = graph.output("a:0")
for use in (TensorSpec.of, lambda x: x.shape):
    try:
        print(use(x))
    except OpsmithError as error:
        print("cycle" in str(error))
"""


@pytest.mark.parametrize("dtype", [20, 21], ids=["resource", "variant"])
def test_a_cycle_of_handles_has_no_spec(dtype):
    assert run_python(LOAD.format(dtype), timeout=120).stdout.split() == ["True"] * 2


def test_a_loop_with_two_ways_in_is_refused():
    program = """
        from opsmith import Graph, Session
        from opsmith.ops import Ops

        ops = Ops(Graph())
        one = ops.constant(1.0)
        ops.merge([one, one, ops.next_iteration(one)])
        session = Session(Graph.load(ops.env.to_graph_def()))
        print(session.run(one.name))
        session.run("Merge:0")
    """
    result = run_python(program, check=False)
    assert (result.returncode, result.stdout) == (1, "1.0\n")
    assert "only one input that is not from a NextIteration" in result.stderr
