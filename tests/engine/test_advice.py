"""Each test meets an error that says what to do, and then does that."""

import copy

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    UInt8,
    cond,
    gradients,
    while_loop,
)
from opsmith.ops import Ops
from opsmith.protos.data_types import DATA_TYPES
from opsmith.values.dtypes import dtype_of_number


def advised(advice):
    return pytest.raises(OpsmithError, match=advice)


@pytest.fixture
def eager():
    return Ops(Eager())


def test_fetching_a_handle(ops, session):
    handle = ResourceVariable.create(ops, 2).handle
    with advised("use a value that is read from it, or run its `.op`"):
        session.run(handle)
    assert session.run([ops.read_variable_op(handle, Int32), handle.op]) == [2, None]


def test_feeding_a_variable(ops, session):
    variable = ResourceVariable.create(ops, 2)
    with advised("assign to it instead"):
        session.run(-variable, {variable: 3})
    session.run(variable.assign(ops, 3))
    assert session.run(-variable) == -3


def test_a_variable_with_no_value(graph, ops, session, tmp_path):
    variable = ResourceVariable.create(ops, 2)
    saved = session.save(tmp_path / "values")
    for mend in Session.initialize, lambda session: session.restore(saved):
        other = Session(graph, initialize=False)
        with advised("initialise or restore it first"):
            other.run(variable)
        mend(other)
        assert other.run(variable) == 2


def test_a_dtype_with_no_kernel(eager):
    x = eager.constant([[2]], UInt8)
    with advised("there are kernels for T in") as caught:
        eager.mat_mul(x, x)
    numbers = {name: number for number, (name, _) in DATA_TYPES.items()}
    for name in str(caught.value).split("T in ")[1].split(", "):
        x = eager.cast([[2]], dtype_of_number(numbers[name]))
        assert eager.cast(eager.mat_mul(x, x), Int32).numpy() == 4


def test_a_placeholder_eagerly(eager):
    with advised("use a constant"):
        eager.placeholder(Float32)
    assert eager.constant(1.0).numpy() == 1


def test_old_control_flow_eagerly(eager):
    with advised("use cond, while_loop or Python's own"):
        eager.switch(1, True)
    one = eager.constant(1)
    assert cond(eager, one > 0, lambda ops: one, lambda ops: -one).numpy() == 1
    assert (
        while_loop(eager, lambda ops, i: i < 3, lambda ops, i: [i + 1], [one])[
            0
        ].numpy()
        == 3
    )
    assert (one if one > 0 else -one) is one


def test_references_eagerly(eager):
    with advised("use ResourceVariable, or the op's newer form"):
        eager.variable_v2((), Int32)
    assert ResourceVariable.create(eager, 2).numpy() == 2
    with advised("use ResourceVariable, or the op's newer form"):
        eager.fifo_queue([Int32])
    assert eager.queue_size_v2(eager.fifo_queue_v2([Int32])).numpy() == 0


def test_a_session_handle_eagerly(eager):
    with advised("it needs a Graph"):
        eager.get_session_handle(1)
    graph = Graph()
    assert Session(graph).run(Ops(graph).get_session_handle(1))


def test_the_truth_and_the_copy_of_an_eager_operand(eager):
    x = eager.constant([True, False])
    with advised("reduce it with All or Any"):
        bool(x)
    assert eager.any(x, 0) and not eager.all(x, 0)
    with advised(r"use \.numpy\(\)"):
        copy.deepcopy(x)
    assert copy.deepcopy(x.numpy()).tolist() == [True, False]


def test_the_second_derivative_of_an_explicitly_padded_pool(ops, session):
    x = ops.constant(np.float32([-1, -2]).reshape(1, 1, 2, 1))
    window = {"ksize": [1, 1, 2, 1], "strides": [1] * 4}
    paddings = np.int32([[0, 0], [0, 0], [1, 1], [0, 0]])

    def second(y):
        return gradients(ops, gradients(ops, y * y, x)[0], x)[0]

    y = ops.max_pool(
        x, padding="EXPLICIT", explicit_paddings=paddings.ravel().tolist(), **window
    )
    with advised("pad the input with -inf instead"):
        second(y)
    same = ops.max_pool(ops.pad_v2(x, paddings, -np.inf), padding="VALID", **window)
    assert session.run(same).tolist() == session.run(y).tolist()
    assert session.run(second(same)).ravel().tolist() == [4, 2]
