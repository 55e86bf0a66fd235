"""Real servers, each in a process of its own. Run these by `make test-cluster`."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from opsmith import EngineError, Graph, ResourceVariable, Session
from opsmith.ops import Ops
from tests.support.child import run_python

pytestmark = pytest.mark.cluster

ROOT = Path(__file__).parents[2]
PS, WORKER = "grpc://localhost:2220", "grpc://localhost:2221"
SERVE = [sys.executable, "-m", "opsmith.cli", "serve", "--insecure"]
SERVE += ["--cluster", "ps=localhost:2220"]
SERVE += ["--cluster", "worker=localhost:2221,localhost:2222"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    interfaces = [name for _, name in socket.if_nameindex()]
    assert interfaces == ["lo"], "servers listen everywhere: use `make test-cluster`"
    monkeypatch.setenv("no_grpc_proxy", "localhost")


@pytest.fixture
def serve():
    processes = []

    def start(job, task):
        command = [*SERVE, "--job", job, "--task", str(task)]
        process = subprocess.Popen(
            command,
            stdout=subprocess.PIPE,
            text=True,
            # A background job inherits an ignored SIGINT.
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
        )
        processes.append(process)
        assert process.stdout.readline().startswith(f"Serving /job:{job}/task:{task}")
        return process

    yield start
    for process in processes:
        process.kill()
        process.communicate()


@pytest.fixture
def tasks(serve):
    return [serve("ps", 0), serve("worker", 0), serve("worker", 1)]


def train(target, checkpoint, steps, timeout=20):
    command = [sys.executable, "-m", "examples.cluster", target, str(checkpoint)]
    command += ["--steps", str(steps), "--timeout", str(timeout)]
    return subprocess.Popen(command, cwd=ROOT, **PIPES)


def losses(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return {
        int(line.split()[1]): float(line.split()[3]) for line in output.splitlines()
    }


def test_a_joining_session_never_resets_shared_weights(tasks):
    graph = Graph()
    ops = Ops(graph)
    total = ResourceVariable.create(ops.with_device("/job:ps"), 1)
    doubled = ops.with_device("/job:worker/task:1").mul(total, 2)
    step = total.assign(ops, doubled)
    with Session(graph, target=PS, timeout=20) as first:
        with pytest.raises(EngineError, match="test_cluster.py"):
            first.run(total)
        assert first.run([]) == []
        first.initialize()
        first.run(step)
        with Session(graph, target=WORKER, timeout=20) as second:
            second.run(step)
        assert first.run(total) == 4
        with pytest.raises(EngineError, match="job:nobody"):
            first.run(ops.with_device("/job:nobody").neg(total))


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_training_matches_one_process_across_a_lost_worker(
    tasks, serve, tmp_path, fault
):
    first = train(PS, tmp_path / "shared", 10**6, timeout=5)
    try:
        before = [float(first.stdout.readline().split()[3]) for _ in range(25)]
        tasks[2].send_signal(fault)
        output, errors = first.communicate(timeout=30)
    finally:
        first.kill()
    assert first.returncode == 1 and "Traceback" not in errors
    assert any(f"{kind}Error" in errors for kind in ("Unavailable", "DeadlineExceeded"))

    tasks[2].kill()
    tasks[2].wait()
    serve("worker", 1)
    reached = len(before) + len(output.splitlines())
    after = losses(train(PS, tmp_path / "shared", reached + 15))
    assert min(after) == reached // 10 * 10
    alone = losses(train("", tmp_path / "alone", reached + 15))
    both = dict(enumerate(before)) | after
    np.testing.assert_allclose(list(both.values()), [alone[n] for n in both], atol=1e-4)


def test_a_port_in_use_and_ctrl_c(serve):
    first = serve("ps", 0)
    second = subprocess.run([*SERVE, "--job", "ps"], timeout=60, **PIPES)
    assert second.returncode == 2 and "is its port in use?" in second.stderr
    first.send_signal(signal.SIGINT)
    assert first.wait(timeout=20) == 130


def test_a_server_in_the_users_process_outlives_its_object():
    result = run_python("""
        import gc
        from opsmith import Graph, Server, Session
        from opsmith.ops import Ops
        target = Server({"local": ["localhost:2230"]}, "local", insecure=True).target
        gc.collect()
        ops = Ops(Graph())
        print(Session(ops.env, target=target).run(ops.add_v2(1, 2)))
        """)
    assert result.stdout == "3\n"
