import collections
import copy
import threading

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Graph,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    Session,
    String,
    UInt8,
)
from opsmith.errors import (
    DeadlineExceededError,
    InvalidArgumentError,
    OpsmithLookupError,
    OpsmithTypeError,
    OpsmithValueError,
    OutOfRangeError,
)
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto
from tests.support.text_functions import IS_FINITE, NEGATE


@pytest.mark.parametrize("inline", [False, True])
def test_runs_a_linear_layer(graph, ops, inline):
    x = ops.placeholder(Float32, shape=(None, 3))
    y = ops.mat_mul(x, np.ones((3, 2), np.float32))
    with Session(graph, inline=inline) as session:
        result = session.run(y, {x: [[1, 2, 3]]})
    assert result.dtype == np.float32 and result.tolist() == [[6, 6]]


def test_rank_0_gives_a_scalar(ops, session):
    number, text = session.run([ops.constant(1.5), ops.constant(b"a\0")])
    assert type(number) is np.float32 and number == 1.5
    assert type(text) is bytes and text == b"a\0"


def test_results_have_the_structure_of_the_fetches(ops, session):
    Pair = collections.namedtuple("Pair", "left right")
    one, two = ops.constant(1), ops.constant(2, name="two")
    nothing = ops.no_op(name="nothing")
    fetches = {"a": [one, (two, one)], 3: Pair("two:0", "two"), "b": [nothing, one.op]}
    result = session.run({**fetches, "c": "nothing", "d": [[], {}]})
    assert result == {
        "a": [1, (2, 1)],
        3: (2, 2),
        "b": [None, None],
        "c": None,
        "d": [[], {}],
    }
    assert type(result[3]) is Pair
    assert session.run(nothing) is None
    assert session.run([]) == []
    assert (session.run(one), session.run([one]), session.run((one,))) == (1, [1], (1,))


def test_an_op_with_several_outputs_gives_a_tuple(ops, session):
    values, indices = session.run(ops.top_k_v2([3.0, 9.0, 4.0], 1))
    assert (values.tolist(), indices.tolist()) == ([9], [1])
    parts = session.run(ops.split(0, [1, 2], 2))
    assert type(parts) is tuple and [part.tolist() for part in parts] == [[1], [2]]


def test_any_tensor_can_be_fed_by_operand_or_name(ops, session):
    x = ops.constant(1, name="x")
    y = x + 1
    assert [session.run(y, feeds) for feeds in ({}, {x: 2}, {"x:0": 3})] == [2, 3, 4]
    assert session.run([x, y], {"x": Ops(Eager()).constant(5)}) == [5, 6]


@pytest.mark.parametrize(
    ("dtype", "value", "error", "cause"),
    [
        (Float32, [1, 2, 3], ValueError, r"shape \(3,\), but the tensor has \(2,\)"),
        (Float32, [[1, 2]], ValueError, r"shape \(1, 2\)"),
        (Float32, 1, ValueError, r"shape \(\)"),
        (Float32, ["a", "b"], TypeError, "cannot make float32"),
        (Float32, None, TypeError, "NoneType"),
        (Int32, np.array([1.5, 2]), ValueError, "1.5 does not fit int32"),
        (UInt8, [300, 1], ValueError, "300 does not fit uint8"),
        (String, np.array([1, b""], object), TypeError, "both strings and numbers"),
    ],
)
def test_a_wrong_feed_is_refused(ops, session, dtype, value, error, cause):
    x = ops.placeholder(dtype, shape=(2,), name="x")
    session.run(x, {x: ["a", "b"] if dtype is String else [1, 2]})
    with pytest.raises(error, match=f"Placeholder 'x': cannot feed 'x:0': .*{cause}"):
        session.run(x, {x: value})


def test_a_feed_is_checked_against_an_inferred_shape(ops, session):
    doubled = ops.constant([1, 2]) * 2
    with pytest.raises(OpsmithValueError, match=r"the tensor has \(2,\)"):
        session.run(doubled + 1, {doubled: [1]})


