"""Remembers the last run, so that a rerun with nothing changed renders nothing.

The memo is only a cache. It lies in `__pycache__`, which nobody commits, and any
doubt about it means a full run.
"""

import contextlib
import hashlib
import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from google.protobuf.message import Message

from opsmith.generator.sources import Catalog, SourceOp

_MEMO = Path("__pycache__", "opsmith-generate.json")

# Not resolved: in an editable install the package is a tree of links.
_OPSMITH = Path(__file__).parents[1]
_GENERATOR_FILES = (
    "generator/*.py",
    "generator/sources/prose.py",
    "protos/*.py",
    "templates/*.jinja",
    "ops_registry/inferred_attrs.json",
    "ops_registry/api_defs/*.pbtxt",
)


class Outcome(NamedTuple):
    """What the summary says of a package."""

    classes: int
    modules: int
    notes: Sequence[str]


def recipe_digest(
    catalog: Catalog, chosen: Sequence[SourceOp], data: Mapping[str, bytes]
) -> bytes:
    """Covers all that decides a package: the ops, its data files and the generator."""

    def parts() -> Iterator[object]:
        yield sys.version
        yield replace(catalog, ops=())
        yield from data.values()
        for pattern in _GENERATOR_FILES:
            yield from map(Path.read_bytes, sorted(_OPSMITH.glob(pattern)))
        for source in chosen:
            yield from vars(source).values()

    return _digest(parts())


def recall(folder: Path, recipe: bytes, files: Mapping[str, bytes]) -> Outcome | None:
    """The last run's outcome, if it made just these files from this recipe."""
    try:
        memo = json.loads((folder / _MEMO).read_bytes())
        return Outcome(*memo[_key(recipe, files)])
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return None


def remember(
    folder: Path, recipe: bytes, files: Mapping[str, bytes], outcome: Outcome
) -> None:
    with contextlib.suppress(OSError):
        (folder / _MEMO).parent.mkdir(exist_ok=True)
        (folder / _MEMO).write_text(json.dumps({_key(recipe, files): outcome}))


def _key(recipe: bytes, files: Mapping[str, bytes]) -> str:
    names = sorted(files)
    return _digest([recipe, names, *(files[name] for name in names)]).hex()


def _digest(parts: Iterable[object]) -> bytes:
    digest = hashlib.sha256()
    for part in parts:
        if isinstance(part, Message):
            part = part.SerializeToString(deterministic=True)
        data = part if isinstance(part, bytes) else ascii(part).encode()
        digest.update(b"%d:%b" % (len(data), data))
    return digest.digest()
