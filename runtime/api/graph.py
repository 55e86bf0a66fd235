"""`Graph`, and the higher layers that it hands to the lower ones."""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import TYPE_CHECKING, Any, Self, SupportsIndex, TypeVar

from google.protobuf.message import Message

from opsmith.core.builder import Draft
from opsmith.core.environment import Environment
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, location_of
from opsmith.core.registry import Registry, as_registry
from opsmith.errors import OpsmithTypeError
from opsmith.files.reading import StrPath, as_path
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import Mirror, OpGraph
from opsmith.protos.messages import FunctionDef, GraphDef, MetaGraphDef
from opsmith.protos.parsing import M, as_message

if TYPE_CHECKING:
    from opsmith.graphs.collections import VariableStore

T = TypeVar("T")


class Graph(Environment):
    """Build it from one thread at a time.

    `registry`, a registry folder or a generated package, gives the ops that can be
    found by name and the GraphDef version. With `check_shapes`, a wrong shape raises
    at the call that makes it, which needs TensorFlow.
    """

    def __init__(
        self,
        *,
        registry: Registry | ModuleType | StrPath | None = None,
        check_shapes: bool = False,
    ) -> None:
        graph = OpGraph(as_registry(registry), LAYERS, env=self)
        graph.checks_shapes = check_shapes
        super().__init__(graph)

    @classmethod
    def load(
        cls,
        path: StrPath | Message | bytes,
        *,
        tags: Iterable[str] | None = None,
        registry: Registry | ModuleType | StrPath | None = None,
    ) -> Self:
        """Reads a GraphDef or a MetaGraphDef: a file, a message or its bytes.

        The graph keeps the file's versions, and all else that it holds. `tags` picks
        one of a SavedModel's graphs.
        """
        from opsmith.graphs.meta_graphs import load_model

        graph = cls(registry=registry)
        load_model(graph_of(graph), path, tags)
        return graph

    def import_graph_def(
        self,
        graph_def: Message | bytes,
        *,
        prefix: str = "",
        input_map: Mapping[str, Operand[Any]] | None = None,
    ) -> dict[str, Operation]:
        """Adds a GraphDef's nodes, and gives them by the names that they had there.

        They go under the sub-scope `prefix`; with none, a name that an op has is an
        error. `input_map` replaces the GraphDef's tensors, by name, with operands.
        """
        from opsmith.graphs.importing import import_graph_def

        message = as_message(graph_def, GraphDef)
        return import_graph_def(graph_of(self), message, prefix, input_map or {})

    def import_meta_graph_def(
        self,
        meta_graph_def: Message | bytes,
        *,
        prefix: str = "",
        input_map: Mapping[str, Operand[Any]] | None = None,
    ) -> dict[str, Operation]:
        """`import_graph_def`, which also extends the collections, under the new names."""
        from opsmith.graphs.meta_graphs import import_meta_graph

        message = as_message(meta_graph_def, MetaGraphDef)
        return import_meta_graph(graph_of(self), message, prefix, input_map or {})

    def to_meta_graph_def(self, *, strip_default_attrs: bool = False) -> MetaGraphDef:
        """A copy of the graph and its collections as a message."""
        from opsmith.graphs.meta_graphs import to_meta_graph_def

        return to_meta_graph_def(graph_of(self), strip_default_attrs)

    def to_graph_def(self, *, strip_default_attrs: bool = False) -> GraphDef:
        """A copy as a message. Without default attrs, older releases can often load it."""
        from opsmith.graphs.exporting import to_graph_def

        return to_graph_def(graph_of(self), strip_default_attrs)

    def save(self, path: StrPath) -> None:
        """Writes the GraphDef: as text if `path` ends in `.pbtxt`, else in binary.

        If it ends in `.meta` or `.meta.pbtxt`, writes the MetaGraphDef.
        """
        from opsmith.protos.model_files import write_message

        is_meta = as_path(path).lower().endswith((".meta", ".meta.pbtxt"))
        write_message(
            path, self.to_meta_graph_def() if is_meta else self.to_graph_def()
        )

    def add_to_collection(self, key: str, value: object) -> None:
        """Appends an op or operand, a string, an int, a float or a message.

        One collection holds one of these kinds, or what `register_proto_function` says.
        """
        graph_of(self).collections.add(key, value)

    def get_collection(self, key: str) -> list[Any]:
        """A copy of the list. Strings come as bytes, messages packed in an `Any`."""
        return graph_of(self).collections.get(key)

    @property
    def collection_keys(self) -> Sequence[str]:
        return tuple(graph_of(self).collections)

    @property
    def operations(self) -> Sequence[Operation]:
        return tuple(graph_of(self).ops)

    @property
    def init_ops(self) -> Sequence[Operation]:
        return tuple(graph_of(self).init_ops)

    @property
    def functions(self) -> Mapping[str, FunctionDef]:
        """The library, by name."""
        return MappingProxyType(graph_of(self).library)

    def operation(self, name: str) -> Operation:
        return graph_of(self).operation(name)

    def output(self, name: str) -> Output[Any]:
        """The tensor `op:index`. A bare op name means its first output."""
        return graph_of(self).output(name)

    def to_dot(self, *, depth: int | None = None) -> str:
        """A picture in Graphviz's language, with `depth` levels of scopes open.

        By default, as many are open as stay readable.
        """
        from opsmith.viewing.drawing import picture_of

        return picture_of(graph_of(self), depth).to_dot()

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the graph."""
        from opsmith.viewing.drawing import notebook_svg

        return notebook_svg(graph_of(self))

    def validate(self) -> None:
        """Raises if TensorFlow refuses any op or its inputs' shapes."""
        graph_of(self).mirror.hand_over(self.operations)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        # A built op refers to the code that made it, which pickle cannot store.
        if any(map(location_of, graph_of(self).ops)):
            raise OpsmithTypeError(
                "a Graph that has built ops cannot be pickled; pickle the bytes of "
                "graph.to_meta_graph_def().SerializeToString(), give them to Graph.load, "
                "and find tensors by name"
            )
        return super().__reduce_ex__(protocol)

    # `copy` would otherwise go through `__reduce_ex__`, and be refused too.
    def __copy__(self) -> Self:
        return self  # A shallow copy would share every op, so it is the same graph.

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(vars(self), memo))
        return twin


