"""Runs a graph on TensorFlow."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias, TypeVar, cast, overload

from google.protobuf.message import Message
from numpy.typing import NDArray

from opsmith.core import services
from opsmith.core.bindings import NoOutputOp
from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import HasOperation
from opsmith.engine.fetches import leaves_of, map_fetches, resolve_feed, resolve_fetch
from opsmith.engine.initializer import Initializer
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_session import (
    NativeSession,
    Program,
    check_timeout,
    milliseconds,
)
from opsmith.engine.run_calls import Feed
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.files.reading import StrPath
from opsmith.protos.messages import ConfigProto
from opsmith.protos.parsing import as_message
from opsmith.values.dtypes import String

__all__ = ["Session"]

K = TypeVar("K")


Fetches: TypeAlias = (
    Operation | HasOperation | str | Sequence["Fetches"] | Mapping[Any, "Fetches"]
)
Feeds: TypeAlias = Mapping[Any, object]
"""Values by operand or name. Checkers type a dict of mixed items no closer."""

F = TypeVar("F", bound=Fetches)

_MOST_PLANS = 4096


class _Plan(NamedTuple):
    program: Program
    feeds: list[Feed]
    places: list[int | None]
    """Where each fetch's value is among the results, then the feeds. An op has none."""
    revision: int


