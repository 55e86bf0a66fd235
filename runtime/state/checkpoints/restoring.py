"""`Session.restore`: finds the entry of each variable and table, and reads it."""

import collections
import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence

from opsmith.core.builder import build_op
from opsmith.core.operation import Operation, label_of
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.engine.runner import Runner
from opsmith.errors import FileError, OpsmithError, OpsmithValueError
from opsmith.files.reading import StrPath, local_path
from opsmith.graphs.backend import HigherLayers
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import BundleEntryProto, TrackableObjectGraph
from opsmith.protos.parsing import as_message
from opsmith.state.checkpoints import files, running
from opsmith.state.file_savers import Source, sources_in_file
from opsmith.state.holders import Holder, SavedTensor, holders_of
from opsmith.state.writes import replaced_by_restore, sets_more
from opsmith.values.dtypes import String, dtype_of_number
from opsmith.values.shapes import UNKNOWN_RANK, shape_from_proto
from opsmith.wording import listing

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
"""TensorFlow 2 keys a variable by its path among Python objects, and lists those here."""

Entries = Mapping[str, BundleEntryProto]


def restore(runner: Runner, prefix: StrPath) -> None:
    source, graph = local_path(prefix), runner.graph
    holders = holders_of(graph)
    if not holders:
        raise OpsmithValueError(f"{prefix}: the graph has no variables to restore")
    index = files.open_checkpoint(source)
    if index is None:
        holders = [holder for holder in holders if not holder.is_optional]
    else:
        try:
            holders = _match(graph, holders, index.entries, source)
        except OpsmithError as error:
            raise FileError(f"{prefix}: cannot restore: {error}") from None
    initializers = _pending_initializers(runner, {holder.op for holder in holders})
    with running.as_file_errors(f"{prefix}: cannot restore"):
        running.read(runner, holders, source)
    runner.initializer.mark_done(initializers)


def _pending_initializers(runner: Runner, restored: set[Operation]) -> set[Operation]:
    """The init ops to skip, because they would overwrite restored values.

    If one of them also sets something else, all init ops run now, before the restore.
    """
    graph = runner.graph
    replaced = replaced_by_restore(runner.initializer.pending(), restored, graph)
    if any(sets_more(op, restored, graph) for op in replaced):
        runner.initialize()
        return set()
    return replaced


def _match(
    graph: OpGraph, holders: Sequence[Holder], entries: Entries, prefix: str
) -> list[Holder]:
    """The holders that the checkpoint has values for, under its keys."""
    by_name = _keys_by_name(prefix, graph.layers) if _OBJECT_GRAPH in entries else {}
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
        f"the checkpoint has no value for {listing(fewest)}; it has {listing(held)}"
    )


def _keyings(
    graph: OpGraph, holders: Sequence[Holder], by_name: Mapping[str, str]
) -> Iterator[Sequence[Holder]]:
    """The holders under each set of keys to try: their ops' names, those of the
    graph's own saver, and those of TensorFlow 2 objects that have the ops' names."""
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
    # If only the saver says that this is a part, TensorFlow is left to check its shape.
    tensors = (
        SavedTensor(key, x.dtype, x.shape if part == x.part else UNKNOWN_RANK, part)
        for x, (key, part) in zip(holder.tensors, sources, strict=True)
    )
    return holder._replace(tensors=tuple(tensors))


def _keys_by_name(prefix: str, layers: HigherLayers) -> dict[str, str]:
    graph = OpGraph(bundled_registry(), layers)
    with (
        files.literal_prefix(prefix) as path,
        contextlib.closing(Runner(graph)) as runner,
    ):
        inputs = os.fsencode(path), [_OBJECT_GRAPH], [""]
        op = build_op(
            Scope(graph.env), "RestoreV2", "objects", inputs, {"dtypes": [String]}
        )
        objects = as_message(runner.run(op.outputs[0]), TrackableObjectGraph)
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
                f"{label_of(holder.op)}: it is {tensor.dtype.name} {tensor.shape}, but "
                f"the checkpoint has {dtype.name} {shape}"
            )
