"""A `TF_Session` on a graph's mirror: its options, its runs and its end."""

import contextlib
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opsmith.core.operation import Operation
from opsmith.engine import helper_nodes, reach
from opsmith.engine.diagnosis import explain
from opsmith.engine.library import Pointer, ffi, lend_buffer, lib
from opsmith.engine.lifetimes import is_forked, need_threads, own
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.status import call
from opsmith.engine.steps import Port, Step
from opsmith.engine.waiting import call_interruptibly, on_main_thread
from opsmith.errors import EngineError, OpsmithValueError
from opsmith.protos.messages import ConfigProto, RunOptions

_CALLING_THREAD = -1
_LONGEST_TIMEOUT = 10**9  # seconds; TensorFlow's clock overflows on much more


class Program(NamedTuple):
    """A run that is ready to be made."""

    step: Step
    ops: Sequence[Operation]
    """The ops that it ends in."""
    may_wait: bool
    tripwire: tuple[Step, Step] | None
    """The same step in a form that can be cancelled, and the step that cancels it."""
    edition: tuple[int, int]


class NativeSession:
    """Threads may share one. Each run holds the pointer, so `close` frees it last."""

    def __init__(
        self, mirror: GraphMirror, config: ConfigProto, target: str, inline: bool
    ) -> None:
        need_threads()
        self.mirror = mirror
        self._is_remote = bool(target)
        # TensorFlow starts a timeout's clock only once the calling thread is free.
        self._inline = inline and not target and not config.operation_timeout_in_ms
        self._trips = 0
        options = own(lib.TF_NewSessionOptions(), lib.TF_DeleteSessionOptions)
        encoded = config.SerializeToString()
        lib.TF_SetTarget(options, target.encode())
        call(lib.TF_SetConfig, options, encoded, len(encoded))
        graph = mirror.native.pointer
        self._pointer = own(call(lib.TF_NewSession, graph, options), _delete, graph)

    def check_open(self) -> Pointer:
        pointer = self._pointer
        if pointer is None:
            raise OpsmithValueError("the session is closed")
        need_threads()
        return pointer

    @property
    def edition(self) -> tuple[int, int]:
        """A program is good only while this stays as it was when it was prepared."""
        return self.mirror.revision, self._trips

    def prepare(
        self,
        ops: Sequence[Operation],
        feeds: Sequence[Port] = (),
        fetches: Sequence[Port] = (),
        targets: Sequence[str] = (),
    ) -> Program:
        """Hold the mirror's lock from handing `ops` over until this returns."""
        mirror, graph, edition = self.mirror, self.mirror.native, self.edition
        forms = (op._form for op in reach.ancestors(ops, ()))
        may_wait = self._is_remote or reach.may_wait(forms, mirror.graph._functions)
        tripwire = None
        if may_wait and not self._is_remote:
            fed = set(feeds)
            ends = (*[port[0][0] for port in fetches if port not in fed], *targets)
            prefix = mirror.add_helpers(
                (ends, self._trips), lambda prefix: helper_nodes.tripwire(prefix, ends)
            )
            wired = [*targets, f"{prefix}wait", f"{prefix}release"]
            tripwire = (
                Step(graph, feeds, fetches, wired),
                Step(graph, targets=[f"{prefix}trip"]),
            )
        step = Step(graph, feeds, fetches, targets)
        program = Program(step, ops, may_wait, tripwire, edition)
        try:
            self._extend(self.check_open())
        except EngineError as error:
            raise self._explained(error, program) from None
        return program

    def run(
        self, program: Program, arrays: Sequence[NDArray[Any]], timeout: float | None
    ) -> list[NDArray[Any]]:
        pointer = self.check_open()
        try:
            if program.may_wait and on_main_thread():
                return self._run_interruptibly(pointer, program, arrays, timeout)
            options, _ = _run_options(self._inline, timeout)
            return program.step.run(pointer, options, arrays)
        except EngineError as error:
            raise self._explained(error, program) from None

    def close(self) -> None:
        """Cancels the runs that are under way."""
        pointer, self._pointer = self._pointer, None
        if pointer is not None and not is_forked():
            _close(pointer)

    def _extend(self, pointer: Pointer) -> None:
        """Shows the session the nodes that the mirror has gained."""
        if self._is_remote and on_main_thread():
            call_interruptibly(lambda: call(lib.TF_ExtendSession, pointer), self.close)
        else:
            call(lib.TF_ExtendSession, pointer)

    def _run_interruptibly(
        self,
        pointer: Pointer,
        program: Program,
        arrays: Sequence[NDArray[Any]],
        timeout: float | None,
    ) -> list[NDArray[Any]]:
        step, trip = program.tripwire or (program.step, None)

        def work() -> list[NDArray[Any]]:
            options, _ = _run_options(False, timeout)
            return step.run(pointer, options, arrays)

        def cancel() -> None:
            if trip is None:
                return self.close()
            self._trips += 1  # A tripped wire stays tripped.
            options, _ = _run_options(
                True, None
            )  # The run may hold every other thread.
            trip.run(pointer, options)

        return call_interruptibly(work, cancel)

    def _explained(self, error: EngineError, program: Program) -> EngineError:
        ops = reach.ancestors(program.ops, ())
        return explain(error, ops, self.mirror.graph._functions)


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise OpsmithValueError(
            f"a timeout is a positive number of seconds, not {timeout!r:.60}"
        )


@functools.lru_cache(maxsize=64)
def _run_options(inline: bool, timeout: float | None) -> tuple[Pointer, bytes]:
    """A buffer, and the bytes that it points into, to be kept while it is in use."""
    if timeout is not None:
        milliseconds = math.ceil(min(timeout, _LONGEST_TIMEOUT) * 1000)
        options = RunOptions(timeout_in_ms=milliseconds)
    elif inline:
        options = RunOptions(inter_op_thread_pool=_CALLING_THREAD)
    else:
        return ffi.NULL, b""
    encoded = options.SerializeToString()
    return lend_buffer(encoded), encoded


def _close(pointer: Pointer) -> None:
    with contextlib.suppress(EngineError):  # from a server that has gone
        call(lib.TF_CloseSession, pointer)


def _delete(pointer: Pointer) -> None:
    _close(pointer)
    call(lib.TF_DeleteSession, pointer)
