"""`x[key]` with integer operands and arrays."""

import numpy as np
import pytest

from opsmith import (
    Eager,
    EngineError,
    Float32,
    Function,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    gradients,
)
from opsmith.ops import Ops
from opsmith.values.dtypes import dtype_of_numpy
from tests.support.array_cases import Draw
from tests.support.child import run_python
from tests.support.running import run

TABLE = np.arange(12, dtype=np.float32).reshape(4, 3)


def random_key(d, shape):
    """Ints, slices, `...` and None, about at least one array of indices."""
    common, chosen = d.shape(0, 2), d.randrange(len(shape))
    items = []
    for axis, size in enumerate(shape):
        picks = d.indices(size, d.narrowed(common))
        others = [picks, d.randint(-size, size - 1), slice(1, None), *[slice(None)] * 2]
        items.append(picks if axis == chosen else d.choice(others))
    if d.flag():
        start = d.randint(0, len(items))
        stop = d.randint(start, len(items))
        if not start <= chosen < stop:
            items[start:stop] = [...]
    else:
        del items[d.randint(chosen + 1, len(items)) :]
    if d.random() < 0.3:
        items.insert(d.randint(0, len(items)), None)
    return tuple(items)


def examples(count):
    for number in range(count):
        d = Draw("index", number)
        shape = d.shape(1, 4, least=1)
        array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
        yield d, array, random_key(d, shape)


def converted(key, convert):
    return tuple(convert(x) if isinstance(x, np.ndarray) else x for x in key)


def test_random_keys_follow_numpy_eagerly():
    ops = Ops(Eager())
    for _, array, key in examples(300):
        for x in (ops.constant(array), ResourceVariable.create(ops, array)):
            for ours in (key, converted(key, ops.constant)):
                found = x[ours].numpy()
                np.testing.assert_array_equal(found, array[key], str(key), strict=True)


def test_random_keys_follow_numpy_in_a_graph(graph, ops):
    results, wanted, feeds = [], [], {}
    for d, array, key in examples(80):
        is_known = d.flag()

        def fed(value, is_known=is_known):
            shape = value.shape if is_known else (None,) * value.ndim
            x = ops.placeholder(dtype_of_numpy(value.dtype), shape=shape)
            feeds[x] = value
            return x

        results.append(fed(array)[converted(key, fed)])
        wanted.append(array[key])
        assert results[-1].shape.rank == wanted[-1].ndim, key
        # A slice that has a scalar operand in it hides its other bounds from inference.
        if is_known and all(x.ndim for x in key if isinstance(x, np.ndarray)):
            assert results[-1].shape == wanted[-1].shape, key
    for found, expected in zip(run(graph, results, feeds), wanted, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("ids", [-1, [], [[0, -4], [3, 3]]])
def test_one_index_needs_no_rank(graph, ops, ids):
    table, picks = ops.placeholder(Float32), ops.placeholder(Int32)
    found = run(graph, table[picks], {table: TABLE, picks: np.int32(ids)})
    np.testing.assert_array_equal(found, TABLE[np.int32(ids)], strict=True)


def test_lists_ranges_and_unsigned_indices(either):
    ops, value = either
    x, one = ops.constant(TABLE), ops.constant(1)
    for ours, theirs in [
        ([0, -1], [0, -1]),
        ([], []),
        (range(3), [0, 1, 2]),
        ([[one], [-2]], [[1], [-2]]),
        (ops.constant(np.uint8([3, 0])), [3, 0]),
        ((slice(None), (2, 0)), (slice(None), (2, 0))),
    ]:
        np.testing.assert_array_equal(value(x[ours]), TABLE[theirs], strict=True)


@pytest.mark.parametrize("bad", [4, -5])
def test_an_index_out_of_range_fails_at_the_users_line(either, bad):
    ops, value = either
    with pytest.raises(EngineError, match=r"test_indexing.py:\d+: GatherV2"):
        value(ops.constant(TABLE)[ops.constant([bad])])


def test_each_of_several_indices_must_be_in_range(either):
    ops, value = either
    with pytest.raises(EngineError, match=r"= 3 is not in \[0, 3\)"):
        value(ops.constant(TABLE)[[0], [3]])


@pytest.mark.parametrize(
    "key",
    [
        lambda ids: ids,
        lambda ids: ids[0],
        lambda ids: [0, -1],
        lambda ids: (ids, slice(1, None)),
        lambda ids: (ids, ..., 0),
        lambda ids: (ids, ids),
    ],
)
def test_a_variable_is_not_read_for_its_rows(graph, ops, key):
    table = ResourceVariable.create(ops.with_device("/cpu:0"), TABLE)
    ids, count = ops.constant([2, -3]), len(graph.operations)
    rows = table[key(ids)]
    added = {op.type: op for op in graph.operations[count:]}
    assert "ReadVariableOp" not in added
    gather = added.get("ResourceGather") or added["ResourceGatherNd"]
    assert gather.device == table.op.device
    np.testing.assert_array_equal(run(graph, rows), TABLE[key(np.array([2, -3]))])


def test_rows_of_a_variable_in_a_function_and_their_gradient(graph, ops):
    table = ResourceVariable.create(ops, TABLE, shape=(None, 3))
    look_up = Function.trace(
        lambda _, ids: table[ids], TensorSpec(Int32, None), scope=ops
    )
    rows = look_up(ops, ops.constant([1, -1, 1]))
    found, grad = run(graph, [rows, *gradients(ops, rows, [table])])
    assert found.tolist() == TABLE[[1, -1, 1]].tolist()
    assert grad[:, 0].tolist() == [0, 2, 0, 1]


def test_scalar_operands_still_make_one_slice(graph, ops):
    x, i = ops.constant(TABLE), ops.placeholder(Int32, shape=())
    assert {x[i].op.type, x[i, i + 1].op.type, x[0, -i].op.type} == {"StridedSlice"}


@pytest.mark.parametrize(
    "key, message",
    [
        (lambda x: x > 1, r"not bool; for a mask, write x\[arrays.nonzero\(mask\)\]"),
        (lambda x: [True, False], "for a mask"),
        (lambda x: x, "an index holds integers, not float32"),
        (lambda x: np.zeros(2), "an index holds integers, not float64"),
        (lambda x: ["a"], "an index holds integers, not string"),
        (lambda x: ([0], 1.5), "cannot index with 1.5"),
        (lambda x: ([0], [0], [0]), "3 indices are too many for rank 2"),
        (lambda x: ([0, 1], [0, 1, 2]), r"shapes \(2,\) and \(3,\) do not broadcast"),
        (lambda x: (slice(None), slice(None), [0]), "3 indices are too many"),
    ],
)
def test_refusals_add_nothing(key, message):
    graph = Graph()
    x = Ops(graph).constant(TABLE)
    index, before = key(x), graph.to_graph_def()
    with pytest.raises(OpsmithError, match=rf"^test_indexing.py:\d+: .*({message})"):
        x[index]
    assert graph.to_graph_def() == before


def test_a_fixed_slice_loads_no_array_functions():
    run_python("""
import sys
from opsmith import Graph
from opsmith.ops import Ops
Ops(Graph()).constant([[1, 2]])[0, 1:]
assert "opsmith.arrays" not in sys.modules
""")
