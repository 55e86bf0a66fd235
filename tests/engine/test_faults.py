"""Each runs in a child process, since the fault would be a crash or a hang."""

import textwrap
from pathlib import Path

import pytest

from tests.support.child import run_python

ROOT = Path(__file__).parents[2]
PRELUDE = """
import gc, os, signal, sys, threading, time
os.environ["TF_NUM_INTRAOP_THREADS"] = "1"  # so that long work is long on any machine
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
    # Sends Ctrl-C once the action has waited a while, however slow the machine is.
    sent, main = [], threading.get_ident()
    def send():
        waits = 0
        while waits < 5:
            time.sleep(0.05)
            waiting = sys._current_frames()[main].f_code.co_name == "wait"
            waits = waits + 1 if waiting else 0
        sent.append(time.monotonic())
        os.kill(os.getpid(), signal.SIGINT)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=send, daemon=True).start()
    raises(KeyboardInterrupt, action, *arguments)
    assert time.monotonic() - sent[0] < 1

def long_chain(ops, size):
    # Seconds of arithmetic at size 1500, whose result is the size.
    x = ones = ops.fill(ops.pack([size, size]), 1.0)
    for _ in range(20):
        x = ops.minimum(x @ ones, 1.0)
    return ops.sum(x[0], 0)

def assert_idle():
    for _ in range(50):
        start = time.process_time()
        time.sleep(0.2)
        if time.process_time() - start < 0.02:
            return
    raise AssertionError("the run goes on")

def resident():
    with open("/proc/self/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6

def assert_flat(action, count, megabytes=4):
    for _ in range(count // 10):
        action()
    before = resident()
    for _ in range(count - count // 10):
        action()
    assert resident() - before < megabytes, resident() - before
"""


def survives(program):
    result = run_python(PRELUDE + textwrap.dedent(program), timeout=240, cwd=ROOT)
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
        from opsmith import FunctionRef
        from opsmith.graphs.backend import backend_of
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
        for text in NEGATE, outer:
            # By name alone, since the builder would check a Function's results itself.
            function = FunctionRef(text.name)
            for env in graph, eager.env:
                backend_of(env).library.add(text._definition)
            for call in (
                lambda: session.run(ops.partitioned_call([1.0], [], function).op),
                lambda: eager.partitioned_call([1.0], [], function),
            ):
                raises(OpsmithValueError, call, saying="'negate' gives 1 results")
    """)


CALL_CHAIN = """
    from google.protobuf import text_format
    from opsmith.protos.messages import GraphDef

    FLOAT = "value { list { type: DT_FLOAT } }"

    def call(name, is_direct):
        return f'op: "{name}" input: "x"' if is_direct else (
            f'op: "PartitionedCall" input: "x" attr {{ key: "Tin" {FLOAT} }} '
            f'attr {{ key: "Tout" {FLOAT} }} '
            f'attr {{ key: "f" value {{ func {{ name: "{name}" }} }} }}'
        )

    def chain(callees, is_direct=True):
        # Function f<n> calls f<callees[n]>, or gives its argument for None.
        text = ""
        for number, callee in enumerate(callees):
            result, node = "x", ""
            if callee is not None:
                result = "r:y:0" if is_direct else "r:output:0"
                node = f'node_def {{ name: "r" {call(f"f{callee}", is_direct)} }}'
            text += f'''function {{
                signature {{
                    name: "f{number}" input_arg {{ name: "x" type: DT_FLOAT }}
                    output_arg {{ name: "y" type: DT_FLOAT }} }}
                {node} ret {{ key: "y" value: "{result}" }} }}'''
        text = f'''
            versions {{ producer: 1000 }} library {{ {text} }}
            node {{ name: "x" op: "Placeholder"
                attr {{ key: "dtype" value {{ type: DT_FLOAT }} }} }}
            node {{ name: "y" {call("f0", is_direct)} }}'''
        return Graph.load(text_format.Parse(text, GraphDef()).SerializeToString())
"""


def test_a_function_that_always_calls_itself():
    survives(CALL_CHAIN + """
    for callees in [0], [1, 2, 1]:
        for is_direct in True, False:
            graph, saying = chain(callees, is_direct), f"'f{callees[-1]}' calls itself"
            session = Session(graph)
            raises(OpsmithValueError, lambda: graph.output("y").shape, saying=saying)
            raises(OpsmithValueError, session.run, "y", {"x": 1}, saying=saying)
            assert session.run(-graph.output("x"), {"x": 1}) == -1
    """)


def test_a_function_that_is_given_itself_to_call():
    survives(CALL_CHAIN + """
    graph_def = chain([1, 0], is_direct=False).to_graph_def()
    first, second = graph_def.library.function
    first.node_def[0].attr["f"].func.attr["g"].func.name = "f0"
    second.signature.attr.add(name="g", type="func")
    second.node_def[0].attr["f"].placeholder = "g"
    y = Graph.load(graph_def).output("y")
    raises(OpsmithValueError, lambda: y.shape, saying="'f0' calls itself")
    """)


def test_eager_execution_takes_a_self_call_that_never_runs():
    survives(CALL_CHAIN + """
    (function,) = chain([0]).to_graph_def().library.function
    function.ret["y"] = "x"
    function.attr["_noinline"].b = True
    (result,) = Function.from_function_def(function)(Ops(Eager()), 3.0)
    assert result.numpy() == 3
    """)


def test_calls_too_deep_for_shape_inference():
    survives(CALL_CHAIN + """
    assert chain([*range(1, 3000), None]).output("y").shape.rank is None
    y = chain([*range(1, 10_000), None]).output("y")
    raises(OpsmithValueError, lambda: y.shape, saying="over 3,000 deep")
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


