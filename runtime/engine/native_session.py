"""A `TF_Session` on a graph's mirror: its options, its runs and its end."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Sequence
from time import monotonic
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opsmith.core.operation import Operation, form_of, label_of
from opsmith.engine.diagnosis import explain, lacks_a_feed, missing_feeds
from opsmith.engine.helper_nodes import cancelling_queue, pinning
from opsmith.engine.library import Pointer, lend_buffer, lib
from opsmith.engine.lifetimes import OP_POOL, is_forked, need_threads, own
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_graph import NativeGraph
from opsmith.engine.placement import Placement, add_spare_cpu
from opsmith.engine.repeating import changes_nothing, dropped_error
from opsmith.engine.run_calls import NO_OPTIONS, Options, Port, RunCall
from opsmith.engine.status import call
from opsmith.engine.threads import wait_for_progress
from opsmith.engine.waiting import Pace, Waiter, hears_signals, may_wait
from opsmith.errors import (
    CancelledError,
    DeadlineExceededError,
    EngineError,
    OpsmithValueError,
)
from opsmith.graphs.walking import ancestors, in_graph_order, walk
from opsmith.protos.messages import ConfigProto, RewriterConfig, RunOptions
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.protos.parsing import copy_of

_CALLING_THREAD = -1
_LONGEST_TIMEOUT = 10**9  # seconds; TensorFlow's clock overflows on much more


class _Cancellable(NamedTuple):
    """A form of a program's call that another call, `cancel`, can end."""

    run_call: RunCall
    cancel: RunCall
    cancellations: int
    """How many runs the session had cancelled when this was made. Cancelling closes a
    queue for good, and programs may share one, so each then needs a new queue."""


@dataclasses.dataclass(slots=True)
class Program:
    """A run that is ready to be made."""

    ops: Sequence[Operation]
    """The user's ops that it fetches or runs, which errors are traced from."""
    feeds: Sequence[Port]
    fetches: Sequence[Port]
    targets: Sequence[str]
    run_call: RunCall
    may_wait: bool
    hides_collectives: bool
    """Whether its functions have collective ops, which TensorFlow would not set up."""
    has_functions: bool
    pace: Pace = dataclasses.field(default_factory=Pace)
    cancellable: _Cancellable | None = None
    side_session: Pointer = None
    """The `TF_Session` to run in, if the program is a copy that has one of its own."""


class _Deleter:
    """Frees a `TF_Session`, once TensorFlow's threads have left its queues.

    A queue op files its request, and then looks at the queue once more. In between,
    another thread may serve the request and so end the run. If the session were freed
    then, the first thread would write to freed memory.
    """

    may_have_queues = False

    def __call__(self, pointer: Pointer) -> None:
        _close(pointer)
        if self.may_have_queues:
            wait_for_progress(OP_POOL)
        call(lib.TF_DeleteSession, pointer)


