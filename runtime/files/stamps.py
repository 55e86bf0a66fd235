"""Text files whose last line shows that opsmith wrote them and nobody has edited them."""

import hashlib
import os

from opsmith.errors import FileError
from opsmith.files.reading import StrPath


def stamp_of(content: bytes) -> str:
    return f"Written by opsmith: {hashlib.sha256(content).hexdigest()[:16]}"


def stamped(text: bytes, comment: str) -> bytes:
    """`comment` is the file's form of a comment, with `{}` for the words."""
    return text + comment.format(stamp_of(text)).encode() + b"\n"


def check_replaceable(path: StrPath, comment: str) -> None:
    """Raises if writing `path` would lose anything of the user's."""
    if not os.path.exists(path):
        return
    if os.path.isfile(path):
        with open(path, "rb") as file:
            content = file.read().replace(b"\r\n", b"\n")  # Git may change line ends.
        text = content[: content.rfind(b"\n", 0, -1) + 1]
        if not content or content == stamped(text, comment):
            return
    raise foreign_file(path)


def foreign_file(path: StrPath) -> FileError:
    return FileError(
        f"{path}: opsmith did not write this, or it has been edited since; move it "
        "away, or choose another --out"
    )
