"""Writes beside a target and then renames, so that a failure leaves the old one whole."""

import contextlib
import ctypes
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from typing import Any

from opsmith.errors import FileError
from opsmith.files.reading import StrPath, as_path

_is_draft_file = re.compile(r"\.[0-9a-f]{12}\.opsmith-draft-file").fullmatch


def write_atomically(contents: Mapping[Any, bytes]) -> None:
    """Writes the bytes for each path. A link is followed, not replaced.

    Every new file is on the disk before the first old one is replaced. The drafts that
    killed writers left in the same folders are cleared.
    """
    drafts = {}
    try:
        with contextlib.ExitStack() as cleanup:
            for path, data in contents.items():
                target = os.path.realpath(text := as_path(path))
                is_special = os.path.exists(target) and not os.path.isfile(target)
                if text.endswith(os.sep) or is_special:
                    raise OSError(0, "it is not a regular file")
                _clear_dead_drafts(folder := os.path.dirname(target))
                drafts[path] = draft = _write_draft(folder, data, cleanup)
                sync(draft)
                if os.path.exists(target):
                    shutil.copymode(target, draft)
            for path, draft in drafts.items():
                os.replace(draft, os.path.realpath(path))
    except OSError as error:
        raise FileError(f"{path}: cannot write: {error.strerror}") from None


def _write_draft(folder: str, data: bytes, cleanup: contextlib.ExitStack) -> str:
    """A new file. Until `cleanup` removes it, a lock shows that its writer is alive."""
    while True:
        draft = os.path.join(folder, f".{os.urandom(6).hex()}.opsmith-draft-file")
        with open(draft, "xb") as file:
            cleanup.callback(_remove, draft)
            with contextlib.suppress(ImportError, OSError):  # Not all systems lock.
                import fcntl

                fcntl.flock(file, fcntl.LOCK_EX)
                cleanup.callback(os.close, os.dup(file.fileno()))
            # Before it was locked, another writer may have taken it for a dead one.
            if os.path.exists(draft):
                file.write(data)
                return draft


def _clear_dead_drafts(folder: str) -> None:
    """Removes each draft that nobody has locked. Without locks, all of them stay."""
    with contextlib.suppress(ImportError, OSError):
        import fcntl

        for name in filter(_is_draft_file, os.listdir(folder)):
            draft = os.path.join(folder, name)
            with contextlib.suppress(OSError), contextlib.ExitStack() as cleanup:
                lock = os.open(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
                cleanup.callback(os.close, lock)
                fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                os.unlink(draft)


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def draft_folder(target: str) -> Iterator[str]:
    """A temporary folder beside `target`. An OSError in the block becomes a FileError.

    A lock makes writers of one target take turns, and each clears what a killed one left.
    """
    parent, name = os.path.split(target)
    folder = os.path.join(parent, f".{name[:200]}.opsmith-draft")
    try:
        os.makedirs(parent, exist_ok=True)
        lock = _lock(folder)
        try:
            work = os.path.join(folder, "work")
            shutil.rmtree(work, ignore_errors=True)
            os.mkdir(work)
            yield work
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            os.close(lock)
    except OSError as error:
        raise FileError(f"{target}: cannot write: {error.strerror or error}") from None


def _lock(folder: str) -> int:
    try:
        import fcntl  # Windows lacks it, and can still use the rest of this module.
    except ImportError:
        raise OSError("it takes POSIX file locks; on Windows, use WSL") from None
    while True:
        os.makedirs(folder, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            cleanup.callback(os.close, lock)
            with contextlib.suppress(OSError):  # NFS cannot lock a folder.
                fcntl.flock(lock, fcntl.LOCK_EX)
            # If the writer that we waited for has removed the folder, we start again.
            if os.path.samestat(os.fstat(lock), os.stat(folder)):
                cleanup.pop_all()
                return lock


def sync(path: str) -> None:
    """Waits until a file, or the names in a folder, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # Some file systems have no hard links.
        shutil.copy2(source, target)


def replace_folder(draft: StrPath, target: StrPath, aside: StrPath) -> None:
    """Puts `draft` in the place of `target`, and leaves the old folder at `draft`.

    Where that takes two steps, a kill between them leaves the old folder at `aside`.
    """
    if not (os.path.isdir(target) and os.listdir(target)):
        os.rename(draft, target)
    elif not exchange(draft, target):
        try:
            os.rename(target, aside)
            os.rename(draft, target)
        finally:
            if os.path.exists(aside):
                os.rename(aside, draft if os.path.exists(target) else target)
    sync(os.path.dirname(target))


def exchange(one: StrPath, other: StrPath) -> bool:
    """Swaps two folders in one step. False if the file system cannot."""
    first, second, system = os.fsencode(one), os.fsencode(other), ctypes.CDLL(None)
    at_cwd, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
    if hasattr(system, "renameat2"):
        return not system.renameat2(at_cwd, first, at_cwd, second, swap)
    return hasattr(system, "renamex_np") and not system.renamex_np(first, second, swap)
