"""Runs a graph on TensorFlow: plans each set of fetches and feeds once, then repeats it."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from google.protobuf.message import Message
from numpy.typing import NDArray

from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import Operation, label_of
from opsmith.engine.fed_rows import FedRows
from opsmith.engine.initializer import Initializer
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_session import NativeSession, Program, milliseconds
from opsmith.engine.optimizing import Optimizer, Run
from opsmith.engine.run_calls import Feed
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message, copy_of
from opsmith.values.dtypes import kind_of
from opsmith.values.structures import LEAF, Structure, take_apart

_MOST_PLANS = 4096


class _Plan(NamedTuple):
    program: Program
    run: Run
    feeds: list[Feed]
    places: list[int | None]
    """Each fetch's index in the results followed by the feeds, or None for an op."""
    rows: FedRows | None
    revision: int


class Runner:
    """Does the work of a `Session`, whose docstring explains the arguments."""

    def __init__(
        self,
        graph: OpGraph,
        config: Message | bytes | None = None,
        target: str = "",
        timeout: float | None = None,
        inline: bool = False,
        initializes: bool = True,
        optimize: bool = False,
    ) -> None:
        self.graph = graph
        self.timeout = timeout
        self.mirror = cast(GraphMirror, graph.mirror)
        given = as_message(b"" if config is None else config, ConfigProto)
        self.native = NativeSession(
            self.mirror, _full_config(given, target, timeout), target, inline
        )
        optimizes = optimize and not target and _allows_optimizing(given)
        self._optimizer = Optimizer(self.native) if optimizes else None
        self.initializer = Initializer(self.native)
        self._initializes = initializes
        self._plans: dict[tuple[object, ...], _Plan] = {}

    def initialize(self, timeout: float | None = None) -> None:
        self.native.check_open()
        self.initializer.run_pending(timeout or self.timeout)

    def close(self) -> None:
        self.native.close()
        self._plans.clear()
        self._optimizer = None

    def run(
        self,
        fetches: object,
        feeds: Mapping[Any, object] | None = None,
        timeout: float | None = None,
        initialize: bool = True,
    ) -> Any:
        """Without `initialize`, it leaves pending init ops alone."""
        init_ops = self.graph.init_ops
        is_behind = init_ops and init_ops[-1] is not self.initializer.newest
        if is_behind and initialize and self._initializes:
            self.initialize(timeout)
        if feeds is None:
            feeds = {}
        elif type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise OpsmithTypeError(f"feeds are a dict of values, not {feeds!r:.60}")
        if is_single := isinstance(fetches, Operand):
            structure = LEAF
            request: tuple[object, ...] = (1, fetches, *feeds)
        else:
            leaves, structure = take_apart(fetches, _is_one_fetch)
            request = (len(leaves), *leaves, *feeds)
        try:
            plan = self._plans[request]
        except (KeyError, TypeError):
            plan = None
        if plan is None or plan.revision != self.mirror.revision:
            plan = self._plan([fetches] if is_single else leaves, structure, feeds)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            with contextlib.suppress(TypeError):  # A fetch need not be hashable.
                self._plans[request] = plan
        program, run, checks, places, rows, _ = plan
        arrays = []
        for index, value in enumerate(feeds.values()):
            arrays.append(checks[index].check(value))
        if rows:
            arrays += rows.arrays(arrays)
        results = run(program, arrays, timeout or self.timeout)
        if is_single and results:
            return results[0] if results[0].ndim else results[0][()]
        return structure.pack(_values(places, results, arrays))

    def _plan(
        self, leaves: Sequence[object], structure: Structure, feeds: Iterable[object]
    ) -> _Plan:
        self.native.check_open()
        paths = zip(leaves, structure.paths(), strict=True)
        fetched = [_resolve_fetch(self.graph, leaf, path) for leaf, path in paths]
        fed = [_resolve_feed(self.graph, key) for key in feeds]
        self._check_request(fetched, fed)
        # TensorFlow refuses to fetch a fed tensor, so its value comes from the feeds.
        given = set(fed)
        outputs = [x for x in fetched if isinstance(x, Output) and x not in given]
        outputs = list(dict.fromkeys(outputs))
        targets = [each for each in fetched if isinstance(each, Operation)]
        ops = [*targets, *[output.op for output in outputs]]
        places: dict[object, int] = {x: at for at, x in enumerate([*outputs, *fed])}
        mirror, rows = self.mirror, FedRows(fed)
        with mirror.lock:
            mirror.hand_over([*ops, *[output.op for output in fed]])
            all_fed = fed + rows.tensors
            program = self._prepare(ops, all_fed, outputs, targets)
            run: Run = self.native.run
            if optimizer := self._optimizer:
                run = optimizer.way_to_run(program, all_fed, outputs)
            return _Plan(
                program,
                run,
                [Feed(output, mirror.shape_of(output)) for output in fed],
                list(map(places.get, fetched)),
                rows if rows.tensors else None,
                mirror.revision,
            )

    def _prepare(
        self,
        ops: list[Operation],
        fed: list[Output[Any]],
        outputs: list[Output[Any]],
        targets: list[Operation],
    ) -> Program:
        mirror = self.mirror
        return self.native.prepare(
            ops,
            [(mirror.endpoint(output), output.dtype) for output in fed],
            [(mirror.endpoint(output), output.dtype) for output in outputs],
            list(map(mirror.name, targets)),
        )

    def _check_request(
        self, fetched: list[Output[Any] | Operation], fed: list[Output[Any]]
    ) -> None:
        outputs = [each for each in fetched if isinstance(each, Output)]
        ops = [x.op if isinstance(x, Output) else x for x in (*fetched, *fed)]
        for op in ops:
            if op.env is not self.graph.env:
                raise OpsmithValueError(
                    f"{label_of(op)} belongs to {op.env!r}, not to the session's graph"
                )
        for verb, tensors in ("fetch", outputs), ("feed", fed):
            for output in tensors:
                if kind_of(output.dtype) == "handle":
                    raise OpsmithTypeError(
                        f"{label_of(output.op)}: cannot {verb} {output.name!r}, since a "
                        f"{output.dtype.name} tensor has no NumPy value; use a value "
                        "that is read from it, or run its `.op`"
                    )
        if len(set(fed)) < len(fed):
            twice = next(output for output in fed if fed.count(output) > 1)
            raise OpsmithValueError(f"{twice.name!r} is fed twice")


