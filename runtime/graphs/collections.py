"""Named lists that travel with a graph, as a MetaGraphDef's `CollectionDef`s."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from google.protobuf import any_pb2
from google.protobuf.message import Message

from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.protos import messages
from opsmith.protos.parsing import as_message, without_fields
from opsmith.values import dtypes
from opsmith.values.literals import to_array, to_bytes
from opsmith.wording import expect, labelled

VARIABLE_KEYS: tuple[str, ...] = (
    "variables",
    "trainable_variables",
    "local_variables",
    "model_variables",
    "moving_average_variables",
    "metric_variables",
    "global_step",
)
"""The keys under which TensorFlow stores `VariableDef`s."""

_CONTENTS = {
    "node_list": "ops and operands",
    "bytes_list": "strings",
    "int64_list": "integers",
    "float_list": "floats",
    "any_list": "messages",
}


class ProtoFunctions(NamedTuple):
    """How a collection stores its objects as messages."""

    proto_type: type[Message]
    to_proto: Callable[[Any], Message]
    from_proto: Callable[[Any, Any, str], object]


class VariableStore(NamedTuple):
    functions: ProtoFunctions
    unlisted: Callable[[OpGraph], list[Any]]
    """Finds the variables of a TensorFlow 2 model, which lists none in collections."""


_registered: dict[str, ProtoFunctions] = {}


def register(key: str, functions: ProtoFunctions) -> None:
    _check_key(key)
    proto_type, to_proto, from_proto = functions
    if not (isinstance(proto_type, type) and issubclass(proto_type, Message)):
        raise OpsmithTypeError(f"expected a message class, not {proto_type!r:.60}")
    if not (callable(to_proto) and callable(from_proto)):
        raise OpsmithTypeError("to_proto and from_proto must be functions")
    if key in VARIABLE_KEYS:
        raise OpsmithValueError(f"the collection {key!r} holds variables")
    _registered[key] = functions


def _check_key(key: str) -> None:
    expect(key, str, "a collection's key is a str")
    to_bytes(key)


@dataclasses.dataclass(slots=True)
class _Entry:
    stored: Any
    """What the CollectionDef holds. For a message, that is an `Any`."""
    value: object = None
    """The op, operand or registered object, once it has been asked for."""
    prefix: str = ""


@dataclasses.dataclass(slots=True)
class _Collection:
    kind: str | None
    entries: list[_Entry] = dataclasses.field(default_factory=list)
    unknown_fields: bytes = b""


class Collections:
    """A graph's collections. What a file held stays as it was until it is asked for."""

    def __init__(self, graph: OpGraph) -> None:
        self._graph = graph
        self._by_key: dict[str, _Collection] = {}
        self._imported_bytes: set[tuple[str, bytes]] = set()
        self.imported_headers: list[tuple[str, messages.MetaGraphDef]] = []
        """Each import's prefix, and the saver and objects that list its variables."""
        self.applied: dict[str, Any] = {}
        """For each model whose signatures were applied here, the copy of its state."""
        self._retagged: dict[Operation, Any] = {}
        """The variables whose `trainable` has been set since the lists were made."""

    def __iter__(self) -> Iterator[str]:
        self._follow_flags()
        return iter(self._by_key)

    def add(self, key: str, value: object) -> None:
        _check_key(key)
        self._follow_flags()
        with labelled(f"collection {key!r}"):
            kind, entry = self._entry_for(key, value)
            self._check_kind(key, kind)
        self._extend(key, kind, [entry])

    def get(self, key: str) -> list[Any]:
        _check_key(key)
        self._follow_flags()
        collection = self._by_key.get(key) or _Collection(None)
        with labelled(f"collection {key!r:.200}"):
            values = [self._value_of(key, collection, x) for x in collection.entries]
            return [*self._implied(key, values), *values]

    def stored(self, key: str, kind: str) -> list[Any]:
        """The entries as a file holds them, if they are of that kind."""
        self._follow_flags()
        collection = self._by_key.get(key)
        if collection is None or collection.kind != kind:
            return []
        return [entry.stored for entry in collection.entries]

    def retag(self, variable: Any) -> None:
        """Notes that a variable's `trainable` has been set."""
        self._retagged[variable.op] = variable

    def holds(self, key: str, stored: bytes) -> bool:
        """Whether a file gave the collection this entry."""
        return (key, stored) in self._imported_bytes

    def check_merge(self, definitions: Mapping[str, "messages.CollectionDef"]) -> None:
        for key, definition in definitions.items():
            with labelled(f"collection {key!r:.200}"):
                self._check_kind(key, definition.WhichOneof("kind"))

    def merge(
        self, definitions: Mapping[str, "messages.CollectionDef"], prefix: str
    ) -> None:
        for key in sorted(definitions):
            kind = definitions[key].WhichOneof("kind")
            values = getattr(definitions[key], kind).value if kind else ()
            if kind == "any_list":
                values = [_packed(value) for value in values]
            elif kind == "bytes_list":
                self._imported_bytes.update((key, value) for value in values)
            self._extend(key, kind, [_Entry(x, None, prefix) for x in values])
            rest = without_fields(definitions[key], "kind")
            self._by_key[key].unknown_fields += rest.SerializeToString()

    def write(self, meta_graph: "messages.MetaGraphDef") -> None:
        self._follow_flags()
        for key, collection in self._by_key.items():
            definition = meta_graph.collection_def[key]
            definition.MergeFromString(collection.unknown_fields)
            if collection.kind is None:
                continue
            target = getattr(definition, collection.kind)
            target.SetInParent()
            for entry in collection.entries:
                if collection.kind == "any_list":
                    target.value.add().ParseFromString(entry.stored.SerializeToString())
                else:
                    target.value.append(self._stored_now(key, collection, entry))

    def forget_removed_ops(self) -> None:
        """Drops the entries whose ops have been rolled back."""
        present = self._graph.ops_by_name
        for collection in self._by_key.values():
            entries = collection.entries
            while entries and (op := _op_of(entries[-1].value)) is not None:
                if op.name in present:
                    break
                entries.pop()

    def _follow_flags(self) -> None:
        """Brings the lists up to date in one pass, however many flags have been set."""
        if not self._retagged:
            return
        changed, self._retagged = self._retagged, {}
        changed = {op: x for op, x in changed.items() if self._graph.holds(op)}
        # Implied variables are listed too, so that a saved graph keeps their flags.
        lists = {key: self.get(key) for key in VARIABLE_KEYS}
        trainable = {_op_of(x): x for x in lists["trainable_variables"]} | changed
        lists["trainable_variables"] = [
            x for op, x in trainable.items() if op not in changed or x.trainable
        ]
        for key, values in lists.items():
            held = self._by_key.get(key)
            if held and held.kind == "node_list":  # The oldest files list only tensors.
                held.entries = [_Entry(x.name, x) for x in values]
            elif held or values:
                entries = [self._entry_for(key, x)[1] for x in values]
                self._extend(key, "bytes_list", [])
                self._by_key[key].entries = entries

    def _implied(self, key: str, values: list[object]) -> list[Any]:
        """The variables that a TensorFlow 2 file lists elsewhere."""
        has_files = self._graph.meta_header or self.imported_headers
        if not has_files or key not in VARIABLE_KEYS[:2]:
            return []
        if key != "variables" and (everything := self._by_key.get("variables")):
            # A VariableDef is newer than a saved object, so its flag is read first.
            for entry in everything.entries:
                self._value_of("variables", everything, entry)
        listed = set(map(_op_of, values))
        return [
            variable
            for variable in self._graph.layers.variable_store().unlisted(self._graph)
            if variable.op not in listed and (variable.trainable or key == "variables")
        ]

    def _functions_for(self, key: str) -> ProtoFunctions | None:
        if key in VARIABLE_KEYS:
            return self._graph.layers.variable_store().functions
        return _registered.get(key)

    def _extend(self, key: str, kind: str | None, entries: list[_Entry]) -> None:
        collection = self._by_key.setdefault(key, _Collection(kind))
        if kind and not collection.entries:
            collection.kind = kind
        collection.entries += entries

    def _check_kind(self, key: str, kind: str | None) -> None:
        held = self._by_key.get(key)
        if held and held.entries and held.kind and kind and held.kind != kind:
            raise OpsmithTypeError(
                f"it holds {_CONTENTS[held.kind]}, so it cannot take {_CONTENTS[kind]}"
            )

    def _entry_for(self, key: str, value: object) -> tuple[str, _Entry]:
        op = _op_of(value)
        if op is not None and op.env is not self._graph.env:
            raise OpsmithValueError(f"{op.name!r} is in another graph")
        if functions := self._functions_for(key):
            return "bytes_list", _Entry(_serialized(functions, value), value)
        if isinstance(value, Operand):
            return "node_list", _Entry(value.name, value)
        if op is not None:
            return "node_list", _Entry(op.name, value)
        if isinstance(value, str | bytes):
            return "bytes_list", _Entry(to_bytes(value))
        if isinstance(value, int | np.integer):
            return "int64_list", _Entry(to_array(int(value), dtypes.Int64).item())
        if isinstance(value, float | np.floating):
            return "float_list", _Entry(to_array(value, dtypes.Float32).item())
        if isinstance(value, Message):
            return "any_list", _Entry(_packed(value))
        raise OpsmithTypeError(
            f"cannot store a {type(value).__name__}: it takes ops, operands, strings, "
            "numbers and messages; for other objects call register_proto_function"
        )

    def _value_of(self, key: str, collection: _Collection, entry: _Entry) -> object:
        if entry.value is not None:
            return entry.value
        graph, stored = self._graph, entry.stored
        if collection.kind == "node_list":
            return graph.output(stored) if ":" in stored else graph.operation(stored)
        if collection.kind == "bytes_list" and (functions := self._functions_for(key)):
            message = as_message(stored, functions.proto_type)
            entry.value = functions.from_proto(message, graph.env, entry.prefix)
            return entry.value
        return _packed(stored) if collection.kind == "any_list" else stored

    def _stored_now(self, key: str, collection: _Collection, entry: _Entry) -> Any:
        """The entry's bytes, made anew if its object may have changed or been imported."""
        if collection.kind != "bytes_list" or key in VARIABLE_KEYS:
            return entry.stored
        functions = self._functions_for(key)
        if functions is None or (entry.value is None and not entry.prefix):
            return entry.stored
        return _serialized(functions, self._value_of(key, collection, entry))


def _op_of(value: object) -> Operation | None:
    op = getattr(value, "op", value)
    return op if isinstance(op, Operation) else None


def _serialized(functions: ProtoFunctions, value: object) -> bytes:
    message = as_message(functions.to_proto(value), functions.proto_type)
    return message.SerializeToString(deterministic=True)


def _packed(message: Message) -> any_pb2.Any:
    packed = any_pb2.Any()
    if message.DESCRIPTOR.full_name == packed.DESCRIPTOR.full_name:
        packed.ParseFromString(message.SerializeToString())
    else:
        packed.Pack(message, deterministic=True)
    return packed
