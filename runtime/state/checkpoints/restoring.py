"""`Session.restore`."""

from opsmith.core.operation import Operation
from opsmith.engine.session import Session
from opsmith.errors import FileError, OpsmithError, OpsmithValueError
from opsmith.files.reading import StrPath, local_path
from opsmith.state.checkpoints import files, matching, running
from opsmith.state.holders import holders_of
from opsmith.state.writes import replaced_by_restore, sets_more


def restore(session: Session, prefix: StrPath) -> None:
    source, graph = local_path(prefix), session.graph
    holders = holders_of(graph)
    if not holders:
        raise OpsmithValueError(f"{prefix}: the graph has no variables to restore")
    index = files.open_checkpoint(source)
    if index is None:
        holders = [holder for holder in holders if not holder.is_optional]
    else:
        try:
            holders = matching.match(graph, holders, index.entries, source)
        except OpsmithError as error:
            raise FileError(f"{prefix}: cannot restore: {error}") from None
    initializers = _pending_initializers(session, {holder.op for holder in holders})
    with running.as_file_errors(f"{prefix}: cannot restore"):
        running.read(session, holders, source)
    session._mark_initialized(initializers)


def _pending_initializers(session: Session, restored: set[Operation]) -> set[Operation]:
    """The init ops that would overwrite restored values, and their preparations."""
    graph = session.graph
    replaced = replaced_by_restore(session._pending_init_ops(), restored, graph)
    if any(sets_more(op, restored, graph) for op in replaced):
        session.initialize()
        return set()
    return replaced
