"""What the core needs from higher layers. Each is imported only when first needed."""

import importlib
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Protocol, cast

from opsmith.files.reading import StrPath

if TYPE_CHECKING:
    from opsmith.core.builder import OperationBuilder
    from opsmith.core.graph import Graph
    from opsmith.core.operands import Output
    from opsmith.core.operation import Operation
    from opsmith.values.shapes import Shape


class Mirror(Protocol):
    """TensorFlow's copy of a graph, which infers its shapes."""

    def shape_of(self, output: "Output[Any]") -> "Shape": ...

    def check(self, op: "Operation") -> None:
        """Raises if shape inference refuses this op."""

    def validate(self) -> None:
        """Raises if shape inference refuses any op."""

    def forget(self, ops: Sequence["Operation"]) -> None:
        """The newest ops have left the graph. Their names are never used again."""

    def rewire(self, op: "Operation") -> None:
        """The op's inputs or attrs have changed."""


class Completion(Protocol):
    def complete(self, builder: "OperationBuilder") -> None:
        """Traces callables in function attrs, passes captures, infers dataset attrs."""


class Checkpoints(Protocol):
    """Takes a `Session`, which the core cannot name."""

    def save(self, session: Any, prefix: StrPath) -> str: ...

    def restore(self, session: Any, prefix: StrPath) -> None: ...


class Drawing(Protocol):
    def to_dot(self, graph: "Graph", depth: int | None) -> str: ...

    def notebook_svg(self, graph: "Graph") -> str | None: ...


def new_mirror(graph: "Graph") -> Mirror:
    return cast(
        Mirror, importlib.import_module("opsmith.engine.mirror").GraphMirror(graph)
    )


def completion() -> Completion:
    return cast(Completion, importlib.import_module("opsmith.functions.function_attrs"))


def checkpoints() -> Checkpoints:
    return cast(Checkpoints, importlib.import_module("opsmith.state.checkpoints"))


def register_variables() -> None:
    """Teaches collections to store variables."""
    importlib.import_module("opsmith.state.variable_defs")


def variables_among_objects(graph: "Graph") -> list[Any]:
    """Those of a loaded TensorFlow 2 model."""
    objects = importlib.import_module("opsmith.state.object_graph")
    return list(objects.variables_among_objects(graph))


def drawing() -> Drawing:
    return cast(Drawing, importlib.import_module("opsmith.viewing.drawing"))
