"""`Session.restore`."""

import collections
import os
from collections.abc import Mapping, Sequence

from opsmith.checkpoints import files, running, state
from opsmith.checkpoints.state import Holder, SavedTensor
from opsmith.core.dtypes import String, dtype_of_number
from opsmith.core.graph import Graph
from opsmith.core.importing import split_tensor_name
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.core.shapes import shape_from_proto
from opsmith.engine.session import Session
from opsmith.errors import FileError, OpsmithError, OpsmithValueError
from opsmith.protos.drafts import local_path
from opsmith.protos.messages import BundleEntryProto, TrackableObjectGraph
from opsmith.protos.parsing import StrPath, as_message

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
"""TensorFlow 2 keys a variable by its path among Python objects, and lists those here."""


def restore(session: Session, prefix: StrPath) -> None:
    source, graph = local_path(prefix), session.graph
    holders = state.holders_of(graph)
    if not holders:
        raise OpsmithValueError(f"{prefix}: the graph has no variables to restore")
    index = files.open_checkpoint(source)
    with running.as_file_errors(f"{prefix}: cannot restore"):
        if index is None:
            holders = [holder for holder in holders if not holder.is_optional]
        elif _OBJECT_GRAPH not in index.entries:
            holders = _match(holders, index.entries, {}, prefix)
        elif _is_whole_tensorflow_2_model(graph, holders):
            return run_file_saver(session, source, {})
        else:
            holders = _match(holders, index.entries, _keys_by_name(source), prefix)
    initializers = _pending_initializers(session, {holder.op for holder in holders})
    with running.as_file_errors(f"{prefix}: cannot restore"):
        running.read(session, holders, source)
    session._mark_initialized(initializers)


def run_file_saver(session: Session, prefix: str, feeds: Mapping[str, str]) -> None:
    """Restores with the ops that the graph's own file has for it."""
    graph = session.graph
    saver = state.file_header(graph).saver_def
    target = graph.operation(split_tensor_name(saver.restore_op_name)[0])
    with files.literal_prefix(prefix) as checkpoint:
        paths = {**feeds, saver.filename_tensor_name: checkpoint}
        session._run(target, {name: os.fsencode(path) for name, path in paths.items()})


def _is_whole_tensorflow_2_model(graph: Graph, holders: Sequence[Holder]) -> bool:
    """Then only its own saver knows the keys for sure: names may repeat."""
    restored = set(state.restored_by_file(graph))
    return state.file_header(graph).HasField("object_graph_def") and all(
        holder.is_optional or holder.op in restored for holder in holders
    )


def _pending_initializers(
    session: Session, restored: set[Operation]
) -> list[Operation]:
    """The init ops that would overwrite restored values."""
    pending = session._pending_init_ops()
    writers = [op for op in pending if state.writes_to(op, restored, session.graph)]
    if all(restored.issuperset(state.resources_of(op)) for op in writers):
        return writers
    session.initialize()  # One of them sets up something else too, so it must run.
    return []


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


def _match(
    holders: Sequence[Holder],
    entries: Mapping[str, BundleEntryProto],
    keys_by_name: Mapping[str, str],
    prefix: StrPath,
) -> list[Holder]:
    """The holders that the checkpoint has values for, under its keys."""
    found, missing = [], []
    for holder in holders:
        tensors = [
            x._replace(key=keys_by_name.get(x.key, x.key)) for x in holder.tensors
        ]
        if all(tensor.key in entries for tensor in tensors):
            found.append(holder._replace(tensors=tuple(tensors)))
        elif not holder.is_optional:
            missing.append(tensors[0].key)
    if missing or not found:
        held = keys_by_name or [key for key in entries if not key.startswith("\0")]
        raise FileError(
            f"{prefix}: the checkpoint has no value for "
            f"{files.listing(missing or [x.op.name for x in holders])}; it has "
            f"{files.listing(held)}"
        )
    for holder in found:
        for tensor in holder.tensors:
            try:
                _check_entry(tensor, entries[tensor.key])
            except OpsmithError as error:
                raise FileError(
                    f"{prefix}: cannot restore {holder.op._label}: {error}"
                ) from None
    return found


def _check_entry(tensor: SavedTensor, entry: BundleEntryProto) -> None:
    dtype, shape = dtype_of_number(entry.dtype), shape_from_proto(entry.shape)
    if dtype is not tensor.dtype or not tensor.shape.is_compatible_with(shape):
        raise OpsmithValueError(
            f"it is {tensor.dtype.name} {tensor.shape}, but the checkpoint has "
            f"{dtype.name} {shape}"
        )