def test_exit_during_arithmetic_keeps_the_status_and_the_output():
    program = PRELUDE + textwrap.dedent("""
        interrupt(Session(graph).run, long_chain(ops, 1500))
        print("last words")
        sys.exit(3)
    """)
    result = run_python(program, check=False, cwd=ROOT)
    assert (result.returncode, result.stdout) == (3, "last words\n")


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


def test_a_fork_straight_after_the_first_shape():
    # Each round has a first graph of its own, and forks while its thread would start.
    survives("""
        from opsmith.engine.library import lib
        from opsmith.engine.lifetimes import new_graph
        from opsmith.engine.threads import list_threads

        def in_child(action):
            if (pid := os.fork()) == 0:
                signal.alarm(60)
                os._exit(0 if action() else 1)
            return os.waitpid(pid, 0)[1] == 0

        def start_and_fork():
            new_graph()
            threads = list_threads()
            del threads[str(os.getpid())]
            assert [x.is_asleep for x in threads.values()] == [True], threads
            return x.shape == () and in_child(lambda: Session(graph).run(x) == 2)

        x = ops.constant(1) + 1
        lib.TF_GetAllOpList()
        assert all(in_child(start_and_fork) for _ in range(10))
    """)


def test_a_fork_after_tensorflows_python_ran_is_refused_and_spawning_works():
    survives("""
        import multiprocessing
        import tensorflow as tf
        from tests.support.running import run_loaded

        ops.add_v2(1, 1, name="two")
        task = run_loaded, (graph.to_graph_def().SerializeToString(), "two")

        def in_worker(method):
            with multiprocessing.get_context(method).Pool(1) as pool:
                return pool.apply_async(*task).get(120)

        assert in_worker("fork") == 2
        tf.function(lambda x: x @ x)(tf.ones([300, 300]))
        raises(FailedPreconditionError, in_worker, "fork", saying='"spawn"')
        assert in_worker("spawn") == 2
    """)


def test_ctrl_c_ends_a_loop_on_a_machine_with_one_cpu():
    survives("""
        del os.environ["TF_NUM_INTEROP_THREADS"]
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        session = Session(graph)
        for fetch in endless(ops), endless_in_frames(ops):
            interrupt(session.run, fetch)
            assert session.run(ops.neg(1), timeout=60) == -1
    """)


