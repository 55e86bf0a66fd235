from concurrent.futures import ThreadPoolExecutor

from opsmith import Function, Session
from opsmith.protos.messages import ConfigProto


def test_a_session_runs_the_collectives_of_a_function(ops):
    def body(ops):
        cpus = [(ops.with_device(f"/cpu:{n}"), [n + 1.0]) for n in range(2)]
        return [o.collective_reduce(x, 2, 1, 1, "Add", "Id", [0]) for o, x in cpus]

    sums, config = Function.trace(body)(ops), ConfigProto(device_count={"CPU": 2})
    with Session(ops.env, config=config, timeout=60) as session:
        assert session.run(sums) == (3, 3)
        with ThreadPoolExecutor(1) as pool:
            assert pool.submit(session.run, sums).result() == (3, 3)
