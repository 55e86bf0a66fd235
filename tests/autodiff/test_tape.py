import gc
import sys
import threading

import numpy as np
import pytest

from opsmith import Eager, Float32, GradientTape, Graph, ResourceVariable
from opsmith.engine.eager import recorders
from opsmith.errors import NoGradientError
from opsmith.ops import Ops


@pytest.fixture(scope="module")
def ops():
    return Ops(Eager())


def values(grads):
    return [None if grad is None else grad.numpy().tolist() for grad in grads]


def test_variables_need_no_watching_but_other_operands_do(ops):
    v, unused = (ResourceVariable.create(ops, [1.0, 2.0]) for _ in range(2))
    watched, unwatched = ops.constant(3.0), ops.constant(4.0)
    with GradientTape() as tape:
        tape.watch(watched)
        middle = v * watched
        y = middle * unwatched + ops.resource_gather(v.handle, 0, Float32)
    grads = tape.gradient(y, [v, watched, middle, unwatched, unused])
    assert values(grads) == [[14, 12], 12, [4, 4], None, None]


def test_a_variable_may_be_a_y(ops):
    v = ResourceVariable.create(ops, 3.0)
    with GradientTape() as tape:
        square = v * v
    assert values(tape.gradient([square, v], v)) == [7]


def test_uses_the_value_that_was_read(ops):
    v = ResourceVariable.create(ops, 3.0)
    with GradientTape() as tape:
        y = v * v
    v.assign(ops, 100.0)
    assert values(tape.gradient(y, v)) == [6]


def test_records_only_inside_with(ops):
    v = ResourceVariable.create(ops, 3.0)
    with GradientTape(persistent=True) as tape:
        inside = v * 2
    outside = inside * 2
    with tape:
        again = inside * 5
    assert values(tape.gradient([outside], v)) == [None]
    assert values(tape.gradient(again, v)) == [10]
    assert values(tape.gradient(inside, v, 4)) == [8]


def test_nested_tapes_give_higher_derivatives(ops):
    v = ResourceVariable.create(ops, 2.0)
    with GradientTape() as third:
        with GradientTape() as second:
            with GradientTape() as first:
                y = v**4
            slope = first.gradient(y, v)
        curve = second.gradient(slope, v)
    assert values([*slope, *curve, *third.gradient(curve, v)]) == [32, 48, 48]


def test_a_tape_answers_once_unless_it_fails(ops):
    v = ResourceVariable.create(ops, [[4.0]])
    with GradientTape() as tape:
        y, root = v * v, ops.random_shuffle(v)
    with pytest.raises(NoGradientError, match=r"test_tape.py:\d+: RandomShuffle"):
        tape.gradient(root, v)
    assert values(tape.gradient(y, v)) == [[[8]]]
    with pytest.raises(ValueError, match="persistent=True"):
        tape.gradient(y, v)


def test_misuse(ops):
    with GradientTape() as tape:
        with pytest.raises(ValueError, match="already recording"):
            tape.__enter__()
        with pytest.raises(ValueError, match="is in a graph"):
            tape.watch(Ops(Graph()).constant(1.0))
        with pytest.raises(TypeError, match="watch takes operands"):
            tape.watch(np.ones(2))
    assert recorders.get() == ()


def test_each_thread_has_its_own_tapes(ops):
    v, results = ResourceVariable.create(ops, 1.0), {}
    barrier = threading.Barrier(2, timeout=60)

    def work(factor):
        with GradientTape() as tape:
            barrier.wait()
            results[factor] = v * factor
            barrier.wait()
        ys = [results[2], results[3]]
        results["slope", factor] = values(tape.gradient(ys, v))

    thread = threading.Thread(target=work, args=[2])
    thread.start()
    work(3)
    thread.join()
    assert (results["slope", 2], results["slope", 3]) == ([2], [3])


@pytest.mark.parametrize("is_asked", [True, False])
def test_frees_its_record_without_the_collector(ops, is_asked):
    v = ResourceVariable.create(ops, [1.0, 2.0])
    gc.disable()
    try:
        with GradientTape() as tape:
            middle = v * v
            y = ops.sin(middle) + middle
        handle = middle._handle
        del middle
        assert sys.getrefcount(handle) > 2
        kept = tape.gradient(y, v) if is_asked else []
        if not is_asked:
            del tape
        assert sys.getrefcount(handle) == 2, kept
    finally:
        gc.enable()