class NativeSession:
    """Threads may share one. After `close`, it is freed once its last run has ended."""

    def __init__(
        self, mirror: GraphMirror, config: ConfigProto, target: str, inline: bool
    ) -> None:
        need_threads()
        self.mirror = mirror
        self.waiter = Waiter()
        self._is_remote = bool(target)
        # A timeout rules out `inline`: its clock starts once the calling thread is free.
        inline = inline and not target and not config.operation_timeout_in_ms
        self._options = _inline_options() if inline else NO_OPTIONS
        self._cancellations = 0
        if not target:
            add_spare_cpu(config)
        self._config = config
        self._deleter = _Deleter()
        self._pointer = _new_session(mirror.native, config, self._deleter, target)
        self._side_sessions: set[Pointer] = set()
        self._placement = (
            None if target else Placement(mirror.graph, self._pointer, config)
        )
        mirror.graph.sessions.add(self)

    @property
    def is_closed(self) -> bool:
        return self._pointer is None

    def check_open(self) -> Pointer:
        pointer = self._pointer
        if pointer is None:
            raise OpsmithValueError("the session is closed")
        need_threads()
        return pointer

    def prepare(
        self,
        ops: Sequence[Operation],
        feeds: Sequence[Port] = (),
        fetches: Sequence[Port] = (),
        targets: Sequence[str] = (),
        uses: Sequence[Operation] = (),
    ) -> Program:
        """Hold the mirror's lock from handing `ops` over until this returns.

        `uses` are ops that only helper nodes need, and that errors should not blame.
        """
        mirror, needed = self.mirror, ancestors(ops)
        forms, library = set(map(form_of, needed)), mirror.graph.library
        waits = self._is_remote or may_wait(forms, library)
        functions = library.called_by_forms(forms)
        hides = not self._is_remote and any(
            x.op.startswith("Collective") for each in functions for x in each.node_def
        )
        self._deleter.may_have_queues |= waits and not self._is_remote
        if self._placement is not None:
            targets = [*targets, *self._place(self._placement, [*ops, *uses], feeds)]
        run_call = RunCall(mirror.native, feeds, fetches, targets)
        self._extend()
        return Program(
            ops, feeds, fetches, targets, run_call, waits, hides, bool(functions)
        )

    def run(
        self, program: Program, arrays: Sequence[NDArray[Any]], timeout: float | None
    ) -> list[NDArray[Any]]:
        waiter = self.waiter
        if waiter.unfinished and not is_forked():
            waiter.catch_up()
        pointer = self.check_open()
        if not (program.fetches or program.targets):
            return []
        pointer = program.side_session or pointer
        try:
            if program.may_wait and hears_signals():
                return self._run_interruptibly(pointer, program, arrays, timeout)
            options = self._options if timeout is None else _timed_options(timeout)
            if program.hides_collectives:
                options = _with_collectives(options[1])
            size = 0
            for array in arrays:
                size += array.size
            if size > program.pace.quick_size:
                work = functools.partial(program.run_call.run, pointer, options, arrays)
                return waiter.call_finite(work, program.pace, size)
            start = monotonic()
            results = program.run_call.run(pointer, options, arrays)
            program.pace.check(start)
            return results
        except EngineError as error:
            cause = self._cause_of(error, program, arrays, timeout)
            raise self._explained(cause, program, timeout) from None

    def close(self) -> None:
        """Cancels the runs that are under way."""
        pointer, self._pointer = self._pointer, None
        self.mirror.graph.sessions.discard(self)
        sides, self._side_sessions = self._side_sessions, set()
        if pointer is not None and not is_forked():
            for each in pointer, *sides:
                _close(each)

    def new_side_session(self, graph: NativeGraph) -> Pointer:
        """A session with Grappler, on a graph that is complete. It closes with this one."""
        config = copy_of(self._config)
        config.graph_options.place_pruned_graph = False
        # These rewrites change more than rounding: `not x < y` becomes `x >= y`.
        config.graph_options.rewrite_options.arithmetic_optimization = (
            RewriterConfig.OFF
        )
        config.experimental.optimize_for_static_graph = True  # It saves memory.
        # TensorFlow refuses a second session of the same name.
        config.experimental.ClearField("session_metadata")
        pointer = _new_session(graph, config, _Deleter())
        call(lib.TF_ExtendSession, pointer)
        self._side_sessions.add(pointer)
        return pointer

    def drop_side_session(self, pointer: Pointer) -> None:
        self._side_sessions.discard(pointer)

    def running(
        self, ops: Sequence[Operation], feeds: Sequence[Port]
    ) -> list[Operation]:
        """These ops and all that they need, up to the fed tensors."""
        mirror, fed = self.mirror, {endpoint for endpoint, _ in feeds}

        def needs(op: Operation) -> list[Operation]:
            inputs = [x.op for x in op.inputs if mirror.endpoint(x) not in fed]
            return [*inputs, *op.control_inputs]

        return walk(ops, needs)

    def _place(
        self, placement: Placement, ops: Sequence[Operation], feeds: Sequence[Port]
    ) -> list[str]:
        """The targets that a run needs to have its ops on the right devices."""
        mirror, running = self.mirror, self.running(ops, feeds)
        placement.check(running)
        if not (pins := placement.pins(running)):
            return []
        prefix = mirror.add_helpers(
            tuple(pins.items()), lambda prefix: pinning(prefix, mirror, pins)
        )
        return [f"{prefix}all"]

    def _extend(self) -> None:
        """Shows the session the nodes that the mirror has gained."""
        extend = functools.partial(call, lib.TF_ExtendSession, self.check_open())
        try:
            if self._is_remote and hears_signals():
                self.waiter.call_endless(extend, self.close)
            else:
                extend()
        except EngineError as error:
            graph = self.mirror.graph
            raise explain(error, graph.ops, graph.library) from None

    def _run_interruptibly(
        self,
        pointer: Pointer,
        program: Program,
        arrays: Sequence[NDArray[Any]],
        timeout: float | None,
    ) -> list[NDArray[Any]]:
        options = NO_OPTIONS if timeout is None else _timed_options(timeout)
        if program.hides_collectives:
            options = _with_collectives(options[1])
        if self._is_remote:
            # Ctrl-C may close a remote session, since its variables are on the servers.
            return self.waiter.call_endless(
                lambda: program.run_call.run(pointer, options, arrays), self.close
            )
        cancellable = program.cancellable
        if cancellable is None or cancellable.cancellations != self._cancellations:
            cancellable = program.cancellable = self._make_cancellable(program)
        run_call, cancel_call, _ = cancellable

        def cancel() -> None:
            self._cancellations += 1
            # This runs inline, since the run to cancel may hold every thread of the pool.
            cancel_call.run(pointer, _inline_options())

        return self.waiter.call_endless(
            lambda: run_call.run(pointer, options, arrays), cancel
        )

    def _make_cancellable(self, program: Program) -> _Cancellable:
        mirror, count = self.mirror, self._cancellations
        ends = (*[name for (name, _), _ in program.fetches], *program.targets)
        placement = self._placement
        device = placement.spare_device if placement and program.has_functions else ""
        with mirror.lock:
            prefix = mirror.add_helpers(
                (ends, count, device),
                lambda prefix: cancelling_queue(prefix, ends, device),
            )
            self._extend()
            targets = [*program.targets, f"{prefix}wait", f"{prefix}release"]
            run_call = RunCall(mirror.native, program.feeds, program.fetches, targets)
            cancel = RunCall(mirror.native, targets=[f"{prefix}cancel"])
            return _Cancellable(run_call, cancel, count)

    def _cause_of(
        self,
        error: EngineError,
        program: Program,
        arrays: Sequence[NDArray[Any]],
        timeout: float | None,
    ) -> EngineError:
        pointer = self._pointer
        may_hide = isinstance(error, CancelledError) and program.has_functions
        if not may_hide or pointer is None or self._is_remote:
            return error
        if not changes_nothing(program.ops, self.mirror.graph):
            return error

        def run() -> object:
            if hears_signals():
                return self._run_interruptibly(pointer, program, arrays, timeout)
            options = NO_OPTIONS if timeout is None else _timed_options(timeout)
            return program.run_call.run(pointer, options, arrays)

        return dropped_error(run) or error

    def _unfed(self, program: Program) -> list[Operation]:
        fed = {endpoint for endpoint, _ in program.feeds}
        return in_graph_order(
            op
            for op in self.running(program.ops, program.feeds)
            if op.type in PLACEHOLDERS
            and self.mirror.endpoint(op.outputs[0]) not in fed
        )

    def _explained(
        self, error: EngineError, program: Program, timeout: float | None
    ) -> EngineError:
        if program.ops and isinstance(error, DeadlineExceededError) and timeout:
            return DeadlineExceededError(
                f"{label_of(program.ops[0])}: the run did not end within {timeout:g} s"
            )
        if isinstance(error, CancelledError) and self._pointer is None:
            return CancelledError("the session was closed during the run")
        if lacks_a_feed(error) and len(unfed := self._unfed(program)) > 1:
            return missing_feeds(unfed)
        if self._placement is not None:  # TensorFlow may list the devices.
            spare = self._placement.spare_device
            error = type(error)(str(error).replace(f", {spare}", ""))
        error = explain(error, ancestors(program.ops), self.mirror.graph.library)
        if isinstance(error, CancelledError) and program.has_functions:
            return CancelledError(
                f"{error}\n  if a function failed in this run, TensorFlow has dropped "
                "its error; it usually shows if you set graph_options.rewrite_options in the config"
            )
        return error


