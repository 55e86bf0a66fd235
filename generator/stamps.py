"""`generated.json`: which files of a folder are ours, and what each was made from.

It tells a generated file from an edited or a foreign one, and spares a rerun the
cost of black. It depends on the files' text alone, so it can be committed.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from opsmith.errors import FileError
from opsmith.generator.formatting import STYLE

STAMPS = "generated.json"


class Stamp(NamedTuple):
    content: str
    """A digest of the file."""
    origin: str
    """A digest of the file together with its text before formatting."""


def content_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:32]


def make_stamp(content: bytes, unformatted: str) -> Stamp:
    digest = content_digest(content)
    return Stamp(digest, content_digest(f"{STYLE} {digest} {unformatted}".encode()))


def encode_stamps(stamps: Mapping[str, Stamp]) -> bytes:
    files = {name: " ".join(stamps[name]) for name in sorted(stamps)}
    record = {"generator": "opsmith", "files": files}
    return json.dumps(record, indent=2).encode() + b"\n"


def decode_stamps(content: bytes, path: Path) -> dict[str, Stamp]:
    faults = ValueError, LookupError, TypeError, AttributeError, RecursionError
    with contextlib.suppress(*faults):
        record = json.loads(content)
        if record["generator"] == "opsmith":
            return {name: Stamp(*s.split()) for name, s in record["files"].items()}
    raise FileError(
        f"{path}: it is damaged, or not opsmith's, so there is no telling which "
        "files here were generated; restore it, or move the folder away"
    )
