"""`Session.restore`."""

from opsmith.core.operation import Operation
from opsmith.engine.runner import Runner
from opsmith.errors import FileError, OpsmithError, OpsmithValueError
from opsmith.files.reading import StrPath, local_path
from opsmith.state.checkpoints import files, matching, running
from opsmith.state.holders import holders_of
from opsmith.state.writes import replaced_by_restore, sets_more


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
            holders = matching.match(graph, holders, index.entries, source)
        except OpsmithError as error:
            raise FileError(f"{prefix}: cannot restore: {error}") from None
    initializers = _pending_initializers(runner, {holder.op for holder in holders})
    with running.as_file_errors(f"{prefix}: cannot restore"):
        running.read(runner, holders, source)
    runner.initializer.mark_done(initializers)


def _pending_initializers(runner: Runner, restored: set[Operation]) -> set[Operation]:
    """The init ops that would overwrite restored values, and their preparations."""
    graph = runner.graph
    replaced = replaced_by_restore(runner.initializer.pending(), restored, graph)
    if any(sets_more(op, restored, graph) for op in replaced):
        runner.initialize()
        return set()
    return replaced
