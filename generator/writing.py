"""Replaces the output folder in one step, so that it is never half written."""

import contextlib
import ctypes
import os
import shutil
import sys
from collections.abc import Collection, Mapping
from pathlib import Path

from opsmith.errors import FileError


def check_replaceable(folder: Path) -> None:
    target = folder.resolve()
    if target == Path.cwd() or os.path.ismount(target):
        what = "the current folder" if target == Path.cwd() else "a mount point"
        raise FileError(
            f"{folder}: a package replaces its folder whole, and this is {what}; "
            "give --out a folder inside it"
        )


def write_folder(
    folder: Path, files: Mapping[str, bytes], keep: Collection[str]
) -> None:
    """Leaves `folder` with just `files`, and the files named in `keep` untouched."""
    target = folder.resolve()
    work = target.with_name(f".{target.name}.{os.urandom(6).hex()}.draft")
    draft = work / "new"
    try:
        draft.mkdir(parents=True)
        for name in keep:
            _carry_over(target / name, draft / name)
        for name, content in files.items():
            with open(draft / name, "xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
            _swap(draft, target, spare=work / "old")
        else:
            draft.rename(target)
    except OSError as error:
        raise FileError(f"{folder}: cannot write: {error.strerror}") from None
    finally:
        if target.exists() or not (work / "old").exists():
            shutil.rmtree(work, ignore_errors=True)


def _carry_over(source: Path, destination: Path) -> None:
    try:
        os.link(source, destination, follow_symlinks=False)
    except (OSError, NotImplementedError):
        shutil.copy2(source, destination, follow_symlinks=False)


def _swap(draft: Path, target: Path, spare: Path) -> None:
    if _exchange(os.fsencode(draft), os.fsencode(target)):
        return
    # Between these two renames the old package is whole, but under another name.
    try:
        target.rename(spare)
        draft.rename(target)
    finally:
        if not target.exists():
            spare.rename(target)


def _exchange(one: bytes, other: bytes) -> bool:
    """Swaps two folders atomically, if the system and the file system can."""
    from_cwd, exchange = -100, 2  # AT_FDCWD; RENAME_EXCHANGE and RENAME_SWAP
    with contextlib.suppress(AttributeError):
        if sys.platform == "linux":
            rename = ctypes.CDLL(None).renameat2
            return bool(rename(from_cwd, one, from_cwd, other, exchange) == 0)
        if sys.platform == "darwin":
            return bool(ctypes.CDLL(None).renamex_np(one, other, exchange) == 0)
    return False
