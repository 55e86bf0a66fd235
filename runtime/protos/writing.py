"""Writes a message to a file, as text or in binary."""

from google.protobuf import text_format
from google.protobuf.message import Message

from opsmith.errors import FileError
from opsmith.files.drafts import write_atomically
from opsmith.files.reading import StrPath, as_path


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
    write_atomically({path: data})
