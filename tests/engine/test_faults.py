"""Each runs in a child process, since the fault would be a crash or a hang."""

import textwrap
from pathlib import Path

import pytest

from tests.support.child import run_python

PRELUDE = """
import gc, os, signal, sys, threading, time
import numpy as np
from opsmith import *
from opsmith.errors import *
from opsmith.ops import Ops
from tests.support.text_functions import IS_FINITE, NEGATE

graph = Graph()
ops = Ops(graph)

def raises(error_class, action, *arguments, saying=""):
    try:
        action(*arguments)
    except error_class as error:
        assert saying in str(error), error
    else:
        raise AssertionError(f"no {error_class.__name__}")

def blocked(ops):
    return ops.queue_dequeue_v2(ops.fifo_queue_v2([Int32]), [Int32])[0]

def endless(ops):
    return ops.while_([1.0], IS_FINITE, NEGATE)[0]

def endless_in_frames(ops):
    builder = ops.op_builder("While", "While").add_input_list([1.0])
    builder.set_attr("cond", IS_FINITE).set_attr("body", NEGATE)
    return builder.set_attr("_lower_using_switch_merge", True).build().outputs[0]

def interrupt(action, *arguments):
    sent = []
    def send():
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Timer(0.5, send).start()
    raises(KeyboardInterrupt, action, *arguments)
    assert time.monotonic() - sent[0] < 1

def assert_idle():
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.2)
        if time.process_time() - start < 0.02:
            return
    raise AssertionError("the run goes on")

def assert_flat(action, count, megabytes=4):
    def resident():
        with open("/proc/self/statm") as file:
            return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    for _ in range(count // 10):
        action()
    before = resident()
    for _ in range(count - count // 10):
        action()
    assert resident() - before < megabytes, resident() - before
"""


def survives(program):
    root = Path(__file__).parents[2]
    result = run_python(PRELUDE + textwrap.dedent(program), timeout=240, cwd=root)
    assert "Traceback" not in result.stderr and "Exception" not in result.stderr


def test_impossible_shapes_and_sizes():
    survives("""
        session, eager = Session(graph), Ops(Eager())
        for shape in [-2], [2**62, 2**62], [1] * 300:
            for scope in ops, eager:
                raises(OpsmithError, scope.var_handle_op, Float32, shape)
            raises(OpsmithError, eager.fill, np.array(shape), 0.0)
            dims = ops.placeholder(Int64)
            raises(OpsmithError, session.run, ops.fill(dims, 0.0), {dims: shape})
            raises(OpsmithError, session.run, ops.fill(np.array(shape), 0.0))

        # TensorFlow can hold these, but NumPy cannot.
        for shape in [1] * 100, [0, 2**62, 2]:
            dims = np.array(shape)
            raises(ValueError, session.run, ops.fill(dims, 0.0), saying="no array can")
            assert eager.fill(dims, 0.0).shape == tuple(shape)
            raises(ValueError, eager.fill(dims, 0.0).numpy, saying="no array can")

        x = ops.placeholder(Float32)
        vast = np.broadcast_to(np.float32(1), (2**55,))
        raises(ResourceExhaustedError, session.run, -x, {x: vast})
        raises(ResourceExhaustedError, eager.constant, vast)
        raises(ResourceExhaustedError, eager.fill, [2**55], 0.0)
        assert session.run(-x, {x: np.empty((0, 2**60), np.float32)}).shape == (0, 2**60)
    """)


def test_what_tensorflow_would_accept_silently():
    survives("""
        from opsmith.protos.messages import AttrValue, TensorProto, TensorShapeProto

        session, eager = Session(graph), Ops(Eager())
        x = ops.placeholder(Float32, shape=(2,))
        raises(OpsmithValueError, session.run, x, {x: [1, 2, 3]})
        for scope in ops, eager:
            def cast(name, value):
                builder = scope.op_builder("Cast", "c").add_input(1).set_attr("DstT", Bool)
                return builder.set_attr(name, value).build()
            raises(OpsmithError, cast, "Truncat", True)
            raises(OpsmithError, cast, "DstT", AttrValue(type=77))

        short = TensorProto(dtype=1, tensor_content=b"1234")
        short.tensor_shape.dim.add(size=1000)
        raises(OpsmithError, lambda: session.run(ops.const(short, Float32)))
        raises(OpsmithError, eager.const, short, Float32)
        raises(OpsmithError, lambda: session.run(ops.const(TensorProto(dtype=3), String)))
        raises(OpsmithError, eager.const, TensorProto(dtype=3), String)

        on_false, _ = ops.switch(1, True)
        raises(InvalidArgumentError, session.run, on_false)
        ops.with_device("/job:nowhere").neg(x).shape
        assert session.run(-x, {x: [1, 2]}).tolist() == [-1, -2]
    """)


