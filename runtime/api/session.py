"""`Session`."""

from collections.abc import Mapping, Sequence
from typing import Any, Self, TypeAlias, TypedDict, TypeVar, Unpack, overload

from google.protobuf.message import Message
from numpy.typing import NDArray

from opsmith.api.graph import Graph
from opsmith.core.bindings import NoOutputOp
from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.core.scope import HasOperation
from opsmith.engine.native_session import check_timeout
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithTypeError
from opsmith.files.reading import StrPath
from opsmith.graphs.backend import graph_of
from opsmith.values.dtypes import String
from opsmith.values.structures import Record
from opsmith.wording import expect

K = TypeVar("K")


Fetches: TypeAlias = (
    Operation
    | HasOperation
    | str
    | Record
    | Sequence["Fetches"]
    | Mapping[Any, "Fetches"]
)
Feeds: TypeAlias = Mapping[Any, object]
"""Values by operand or name. A closer type would refuse a dict of mixed items."""

F = TypeVar("F", bound=Fetches)


class _Options(TypedDict, total=False):
    timeout: float | None


class Session:
    """Runs a graph, and holds the values of its variables. Threads may share one.

    `target`, such as `grpc://host:2222`, runs it on a cluster. `config` is a
    `ConfigProto`. `timeout` limits each run, in seconds. With `inline`, ops run one by
    one on the calling thread, which is quickest for small graphs. Init ops run by
    themselves unless `initialize` is false, as it is by default with a `target`. With
    `check_numerics`, a run fails at the first op that gives a NaN or an infinity.
    After five runs of a frozen model, it is optimised, which may change the last bits
    of its results, unless `optimize` is false.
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
        check_numerics: bool = False,
        optimize: bool = True,
    ) -> None:
        expect(graph, Graph, "a session runs a Graph")
        if not isinstance(target, str) or not target.isprintable():
            raise OpsmithTypeError(
                f"a target is like 'grpc://host:2222': {target!r:.60}"
            )
        check_timeout(timeout)
        self._graph = graph
        initializes = not target if initialize is None else initialize
        runner = Runner
        if check_numerics:
            from opsmith.engine.checked_runner import CheckedRunner

            runner, optimize = CheckedRunner, False
        self._runner = runner(
            graph_of(graph), config, target, timeout, inline, initializes, optimize
        )

    @property
    def graph(self) -> Graph:
        return self._graph

    @overload
    def run(
        self,
        fetches: Operand[String] | str,
        feeds: Feeds | None = None,
        **options: Unpack[_Options],
    ) -> Any: ...
    @overload
    def run(
        self,
        fetches: Operand[Any],
        feeds: Feeds | None = None,
        **options: Unpack[_Options],
    ) -> NDArray[Any]: ...

    # A record comes back with arrays in fields that its class declares as operands.
    @overload
    def run(
        self, fetches: Record, feeds: Feeds | None = None, **options: Unpack[_Options]
    ) -> Any: ...
    @overload
    def run(
        self,
        fetches: tuple[Fetches, ...],
        feeds: Feeds | None = None,
        **options: Unpack[_Options],
    ) -> tuple[Any, ...]: ...
    @overload
    def run(
        self,
        fetches: Operation | NoOutputOp,
        feeds: Feeds | None = None,
        **options: Unpack[_Options],
    ) -> None: ...
    @overload
    def run(
        self,
        fetches: Mapping[K, Fetches],
        feeds: Feeds | None = None,
        **options: Unpack[_Options],
    ) -> dict[K, Any]: ...
    @overload
    def run(
        self, fetches: list[F], feeds: Feeds | None = None, **options: Unpack[_Options]
    ) -> list[Any]: ...
    @overload
    def run(
        self, fetches: Fetches, feeds: Feeds | None = None, **options: Unpack[_Options]
    ) -> Any: ...
    def run(
        self,
        fetches: Fetches,
        feeds: Feeds | None = None,
        *,
        timeout: float | None = None,
    ) -> Any:
        """Computes `fetches`, and gives their values in the same structure.

        A fetch is an operand, an op or a name, or a tuple, list, dict, NamedTuple or
        dataclass of them. An operand gives an array, or at rank 0 a NumPy scalar or
        bytes; an op gives None.
        `feeds` replaces tensors with values for this run.
        """
        if timeout is not None:
            check_timeout(timeout)
        return self._runner.run(fetches, feeds, timeout)

    def initialize(self) -> None:
        """Runs the init ops that this session has not run yet."""
        self._runner.initialize()

    def assign(self, values: Mapping[Any, object]) -> None:
        """Sets each variable to its array, and adds no op to the graph.

        The session keeps a copy. If any value does not fit, no variable changes.
        """
        from opsmith.state.assigning import assign

        assign(self._runner, values)

    def save(self, prefix: StrPath) -> str:
        """Writes the variables as a TensorFlow checkpoint, and gives its prefix."""
        from opsmith.state.checkpoints.saving import save

        return save(self._runner, prefix)

    def restore(
        self,
        prefix: StrPath,
        *,
        under: str = "",
        keys: Mapping[Any, str] | None = None,
        partial: bool = False,
    ) -> None:
        """Sets the variables from a TensorFlow checkpoint.

        `under`, the prefix of an import, restores only that import, from its own file.
        `keys` maps variables to the file's keys, for those that are not found without.
        With `partial`, variables that the file lacks are left alone.
        """
        from opsmith.state.checkpoints.restoring import restore

        restore(self._runner, prefix, under, keys, partial)

    def close(self) -> None:
        """Cancels the runs that are under way, and frees the variables."""
        self._runner.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> str:
        raise OpsmithTypeError("a session cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<Session of {self._graph!r}>"


def runner_of(session: Session) -> Runner:
    return session._runner
