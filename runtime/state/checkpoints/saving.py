"""`Session.save`."""

import contextlib
import os
from collections.abc import Iterator

from opsmith.engine.runner import Runner
from opsmith.errors import FailedPreconditionError, FileError, OpsmithValueError
from opsmith.files.drafts import draft_folder
from opsmith.files.reading import StrPath, local_path
from opsmith.state.checkpoints import files, running
from opsmith.state.holders import Holder, holders_of
from opsmith.wording import listing


def save(runner: Runner, prefix: StrPath) -> str:
    check_prefix(prefix)
    holders = holders_to_save(runner)
    if not holders:
        raise OpsmithValueError(f"{prefix}: the graph has no variables to save")
    with drafting(prefix) as draft:
        running.write(runner, holders, draft)
    return os.fspath(prefix)


def check_prefix(prefix: StrPath) -> None:
    if os.path.basename(local_path(prefix)) in ("", ".", ".."):
        example = os.path.join(prefix, "model")
        raise FileError(f"{prefix}: a prefix ends in a name, as in {example}")


@contextlib.contextmanager
def drafting(prefix: StrPath) -> Iterator[str]:
    """Gives a prefix to write to. If the block ends well, that replaces `prefix`."""
    target = local_path(prefix)
    with draft_folder(target) as folder:
        files.check_replaceable(target)
        draft = os.path.join(folder, "checkpoint")
        with running.as_file_errors(f"{prefix}: cannot write"):
            yield draft
        files.publish(draft, target)


def holders_to_save(runner: Runner) -> list[Holder]:
    """The holders that have a value, once the session has run its pending init ops."""
    runner.run([])
    return with_values(runner, holders_of(runner.graph))


def with_values(runner: Runner, holders: list[Holder]) -> list[Holder]:
    """Leaves out the optional variables that have no value, and refuses any others."""
    variables = [holder for holder in holders if not holder.is_table]
    ready = running.have_values(runner, variables)
    empty = {x for x, has_value in zip(variables, ready, strict=True) if not has_value}
    if names := [holder.op.name for holder in empty if not holder.is_optional]:
        raise FailedPreconditionError(
            f"cannot save variables that have no value: {listing(names)}; "
            "first restore them, or run the ops that assign their initial values, or "
            "set them with session.assign"
        )
    return [holder for holder in holders if holder not in empty]
