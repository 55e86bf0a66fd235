"""A graph of ops, and its library of functions."""

from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType, ModuleType
from typing import Any, Self

from google.protobuf.message import Message

from opsmith.core import exporting, importing, meta_graphs, services
from opsmith.core.collections import Collections
from opsmith.core.environment import Environment, Mark
from opsmith.core.forms import OpForm
from opsmith.core.locations import op_label, user_location
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry, as_registry
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope
from opsmith.errors import (
    FileError,
    OpsmithError,
    OpsmithLookupError,
    OpsmithTypeError,
    OpsmithValueError,
)
from opsmith.files.reading import StrPath, as_path
from opsmith.protos.messages import FunctionDef, GraphDef, MetaGraphDef, VersionDef
from opsmith.protos.parsing import as_message
from opsmith.protos.writing import write_message
from opsmith.values.shapes import Shape
from opsmith.wording import did_you_mean


class Graph(Environment):
    """Build it from one thread at a time.

    `registry`, a registry folder or a generated package, gives the ops that can be
    found by name and the GraphDef version. With `check_shapes`, a wrong shape raises
    at the call that makes it, which needs TensorFlow.
    """

    _has_references = True

    def __init__(
        self,
        *,
        registry: Registry | ModuleType | StrPath | None = None,
        check_shapes: bool = False,
    ) -> None:
        super().__init__(as_registry(registry))
        self._check_shapes = check_shapes
        self._ops: list[Operation] = []
        self._ops_by_name: dict[str, Operation] = {}
        self._init_ops: list[Operation] = []
        self._functions: dict[str, FunctionDef] = {}
        self._function_schemas: dict[str, OpSchema] = {}
        self._edits: list[tuple[Operation, dict[str, object]]] = []
        self._header = GraphDef(versions=VersionDef(producer=self._producer))
        """All of the GraphDef but its nodes and functions."""
        self._meta_header = b""
        """All of a loaded MetaGraphDef but its graph and collections."""
        self._collections = Collections(self)
        self._variables: dict[Operation, Any] = {}
        """The one object for each variable, by the op that holds it."""
        self._mirror_instance: services.Mirror | None = None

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
        from opsmith.protos.model_files import parse_model, read_model

        graph = cls(registry=registry)
        if isinstance(path, Message):
            meta_graphs.load_meta_graph(graph, meta_graphs.as_meta_graph(path))
            return graph
        if isinstance(path, bytes):
            model, path = parse_model(path, "<bytes>"), "<bytes>"
        else:
            model = read_model(path)
        meta_graph = model.select(tags)
        try:
            meta_graphs.load_meta_graph(graph, meta_graph)
        except OpsmithError as error:
            raise FileError(f"{path}: {error}") from None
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
        message = as_message(graph_def, GraphDef)
        return importing.import_graph_def(self, message, prefix, input_map or {})

    def import_meta_graph_def(
        self,
        meta_graph_def: Message | bytes,
        *,
        prefix: str = "",
        input_map: Mapping[str, Operand[Any]] | None = None,
    ) -> dict[str, Operation]:
        """`import_graph_def`, which also extends the collections, under the new names."""
        message = as_message(meta_graph_def, MetaGraphDef)
        return meta_graphs.import_meta_graph(self, message, prefix, input_map or {})

    def to_meta_graph_def(self, *, strip_default_attrs: bool = False) -> MetaGraphDef:
        """A copy of the graph and its collections as a message."""
        return meta_graphs.to_meta_graph_def(self, strip_default_attrs)

    def to_graph_def(self, *, strip_default_attrs: bool = False) -> GraphDef:
        """A copy as a message. Without default attrs, older releases can often load it."""
        return exporting.to_graph_def(self, strip_default_attrs)

    def save(self, path: StrPath) -> None:
        """Writes the GraphDef: as text if `path` ends in `.pbtxt`, else in binary.

        If it ends in `.meta` or `.meta.pbtxt`, writes the MetaGraphDef.
        """
        is_meta = as_path(path).lower().endswith((".meta", ".meta.pbtxt"))
        write_message(
            path, self.to_meta_graph_def() if is_meta else self.to_graph_def()
        )

    def add_to_collection(self, key: str, value: object) -> None:
        """Appends an op or operand, a string, an int, a float or a message.

        One collection holds one of these kinds, or what `register_proto_function` says.
        """
        self._collections.add(key, value)

    def get_collection(self, key: str) -> list[Any]:
        """A copy of the list. Strings come as bytes, messages packed in an `Any`."""
        return self._collections.get(key)

    @property
    def collection_keys(self) -> Sequence[str]:
        return tuple(self._collections)

    @property
    def operations(self) -> Sequence[Operation]:
        return tuple(self._ops)

    @property
    def init_ops(self) -> Sequence[Operation]:
        return tuple(self._init_ops)

    @property
    def functions(self) -> Mapping[str, FunctionDef]:
        """The library, by name."""
        return MappingProxyType(self._functions)

    def operation(self, name: str) -> Operation:
        if not isinstance(name, str):
            raise OpsmithTypeError(f"an op's name is a str, not {name!r:.60}")
        if name not in self._ops_by_name:
            hint = did_you_mean(name, list(self._ops_by_name)[-5000:])
            raise OpsmithLookupError(f"the graph has no op {name!r:.200}{hint}")
        return self._ops_by_name[name]

    def output(self, name: str) -> Output[Any]:
        """The tensor `op:index`. A bare op name means its first output."""
        if not isinstance(name, str):
            raise OpsmithTypeError(f"a tensor's name is a str, not {name!r:.60}")
        op_name, index = importing.split_tensor_name(name)
        return importing.output_of(self.operation(op_name), index)

    def to_dot(self, *, depth: int | None = None) -> str:
        """A picture in Graphviz's language, with `depth` levels of scopes open.

        By default, as many are open as stay readable.
        """
        return services.drawing().to_dot(self, depth)

    def _repr_svg_(self) -> str | None:
        """How a notebook shows the graph."""
        return services.drawing().notebook_svg(self)

    def validate(self) -> None:
        """Raises if TensorFlow refuses any op or its inputs' shapes."""
        self._mirror().validate()

    @property
    def _versions(self) -> VersionDef:
        return self._header.versions

    def _mirror(self) -> services.Mirror:
        if self._mirror_instance is None:
            self._mirror_instance = services.new_mirror(self)
        return self._mirror_instance

    def _shape_of(self, output: Output[Any]) -> Shape:
        return self._mirror().shape_of(output)

    def _schema(self, op_type: str) -> OpSchema:
        if op_type not in self._functions:
            return self.registry[op_type]
        if op_type not in self._function_schemas:
            self._function_schemas[op_type] = OpSchema(
                self._functions[op_type].signature
            )
        return self._function_schemas[op_type]

    def _runs_functions(self, schema: OpSchema) -> bool:
        return bool(schema.function_attrs) or schema.name in self._functions

    def _add_op(
        self,
        form: OpForm,
        name: str,
        inputs: tuple[Output[Any], ...],
        controls: tuple[Operation, ...],
        device: str,
        tensor_attrs: bytes,
        scope: Scope | None,
    ) -> Operation:
        location = user_location(4)  # this one and the builder's two
        op = Operation(
            self, form, name, inputs, controls, device, tensor_attrs, scope, location
        )
        if self._ops_by_name.setdefault(name, op) is not op:
            label = op_label(location, op.type, name)
            raise OpsmithValueError(f"{label}: the graph has an op of this name")
        op._index = len(self._ops)
        self._ops.append(op)
        if self._check_shapes:
            try:
                self._mirror().check(op)
            except BaseException:
                self._roll_back((op._index, *self._mark()[1:]))
                raise
        return op

    def _add_functions(self, definitions: Iterable[FunctionDef]) -> None:
        for definition in definitions:
            name = definition.signature.name
            present = self._functions.get(name)
            if present is None:
                self._functions[name] = definition
            elif present is not definition and present != definition:
                raise OpsmithValueError(
                    f"the graph has another function named {name!r}"
                )

    def _library(self) -> Iterable[FunctionDef]:
        """All the functions that ops here can reach, callees first."""
        return self._functions.values()

    def _mark_init(self, op: Operation) -> None:
        op.is_init = True
        self._init_ops.append(op)

    def _replace_input(self, op: Operation, index: int, output: Output[Any]) -> None:
        """Closes the cycle of a TensorFlow 1 loop, which no order of building can."""
        if output._env is not self or output.dtype is not op.inputs[index].dtype:
            raise OpsmithValueError(f"{op._label}: {output!r} cannot be input {index}")
        op._replace_input(index, output)
        if self._mirror_instance is not None:
            self._mirror_instance.rewire(op)

    def _edit(self, op: Operation, fields: Mapping[str, object]) -> None:
        """Sets fields of a built op, in a way that a roll-back undoes."""
        self._edits.append((op, {n: getattr(op, n) for n in fields}))
        self._set_fields(op, fields)

    def _set_fields(self, op: Operation, fields: Mapping[str, object]) -> None:
        for name, value in fields.items():
            setattr(op, name, value)
        if self._mirror_instance is not None:
            self._mirror_instance.rewire(op)

    def _mark(self) -> Mark:
        return len(self._ops), len(self._functions), len(self._edits)

    def _roll_back(self, mark: Mark) -> None:
        op_count, function_count, edit_count = mark
        while len(self._edits) > edit_count:
            self._set_fields(*self._edits.pop())
        removed = self._ops[op_count:]
        del self._ops[op_count:]
        for op in removed:
            del self._ops_by_name[op.name]
            self._variables.pop(op, None)
        self._collections.forget_removed_ops()
        self._init_ops[:] = [op for op in self._init_ops if op._index < op_count]
        while len(self._functions) > function_count:
            self._function_schemas.pop(self._functions.popitem()[0], None)
        if removed and self._mirror_instance is not None:
            self._mirror_instance.forget(removed)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {len(self._ops)} ops at {id(self):#x}>"