def register_proto_function(
    key: str,
    proto_type: type[M],
    to_proto: Callable[[T], M],
    from_proto: Callable[[M, Graph, str], T],
) -> None:
    """Stores the objects of the collection `key` as messages, in every graph.

    `from_proto(message, graph, prefix)` makes an object again. `prefix` is "", or the
    sub-scope of an import with its slash: put it before each op's name.
    """
    from opsmith.graphs.collections import ProtoFunctions, register

    register(key, ProtoFunctions(proto_type, to_proto, from_proto))


class _HigherLayers:
    """Imports each layer on first use, so that a program loads only what it needs."""

    def public_graph(self, graph: OpGraph) -> Graph:
        public = object.__new__(Graph)
        Environment.__init__(public, graph)
        return public

    def new_mirror(self, graph: OpGraph) -> Mirror:
        from opsmith.engine.mirror import GraphMirror

        return GraphMirror(graph)

    def complete(self, draft: Draft) -> None:
        from opsmith.functions.function_attrs import complete

        complete(draft)

    def index(self, x: Operand[Any], key: object) -> Output[Any]:
        if (sliced := _fixed_slicer()(x, key)) is not None:
            return sliced
        from opsmith.arrays.indexing import index

        return index(x, key)

    def variable_store(self) -> "VariableStore":
        from opsmith.state.object_graph import VARIABLE_STORE

        return VARIABLE_STORE

    @functools.cache  # noqa: B019 (there is only one object)
    def stock_package(self) -> str:
        from opsmith import ops

        return ops.__name__


@functools.cache  # An import statement at each slice would slow it.
def _fixed_slicer() -> Callable[[Operand[Any], object], Output[Any] | None]:
    from opsmith.slicing import fixed_slice

    return fixed_slice


LAYERS = _HigherLayers()
