"""Finds a checkpoint's entry for each variable and table, and checks that it fits."""

import collections
import os
from collections.abc import Iterator, Mapping, Sequence

from opsmith.core.graph import Graph
from opsmith.core.scope import Scope
from opsmith.engine.session import Session
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import BundleEntryProto, TrackableObjectGraph
from opsmith.protos.parsing import as_message
from opsmith.state.checkpoints import files
from opsmith.state.file_savers import Source, sources_in_file
from opsmith.state.holders import Holder, SavedTensor
from opsmith.values.dtypes import String, dtype_of_number
from opsmith.values.shapes import UNKNOWN_RANK, shape_from_proto
from opsmith.wording import listing

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
"""TensorFlow 2 keys a variable by its path among Python objects, and lists those here."""

Entries = Mapping[str, BundleEntryProto]


def match(
    graph: Graph, holders: Sequence[Holder], entries: Entries, prefix: str
) -> list[Holder]:
    """The holders that the checkpoint has values for, under its keys."""
    by_name = _keys_by_name(prefix) if _OBJECT_GRAPH in entries else {}
    shortfalls = []
    for keyed in _keyings(graph, holders, by_name):
        found = [x for x in keyed if all(each.key in entries for each in x.tensors)]
        present = {x.op for x in found}
        missing = [
            x.op.name for x in keyed if not x.is_optional and x.op not in present
        ]
        if found and not missing:
            for holder in found:
                _check_fit(holder, entries)
            return found
        shortfalls.append(missing or [x.op.name for x in holders])
    fewest = min(shortfalls, key=len)
    held = by_name or [key for key in entries if not key.startswith("\0")]
    raise OpsmithValueError(
        f"the checkpoint has no value for {listing(fewest)}; " f"it has {listing(held)}"
    )


def _keyings(
    graph: Graph, holders: Sequence[Holder], by_name: Mapping[str, str]
) -> Iterator[Sequence[Holder]]:
    """By op name; as the graph's own file has it; by the names of TensorFlow 2's objects."""
    yield holders
    sources = sources_in_file(graph)
    yield [_with_sources(x, sources.get(x.op, [])) for x in holders]
    yield [
        _with_sources(x, [Source(by_name.get(y.key, y.key), y.part) for y in x.tensors])
        for x in holders
    ]


def _with_sources(holder: Holder, sources: Sequence[Source]) -> Holder:
    if len(sources) != len(holder.tensors):
        return holder
    # A part that only the saver knows of is checked by TensorFlow.
    tensors = (
        SavedTensor(key, x.dtype, x.shape if part == x.part else UNKNOWN_RANK, part)
        for x, (key, part) in zip(holder.tensors, sources, strict=True)
    )
    return holder._replace(tensors=tuple(tensors))


def _keys_by_name(prefix: str) -> dict[str, str]:
    graph = Graph()
    builder = Scope(graph).op_builder("RestoreV2", "objects")
    with files.literal_prefix(prefix) as path, Session(graph) as session:
        builder.add_input(os.fsencode(path)).add_input([_OBJECT_GRAPH]).add_input([""])
        (serialized,) = builder.set_attr("dtypes", [String]).build().outputs
        objects = as_message(session.run(serialized), TrackableObjectGraph)
    attributes = [each for node in objects.nodes for each in node.attributes]
    counts = collections.Counter(each.full_name for each in attributes)
    return {
        x.full_name: x.checkpoint_key for x in attributes if counts[x.full_name] == 1
    }


def _check_fit(holder: Holder, entries: Entries) -> None:
    for tensor in holder.tensors:
        entry = entries[tensor.key]
        dtype, shape = dtype_of_number(entry.dtype), shape_from_proto(entry.shape)
        if dtype is not tensor.dtype or not tensor.shape.is_compatible_with(shape):
            raise OpsmithValueError(
                f"{holder.op._label}: it is {tensor.dtype.name} {tensor.shape}, but "
                f"the checkpoint has {dtype.name} {shape}"
            )
