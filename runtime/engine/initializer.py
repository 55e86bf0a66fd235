"""Runs each of a graph's init ops once for a session, in the order of their creation."""

import threading
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from opsmith.core.operation import Operation, is_ref, position_of, schema_of
from opsmith.engine import helper_nodes
from opsmith.engine.native_session import NativeSession, Program
from opsmith.engine.status import TRANSIENT_ERRORS
from opsmith.errors import DeadlineExceededError, OpsmithError
from opsmith.graphs.walking import ancestors, in_graph_order, walk
from opsmith.protos.op_kinds import ENTERS, SWITCHES
from opsmith.values.dtypes import Int64, Resource

# TensorFlow refuses control edges that we add into these branches and loops.
_OLD_CONTROL_FLOW = (*SWITCHES, *ENTERS)


class _Attempt(NamedTuple):
    program: Program
    prefix: str
    stages: Sequence[Operation]


class Initializer:
    """All pending ops go in one run, since each new run costs as much as the graph."""

    def __init__(self, session: NativeSession) -> None:
        self.newest: Operation | None = None
        """The graph's last init op when all had run. If it still is, none is pending."""
        self._session = session
        self._init_ops = session.mirror.graph.init_ops
        self._done: set[Operation] = set()
        self._failed: set[Operation] = set()
        self._attempt: _Attempt | None = None
        """A run that was cut short, and whose finished ops are not yet marked done."""
        self._lock = threading.RLock()

    def pending(self, timeout: float | None = None) -> list[Operation]:
        with self._lock:
            self._count_attempt(timeout)
            settled = self._done | self._failed
            return [op for op in self._init_ops if op not in settled]

    def mark_done(self, ops: Iterable[Operation]) -> None:
        with self._lock:
            self._done.update(ops)

    def retry_users_of(self, resources: set[Operation]) -> None:
        """Makes pending again the failed ops that may have lacked these values."""
        with self._lock:
            users = {x for x in self._failed if resources.intersection(ancestors([x]))}
            if users:
                self._failed -= users
                self.newest = None

    def run_pending(self, timeout: float | None) -> None:
        """Raises the first failure, after running all the ops that can run."""
        seconds = min(timeout, threading.TIMEOUT_MAX) if timeout else -1
        if not self._lock.acquire(timeout=seconds):
            raise DeadlineExceededError(
                f"another thread's init ops did not end within {timeout:g} s"
            )
        try:
            self._run_in_batches(timeout)
        finally:
            self._lock.release()

    def _run_in_batches(self, timeout: float | None) -> None:
        """Halves each batch that fails, until only the ops at fault are left."""
        newest = self._init_ops[-1] if self._init_ops else None
        errors = []
        batches = [self.pending(timeout)]
        while batches:
            self._count_attempt(timeout)
            batch = [op for op in batches.pop() if op not in self._done]
            try:
                if not batch or self._run(batch, timeout):
                    continue
            except TRANSIENT_ERRORS:
                raise
            except OpsmithError as error:
                self._session.check_open()
                errors.append(error)
            if len(batch) == 1:
                self._failed.update(batch)
            else:
                batches += batch[len(batch) // 2 :], batch[: len(batch) // 2]
        self.newest = newest
        if errors:
            raise errors[0]

    def _run(self, batch: list[Operation], timeout: float | None) -> bool:
        """Runs nothing and gives False if one run cannot keep these ops in order."""
        session, mirror = self._session, self._session.mirror
        controls = self._controls_of(batch)
        stages = _stages(controls)
        with mirror.lock:
            mirror.hand_over(batch)
            if any(op.type in _OLD_CONTROL_FLOW for op in controls):
                if len(batch) > 1:
                    return False
                controls, stages = {}, []
            prefix = mirror.add_helpers(
                (tuple(batch), tuple(controls.items())),
                lambda prefix: helper_nodes.in_sequence(
                    prefix, mirror, controls, stages, batch
                ),
            )
            program = session.prepare(batch, targets=[f"{prefix}all"])
        self._attempt = _Attempt(program, prefix, stages)
        session.run(program, (), timeout)
        self._done.update(batch)
        self._attempt = None
        return True

    def _controls_of(
        self, batch: list[Operation]
    ) -> dict[Operation, tuple[Operation, ...]]:
        """The ops to run, in order, each with its control inputs that have not run."""

        def controls(op: Operation) -> tuple[Operation, ...]:
            return tuple(x for x in op.control_inputs if x not in self._done)

        ops = walk(batch, lambda op: [*[x.op for x in op.inputs], *controls(op)])
        return {op: controls(op) for op in in_graph_order(ops)}

    def _count_attempt(self, timeout: float | None) -> None:
        """Counts as done the ops that an interrupted or failed run got through."""
        if self._attempt is None:
            return
        session, (program, prefix, stages) = self._session, self._attempt
        session.check_open()
        session.waiter.drain()
        if program.pace.has_ended:
            self._done.update(program.ops)
        else:
            with session.mirror.lock:
                ask = session.prepare([], fetches=[((f"{prefix}progress", 0), Int64)])
            if count := int(session.run(ask, (), timeout)[0]):
                last = position_of(stages[count - 1])
                self._done.update(op for op in program.ops if position_of(op) <= last)
        self._attempt = None


def _stages(controls: Mapping[Operation, Sequence[Operation]]) -> list[Operation]:
    """The ops to run one at a time, as their order matters or nothing consumes them."""
    consumed = {output.op for op in controls for output in op.inputs}
    awaited = {op for waits_for in controls.values() for op in waits_for}
    return [
        op for op in controls if op not in consumed or op in awaited or _has_effect(op)
    ]


def _has_effect(op: Operation) -> bool:
    """Whether the op may change state. One with no inputs at most makes a handle."""
    return bool(op.inputs) and (
        schema_of(op).op_def.is_stateful
        or any(x.dtype is Resource or is_ref(x) for x in op.inputs)
    )
