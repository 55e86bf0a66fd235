"""The whole contract of an environment, and the way from a public one to its backend."""

import contextlib
from collections.abc import Callable, Hashable, Iterator, Mapping
from operator import attrgetter
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Protocol

from opsmith.core.builder import Draft
from opsmith.core.environment import BuildTarget, Environment
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithValueError
from opsmith.graphs.library import Library
from opsmith.protos.name_table import NameTable

if TYPE_CHECKING:
    from opsmith.graphs.collections import VariableStore
    from opsmith.graphs.graph import Mirror, OpGraph


class HigherLayers(Hashable, Protocol):
    """What a backend needs from the layers above it. `api/graph.py` hands it down."""

    def public_graph(self, graph: "OpGraph") -> Environment:
        """A `Graph` around a graph that a lower layer made."""

    def new_mirror(self, graph: "OpGraph") -> "Mirror": ...

    def complete(self, draft: Draft) -> None: ...

    def index(self, x: Operand[Any], key: object) -> Output[Any]: ...

    def variable_store(self) -> "VariableStore": ...

    def stock_package(self) -> str: ...


class Backend(BuildTarget):
    """Stands behind an `Environment`. Ask it what it can do, and never for its class.

    A new kind needs only `add_op`. One that has no `graph` and is not eager still
    takes functions, branches and loops, as the ops that call them.
    """

    graph: "OpGraph | None" = None
    """The graph that keeps its ops, if one does."""
    outer: "Backend | None" = None
    """The environment whose operands it captures."""
    is_function = False
    """Whether its ops become the body of a function."""
    attr_kinds: Mapping[str, str] = MappingProxyType({})
    """For a function's body, the attrs that placeholders in it may stand for."""
    checks_shapes = False

    def __init__(
        self,
        registry: Registry,
        layers: HigherLayers,
        names: NameTable,
        library: Library,
    ) -> None:
        super().__init__(registry, names)
        self.layers = layers
        self.library = library
        self.captured: dict[Output[Any], Output[Any]] = {}
        """The outer tensor that each result of `capture` stands for."""

    def enclosing(self) -> "Iterator[Backend]":
        """This backend, and then each one around it."""
        backend: Backend | None = self
        while backend is not None:
            yield backend
            backend = backend.outer

    def schema(self, op_type: str) -> OpSchema:
        has_functions = self.library or self.is_function
        if has_functions and (definition := self.library.find(op_type)):
            self.library.add(definition)
            return definition.schema
        return self.registry[op_type]

    def runs_functions(self, schema: OpSchema) -> bool:
        return bool(schema.function_attrs) or schema.name in self.library

    def complete(self, draft: Draft) -> None:
        self.layers.complete(draft)

    def index(self, x: Operand[Any], key: object) -> Output[Any]:
        return self.layers.index(x, key)

    def stock_package(self) -> str:
        return self.layers.stock_package()

    def captured_by(self, op: Operation) -> Output[Any] | None:
        """The outer tensor that `op` stands for. Raises for a function's argument."""
        return None

    def is_recording(self) -> bool:
        """Whether a tape is watching the ops that run here."""
        return False


backend_of: Callable[[Environment], Backend] = attrgetter("_target")


def graph_of(env: Environment) -> "OpGraph":
    if (graph := backend_of(env).graph) is None:
        raise OpsmithValueError(f"this needs a Graph, not {env!r}")
    return graph


def transaction(scope: Scope) -> contextlib.AbstractContextManager[None]:
    """Adds nothing to the scope's environment if the block raises."""
    return backend_of(scope.env).transaction()