class Session:
    """Runs a graph, and holds the values of its variables. Threads may share one.

    `target`, such as `grpc://host:2222`, runs it on a cluster. `config` is a
    `ConfigProto`. `timeout` limits each run, in seconds. With `inline`, ops run one by
    one on the calling thread, which is quickest for small graphs. Init ops run by
    themselves unless `initialize` is false, as it is by default with a `target`.
    """

    def __init__(
        self,
        graph: Graph,
        *,
        target: str = "",
        config: Message | bytes | None = None,
        timeout: float | None = None,
        inline: bool = False,
        initialize: bool | None = None,
    ) -> None:
        if not isinstance(graph, Graph):
            raise OpsmithTypeError(f"a session runs a Graph, not {graph!r:.60}")
        if not isinstance(target, str) or not target.isprintable():
            raise OpsmithTypeError(
                f"a target is like 'grpc://host:2222': {target!r:.60}"
            )
        check_timeout(timeout)
        self._graph = graph
        self._timeout = timeout
        self._initializes = not target if initialize is None else initialize
        self._mirror = cast(GraphMirror, graph._mirror())
        self._native = NativeSession(
            self._mirror, _full_config(config, target, timeout), target, inline
        )
        self._initializer = Initializer(self._native)
        self._plans: dict[tuple[object, ...], _Plan] = {}

    @property
    def graph(self) -> Graph:
        return self._graph

    @overload
    def run(
        self,
        fetches: Operand[String] | str,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> Any: ...
    @overload
    def run(
        self,
        fetches: Operand[Any],
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> NDArray[Any]: ...
    @overload
    def run(
        self,
        fetches: tuple[Fetches, ...],
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> tuple[Any, ...]: ...
    @overload
    def run(
        self,
        fetches: Operation | NoOutputOp,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> None: ...
    @overload
    def run(
        self,
        fetches: Mapping[K, Fetches],
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> dict[K, Any]: ...
    @overload
    def run(
        self,
        fetches: list[F],
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> list[Any]: ...
    @overload
    def run(
        self,
        fetches: Fetches,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> Any: ...
    def run(
        self,
        fetches: Fetches,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """Computes `fetches`, and gives their values in the same structure.

        A fetch is an operand, an op or a name, or a list, tuple or dict of them. An
        operand gives an array, or at rank 0 a NumPy scalar or bytes; an op gives None.
        `feeds` replaces tensors with values for this run.
        """
        if timeout is not None:
            check_timeout(timeout)
        init_ops = self._graph._init_ops
        if (
            init_ops
            and self._initializes
            and init_ops[-1] is not self._initializer.newest
        ):
            self._native.check_open()
            self._initializer.run_pending(timeout or self._timeout)
        return self._run(fetches, feeds, timeout)

    def initialize(self) -> None:
        """Runs the init ops that this session has not run yet."""
        self._native.check_open()
        self._initializer.run_pending(self._timeout)

    def save(self, prefix: StrPath) -> str:
        """Writes the variables as a TensorFlow checkpoint, and gives its prefix."""
        return services.checkpoints().save(self, prefix)

    def restore(self, prefix: StrPath) -> None:
        """Sets the variables from a TensorFlow checkpoint."""
        services.checkpoints().restore(self, prefix)

    def close(self) -> None:
        """Cancels the runs that are under way, and frees the variables."""
        self._native.close()
        self._plans.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise OpsmithTypeError("a session cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<Session of {self._graph!r}>"

    def _pending_init_ops(self) -> list[Operation]:
        return self._initializer.pending()

    def _mark_initialized(self, ops: Iterable[Operation]) -> None:
        """Counts these init ops as run, so that they never will be."""
        self._initializer.mark_done(ops)

    def _run(
        self, fetches: Fetches, feeds: Feeds | None = None, timeout: float | None = None
    ) -> Any:
        """`run`, but it leaves pending init ops alone."""
        if feeds is None:
            feeds = {}
        elif type(feeds) is not dict and not isinstance(feeds, Mapping):
            raise OpsmithTypeError(f"feeds are a dict of values, not {feeds!r:.60}")
        if is_single := isinstance(fetches, Operand):
            request: tuple[object, ...] = (1, fetches, *feeds)
        else:
            leaves = leaves_of(fetches)
            request = (len(leaves), *leaves, *feeds)
        try:
            plan = self._plans[request]
        except (KeyError, TypeError):
            plan = None
        if plan is None or plan.revision != self._mirror.revision:
            plan = self._plan(leaves_of(fetches), feeds)
            if len(self._plans) >= _MOST_PLANS:
                self._plans.clear()
            self._plans[request] = plan
        program, checks, places, _ = plan
        arrays = []
        for index, value in enumerate(feeds.values()):
            arrays.append(checks[index].check(value))
        results = self._native.run(program, arrays, timeout or self._timeout)
        if is_single and results:
            return results[0] if results[0].ndim else results[0][()]
        values = _values(places, results, arrays)
        return map_fetches(lambda _: next(values), fetches)

    def _plan(self, leaves: Sequence[object], feeds: Iterable[object]) -> _Plan:
        self._native.check_open()
        fetched = [resolve_fetch(self._graph, leaf) for leaf in leaves]
        fed = [resolve_feed(self._graph, key) for key in feeds]
        self._check_request(fetched, fed)
        # TensorFlow refuses to fetch what is fed.
        given = set(fed)
        outputs = [x for x in fetched if isinstance(x, Output) and x not in given]
        outputs = list(dict.fromkeys(outputs))
        targets = [each for each in fetched if isinstance(each, Operation)]
        ops = [*targets, *[output.op for output in outputs]]
        places: dict[object, int] = {x: at for at, x in enumerate([*outputs, *fed])}
        mirror = self._mirror
        with mirror.lock:
            mirror.hand_over([*ops, *[output.op for output in fed]])
            program = self._native.prepare(
                ops,
                [(mirror.endpoint(output), output.dtype) for output in fed],
                [(mirror.endpoint(output), output.dtype) for output in outputs],
                list(map(mirror.name, targets)),
            )
            return _Plan(
                program,
                [Feed(output, mirror.shape_of(output)) for output in fed],
                list(map(places.get, fetched)),
                mirror.revision,
            )

    def _check_request(
        self, fetched: list[Output[Any] | Operation], fed: list[Output[Any]]
    ) -> None:
        outputs = [each for each in fetched if isinstance(each, Output)]
        ops = [x.op if isinstance(x, Output) else x for x in (*fetched, *fed)]
        for op in ops:
            if op.env is not self._graph:
                raise OpsmithValueError(
                    f"{op._label} belongs to {op.env!r}, not to the session's graph"
                )
        for verb, tensors in ("fetch", outputs), ("feed", fed):
            for output in tensors:
                if output.dtype._kind == "handle":
                    raise OpsmithTypeError(
                        f"{output.op._label}: cannot {verb} {output.name!r}, since a "
                        f"{output.dtype.name} tensor has no NumPy value; use a value "
                        "that is read from it, or run its `.op`"
                    )
        if len(set(fed)) < len(fed):
            twice = next(output for output in fed if fed.count(output) > 1)
            raise OpsmithValueError(f"{twice.name!r} is fed twice")


def _values(
    places: list[int | None], results: list[NDArray[Any]], feeds: list[NDArray[Any]]
) -> Iterator[object]:
    """No two share memory, with each other or with a feed."""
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


def _full_config(
    given: Message | bytes | None, target: str, timeout: float | None
) -> ConfigProto:
    config = ConfigProto()
    config.CopyFrom(as_message(b"" if given is None else given, ConfigProto))
    # Otherwise one op that cannot be placed fails every run. Grappler needs the whole
    # graph placed, though, and a cluster cannot do without.
    if not target and not config.graph_options.HasField("rewrite_options"):
        config.graph_options.place_pruned_graph = True
    # Handing a graph to a cluster waits for every task, and is not part of any run.
    if target and timeout and not config.operation_timeout_in_ms:
        config.operation_timeout_in_ms = milliseconds(timeout)
    return config
