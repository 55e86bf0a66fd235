"""Work is counted in Python calls, since a clock would make the test unsteady."""

import cProfile
import pstats
import re
import sys

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    gradients,
    switch_case,
    while_loop,
)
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


def wide_case(count, has_variables):
    """Branch k gives sin(k * exp(x))."""
    ops = Ops(Graph())
    index, x = ops.placeholder(Int32, shape=()), ops.constant(0.0)
    weights = [float(k) for k in range(count)]
    if has_variables:
        weights = [ResourceVariable.create(ops, each) for each in weights]
    branches = [lambda o, w=w: o.sin(o.exp(x) * w) for w in weights]
    y = switch_case(ops, index, branches)
    return ops, index, y, [x, *weights] if has_variables else [x]


@pytest.mark.parametrize(
    "has_variables, has_gradient", [(False, True), (True, False), (True, True)]
)
def test_ten_times_the_branches_take_about_ten_times_the_bytes(
    has_variables, has_gradient
):
    def size(count):
        ops, _, y, xs = wide_case(count, has_variables)
        if has_gradient:
            gradients(ops, y, xs)
        return ops.env.to_graph_def().ByteSize()

    assert size(120) < 15 * size(12)


@pytest.mark.parametrize("fan_out, count", [(16, 18), (2, 7)])
def test_a_case_that_is_split_takes_the_same_branches(fan_out, count, monkeypatch):
    monkeypatch.setattr("opsmith.functions.branching.MAX_FAN_OUT", fan_out)
    ops, index, y, xs = wide_case(count, has_variables=True)
    assert len(y.op.get_attr("branches")) <= fan_out and y.shape == ()
    grads = gradients(ops, y, xs)
    [second] = gradients(ops, grads[0], xs[0])
    with Session(ops.env) as session:
        for number in [*range(-5, count + 5), -(2**31), 2**31 - 1]:
            k = number if 0 <= number < count else count - 1
            sin, cos = np.sin(k), np.cos(k)
            wanted = [sin, k * cos - k * k * sin, k * cos, *np.eye(count)[k] * cos]
            found = session.run([y, second, *grads], {index: number})
            np.testing.assert_allclose(found, wanted, atol=1e-3)


def test_a_case_that_is_split_keeps_its_effects_and_outer_controls():
    ops = Ops(Graph())
    before, *counts = [ResourceVariable.create(ops, 0) for _ in range(21)]
    first = [before.assign_add(ops, 1)]
    branches = [
        lambda o, v=v: v.assign_add(o.with_control_dependencies(first), 1)
        for v in counts
    ]
    with Session(ops.env) as session:
        session.run(switch_case(ops, 13, branches))
        assert session.run([before, *counts]) == [1, *np.eye(20)[13]]


def widening_loops(ops, depth, traces):
    def body(ops, i, x):
        traces.append(x.shape)
        if depth > 1:
            x = ops.concat_v2([x, widening_loops(ops, depth - 1, traces)], 0)
        return i + 1, ops.concat_v2([x, [1.0]], 0)

    return while_loop(ops, lambda _, i, x: i < 1, body, (0, [1.0]))[1]


@pytest.mark.parametrize("depth, count", [(4, 14), (10, 65)])
def test_nested_loops_widen_their_shapes_once(run, depth, count):
    traces = []
    y = widening_loops(run.ops, depth, traces)
    assert len(traces) == count
    assert y.shape == (None,) and run(y) == [1] * 2 * depth


def test_inner_loops_from_one_line_keep_their_own_shapes(ops):
    shapes = []

    def body(ops, x):
        steps = lambda o, y: o.concat_v2([y, y], 0), lambda o, y: y
        ys = [while_loop(ops, lambda *_: False, each, [[1.0]]) for each in steps]
        shapes.append([y.shape for (y,) in ys])
        return ops.concat_v2([x, x], 0)

    while_loop(ops, lambda *_: False, body, ops.constant([1.0]))
    assert shapes == [[(None,), (1,)]] * 2


NESTERS = {
    "cond": lambda ops, inner, x: cond(ops, x > 0, lambda o: inner(o, x), lambda o: x),
    "loop": lambda ops, inner, x: while_loop(ops, lambda o, x: x < 2, inner, x),
    "function": lambda ops, inner, x: Function.trace(inner, SCALAR)(ops, x),
}


def nested(nester, depth, ops, x):
    if not depth:
        return x + 1
    return nester(ops, lambda o, x: nested(nester, depth - 1, o, x), x)


@pytest.mark.parametrize("env", [Graph, Eager])
@pytest.mark.parametrize("nester", NESTERS.values(), ids=NESTERS)
def test_nesting_beyond_pythons_stack_names_the_limit(nester, env):
    ops = Ops(env())
    x = ops.constant(1.0)
    limit = (
        rf"test_scale.py:\d+: .* limit of {sys.getrecursionlimit()} when nested (\d+)"
    )
    with pytest.raises(OpsmithError, match=limit) as caught:
        nested(nester, 400, ops, x)
    if env is Graph:
        assert not ops.env.functions
    nested(nester, int(re.search(limit, str(caught.value))[1]) - 10, ops, x)


def test_a_callable_that_calls_itself_is_left_to_python(ops):
    def endless(ops):
        return endless(ops)

    with pytest.raises(RecursionError):
        Function.trace(endless)
