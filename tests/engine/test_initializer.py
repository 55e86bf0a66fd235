import threading

import pytest

from opsmith import Float32, Graph, Int32, Session, String
from opsmith.errors import (
    DeadlineExceededError,
    FailedPreconditionError,
    InvalidArgumentError,
)
from opsmith.ops import Ops


@pytest.fixture
def init(ops):
    return ops.with_init_scope()


def variable(init, name, value, dtype=Int32):
    handle = init.var_handle_op(dtype, (), shared_name=name)
    init.assign_variable_op(handle, value)
    return handle


def read(ops, handle, dtype=Int32):
    return ops.read_variable_op(handle, dtype)


def test_each_runs_once_before_the_first_run_after_it(ops, init, session):
    counter = variable(init, "counter", 0)
    value = read(ops, counter)
    assert session.run(value) == 0
    for count in 1, 2, 3:
        init.assign_add_variable_op(counter, 1)
        assert [session.run(value), session.run(value)] == [count, count]


def test_they_run_in_the_order_of_their_creation(ops, init, session):
    text = variable(init, "text", "", String)
    for letter in "abcdefghijklmnopqrstuvwxyz":
        scope = init if letter < "n" else ops  # The reads need not be init ops.
        init.assign_variable_op(text, read(scope, text, String) + letter)
    assert session.run(read(ops, text, String)) == b"abcdefghijklmnopqrstuvwxyz"


def test_reference_variables_and_files_keep_the_order_too(ops, init, session, tmp_path):
    first, second = (init.variable_v2((), String) for _ in range(2))
    init.write_file(str(tmp_path / "file"), "x" * 1_000_000)
    init.assign(first, init.string_join(["a", "b"]))
    init.assign(second, init.identity(first))
    init.write_file(str(tmp_path / "file"), second)
    assert session.run(second) == b"ab"
    assert (tmp_path / "file").read_text() == "ab"


def test_a_shared_random_value_is_drawn_once(ops, init, session):
    random = init.random_uniform([], Float32)
    a = variable(init, "a", random, Float32)
    b = variable(init, "b", init.sub(read(init, a, Float32), random), Float32)
    assert session.run(read(ops, b, Float32)) == 0


def test_waiting_for_an_earlier_one_does_not_repeat_it(ops, init, session):
    counter = variable(init, "counter", 0)
    first = init.assign_add_variable_op(counter, 1)
    assert session.run(read(ops, counter)) == 1
    init.with_control_dependencies([first]).assign_add_variable_op(counter, 10)
    assert session.run(read(ops, counter)) == 11


def test_an_untaken_branch_skips_nothing_after_it(ops, init, session):
    counter = variable(init, "counter", 0)
    on_false, on_true = init.switch(1, True)
    init.assign_add_variable_op(counter, on_false)
    init.assign_add_variable_op(counter, on_true)
    init.assign_add_variable_op(counter, 10)
    assert session.run(read(ops, counter)) == 11


FAILURES = {
    "assertion": lambda init: init.assert_(False, ["no"], name="bad"),
    "pure op": lambda init: init.string_to_number("x", name="bad"),
    "shape": lambda init: init.mat_mul([1.0], [1.0], name="bad"),
    "placement": lambda init: init.with_device("/gpu:7").neg(1.0, name="bad"),
    "no feed": lambda init: init.placeholder(Int32, name="bad"),
}


@pytest.mark.parametrize("failure", FAILURES.values(), ids=FAILURES)
def test_a_failure_is_raised_once_and_the_rest_run_once(ops, init, session, failure):
    counter = variable(init, "counter", 0)
    value = read(ops, counter)
    session.run(value)
    init.assign_add_variable_op(counter, 1)
    bad = failure(init)
    init.assign_add_variable_op(counter, 10)
    init.with_control_dependencies([bad]).assign_add_variable_op(counter, 100)
    init.assign_add_variable_op(counter, 1000)
    with pytest.raises(
        InvalidArgumentError, match=r"test_initializer.py:\d+: \w+ 'bad'"
    ):
        session.run(value)
    assert session.run(value) == 1011


def test_one_that_times_out_stays_pending(ops, init, session):
    queue = ops.fifo_queue_v2([Int32])
    counter = variable(init, "counter", 0)
    session.initialize()
    init.assign_add_variable_op(counter, 1)
    init.assign_add_variable_op(counter, init.queue_dequeue_v2(queue, [Int32])[0])
    with pytest.raises(DeadlineExceededError):
        session.run(read(ops, counter), timeout=0.3)
    session._runner.run(ops.queue_enqueue_v2(queue, [10]), initialize=False)
    assert session.run(read(ops, counter)) == 11


def test_a_timeout_covers_the_wait_for_another_thread(ops, init, session):
    queue = ops.fifo_queue_v2([Int32])
    started = ops.fifo_queue_v2([Int32], shared_name="started")
    init.queue_enqueue_v2(started, [1])
    init.queue_dequeue_v2(queue, [Int32])
    wait, release = ops.queue_dequeue_v2(started, [Int32]), ops.queue_enqueue_v2(
        queue, [1]
    )
    thread = threading.Thread(target=session.initialize, daemon=True)
    thread.start()
    session._runner.run(wait, initialize=False)
    with pytest.raises(DeadlineExceededError, match="another thread's init ops"):
        session.run([], timeout=0.05)
    session._runner.run(release, initialize=False)
    thread.join()
    assert session._runner.initializer.pending() == []


def test_they_can_be_left_to_the_user(graph, ops, init):
    value = read(ops, variable(init, "v", 5))
    session = Session(graph, initialize=False)
    with pytest.raises(FailedPreconditionError, match="variable 'v' has no value"):
        session.run(value)
    session.initialize()
    assert session.run(value) == 5


def test_they_can_be_marked_as_done(graph, ops, init, session):
    handle = variable(init, "v", 5)
    session._runner.run(ops.assign_variable_op(handle, 7), initialize=False)
    assert session._runner.initializer.pending() == list(graph.init_ops)
    session._runner.initializer.mark_done(graph.init_ops)
    assert session.run(read(ops, handle)) == 7


def test_they_survive_saving_and_loading(graph, ops, init, tmp_path):
    variable(init, "b", read(ops, variable(init, "a", 5)) + 1)
    graph.save(tmp_path / "graph.pb")
    loaded = Graph.load(tmp_path / "graph.pb")
    ops = Ops(loaded)
    assert Session(loaded).run(read(ops, loaded.output("VarHandleOp_1"))) == 6


def test_threads_that_start_together_all_see_them_run_once(ops, init, session):
    counter = variable(init, "counter", 0)
    session.initialize()
    init.assign_add_variable_op(counter, 1)
    value, seen, start = read(ops, counter), [], threading.Barrier(4)

    def work():
        start.wait()
        seen.append(session.run(value))

    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert seen == [1] * 4
