"""`==` and `!=`: tensors where they are used as operands, and truth values elsewhere."""

import operator
import sys
import warnings

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    cond,
    while_loop,
)
from opsmith.ops import Ops
from tests.support.running import run

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture
def eager():
    return Ops(Eager())


@pytest.fixture(params=["graph", "eager"])
def either(request):
    """A scope, and a function that gives the value of one of its operands."""
    if request.param == "eager":
        return Ops(Eager()), lambda x: x.numpy().tolist()
    graph = Graph()
    return Ops(graph), lambda x: run(graph, x).tolist()


def test_a_mask_leaves_out_the_padding(either):
    ops, value = either
    ids = ops.constant([5, 6, 0])
    assert value(ops.sum([1.0, 1.0, 100.0] * ops.cast(ids != 0, Float32), 0)) == 2


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
@pytest.mark.parametrize(
    "left, right",
    [
        (np.array([[1], [2]], np.int64), np.array([1, 2, 3], np.int64)),
        (np.array([0.1, np.nan, -0.0], np.float32), np.float32(0.1)),
        (np.array([True, False]), np.bool_(True)),
        (np.array([1j, 2], np.complex64), np.complex64(1j)),
        (np.array([b"a", b"pad"]), np.bytes_(b"pad")),
    ],
)
def test_values_follow_numpy(either, compare, left, right):
    ops, value = either
    x, y = ops.constant(left), ops.constant(right)
    pairs = [(x, y), (x, right), (x, right.tolist()), (left, y), (left.tolist(), y)]
    if right.dtype.kind != "S":  # NumPy's own bytes never defer to the other side.
        pairs.append((right, x))
    for pair in pairs:
        assert value(compare(*pair)) == compare(left, right).tolist()


def test_a_comparison_is_an_operand_like_any_other(either):
    ops, value = either
    x = ops.constant([1, 2, 3])
    assert value((x == 1) | ~(x != 3)) == [True, False, True]
    assert value((x == 1) == (x == 2)) == [False, False, True]
    assert value((x == 2)[1]) is True and (x == 2).shape == (3,)
    assert value(cond(ops, x[0] == 1, lambda ops: x, lambda ops: -x)) == [1, 2, 3]
    (count,) = while_loop(ops, lambda ops, n: n != 4, lambda ops, n: n + 1, [x[0]])
    assert value(count) == 4


def test_containers_compare_by_identity_and_build_nothing(graph, ops):
    a, b, c = ops.constant(1), ops.constant(1), ops.constant("text")
    v = ResourceVariable.create(ops, 1)
    count = len(graph.operations)
    items = [a, None, "a name", v, b, c]
    assert items.index(b) == 4 and v in items and ops not in items
    items.remove(v)
    assert v not in items and len({a, b, a}) == 2 and {a: 1, b: 2}[b] == 2
    assert a == a and a != b and not a == b and not v != v  # noqa: SIM201, SIM202
    assert [a == a, a == b] == [True, False]
    assert "==" in repr(a == 1) and (a == 1).dtype.name == "bool"
    assert len(graph.operations) == count


def test_eager_operands_compare_by_identity(eager):
    pair = eager.split(0, [3, 3], 2).op
    assert pair.outputs[0] == pair.outputs[0] and pair.outputs[0] != pair.outputs[1]
    assert {pair.outputs[1]: "found"}[pair.outputs[1]] == "found"
    assert (pair.outputs[0] == pair.outputs[1]).numpy().tolist() == [True]


def test_the_truth_of_an_eager_value(eager):
    three = eager.constant(3)
    assert three == 3 and three != 4 and np.int64(3) == three and three == [3]
    assert not (three == 3.5 or three == 2**40 or three != 3.0)
    assert eager.constant(0.1) == 0.1 and eager.constant(np.nan) != np.nan
    assert eager.constant("é") == "é" and ResourceVariable.create(eager, 2.0) == 2
    many = eager.constant([3, 3])
    for comparison in many == 3, three == [3, 3]:
        with pytest.raises(ValueError, match="reduce it with All or Any"):
            bool(comparison)
        assert eager.all(comparison, 0)


def test_a_graph_warns_at_the_line_that_asks_for_a_truth(graph, ops):
    x = ops.constant(3)
    with pytest.warns(UserWarning, match="use cond") as caught:
        line, answers = sys._getframe().f_lineno, [bool(x == 3), bool(x != 3)]
    assert answers == [False, True] and len(graph.operations) == 1
    assert [(each.filename, each.lineno) for each in caught] == [(__file__, line)] * 2


