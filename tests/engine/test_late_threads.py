"""A thread of TensorFlow's may still be inside a queue after its run has ended.

That takes a pause at one unlucky instruction, so a preloaded library makes the pause.
"""

import os
import textwrap

import pytest

from tests.support.child import run_python
from tests.support.compiling import compile_library

# The parent of a `vfork` neither runs nor sleeps, like a thread that has lost its CPU.
PAUSING = """
#include <atomic>
#include <dlfcn.h>
#include <unistd.h>

static std::atomic<int> calls, is_paused, may_go_on;
extern "C" int paused() { return is_paused; }
extern "C" void go_on() { may_go_on = 1; }

#define FLUSH "_ZN10tensorflow9QueueBase13FlushUnlockedEv"
void flush(void* queue) asm(FLUSH);
void flush(void* queue) {
  void* tensorflow = dlopen("libtensorflow_cc.so.2", RTLD_NOLOAD | RTLD_LAZY);
  auto real = (void (*)(void*))dlsym(tensorflow, FLUSH);
  if (calls++ == 0) {
    is_paused = 1;
    if (vfork() == 0) {
      for (int n = 0; n < 6000 && !may_go_on; n++) usleep(10000);
      _exit(0);
    }
    is_paused = 0;
  }
  real(queue);
}
"""

PRELUDE = """
import ctypes, gc, threading
from opsmith import Graph, Int32, Session, while_loop
from opsmith.ops import Ops

pausing, ops = ctypes.CDLL(None), Ops(Graph())
session = Session(ops.env)

def loop():
    (count,) = while_loop(ops, lambda _, n: n < 3, lambda _, n: n + 1, [0])
    assert session.run(count) == 3

def queue_off_the_main_thread():
    queue = ops.fifo_queue_v2([Int32])
    both = ops.queue_dequeue_v2(queue, [Int32])[0], ops.queue_enqueue_v2(queue, [3])
    thread = threading.Thread(target=session.run, args=[both])
    thread.start()
    thread.join()
"""


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    library = compile_library(tmp_path_factory.mktemp("pause") / "pause.so", PAUSING)
    env = os.environ | {"LD_PRELOAD": str(library), "TF_NUM_INTEROP_THREADS": "2"}
    return lambda program: run_python(PRELUDE + textwrap.dedent(program), env=env)


@pytest.mark.parametrize("work", ["loop", "queue_off_the_main_thread"])
@pytest.mark.parametrize("ending", ["session.close()", "del session; gc.collect()"])
def test_a_session_outlasts_a_thread_that_is_late(run, work, ending):
    result = run(f"""
        {work}()
        print(pausing.paused())
        threading.Timer(0.5, pausing.go_on).start()
        {ending}
        print(pausing.paused())
    """)
    assert result.stdout.split() == ["1", "0"]


def test_a_thread_that_never_sleeps_does_not_hold_a_session_back():
    program = """
        import ctypes, threading
        from opsmith.engine import threads

        def spin():
            with open("/proc/thread-self/comm", "w") as file:
                file.write("spinner")
            held = ctypes.byref(ctypes.c_int())
            libc.pthread_spin_init(held, 0)
            libc.pthread_spin_lock(held)
            libc.pthread_spin_lock(held)

        def has_run():
            found = threads.list_threads().values()
            return any(x.name == "spinner" and x.ticks > 5 for x in found)

        libc = ctypes.CDLL(None)
        threading.Thread(target=spin, daemon=True).start()
        while not has_run():
            pass
        threads._LONGEST_WAIT_SECONDS = 3600
        threads.wait_for_progress("spinner")
        print("done")
    """
    assert run_python(program, timeout=60).stdout == "done\n"
