"""Writes files so that a failure at any moment leaves the earlier version whole."""

import contextlib
import os

from google.protobuf import text_format
from google.protobuf.message import Message

from opsmith.errors import FileError
from opsmith.protos.parsing import StrPath, as_path


def write_atomically(path: StrPath, data: bytes) -> None:
    """Writes beside `path`, then renames. A link is followed, not replaced."""
    target = os.path.realpath(text := as_path(path))
    if text.endswith(os.sep) or (os.path.exists(target) and not os.path.isfile(target)):
        raise FileError(f"{path}: cannot write: it is not a regular file")
    draft = os.path.join(os.path.dirname(target), f".{os.urandom(6).hex()}.draft")
    try:
        with open(draft, "xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if os.path.exists(target):
            os.chmod(draft, os.stat(target).st_mode)
        os.replace(draft, target)
    except OSError as error:
        raise FileError(f"{path}: cannot write: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            os.unlink(draft)


def write_message(path: StrPath, message: Message) -> None:
    """Writes the text form if `path` ends in `.pbtxt`, else the binary form."""
    data = message.SerializeToString(deterministic=True)
    if as_path(path).lower().endswith(".pbtxt"):
        known = type(message).FromString(data)
        known.DiscardUnknownFields()
        if known.ByteSize() != len(data):
            raise FileError(
                f"{path}: the text form would lose fields that this release does "
                "not know; save it in binary, under another extension"
            )
        data = text_format.MessageToString(message).encode()
    write_atomically(path, data)