def _is_one_fetch(fetch: object) -> bool:
    """A dataclass whose `op` is an `Operation` stands for it, as any other object does."""
    if isinstance(fetch, Operand):
        return True
    is_record = hasattr(fetch, "__dataclass_fields__")
    return is_record and isinstance(getattr(fetch, "op", None), Operation)


def _resolve_fetch(graph: OpGraph, fetch: object, path: str) -> Output[Any] | Operation:
    """A tensor to give the value of, or an op to run for its effect."""
    if isinstance(fetch, Operand):
        return output_of(fetch)
    if isinstance(fetch, str):
        op = graph.ops_by_name.get(fetch)
        return op if op is not None and not op.outputs else graph.output(fetch)
    target = getattr(fetch, "op", fetch)
    if isinstance(target, Operation):
        return target
    place = f" in fetches{path}" if path else ""
    raise OpsmithTypeError(
        f"cannot fetch {fetch!r:.60}{place}: expected an operand, an op or a name, or a "
        "tuple, list, dict, NamedTuple or dataclass of them"
    )


def _resolve_feed(graph: OpGraph, key: object) -> Output[Any]:
    if isinstance(key, str):
        return graph.output(key)
    if not isinstance(key, Operand):
        raise OpsmithTypeError(
            f"cannot feed {key!r:.60}: expected an operand or a name"
        )
    if is_lazy(key):
        raise OpsmithTypeError(
            f"cannot feed {key!r}, since each use reads it anew; assign to it instead"
        )
    return output_of(key)


def _values(
    places: list[int | None], results: list[NDArray[Any]], feeds: list[NDArray[Any]]
) -> Iterator[object]:
    """The value of each fetch. No two share memory, with each other or with a feed."""
    arrays, taken = results + feeds, set()
    for place in places:
        if place is None:
            yield None
        elif not arrays[place].ndim:
            yield arrays[place][()]
        elif place in taken or place >= len(results):
            yield arrays[place].copy()
        else:
            taken.add(place)
            yield arrays[place]


def _allows_optimizing(given: ConfigProto) -> bool:
    """Graph options are followed as they are, and no timeout can cut Grappler short."""
    return not (given.HasField("graph_options") or given.operation_timeout_in_ms)


def _full_config(given: ConfigProto, target: str, timeout: float | None) -> ConfigProto:
    config = copy_of(given)
    # Placing only the ops of each run keeps one op with no device from failing them
    # all. Grappler and clusters need the whole graph placed, so they go without.
    if not target and not config.graph_options.HasField("rewrite_options"):
        config.graph_options.place_pruned_graph = True
    # Handing a graph to a cluster waits for every task, and no run's timeout covers it.
    if target and timeout and not config.operation_timeout_in_ms:
        config.operation_timeout_in_ms = milliseconds(timeout)
    # An endless loop would hold the only thread, and Ctrl-C needs another to reach it.
    is_chosen = config.inter_op_parallelism_threads or os.getenv(
        "TF_NUM_INTEROP_THREADS"
    )
    if not target and not is_chosen and _has_one_cpu():
        config.inter_op_parallelism_threads = 2
    return config


def _has_one_cpu() -> bool:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)) == 1
    return os.cpu_count() == 1
