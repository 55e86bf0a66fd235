"""Checks paths, and reads files within a limit of size."""

import io
import os

from opsmith.errors import FileError, OpsmithTypeError

StrPath = str | os.PathLike[str]

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit


def as_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise OpsmithTypeError(f"expected a path, not {path!r:.60}")
    if not text or "\0" in text or (len(text) > 255 and "\n" in text):
        raise FileError(f"{text!r:.60} is not a path")
    return text


def local_path(path: StrPath) -> str:
    """The absolute form of a path on this machine's file systems."""
    if "://" in (text := as_path(path)):
        raise FileError(f"{text!r:.200} is not a path on a mounted file system")
    try:
        return text if os.path.isabs(text) else os.path.join(os.getcwd(), text)
    except OSError:
        raise FileError(f"{text}: the current folder no longer exists") from None


def read_bytes(path: StrPath, limit: int = MAX_MESSAGE_BYTES) -> bytes:
    """The content of a file that is neither empty nor longer than `limit`."""
    try:
        with open(as_path(path), "rb") as file:
            size = os.fstat(file.fileno()).st_size
            data = b"" if size > limit else file.read(size or limit + 1)
    except OSError as error:
        raise FileError(f"{path}: {error.strerror}") from None
    if max(size, len(data)) > limit:
        raise FileError(f"{path}: the file is over the limit of {limit:,} bytes")
    if not data:
        raise FileError(f"{path}: the file is empty")
    return data


def decode_text(data: bytes, source: StrPath) -> str:
    try:
        # Protobuf ends a comment only at a line feed.
        return io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{source}:{line}: not UTF-8 text; save it as UTF-8") from None
