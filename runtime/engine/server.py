"""One task of a cluster, on TensorFlow's gRPC runtime."""

import re
import time
from collections.abc import Mapping, Sequence
from typing import NoReturn

from google.protobuf.message import Message

from opsmith.engine.library import lib, read_text
from opsmith.engine.lifetimes import need_threads
from opsmith.engine.status import call
from opsmith.errors import EngineError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import ConfigProto, ServerDef
from opsmith.protos.parsing import as_message
from opsmith.values.devices import DeviceSpec
from opsmith.wording import expect

__all__ = ["Server"]

_ADDRESS = re.compile(r"(?:[A-Za-z0-9._\-]+|\[[0-9A-Fa-f:.]+\]):([0-9]{1,5})")


class Server:
    """Serves task `task` of `job` until the process ends: TensorFlow cannot stop one.

    `cluster` gives the `host:port` of every task, by job. The server listens on every
    interface, whatever its host is, and runs any graph for anyone who connects, so it
    starts only with `insecure=True`.
    """

    def __init__(
        self,
        cluster: Mapping[str, Sequence[str]],
        job: str,
        task: int = 0,
        *,
        insecure: bool = False,
        config: Message | bytes | None = None,
    ) -> None:
        definition = _server_def(cluster, job, task)
        if config is not None:
            definition.default_session_config.CopyFrom(as_message(config, ConfigProto))
        if insecure is not True:
            raise OpsmithValueError(
                "a server listens on every network interface and checks no credentials, "
                "so anyone who reaches its port can run code and read files as you; on "
                "a network that you trust, start it with insecure=True or --insecure"
            )
        need_threads()
        encoded = definition.SerializeToString()
        try:
            # Never deleted: TensorFlow aborts on deleting a server that has started.
            server = call(lib.TF_NewServer, encoded, len(encoded))
            call(lib.TF_ServerStart, server)
        except EngineError as error:
            raise type(error)(
                f"cannot serve on {cluster[job][task]}; is its port in use? ({error})"
            ) from None
        self._target = read_text(lib.TF_ServerTarget(server))

    @property
    def target(self) -> str:
        """What to give `Session` on this machine, such as `grpc://localhost:2222`."""
        return self._target

    def join(self) -> NoReturn:
        """Serves until Ctrl-C or a signal ends the process."""
        while True:
            time.sleep(0.2)  # A signal that a C thread gets would not end a long sleep.

    def __repr__(self) -> str:
        return f"<Server {self._target}>"


def _server_def(cluster: Mapping[str, Sequence[str]], job: str, task: int) -> ServerDef:
    expect(cluster, Mapping, "a cluster maps jobs to addresses")
    definition = ServerDef(protocol="grpc")
    for name, addresses in cluster.items():
        DeviceSpec(job=name or "")  # This raises if the job's name is not valid.
        if isinstance(addresses, str) or not isinstance(addresses, Sequence):
            raise OpsmithTypeError(f"job {name!r} takes a list of addresses")
        for address in addresses:
            match = _ADDRESS.fullmatch(address) if isinstance(address, str) else None
            if not match or not 0 < int(match[1]) < 2**16:
                raise OpsmithValueError(
                    f"job {name!r}: {address!r:.60} is not host:port"
                )
        definition.cluster.job.add(name=name, tasks=dict(enumerate(addresses)))
    if job not in cluster:
        raise OpsmithValueError(f"the cluster has no job {job!r}, only {list(cluster)}")
    if type(task) is not int or not 0 <= task < len(cluster[job]):
        raise OpsmithValueError(
            f"job {job!r} has {len(cluster[job])} tasks, so none is number {task!r}"
        )
    definition.job_name, definition.task_index = job, task
    return definition
