"""Puts a finished model in the place of an earlier one."""

import contextlib
import filecmp
import os
import re
import shutil

from opsmith.errors import FileError, OpsmithError
from opsmith.files.drafts import link_or_copy, replace_folder, sync
from opsmith.protos.model_files import SAVED_MODEL_FILES, read_model
from opsmith.saved_model import layout
from opsmith.wording import listing

# These describe the earlier graph, and would mislead a loader of the new one.
_GRAPH_FILES = (*SAVED_MODEL_FILES, "fingerprint.pb", "keras_metadata.pb")
_CHECKPOINT_SUFFIX = re.compile(r"\.index|\.data-\d{5}-of-\d{5}").fullmatch


def check_replaceable(target: str) -> None:
    if not os.path.exists(target):
        return
    if os.path.commonpath([target, os.getcwd()]) == target:
        raise FileError(
            f"{target} holds the current folder, and an export replaces its folder; "
            "export to a folder of its own, or from outside it"
        )
    if not (os.path.isdir(target) and os.access(target, os.R_OK)):
        raise FileError(f"{target} is in the way: it is not a folder that can be read")
    names = os.listdir(target)
    if names and set(names).isdisjoint(SAVED_MODEL_FILES):
        raise FileError(
            f"{target} is in the way: it is not a SavedModel, and has {listing(names)}"
        )


def publish(draft: str, target: str) -> None:
    """Replaces `target` with `draft`, but keeps files that are not the old model's own."""
    check_replaceable(target)
    if os.path.isdir(target):
        _carry_over(target, draft)
    for parent, _, names in os.walk(draft):
        for path in (parent, *[os.path.join(parent, name) for name in names]):
            if not os.path.islink(path) and (path == parent or os.path.isfile(path)):
                sync(path)
    replace_folder(draft, target, f"{target}.previous-{os.urandom(4).hex()}")


def _carry_over(old: str, new: str) -> None:
    own = {os.path.join(old, name) for name in _GRAPH_FILES}
    # If the old model cannot be read, its assets are kept like any other files.
    with contextlib.suppress(OpsmithError):
        for meta_graph in read_model(old).meta_graphs:
            own.update(layout.asset_path(old, x) for x in layout.assets_of(meta_graph))
    checkpoint = os.path.join(old, layout.CHECKPOINT)
    # A link is dropped if the new model has that name. What it points to is left alone.
    for name in os.listdir(new):
        if os.path.islink(path := os.path.join(old, name)):
            own.add(path)

    def left_behind(parent: str, names: list[str]) -> list[str]:
        return [
            name
            for name in names
            if (path := os.path.join(parent, name)) in own
            or (
                path.startswith(checkpoint)
                and _CHECKPOINT_SUFFIX(path, len(checkpoint))
            )
        ]

    def keep(source: str, destination: str) -> None:
        if not os.path.exists(destination):
            link_or_copy(source, destination)
        elif not filecmp.cmp(source, destination, shallow=False):
            raise FileError(f"{source} is in the way: the new model has such an asset")

    shutil.copytree(
        old,
        new,
        symlinks=True,
        ignore=left_behind,
        copy_function=keep,
        dirs_exist_ok=True,
    )
