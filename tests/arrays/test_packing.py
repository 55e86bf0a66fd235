"""Lists that mix numbers and operands, as the inputs of ops."""

import numpy as np
import pytest

from opsmith import (
    Float32,
    Float64,
    Function,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    Zeros,
    gradients,
)
from tests.support.running import run


def test_sizes_that_are_known_stay_known(graph, ops):
    x = ops.placeholder(Float32, shape=(None, 6))
    y = ops.reshape(x, [ops.shape(x)[0], 2, 3], name="heads")
    assert y.shape == (None, 2, 3)
    assert (y.op.inputs[1].op.type, y.op.inputs[1].op.name) == ("Pack", "heads/shape")
    assert run(graph, y, {x: np.ones((5, 6))}).shape == (5, 2, 3)


def test_lists_and_tuples_nest(either):
    ops, value = either
    n = ops.constant(2)
    assert value(ops.pad([[7]], ([0, n], (1, 0)))).tolist() == [[0, 7], [0, 0], [0, 0]]
    assert value(ops.concat_v2([[n, 1], [3], n[None]], 0)).tolist() == [2, 1, 3, 2]
    assert value(Zeros.create(ops, [n, 1], Int32)).tolist() == [[0], [0]]


def test_literals_take_the_dtype_of_the_operands(either):
    ops, value = either
    wide = ops.constant(0.1, Float64)
    found = value(ops.add([[1, 0.1], [wide, np.float32(2)]], 0.2))
    np.testing.assert_array_equal(
        found, np.array([[1, 0.1], [0.1, 2]]) + 0.2, strict=True
    )
    assert value(ops.identity([ops.constant("a"), "b"])).tolist() == [b"a", b"b"]


def test_operators_pack_too(either):
    ops, value = either
    x, n = ops.constant([4, 6]), ops.constant(2)
    assert value(x * [n, 1]).tolist() == value([n, 1] * x).tolist() == [8, 6]
    assert value(x / [n, 4]).tolist() == [2, 1.5]
    assert value(ops.logical_not([n == 2, False])).tolist() == [False, True]


def test_a_variable_is_read_after_the_ops_controls(graph, ops):
    n = ResourceVariable.create(ops, 1)
    later = ops.with_control_dependencies([n.assign(ops, 3)])
    assert run(graph, later.fill([n, 1], 0)).shape == (3, 1)


def test_a_variable_is_assigned_a_list(graph, ops):
    v = ResourceVariable.create(ops, [0, 0])
    later = ops.with_control_dependencies([v.assign(ops, [ops.constant(3), 1])])
    assert run(graph, v.read(later)).tolist() == [3, 1]
    with pytest.raises(TypeError, match="float32"):
        v.assign(ops, [ops.constant(3.0), 1])


def test_in_an_init_scope_and_in_a_function(graph, ops):
    init = ops.with_init_scope()
    v = ResourceVariable.create(ops, init.fill([init.constant(2), 1], 1.0))
    outer = ops.constant(3)
    f = Function.trace(
        lambda _, n: ops.fill([n, outer], 0), TensorSpec(Int32, ()), scope=ops
    )
    assert [x.shape for x in run(graph, [v, f(ops, 4)])] == [(2, 1), (4, 3)]


def test_an_argument_of_a_function(either):
    ops, value = either
    negate = Function.trace(lambda _, x: -x, TensorSpec(Int32, (2,)), scope=ops)
    assert value(negate(ops, [ops.constant(3), 1])).tolist() == [-3, -1]
    with pytest.raises(TypeError, match="float32"):
        negate(ops, [ops.constant(3.0), 1])


def test_gradients_pass_through(graph, ops):
    x = ops.constant(2.0)
    assert run(graph, gradients(ops, ops.square([x, 1, x]), [x])) == [8]


def looped(n):
    items = [n]
    items += [items, items]
    return items


@pytest.mark.parametrize(
    "shape, message",
    [
        (lambda n, wide: [n, 1.5], "1.5 does not fit int32"),
        (lambda n, wide: [n, None], "cannot make a tensor of NoneType"),
        (lambda n, wide: [n, wide], "int32.*int64|int64.*int32"),
        (lambda n, wide: looped(n), "cannot make a tensor"),
    ],
)
def test_refusals_name_the_line_and_add_nothing(graph, ops, shape, message):
    n, wide = ops.constant(1), ops.constant(1, Int64)
    with pytest.raises(
        OpsmithError, match=rf"^test_packing.py:\d+: .*Reshape.*({message})"
    ):
        ops.reshape(n, shape(n, wide))
    assert len(graph.operations) == 2
