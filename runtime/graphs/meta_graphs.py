"""A graph with its collections, as a MetaGraphDef."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

from google.protobuf.message import Message

from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.errors import FileError, OpsmithError
from opsmith.files.reading import StrPath
from opsmith.graphs import exporting, importing
from opsmith.graphs.collections import VARIABLE_KEYS
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.saved_gradients import note_wirings
from opsmith.protos import messages
from opsmith.protos.messages import AssetFileDef, CollectionDef, GraphDef, MetaGraphDef
from opsmith.protos.model_files import parse_model, read_model
from opsmith.protos.parsing import as_message, copy_of, without_large_fields
from opsmith.protos.tensor_names import with_prefix
from opsmith.wording import labelled

ASSETS_KEY = "saved_model_assets"

# TensorFlow's own collections of messages. Every string in these is a node's name.
_MESSAGES_OF_NAMES = dict.fromkeys(VARIABLE_KEYS, "VariableDef") | {
    "cond_context": "CondContextDef",
    "while_context": "WhileContextDef",
    "queue_runners": "QueueRunnerDef",
    "savers": "SaverDef",
}


def load_model(
    graph: OpGraph, source: StrPath | Message | bytes, tags: Iterable[str] | None
) -> None:
    """Fills an empty graph from a file, a message or its bytes."""
    if isinstance(source, Message):
        if source.DESCRIPTOR.full_name == GraphDef.DESCRIPTOR.full_name:
            source = MetaGraphDef(graph_def=as_message(source, GraphDef))
        return load_meta_graph(graph, as_message(source, MetaGraphDef))
    if isinstance(source, bytes):
        model, source = parse_model(source, "<bytes>"), "<bytes>"
    else:
        model = read_model(source)
    meta_graph = model.select(tags)
    try:
        load_meta_graph(graph, meta_graph)
    except OpsmithError as error:
        raise FileError(f"{source}: {error}") from None


def file_header(graph: OpGraph) -> MetaGraphDef:
    """The saver, signatures and assets of the file that the graph was loaded from."""
    return MetaGraphDef.FromString(graph.meta_header)


def file_headers(graph: OpGraph) -> list[tuple[str, MetaGraphDef]]:
    """That header, and those of the graph's imports, each with the prefix of its ops."""
    own = [("", file_header(graph))] if graph.meta_header else []
    return own + graph.collections.imported_headers


def to_meta_graph_def(graph: OpGraph, strip_default_attrs: bool) -> MetaGraphDef:
    meta_graph = file_header(graph)
    meta_graph.graph_def.CopyFrom(exporting.to_graph_def(graph, strip_default_attrs))
    graph.collections.write(meta_graph)
    if strip_default_attrs:
        meta_graph.meta_info_def.stripped_default_attrs = True
    return meta_graph


def load_meta_graph(graph: OpGraph, meta_graph: MetaGraphDef) -> None:
    """Makes an empty graph the same as `meta_graph`."""
    header = without_large_fields(meta_graph, "graph_def", "collection_def")
    graph.meta_header = header.SerializeToString()
    importing.load_graph_def(graph, meta_graph.graph_def)
    graph.collections.merge(meta_graph.collection_def, "")


def import_meta_graph(
    graph: OpGraph,
    meta_graph: MetaGraphDef,
    prefix: str,
    input_map: Mapping[str, Operand[Any]],
) -> dict[str, Operation]:
    graph.collections.check_merge(meta_graph.collection_def)
    graph_def = meta_graph.graph_def
    if graph_def.library.registered_gradients:
        graph_def = copy_of(graph_def)
        note_wirings(graph_def.library, meta_graph.object_graph_def, graph)
    with importing.transaction_of_import(graph):
        ops = importing.import_graph_def(graph, graph_def, prefix, input_map)
        # The import may have added a suffix, to make the prefix unique.
        prefix = next((op.name.removesuffix(name) for name, op in ops.items()), "")
        collections = {
            key: _renamed(key, collection, prefix) if prefix else collection
            for key, collection in meta_graph.collection_def.items()
        }
        graph.collections.merge(collections, prefix)
    header = MetaGraphDef(
        saver_def=meta_graph.saver_def, object_graph_def=meta_graph.object_graph_def
    )
    graph.collections.imported_headers.append((prefix, header))
    return ops


def names_in(key: str, collection: CollectionDef) -> list[list[str]]:
    """The nodes that each entry refers to, if the collection is of a kind that does."""
    names: list[list[str]] = []

    def note(entry: int, name: str) -> str:
        names.extend([] for _ in range(entry + 1 - len(names)))
        names[entry].append(name)
        return name

    _map_names(key, collection, note)
    return names


def _renamed(key: str, source: CollectionDef, prefix: str) -> CollectionDef:
    return _map_names(key, source, lambda _, name: with_prefix(name, prefix))


def _map_names(
    key: str, source: CollectionDef, rename: Callable[[int, str], str]
) -> CollectionDef:
    """A copy in which `rename` has had each node's name, with the index of its entry."""
    collection = copy_of(source)
    with labelled(f"collection {key!r}"):
        for index, name in enumerate(source.node_list.value):
            collection.node_list.value[index] = rename(index, name)
        if key in _MESSAGES_OF_NAMES:
            for index, data in enumerate(source.bytes_list.value):
                message = as_message(data, getattr(messages, _MESSAGES_OF_NAMES[key]))
                _map_strings(message, partial(rename, index))
                collection.bytes_list.value[index] = message.SerializeToString()
        if key == ASSETS_KEY:
            packed: Any
            for index, packed in enumerate(collection.any_list.value):
                asset = as_message(packed.value, AssetFileDef)
                _map_strings(asset.tensor_info, partial(rename, index))
                packed.value = asset.SerializeToString()
    return collection


def _map_strings(message: Message, rename: Callable[[str], str]) -> None:
    for field, value in message.ListFields():
        if isinstance(value, str):
            setattr(message, field.name, rename(value))
        elif isinstance(value, Message):
            _map_strings(value, rename)
        elif field.message_type and field.message_type.GetOptions().map_entry:
            pairs = {rename(old): rename(value[old]) for old in value}
            value.clear()
            value.update(pairs)
        elif field.message_type:
            for item in value:
                _map_strings(item, rename)
        elif field.type == field.TYPE_STRING:
            value[:] = list(map(rename, value))
