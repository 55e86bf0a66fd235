"""Reads what the output folder holds already, and whose each file is."""

import fnmatch
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path

from opsmith.errors import FileError
from opsmith.generator.stamps import STAMPS, Stamp, content_digest, decode_stamps

# What tools leave in any folder. Caches go when the package changes; the rest stays.
_CACHES = ("__pycache__", ".mypy_cache", ".ruff_cache", ".pytest_cache")
_LITTER = (
    ".DS_Store",
    "._*",
    "Thumbs.db",
    "desktop.ini",
    ".gitattributes",
    ".gitignore",
    ".gitkeep",
    ".*.sw?",
    "*~",
)


@dataclass(frozen=True)
class ExistingFolder:
    files: dict[str, bytes] = field(default_factory=dict)
    """Those that we wrote, as they are now."""
    stamps: dict[str, Stamp] = field(default_factory=dict)
    guests: tuple[str, ...] = ()
    """Not ours, but no sign of a wrong folder: litter, and the ops' own libraries."""
    foreign: tuple[str, ...] = ()

    def is_edited(self, name: str) -> bool:
        stamp = self.stamps.get(name)
        return stamp is not None and stamp.content != content_digest(self.files[name])


def read_existing(folder: Path, libraries: Collection[Path]) -> ExistingFolder:
    try:
        paths = _entries(folder)
        stamps = {}
        if folder / STAMPS in paths:
            stamps = decode_stamps(_read(folder / STAMPS), folder / STAMPS)
        kept = {library.resolve() for library in libraries}
        files, guests, foreign = {}, [], []
        for path in paths:
            name = path.name
            if (name in stamps or name == STAMPS) and path.is_file():
                files[name] = _read(path)
            elif path.is_file() and (_is_litter(name) or path.resolve() in kept):
                guests.append(name)
            elif not (name in _CACHES and path.is_dir()):
                foreign.append(name)
    except OSError as error:
        raise FileError(f"{error.filename}: cannot read: {error.strerror}") from None
    return ExistingFolder(files, stamps, tuple(guests), tuple(foreign))


def _entries(folder: Path) -> list[Path]:
    """`exists` would take a loop of links, or a path through a file, for no folder."""
    try:
        return sorted(folder.iterdir())
    except FileNotFoundError:
        return []


def _is_litter(name: str) -> bool:
    return any(fnmatch.fnmatchcase(name, pattern) for pattern in _LITTER)


def _read(path: Path) -> bytes:
    """git may check text out with CRLF, which is no edit."""
    content = path.read_bytes()
    return content if path.suffix == ".pb" else content.replace(b"\r\n", b"\n")
