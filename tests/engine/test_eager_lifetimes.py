"""An `Eager` frees what is dropped, and nothing that can still be used."""

import gc

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Function,
    Int64,
    Resource,
)
from opsmith.errors import InvalidArgumentError
from opsmith.graphs.backend import backend_of
from opsmith.ops import Ops

ONE = np.int64(1)


@pytest.fixture
def ops():
    return Ops(Eager())


def filled_table(ops):
    table = ops.mutable_hash_table_v2(Int64, Int64)
    ops.lookup_table_insert_v2(table, ONE, np.int64(5))
    return table


def find(ops, table, key=ONE):
    return ops.lookup_table_find_v2(table, key, np.int64(-1))


def churn(ops):
    """Runs more new functions than an `Eager` keeps for their own sake."""
    for n in range(20):
        dataset = ops.tensor_dataset([1])
        ops.map_dataset(dataset, [], lambda ops, x, n=n: x + n)
    gc.collect()
    ops.map_dataset(dataset, [], lambda ops, x: x * 2)


def in_a_queue(ops, table):
    queue = ops.fifo_queue_v2([Resource])
    ops.queue_enqueue_v2(queue, [table])
    return lambda: find(ops, ops.queue_dequeue_v2(queue, [Resource])[0])


def put_by_a_function(ops, table):
    queue = ops.fifo_queue_v2([Resource])
    Function.trace(lambda ops: ops.queue_enqueue_v2(queue, [table]), scope=ops)(ops)
    return lambda: find(ops, ops.queue_dequeue_v2(queue, [Resource])[0])


def in_a_dataset(ops, table):
    dataset = ops.map_dataset(
        ops.tensor_dataset([ONE]), [], lambda ops, x: find(ops, table, x)
    )
    dataset = ops.take_dataset(dataset, ONE)
    return lambda: ops.dataset_to_single_element(dataset)[0]


def in_an_iterator(ops, table):
    dataset = ops.map_dataset(
        ops.tensor_dataset([ONE]), [], lambda ops, x: find(ops, table, x)
    )
    iterator = ops.iterator_v2("", "", [Int64], [()])
    ops.make_iterator(dataset, iterator)
    return lambda: ops.iterator_get_next(iterator, [Int64], [()])[0]


def as_a_copy(ops, table):
    copy = ops.identity_n([ops.identity(table)])[0]
    return lambda: find(ops, copy)


@pytest.mark.parametrize(
    "keep", [as_a_copy, in_a_queue, put_by_a_function, in_a_dataset, in_an_iterator]
)
def test_a_table_lasts_while_its_handle_is_anywhere(ops, keep):
    look_up = keep(ops, filled_table(ops))
    churn(ops)
    assert look_up().numpy() == 5


def test_an_iterator_lasts_once_its_name_has_been_given_out(ops):
    iterator = ops.iterator_v2("", "", [Int64], [()])
    ops.make_iterator(ops.tensor_dataset([ONE]), iterator)
    name = ops.iterator_to_string_handle(iterator)
    del iterator
    gc.collect()
    iterator = ops.iterator_from_string_handle_v2(name)
    assert ops.iterator_get_next(iterator, [Int64], [()])[0].numpy() == 1


def test_a_named_table_lasts_and_a_destroyed_one_can_be_dropped(ops):
    def named():
        return ops.mutable_hash_table_v2(Int64, Int64, shared_name="table")

    ops.lookup_table_insert_v2(named(), ONE, ONE)
    ops.destroy_resource_op(filled_table(ops))
    assert find(ops, named()).numpy() == 1


def test_a_resource_that_cannot_be_made_is_blamed_and_harms_nothing(ops):
    with pytest.raises(
        InvalidArgumentError, match=r"lifetimes.py:\d+: MutableDense\w+ '"
    ):
        ops.mutable_dense_hash_table_v2(ONE, ONE, Int64)
    assert find(ops, filled_table(ops)).numpy() == 5


def test_a_function_keeps_its_state_while_an_equal_one_goes(ops):
    def trace():
        return Function.trace(
            lambda ops: ops.random_uniform([], Float32, seed=1, seed2=2)
        )

    other, reference = Ops(Eager()), trace()
    expected = [reference(other).numpy() for _ in range(3)]
    first, second = trace(), trace()
    drawn, name = [first(ops).numpy(), second(ops).numpy()], first.name
    del first
    churn(ops)
    assert [*drawn, second(ops).numpy()] == expected
    del second, reference
    churn(ops)
    assert name not in backend_of(ops.env).library
    assert trace()(ops).numpy() == expected[0]


def test_a_table_keeps_the_function_that_made_it(ops):
    table = Function.trace(lambda ops: ops.mutable_hash_table_v2(Int64, Int64))(ops)
    ops.lookup_table_insert_v2(table, ONE, ONE)
    churn(ops)
    assert find(ops, table).numpy() == 1


def test_an_op_may_have_any_number_of_callables(ops):
    branches = [lambda ops, x, n=n: [x + n] for n in range(40)]
    assert ops.case(0, [1.0], [Float32], branches)[0].numpy() == 1
