"""Replaces the output folder in one step, so that it is never half written."""

import os
import shutil
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from opsmith.errors import FileError
from opsmith.files import drafts


def check_replaceable(folder: Path) -> None:
    target = folder.resolve()
    is_in_use = Path.cwd().is_relative_to(target)
    if is_in_use or os.path.ismount(target):
        what = "the current folder, or holds it" if is_in_use else "a mount point"
        raise FileError(
            f"{folder}: a package replaces its folder whole, and this is {what}; "
            "give --out a folder inside it"
        )


def write_folder(
    folder: Path, files: Mapping[str, bytes], to_keep: Callable[[], Collection[str]]
) -> None:
    """Leaves `folder` with just `files`, and those that `to_keep` names untouched.

    `to_keep` is asked once no other run can write to the folder.
    """
    target = folder.resolve()
    with drafts.draft_folder(str(target)) as work:
        draft, keep = Path(work), to_keep()
        for name in keep:
            drafts.link_or_copy(str(target / name), str(draft / name))
        for name in files.keys() - keep:
            (draft / name).write_bytes(files[name])
            drafts.sync(str(draft / name))
        if target.exists():
            shutil.copymode(target, draft)
        aside = target.with_name(f".{target.name}.{os.urandom(4).hex()}.old")
        drafts.replace_folder(draft, target, aside)