def test_wrong_requests_are_refused(ops, session):
    x = ops.constant(1, name="x")
    endless = []
    endless.append(endless)
    for arguments, error, message in [
        ((3,), OpsmithTypeError, "cannot fetch 3"),
        ((None,), OpsmithTypeError, "cannot fetch None"),
        (([np.ones(2)],), OpsmithTypeError, "cannot fetch array"),
        (("y:0",), OpsmithLookupError, "no op 'y'"),
        (("x:1",), OpsmithLookupError, "has 1 outputs"),
        ((endless,), OpsmithValueError, "nest more than 100"),
        ((x, [x]), OpsmithTypeError, "feeds are a dict"),
        ((x, {x.op: 1}), OpsmithTypeError, "cannot feed <Operation"),
        ((x, {x: 1, "x": 2}), OpsmithValueError, "'x:0' is fed twice"),
        ((x, {x: x}), OpsmithTypeError, "no value until its graph runs"),
        ((Ops(Graph()).constant(1, name="x"),), OpsmithValueError, "belongs to <Graph"),
        ((Ops(Eager()).constant(1),), OpsmithValueError, "belongs to <Eager"),
    ]:
        with pytest.raises(error, match=message):
            session.run(*arguments)
    assert session.run(x) == 1


def test_handles_can_be_run_but_have_no_value(ops, session):
    for handle in ops.var_handle_op(Float32, ()), ops.optional_none():
        with pytest.raises(OpsmithTypeError, match="cannot fetch .* no NumPy value"):
            session.run(handle)
        with pytest.raises(OpsmithTypeError, match="cannot feed .* no NumPy value"):
            session.run(handle.op, {handle: 1})
        assert session.run(handle.op) is None


def test_the_graph_may_grow_and_variables_keep_their_values(ops, session):
    handle = ops.var_handle_op(Int32, ())
    session.run(ops.assign_variable_op(handle, 0))
    for size in 1, 3, 50:  # by single nodes, then by a batch
        step = ops.add_n([ops.constant(1) for _ in range(size)])
        session.run(ops.assign_add_variable_op(handle, step))
    assert session.run(ops.read_variable_op(handle, Int32)) == 54


def test_a_variable_is_fetched_as_its_value_but_cannot_be_fed(ops, session):
    variable = ResourceVariable.create(ops, [1, 2])
    assert session.run(variable).tolist() == [1, 2]
    session.run(variable.assign_add(ops, [1, 1]))
    assert session.run({"v": variable})["v"].tolist() == [2, 3]
    with pytest.raises(OpsmithTypeError, match="assign to it instead"):
        session.run(variable + 1, {variable: [0, 0]})


def test_sessions_of_one_graph_have_their_own_variables(graph, ops):
    variable = ops.variable_v2((), Int32)
    first, second = Session(graph), Session(graph)
    first.run(ops.assign(variable, 1))
    second.run(ops.assign(variable, 2))
    assert (first.run(variable), second.run(variable)) == (1, 2)


def test_a_run_that_may_wait_gives_what_any_other_would(ops, session):
    x = ops.placeholder(Float32, shape=())
    queue = ops.fifo_queue_v2([Float32])
    on_false, on_true = ops.switch(x, True)
    not_taken = ops.queue_enqueue_v2(queue, [on_false])
    taken = ops.queue_enqueue_v2(queue, [on_true])
    for _ in range(3):
        assert session.run([x, not_taken, taken], {x: 2}) == [2, None, None]
    assert session.run(ops.queue_size_v2(queue)) == 3
    session.run(ops.queue_close_v2(queue))
    (item,) = ops.queue_dequeue_v2(queue, [Float32])
    assert [session.run(item) for _ in range(3)] == [2, 2, 2]
    with pytest.raises(OutOfRangeError):
        session.run(item)