def test_a_call_that_declares_too_few_results():
    survives("""
        from tests.support.text_functions import TextFunction

        outer = TextFunction('''
            signature { name: "outer" input_arg { name: "x" type: DT_FLOAT } }
            node_def {
              name: "inner" op: "PartitionedCall" input: "x"
              attr { key: "Tin" value { list { type: DT_FLOAT } } }
              attr { key: "Tout" value { list {} } }
              attr { key: "f" value { func { name: "negate" } } }
            }
        ''')
        session, eager = Session(graph), Ops(Eager())
        for function in NEGATE, outer:
            for call in (
                lambda: session.run(ops.partitioned_call([1.0], [], function).op),
                lambda: eager.partitioned_call([1.0], [], function),
            ):
                raises(OpsmithValueError, call, saying="'negate' gives 1 results")
    """)


def test_use_after_close():
    survives("""
        x = ops.constant(1)
        ops.with_init_scope().no_op()
        session = Session(graph)
        session.run(x)
        session.close()
        session.close()
        for fetch in x, x + 1, blocked(ops), []:
            raises(OpsmithValueError, session.run, fetch, saying="session is closed")
        raises(OpsmithValueError, session.initialize, saying="session is closed")
        assert x.shape == () and Session(graph).run(x) == 1
    """)


def test_closing_during_runs_on_other_threads():
    survives("""
        fetches = [blocked(ops), endless(ops), ops.constant(1) + 1]
        for delay in [0.2, 0.02, 0.005, 0.001, 0] * 3:
            session, errors = Session(graph, inline=delay < 0.01), []

            def work(fetch):
                try:
                    while True:
                        session.run(fetch)
                except (CancelledError, OpsmithValueError) as error:
                    errors.append(error)

            threads = [threading.Thread(target=work, args=[each]) for each in fetches]
            for thread in threads:
                thread.start()
            time.sleep(delay)
            session.close()
            for thread in threads:
                thread.join()
            assert len(errors) == 3 and all("closed" in str(e) for e in errors), errors

        session = Session(graph)
        threading.Timer(0.3, session.close).start()
        raises(OpsmithError, session.run, fetches[0], saying="closed")
    """)


def test_objects_collected_in_any_order():
    survives("""
        import itertools

        def make():
            graph, eager = Graph(), Eager()
            x, session = Ops(graph).fill([100_000], 1), Session(graph)
            handle = Ops(eager).anonymous_iterator_v3([Int32], [()])
            return [[graph, x], session, session.run(-x), eager, handle]

        for order in itertools.islice(itertools.permutations(range(5)), 0, None, 5):
            objects = make()
            for index in order:
                objects[index] = None
                gc.collect(1)
                assert objects[2] is None or objects[2][-1] == -1

        class LastWords:
            def __del__(self):
                said.append((self.session.run(self.x + 1), (self.value + 1).numpy()))
                self.session.close()

        said, graph = [], Graph()
        session, value = Session(graph), Ops(Eager()).constant(2)
        owner = LastWords()
        owner.cycle, owner.session, owner.value = owner, session, value
        owner.x = Ops(graph).constant(1)
        del owner, session, value, graph
        gc.collect()
        assert said == [(2, 3)]
    """)


@pytest.mark.parametrize("inline", [False, True])
def test_exit_with_live_sessions_and_runs(inline):
    survives(f"""
        session, eager = Session(graph, inline={inline}), Ops(Eager())
        kept = session.run(ops.fill([100_000], 1) + 1), eager.constant("text" * 10)
        x, fetches = ops.constant(1) + 1, [blocked(ops), endless(ops)]

        def spin():
            while True:
                session.run(x)
                eager.neg(1)

        for fetch in fetches:
            threading.Thread(target=session.run, args=[fetch], daemon=True).start()
        threading.Thread(target=spin, daemon=True).start()
        time.sleep(0.5)
    """)


