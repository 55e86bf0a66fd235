import operator

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from opsmith import Bool, Float32, Graph, Int64, Ones, String, Zeros
from opsmith.ops import Ops
from tests.support.running import run

ARITHMETIC = "add sub mul truediv floordiv mod lt le gt ge"
CASES = [
    ("float32", f"{ARITHMETIC} matmul", [[7, -7.5], [0.5, 2]], [[2, -2], [3, 0.25]]),
    (
        "int32",
        f"{ARITHMETIC} matmul and_ or_ xor",
        [[7, -7], [0, 2]],
        [[2, -2], [-3, 5]],
    ),
    ("int64", f"{ARITHMETIC} pow", [[-7], [3]], [2, 3]),
    ("uint8", "add mul truediv floordiv mod lt xor", [200, 7], 3),
    ("float64", "pow matmul", [[[1, 2], [3, 4]]] * 3, [[0.5, 2], [1, -1]]),
    ("complex64", "add sub mul truediv pow", [1 + 2j, -1j], 2j),
    ("bool", "and_ or_ xor", [[True], [False]], [True, False]),
]


@pytest.mark.parametrize("dtype, names, left, right", CASES)
def test_binary_operators_follow_numpy(graph, ops, dtype, names, left, right):
    a, b = np.array(left, dtype), np.array(right, dtype)
    x, y = ops.constant(a), ops.constant(b)
    for name in names.split():
        apply = getattr(operator, name)
        pairs = [(x, y), (x, b), (a, y), (x, right), (left, y), (x, b[()])]
        for result in run(graph, [apply(*pair) for pair in pairs]):
            assert result.dtype == apply(a, b).dtype, name
            np.testing.assert_allclose(result, apply(a, b), rtol=1e-5, err_msg=name)


@pytest.mark.parametrize(
    "name, value",
    [
        ("neg", np.float32([1, -2])),
        ("abs", np.int8([1, -2])),
        ("abs", np.uint16([3])),
        ("abs", np.complex64([3 + 4j])),
        ("abs", np.complex128([3 + 4j])),
        ("invert", np.int32([0, -2])),
        ("invert", np.array([True, False])),
    ],
)
def test_unary_operators_follow_numpy(graph, ops, name, value):
    apply = getattr(operator, name)
    result = run(graph, apply(ops.constant(value)))
    np.testing.assert_array_equal(result, apply(value), strict=True)


def test_a_numpy_scalar_on_the_left(graph, ops):
    assert run(graph, np.float64(3) - ops.constant(1.0)) == np.float32(2)


def test_strings_join(graph, ops):
    assert run(graph, "<" + ops.constant(["a", "b"])).tolist() == [b"<a", b"<b"]


def test_nothing_is_promoted(graph, ops):
    narrow, wide = ops.constant(1), ops.constant(1, Int64)
    for call in (lambda: narrow + wide, lambda: narrow / wide, lambda: narrow / "a"):
        with pytest.raises(TypeError):
            call()
    with pytest.raises(ValueError, match="1.5 does not fit int32"):
        narrow * 1.5
    assert len(graph.operations) == 2


def test_matmul_needs_matrices(ops):
    with pytest.raises(ValueError, match="rank 2"):
        _ = (ops.constant([1.0]) @ [1.0]).shape


def test_operators_take_only_the_prefix_and_device(ops):
    scope = ops.with_sub_scope("s").with_device("/cpu:0")
    x = scope.with_control_dependencies([ops.no_op()]).constant([1.0], name="x")
    for op in ((2 * x).op, x[0].op):
        assert (op.name, op.device) == (f"s/{op.type}", "/device:CPU:0")
        assert op.control_inputs == ()
    imported = Graph().import_graph_def(ops.env.to_graph_def())["s/x"].outputs[0]
    negated = (-imported).op
    assert (negated.name, negated.device) == ("s/Neg", "/device:CPU:0")


def test_operands_are_keys_and_have_no_value(ops):
    x, y = ops.constant(1), ops.constant(1)
    assert x != y and {x: 1, y: 2}[x] == 1
    for call, hint in [(bool, "cond"), (list, "Unpack"), (np.asarray, "Session.run")]:
        with pytest.raises(TypeError, match=hint):
            call(x)


@given(st.data())
def test_indexing_follows_numpy(data):
    shape = data.draw(arrays.array_shapes(min_dims=0, max_dims=4, min_side=0))
    index = data.draw(arrays.basic_indices(shape, allow_newaxis=True))
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    ops = Ops(Graph())

    def with_operands(item):
        if isinstance(item, tuple):
            return tuple(map(with_operands, item))
        if isinstance(item, slice):
            return slice(*with_operands((item.start, item.stop, item.step)))
        if not isinstance(item, int):
            return item
        kind = data.draw(st.sampled_from([int, np.int32, np.int64]))
        return item if kind is int else ops.constant(kind(item))

    x = ops.constant(array)
    for result in run(ops.env, [x[index], x[with_operands(index)]]):
        np.testing.assert_array_equal(result, array[index], strict=True)


def test_slices_may_overshoot(graph, ops):
    x = ops.constant([1, 2, 3])
    results = run(graph, [x[: 10**30], x[-(2**31) : 2], x[9::-1], x[:: 10**30]])
    assert [r.tolist() for r in results] == [[1, 2, 3], [1, 2], [3, 2, 1], [1]]


@pytest.mark.parametrize("index", [1.0, True, [0.5], "a", (..., ...), slice(0, 1, 0)])
def test_bad_indices(graph, ops, index):
    x = ops.constant([1, 2])
    with pytest.raises((TypeError, ValueError), match="index|step"):
        x[index]
    assert len(graph.operations) == 1


def test_zeros_and_ones(graph, ops):
    zeros = Zeros.create(ops, (2, 1), Float32)
    ones = Ones.create(ops, ops.constant([2], Int64), Bool, name="mask")
    results = run(graph, [zeros + 0, ones, Zeros.create(ops, (), String)])
    assert (zeros.op.name, ones.op.name) == ("Zeros/Fill", "mask/Fill")
    assert [np.asarray(r, object).tolist() for r in results] == [
        [[0], [0]],
        [True, True],
        b"",
    ]
