"""Eager operands as Python's numbers and sequences."""

import math
import operator

import numpy as np
import pytest

from opsmith import (
    BFloat16,
    Eager,
    Function,
    GradientTape,
    Int64,
    OpsmithError,
    ResourceVariable,
    UInt64,
    arrays,
    while_loop,
)
from opsmith.ops import Ops


@pytest.fixture
def eager():
    return Ops(Eager())


def test_scalars_are_numbers(eager):
    loss, n = eager.constant(-2.75), eager.constant(3, Int64)
    found = float(loss), int(loss), complex(loss), float(n), int(n > 1), int(n == 3)
    assert found == (-2.75, -2, -2.75, 3, 1, 1)
    assert list(map(type, found)) == [float, int, complex, float, int, int]
    assert int(eager.constant(2**64 - 1, UInt64)) == 2**64 - 1
    assert float(eager.constant(1.5, BFloat16)) == 1.5
    assert complex(eager.constant(1j)) == 1j and math.isfinite(loss)
    assert list(range(n)) == [0, 1, 2] and "abcd"[n] == "d" and "abcd"[:n] == "abc"


def test_format_strings(eager):
    loss = eager.constant(2.0) / 3
    assert (
        f"{loss:.3f} {eager.constant(7):03d} {eager.constant('é'):>2}" == "0.667 007  é"
    )
    assert "%.1f" % loss == "0.7"  # noqa: UP031


def test_with_no_format_an_operand_shows_as_it_did(eager, ops):
    for x in (eager.constant(1.0), eager.constant([1, 2]), ops.constant(1.0)):
        assert f"{x}" == str(x) == repr(x) and f"{x}".startswith("<Constant 'Const:0'")


@pytest.mark.parametrize("count", [0, 1, 3, 2050])
def test_rows(eager, count):
    array = np.arange(count * 2).reshape(count, 2)
    x = eager.constant(array)
    assert len(x) == count
    assert [row.numpy().tolist() for row in x] == array.tolist()


def test_unpacking_reversing_and_membership(eager):
    x = eager.constant([1, 2])
    first, second = x
    assert (int(first), int(second), int(sum(x))) == (1, 2, 3)
    assert list(map(int, reversed(x))) == [2, 1]
    assert 2 in x and second in x and 3 not in x and "a" not in eager.constant(["b"])


def test_a_tape_follows_the_rows(eager):
    v = ResourceVariable.create(eager, [1.0, 2.0])
    with GradientTape() as tape:
        first, second = v
        loss = first * second
    assert tape.gradient(loss, [v])[0].numpy().tolist() == [2, 1]


def test_a_variable_gives_its_present_value(eager):
    v = ResourceVariable.create(eager, 1)
    v.assign(eager, 4)
    assert (int(v), f"{v:.1f}", len(range(v))) == (4, "4.0", 4)
    for use in (int, list):
        with pytest.raises(TypeError, match="has no value until its function runs"):
            Function.trace(lambda _, use=use: use(v), scope=eager)


@pytest.mark.parametrize(
    "use, value, message",
    [
        (
            float,
            [1.0],
            r"only a scalar can be a float, and this tensor has shape \(1,\)",
        ),
        (float, "1.5", "dtype string cannot be a float"),
        (int, 1j, "dtype complex64 cannot be an int"),
        (operator.index, 1.0, "dtype float32 cannot be an index"),
        (operator.index, True, "dtype bool cannot be an index"),
        (lambda x: f"{x:.2f}", [1.0, 2.0], "only a scalar takes the format '.2f'"),
        (len, 1, "is a scalar"),
        (iter, 1, "is a scalar"),
    ],
)
def test_refusals(eager, use, value, message):
    with pytest.raises(TypeError, match=message) as caught:
        use(eager.constant(value))
    assert isinstance(caught.value, OpsmithError)


@pytest.mark.parametrize(
    "use",
    [float, int, complex, range, len, iter, lambda x: f"{x:.2f}", lambda x: 1 in x],
)
def test_a_graphs_operand_says_that_it_has_no_value(graph, ops, use):
    for x in (ops.constant([1]), ResourceVariable.create(ops, [1])):
        count = len(graph.operations)
        with pytest.raises(TypeError, match="until its graph runs|cannot iterate"):
            use(x)
        assert len(graph.operations) == count


def test_truth_is_not_length(eager):
    assert not eager.constant([0]) and eager.constant(1)
    for value in ([], [1, 2]):
        with pytest.raises(ValueError, match="neither true nor false"):
            bool(eager.constant(value))


def test_numpy_takes_an_operand_as_an_array(eager):
    x, table = eager.constant(np.int8([[1]])), np.arange(3)
    np.testing.assert_array_equal(np.asarray(x), np.int8([[1]]), strict=True)
    np.testing.assert_array_equal(np.array([x, x]), np.int8([[[1]]] * 2), strict=True)
    assert np.array([x[0, 0]] * 2).dtype == np.int8
    assert table[x].shape == (1, 1) and table[eager.constant(True)].shape == (1, 3)
    assert (table + x).op.type == "AddV2" and ([1, 2] * x[0, 0]).op.type == "Mul"


def test_an_operand_is_still_no_list(eager):
    x = eager.constant([1.0, 2.0])
    for call in (
        lambda: eager.add_n(x),
        lambda: eager.with_control_dependencies(x),
        lambda: arrays.concat(x),
        lambda: eager.constant([x, x]),
    ):
        with pytest.raises(TypeError):
            call()
    doubled = while_loop(eager, lambda _, a: a[0] < 4, lambda _, a: a * 2, x)
    assert doubled.numpy().tolist() == [4, 8]
