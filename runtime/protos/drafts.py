"""A private folder beside a target, for output that takes several files."""

import contextlib
import ctypes
import os
import shutil
from collections.abc import Iterator

from opsmith.errors import FileError, OpsmithTypeError
from opsmith.protos.parsing import StrPath


def local_path(path: StrPath) -> str:
    """The absolute form of a path on this machine's file systems."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str):
        raise OpsmithTypeError(f"expected a path, not {path!r:.60}")
    if "://" in text or "\0" in text or not text:
        raise FileError(f"{text!r:.200} is not a path on a mounted file system")
    try:
        return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
    except OSError:
        raise FileError(f"{text}: the current folder no longer exists") from None


@contextlib.contextmanager
def draft_folder(target: str) -> Iterator[str]:
    """An empty folder that goes when the block ends. An OSError there is a FileError.

    Writers of one target take turns, and each clears what a killed one left.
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
        import fcntl  # Here, so that all that only reads works without it.
    except ImportError:
        raise OSError("it takes POSIX file locks; on Windows, use WSL") from None
    while True:
        os.makedirs(folder, exist_ok=True)
        with contextlib.suppress(FileNotFoundError), contextlib.ExitStack() as cleanup:
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            cleanup.callback(os.close, lock)
            with contextlib.suppress(OSError):  # NFS cannot lock a folder.
                fcntl.flock(lock, fcntl.LOCK_EX)
            # The writer before us has removed the folder that it locked.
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


def exchange(one: StrPath, other: StrPath) -> bool:
    """Swaps two folders in one step. False if the file system cannot."""
    first, second, system = os.fsencode(one), os.fsencode(other), ctypes.CDLL(None)
    at_cwd, swap = -100, 2  # AT_FDCWD; RENAME_EXCHANGE on Linux, RENAME_SWAP on macOS
    if hasattr(system, "renameat2"):
        return not system.renameat2(at_cwd, first, at_cwd, second, swap)
    return hasattr(system, "renamex_np") and not system.renamex_np(first, second, swap)
