"""A small feed's tensor is used again, so nothing that kept it may see the next value."""

import numpy as np

from opsmith import Float32, ResourceVariable


def test_a_queue_keeps_each_value_that_it_was_fed(ops, session):
    x = ops.placeholder(Float32)
    queue = ops.fifo_queue_v2([Float32])
    put, (taken,) = ops.queue_enqueue_v2(queue, [x]), ops.queue_dequeue_v2(
        queue, [Float32]
    )
    values = [[1, 2], [3, 4], [5, 6], [7], [], [8], [[9]]]
    for value in values:
        session.run(put, {x: value})
    assert [session.run(taken).tolist() for _ in values] == values


def test_a_variable_keeps_its_value_and_a_result_its_own(ops, session):
    x = ops.placeholder(Float32, shape=(2,))
    variable = ResourceVariable.create(ops, [0.0, 0.0])
    before = ops.deep_copy(variable)
    fetches = (
        ops.identity(x),
        before,
        variable.assign(ops.with_control_dependencies([before]), x),
    )
    results = [session.run(fetches, {x: np.full(2, n, np.float32)}) for n in (1, 2, 3)]
    assert [(same[0], old[0]) for same, old, _ in results] == [(1, 0), (2, 1), (3, 2)]