def test_a_trace_knows_eager_constants_but_not_variables(eager):
    flag, v = eager.constant(1), ResourceVariable.create(eager, 1)

    def body(ops):
        assert flag == 1
        with pytest.warns(UserWarning, match="no value yet"):
            assert not v == 1  # noqa: SIM201
        return v == 1

    assert Function.trace(body, scope=eager)(eager).numpy()


@pytest.mark.parametrize("other", [None, "text", object(), {}, [[1], []], Int32])
def test_what_is_no_tensor_is_simply_unequal(ops, other):
    x = ops.constant(1)
    with warnings.catch_warnings(action="error"):
        assert (x == other) is False and (x != other) is True


def test_dtypes_must_agree_only_once_it_is_used(graph, ops):
    mixed = ops.constant(1) == ops.constant(1.0)
    assert not mixed
    with pytest.raises(TypeError, match=r"test_comparison.py:\d+: Equal.*cast one"):
        ops.logical_not(mixed)


def test_it_is_built_once_with_its_own_line_and_scope(graph, ops):
    x = ops.with_sub_scope("inner").constant(1)
    line, mask = sys._getframe().f_lineno, x == 1
    ops.logical_and(mask, ops.logical_not(mask))
    (op,) = (op for op in graph.operations if op.type == "Equal")
    assert (op.name, op.location) == ("inner/Equal", f"test_comparison.py:{line}")


def test_it_belongs_where_it_was_written(graph, ops):
    x = ops.placeholder(Int32, shape=())
    is_one = x == 1
    chosen = cond(ops, True, lambda ops: ~is_one, lambda ops: is_one)
    assert run(graph, [chosen, is_one], {x: 1}) == [False, True]


def test_it_outlives_a_failed_first_use(graph, ops):
    is_one = ops.constant(1) == 1

    def broken(ops):
        ops.logical_not(is_one)
        return ops.add(1, "text")

    with pytest.raises(OpsmithError):
        cond(ops, True, broken, broken)
    assert run(Graph.load(graph.to_graph_def()), "Const") == 1
    assert run(graph, is_one)
    assert run(Graph.load(graph.to_graph_def()), is_one.name)


def test_an_array_is_compared_as_it_was(either):
    ops, value = either
    array = np.array([1, 2])
    same = ops.constant([1, 2]) == array
    array[:] = 0
    assert value(same) == [True, True]


@pytest.mark.parametrize("write", ["op", "function", "branch"])
@pytest.mark.parametrize("mode", ["eager", "tape", "function", "taped function"])
def test_a_variable_is_compared_as_it_was(eager, mode, write):
    v = ResourceVariable.create(eager, 0.0)

    def step(ops):
        v.assign_add(ops, 1.0)

    def program(ops, x):
        was_zero = v == 0
        if write == "op":
            step(ops)
        elif write == "function":
            Function.trace(step, scope=ops)(ops)
        else:
            cond(ops, x > 0, step, step)
        return ops.cast(was_zero, Float32) * x

    if "function" in mode:
        program = Function.trace(program, TensorSpec(Float32, ()), scope=eager)
    if "tape" in mode:
        with GradientTape():
            result = program(eager, eager.constant(1.0))
    else:
        result = program(eager, eager.constant(1.0))
    assert (result.numpy(), v.numpy()) == (1, 1)


def test_a_variable_is_compared_as_it_was_before_a_taped_call(eager):
    v = ResourceVariable.create(eager, 0.0)
    step = Function.trace(lambda ops: v.assign_add(ops, 1.0), scope=eager)
    with GradientTape():
        was_zero = v == 0
        step(eager)
    assert was_zero.numpy() and v.numpy() == 1


def test_the_truth_about_a_variable_is_as_it_was(eager):
    v, w = ResourceVariable.create(eager, 0), ResourceVariable.create(eager, 0.0)
    was_zero, is_same = v == 0, v == w
    v.assign(eager, 1)
    assert was_zero and not is_same


def test_a_list_of_operands_is_unequal_and_is_packed_when_used(either):
    ops, value = either
    x, items = ops.constant([1, 3]), [ops.constant(1), ops.constant(2)]
    assert x != items and x != () and x in [items, (), x]
    assert value(x != items) == [False, True]
    assert value(x != [items]) == [[False, True]]