def test_a_run_that_may_wait_can_fetch_several_outputs_of_one_op(ops, session):
    queue = ops.fifo_queue_v2([Int32, Int32])
    session.run(ops.queue_enqueue_v2(queue, [1, 2]))
    pair = ops.queue_dequeue_v2(queue, [Int32, Int32])
    assert session.run([pair, pair.op, pair[0] + pair[1]]) == [(1, 2), None, 3]


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize("where", ["run", "session", "config"])
def test_a_timeout_leaves_the_session_usable(graph, ops, inline, where):
    x = ops.placeholder(Float32, shape=())
    (loop,) = ops.while_([x], IS_FINITE, NEGATE)
    options = {
        "session": {"timeout": 0.2},
        "config": {"config": ConfigProto(operation_timeout_in_ms=200)},
    }.get(where, {})
    with Session(graph, inline=inline, **options) as session:
        with pytest.raises(DeadlineExceededError):
            session.run(loop, {x: 1}, timeout=0.2 if where == "run" else None)
        assert session.run(loop, {x: np.inf}, timeout=60) == np.inf


@pytest.mark.parametrize("timeout", [0, -1, float("nan"), "1"])
def test_a_timeout_must_be_positive(graph, session, timeout):
    with pytest.raises(OpsmithValueError, match="positive number of seconds"):
        Session(graph, timeout=timeout)
    with pytest.raises(OpsmithValueError, match="positive number of seconds"):
        session.run([], timeout=timeout)


def test_an_infinite_timeout_is_none(ops, session):
    assert session.run(ops.constant(1), timeout=float("inf")) == 1


def test_the_config_is_used(graph, ops):
    y = ops.with_device("/cpu:1").neg(1)
    config = ConfigProto(device_count={"CPU": 2})
    for given in config, config.SerializeToString():
        assert Session(graph, config=given).run(y) == -1
    assert not config.graph_options.place_pruned_graph
    with pytest.raises(InvalidArgumentError, match="assigned to /device:CPU:1"):
        Session(graph).run(y)


def test_asking_for_grappler_places_the_whole_graph(graph, ops):
    config = ConfigProto()
    config.graph_options.rewrite_options.SetInParent()
    x = ops.constant(1)
    assert Session(graph, config=config).run(x + 1) == 2
    ops.with_device("/gpu:7").neg(x, name="nowhere").shape  # noqa: B018
    with pytest.raises(InvalidArgumentError, match="Neg 'nowhere'"):
        Session(graph, config=config).run(x)


def test_wrong_options_are_refused(graph, ops):
    for make in [
        lambda: Session(ops),
        lambda: Session(graph, config=3),
        lambda: Session(graph, config=b"\xff"),
        lambda: Session(graph, target=None),
        lambda: Session(graph, target="no-such-kind"),
        lambda: copy.deepcopy(Session(graph)),
    ]:
        with pytest.raises(OpsmithError):
            make()


def test_threads_may_run_while_the_graph_grows(ops, session):
    x = ops.placeholder(Int64, shape=())
    y, stop, wrong = x * x, threading.Event(), []

    def work():
        while not stop.is_set():
            wrong.extend({int(session.run(y, {x: 7}))} - {49})

    thread = threading.Thread(target=work)
    thread.start()
    try:
        assert [session.run(y + i, {x: 2}) for i in range(20)] == list(range(4, 24))
    finally:
        stop.set()
        thread.join()
    assert not wrong


def test_a_tensor_fetched_twice_gives_two_arrays(ops, session):
    x = ops.constant([1])
    first, second = session.run([x, x])
    first += 1
    assert second.tolist() == [1]


def test_a_fed_reference_names_the_op_that_needs_it(ops, session):
    variable = ops.variable_v2((), Int32)
    message = r"test_session.py:\d+: Assign 'Assign': Input 0 must be a reference"
    with pytest.raises(ValueError, match=message):
        session.run(ops.assign(variable, 1), {variable: 2})