def check_timeout(timeout: object) -> None:
    if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
        raise OpsmithValueError(
            f"a timeout is a positive number of seconds, not {timeout!r:.60}"
        )


def milliseconds(timeout: float) -> int:
    return math.ceil(min(timeout, _LONGEST_TIMEOUT) * 1000)


@functools.cache
def _inline_options() -> Options:
    return _encode(RunOptions(inter_op_thread_pool=_CALLING_THREAD))


@functools.lru_cache(maxsize=64)
def _timed_options(timeout: float) -> Options:
    return _encode(RunOptions(timeout_in_ms=milliseconds(timeout)))


@functools.lru_cache(maxsize=64)
def _with_collectives(encoded: bytes) -> Options:
    options = RunOptions.FromString(encoded)
    options.experimental.collective_graph_key = 1  # Any key but 0 turns them on.
    return _encode(options)


def _encode(options: RunOptions) -> Options:
    encoded = options.SerializeToString()
    return lend_buffer(encoded), encoded


def _new_session(
    graph: NativeGraph, config: ConfigProto, delete: _Deleter, target: str = ""
) -> Pointer:
    options = own(lib.TF_NewSessionOptions(), lib.TF_DeleteSessionOptions)
    encoded = config.SerializeToString()
    lib.TF_SetTarget(options, target.encode())
    call(lib.TF_SetConfig, options, encoded, len(encoded))
    return own(call(lib.TF_NewSession, graph.pointer, options), delete, graph.pointer)


def _close(pointer: Pointer) -> None:
    with contextlib.suppress(EngineError):  # A remote session's server may be gone.
        call(lib.TF_CloseSession, pointer)