@pytest.mark.parametrize("inline", [False, True])
def test_ctrl_c_ends_the_run_and_keeps_the_session(inline):
    survives(f"""
        session = Session(graph, inline={inline})
        variable = ops.variable_v2((), Int32)
        session.run(ops.assign(variable, 7))
        item = blocked(ops)
        calls = [Function.trace(body)(ops) for body in (blocked, endless)]
        for fetch in item, item, endless(ops), endless_in_frames(ops), *calls:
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


def test_ctrl_c_at_any_moment_is_heard_and_harms_nothing():
    survives("""
        eager, session = Ops(Eager()), Session(graph, inline=True)
        one, x = eager.constant(1), ops.placeholder(Int32)
        y, large = -x, np.ones(20_000, np.int32)
        signal.signal(signal.SIGALRM, signal.default_int_handler)

        def repeat(is_right, seconds):
            signal.setitimer(signal.ITIMER_REAL, seconds)
            while signal.getitimer(signal.ITIMER_REAL)[0]:
                assert is_right()
            time.sleep(10)

        for is_right in (
            lambda: (one + one).numpy() == 2,
            lambda: session.run(y, {x: large})[-1] == -1,
        ):
            assert is_right()
            for n in range(500):
                raises(KeyboardInterrupt, repeat, is_right, 1e-4 + n * 1e-6)
    """)


def test_ctrl_c_leaves_long_arithmetic_to_end_once_and_in_order():
    survives("""
        init = ops.with_init_scope()
        total = ResourceVariable.create(ops, 0.0)
        sizes = ops.placeholder(Int32)
        step = total.assign_add(ops, long_chain(ops, ops.size(sizes)))
        session = Session(graph, inline=True)
        for _ in range(3):
            session.run(step, {sizes: [0]})
        interrupt(session.run, step, {sizes: [0] * 1500})
        assert session.run(total) == 1503

        total.assign_add(init, long_chain(init, 1500))
        interrupt(session.initialize)
        assert session.run(total) == 3003

        eager = Ops(Eager())
        count = ResourceVariable.create(eager, 0.0)
        add = Function.trace(
            lambda ops, n: count.assign_add(ops, long_chain(ops, n)), TensorSpec(Int32, ())
        )
        interrupt(add, eager, eager.constant(1500))
        assert count.numpy() == 1500
    """)


@pytest.mark.parametrize("mode", ["session", "eager"])
def test_ctrl_c_leaves_an_endless_compiled_loop(mode):
    survives(f"""
        def spin(ops, x):
            return while_loop(ops, lambda ops, x: x > 0, lambda ops, x: [x * 1], [x])[0]

        compiled = Function.trace(spin, TensorSpec(Float32, ()), jit_compile=True)
        session, eager = Session(graph), Ops(Eager())
        x = ops.placeholder(Float32, shape=())
        y = compiled(ops, x)
        run = {{
            "session": lambda value: session.run(y, {{x: value}}),
            "eager": lambda value: compiled(eager, eager.constant(value)).numpy(),
        }}["{mode}"]
        assert run(-1.0) == -1
        interrupt(run, 1.0)
        assert run(-2.0) == -2
    """)


def test_runs_while_python_exits():
    survives("""
        import atexit

        session = Session(graph)
        size = ops.queue_size_v2(ops.fifo_queue_v2([Int32]))
        session.run(size)

        class LastWords:
            def __del__(self, run=session.run, fetches=(size, size + 1), exit=os._exit):
                exit(0 if run(fetches) == (0, 1) and run(fetches[1]) == 1 else 2)

        atexit.register(session.run, ops.constant(1))
        last = LastWords()
        sys.exit(1)
    """)


def test_runs_and_sessions_leave_memory_flat():
    survives("""
        x, text = ops.placeholder(Float32), ops.placeholder(String)
        fetches, feeds = [-x, text + "!"], {x: np.ones(4, np.float32), text: ["x" * 99]}
        session = Session(graph, inline=True)
        assert_flat(lambda: session.run(fetches, feeds), 100_000)
        large = np.ones(100_000, np.float32)
        # The allocator may keep several such arrays; a leak of each would be 180 MB.
        assert_flat(lambda: session.run(fetches[0], {x: large}), 500, megabytes=20)
        failing = lambda: raises(EngineError, session.run, fetches, {x: large})
        assert_flat(failing, 500, megabytes=20)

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


def test_an_eager_frees_the_tables_queues_and_functions_that_are_dropped():
    survives("""
        import itertools

        eager, keys, numbers = Ops(Eager()), np.arange(20_000), itertools.count()

        def table():
            handle = eager.identity(eager.mutable_hash_table_v2(Int64, Int64))
            eager.lookup_table_insert_v2(handle, keys, keys)

        def queue():
            eager.queue_enqueue_v2(eager.fifo_queue_v2([Int64]), [np.tile(keys, 4)])

        def iterator():
            dataset = eager.tensor_slice_dataset([np.tile(keys, 4)])
            eager.make_iterator(dataset, eager.iterator_v2("", "", [Int64], [()]))

        def function():
            shifted = keys + next(numbers)
            add = Function.trace(lambda ops, x: x + shifted, TensorSpec(Int64, None))
            assert add(eager, keys).numpy()[0] == shifted[0]
            gc.collect()

        gc.freeze()
        for action in table, queue, iterator, function:
            for _ in range(20):
                action()
            assert_flat(action, 60, megabytes=8)  # Each round has 0.6 MB or more.
    """)


def test_a_large_initial_value_is_never_copied():
    survives("""
        def peak():
            with open("/proc/self/status") as file:
                return int(file.read().split("VmHWM:")[1].split()[0]) * 1024 / 1e6

        size, session = 50_000_000, Session(graph)
        session.run(ResourceVariable.create(ops, 0.0))
        for make in lambda: ops.fill([size], 2.0), lambda: ops.tile([1.0], [size]) * 2:
            variable, before = ResourceVariable.create(ops, make()), resident()
            assert session.run(ops.resource_gather(variable.handle, 7, Float32)) == 2
            assert 150 < peak() - before < 300, peak() - before
    """)


def test_an_eager_op_does_not_keep_its_inputs():
    survives("""
        eager = Ops(Eager())
        call = lambda x: eager.partitioned_call([x], [Float32], NEGATE)
        for action in eager.neg, call, lambda x: raises(OpsmithError, eager.mat_mul, x, x):
            action(eager.fill([1], 1.0))
            before = resident()
            action(eager.fill([25_000_000], 1.0))
            assert resident() - before < 50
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