def test_a_fork():
    survives("""
        def in_child(action):
            pid = os.fork()
            if pid == 0:
                signal.alarm(60)
                action()
                sys.exit(0)
            assert os.waitpid(pid, 0)[1] == 0

        x = ops.constant(1) + 1
        assert x.shape == ()
        in_child(lambda: Session(graph).run(x))  # No threads have started yet.

        session, value = Session(graph), Ops(Eager()).constant(1)
        session.run(x)

        def refused():
            for action in lambda: session.run(x), lambda: Session(graph), Eager, value.__neg__:
                raises(FailedPreconditionError, action, saying='"spawn"')
            assert value.numpy() == 1 and (x + 1).shape == ()
            session.close()

        in_child(refused)
        assert session.run(x) == 2
    """)


@pytest.mark.parametrize("inline", [False, True])
def test_ctrl_c_ends_the_run_and_keeps_the_session(inline):
    survives(f"""
        session = Session(graph, inline={inline})
        variable = ops.variable_v2((), Int32)
        session.run(ops.assign(variable, 7))
        item = blocked(ops)
        for fetch in item, item, endless(ops), endless_in_frames(ops):
            interrupt(session.run, fetch)
            assert_idle()
            assert session.run(variable) == 7
        # No cancelled run is left to take this.
        session.run(ops.queue_enqueue_v2(item.op.inputs[0], [3]))
        assert session.run(item, timeout=30) == 3
    """)


def test_ctrl_c_ends_an_eager_op():
    survives("""
        eager = Ops(Eager())
        for action in blocked, endless:
            interrupt(action, eager)
            assert_idle()
        assert eager.neg(1).numpy() == -1
    """)


def test_runs_and_sessions_leave_memory_flat():
    survives("""
        x, text = ops.placeholder(Float32), ops.placeholder(String)
        fetches, feeds = [-x, text + "!"], {x: np.ones(4, np.float32), text: ["x" * 99]}
        session = Session(graph, inline=True)
        assert_flat(lambda: session.run(fetches, feeds), 100_000)
        large = np.ones(100_000, np.float32)
        assert_flat(lambda: session.run(fetches[0], {x: large}), 500)
        assert_flat(lambda: raises(EngineError, session.run, fetches, {x: large}), 500)

        init = ops.with_init_scope()
        handle = init.var_handle_op(Float32, None)
        init.assign_variable_op(handle, init.fill([25_000], 1.0))
        size = ops.queue_size_v2(ops.fifo_queue_v2([Int32]))

        def open_and_close():
            with Session(graph) as session:
                session.run(size)

        assert_flat(open_and_close, 1000, megabytes=10)
    """)


def test_eager_ops_leave_memory_flat():
    survives("""
        gc.disable()
        eager = Ops(Eager())
        x = one = eager.constant(1)

        def step():
            global x
            x = eager.add_v2(x, one)

        assert_flat(step, 1_000_000)
        assert x.numpy() == 1_000_001
        assert_flat(lambda: eager.with_sub_scope("s").neg(float(time.time())), 10_000, 1)
        assert_flat(lambda: Ops(Eager()).fill([25_000], 1), 300, megabytes=10)
    """)


def test_eight_threads_on_one_session():
    survives("""
        from concurrent.futures import ThreadPoolExecutor

        init = ops.with_init_scope()
        total = init.var_handle_op(Int64, ())
        init.assign_variable_op(total, np.int64(0))
        x, text = ops.placeholder(Int64, shape=()), ops.placeholder(String)
        fetches = [x * x, text + "!", ops.assign_add_variable_op(total, x)]
        own = [x + thread for thread in range(8)]
        session, eager = Session(graph), Ops(Eager())

        def work(thread):
            for n in range(thread * 200, thread * 200 + 200):
                result = session.run([fetches, own[thread]], {x: n, text: str(n) * 9})
                assert result == [[n * n, b"%d" % n * 9 + b"!", None], n + thread]
                assert eager.square(n).numpy() == n * n

        sys.setswitchinterval(1e-5)
        list(ThreadPoolExecutor(8).map(work, range(8)))
        assert session.run(ops.read_variable_op(total, Int64)) == sum(range(1600))
    """)
