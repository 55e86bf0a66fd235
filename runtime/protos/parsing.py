"""Turns files, bytes and TensorFlow's own message objects into our messages."""

import codecs
import re
from typing import TypeVar

from google.protobuf import text_format
from google.protobuf.message import DecodeError, Message
from google.protobuf.unknown_fields import UnknownFieldSet

from opsmith.errors import FileError, OpsmithTypeError, OpsmithValueError
from opsmith.files.reading import StrPath, decode_text, read_bytes
from opsmith.protos.messages import POOL

M = TypeVar("M", bound=Message)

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


def is_text(data: bytes) -> bool:
    """Whether `data` is in protobuf's text form, whatever its file is called."""
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return utf16 or not _BINARY.search(data, 0, 4096)


def parse_text(text: str, message_class: type[M], source: StrPath) -> M:
    problem = f"not a text {message_class.DESCRIPTOR.name}"
    try:
        # Only the binary parser limits depth, so a copy through bytes checks that now.
        return copy_of(text_format.Parse(text, message_class(), descriptor_pool=POOL))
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


def copy_of(message: M) -> M:
    """A copy that owns its memory, whereas a part of a message keeps the whole alive."""
    return type(message).FromString(message.SerializeToString())


def without_fields(message: M, *fields: str) -> M:
    """A copy that lacks these fields. Protobuf frees their memory only with the copy."""
    copy = type(message)()
    copy.CopyFrom(message)
    for field in fields:
        copy.ClearField(field)
    return copy


def without_large_fields(message: M, *fields: str) -> M:
    """Like `without_fields`, but never copies what it drops. It is slower on the rest."""
    if len(UnknownFieldSet(message)):  # Only a whole copy keeps these.
        return without_fields(message, *fields)
    kept = {x.name: value for x, value in message.ListFields() if x.name not in fields}
    return type(message)(**kept)
