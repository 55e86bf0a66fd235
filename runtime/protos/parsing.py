"""Turns files, bytes and TensorFlow's own message objects into our messages."""

import codecs
import io
import os
import re
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message

from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import POOL

M = TypeVar("M", bound=Message)
StrPath = str | os.PathLike[str]

MAX_MESSAGE_BYTES = 2**31 - 1  # protobuf's own limit

# Nearly every field tag is a control character; text holds none but white space.
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1f]")
_TOO_DEEP = "messages nest more than 100 deep"


def as_message(value: Message | bytes, message_class: type[M]) -> M:
    """Accepts our class of a message, TensorFlow's class of it, or its bytes."""
    if isinstance(value, message_class):
        return value
    wanted = message_class.DESCRIPTOR
    if isinstance(value, Message) and value.DESCRIPTOR.full_name == wanted.full_name:
        value = value.SerializeToString()
    if not isinstance(value, bytes | bytearray | memoryview):
        raise OpsmithTypeError(
            f"expected a {wanted.name} or its bytes, not {type(value).__name__}"
        )
    try:
        return message_class.FromString(bytes(value))
    except (DecodeError, UnicodeDecodeError):
        raise OpsmithValueError(
            f"not a binary {wanted.name}: it is cut short, damaged, nested more than "
            "100 deep, or another kind of message"
        ) from None


def as_path(path: object) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str):
        raise OpsmithTypeError(f"expected a path, not {path!r:.60}")
    if not text or "\0" in text or (len(text) > 255 and "\n" in text):
        raise FileError(f"{text!r:.60} is not a path")
    return text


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


def is_text(data: bytes) -> bool:
    """Whether `data` is in protobuf's text form, whatever its file is called."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return utf16 or not _BINARY.search(data, 0, 4096)


def decode_text(data: bytes, source: StrPath) -> str:
    try:
        # Protobuf ends a comment only at a line feed.
        return io.StringIO(data.decode("utf-8-sig"), newline=None).read()
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(f"{source}:{line}: not UTF-8 text; save it as UTF-8") from None


def parse_text(
    text: str, message_class: type[M], source: StrPath, *, skip_unknown: bool = False
) -> M:
    problem = f"not a text {message_class.DESCRIPTOR.name}"
    try:
        message = text_format.Parse(
            text,
            message_class(),
            descriptor_pool=POOL,
            allow_unknown_field=skip_unknown,
        )
        # The text parser has no limit on depth, but all that reads bytes has one.
        return message_class.FromString(message.SerializeToString())
    except text_format.ParseError as error:
        place = f"{source}:{error.GetLine() or text.count(chr(10)) + 1}"
        cause = re.sub(r"^\d+:\d+ : ", "", str(error))
        if len(cause) > 200:  # It quotes the whole line first, and the reason last.
            cause = f"{cause[:60]} ... {cause[-140:]}"
        raise FileError(f"{place}: {problem}: {cause}") from None
    except (RecursionError, DecodeError):
        raise FileError(f"{source}: {problem}: {_TOO_DEEP}") from None
    except (ValueError, TypeError) as error:
        raise FileError(f"{source}: {problem}: {str(error)[:200]}") from None


def parse_message(data: bytes, message_class: type[M], source: StrPath) -> M:
    """Parses the text or the binary form. `source` names the data in errors."""
    if is_text(data):
        return parse_text(decode_text(data, source), message_class, source)
    try:
        return as_message(data, message_class)
    except OpsmithValueError as error:
        raise FileError(f"{source}: {error}") from None


def read_message(path: StrPath, message_class: type[M]) -> M:
    return parse_message(read_bytes(path), message_class, path)
