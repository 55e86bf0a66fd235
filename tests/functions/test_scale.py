"""Work is counted in Python calls, since a clock would make the test unsteady."""

import cProfile
import pstats

import pytest

from opsmith import Float32, Function, Graph, TensorSpec
from opsmith.ops import Ops

SCALAR = TensorSpec(Float32, ())


def side_by_side(count):
    ops = Ops(Graph())
    x = ops.constant(1.0)
    for i in range(count):
        x = Function.trace(lambda ops, x, i=i: x + i, SCALAR)(ops, x)
    return ops.env


def each_calling_the_last(count, calls_all=True):
    ops = Ops(Graph())
    function = Function.trace(lambda ops, x: x, SCALAR)
    for _ in range(count - 1):
        function = Function.trace(lambda ops, x, f=function: f(ops, x), SCALAR)
        if calls_all:
            function(ops, 1)
    function(ops, 1)
    return ops.env


@pytest.mark.parametrize("build", [side_by_side, each_calling_the_last])
def test_work_grows_linearly(build):
    def work(count):
        with cProfile.Profile() as profile:
            graph = build(count)
        assert len(graph.functions) == count
        return pstats.Stats(profile).total_calls / count

    build(2)
    # The small graph goes first, or it would find all its checks remembered.
    small = work(15)
    assert work(150) < 1.1 * small


def test_a_deep_chain_of_calls_meets_no_recursion_limit():
    graph = each_calling_the_last(1200, calls_all=False)
    *_, last = graph.functions.values()
    again = Function.from_function_def(last, graph.functions)
    ops = Ops(Graph())
    again(ops, 1)
    assert list(ops.env.functions) == list(graph.functions)
