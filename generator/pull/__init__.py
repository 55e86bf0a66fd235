"""Extracts a registry folder from the installed TensorFlow wheel."""

import os
from pathlib import Path

from opsmith.engine.probing import Wheel, probe_wheel
from opsmith.errors import FileError
from opsmith.files.drafts import write_atomically
from opsmith.files.stamps import foreign_file
from opsmith.generator.pull.rendering import render_registry
from opsmith.generator.sources.bundled import GROUPS, MESSAGES, RAW_OPS
from opsmith.protos.registry_folder import (
    BINARY_OPS,
    MANIFEST,
    TEXT_OPS,
    digest_of,
    read_manifest,
)

__all__ = ["pull_registry"]


def pull_registry(folder: Path) -> tuple[Wheel, list[str]]:
    """Writes the registry's files, and no others. Gives the names that changed."""
    manifest = _manifest_of(folder)
    wheel = probe_wheel()
    files = render_registry(wheel)
    try:
        _check_unedited(folder, manifest.get("digest"), files[TEXT_OPS])
        folder.mkdir(parents=True, exist_ok=True)
        changed = [
            name
            for name, data in files.items()
            if not (folder / name).is_file() or (folder / name).read_bytes() != data
        ]
    except OSError as error:
        raise FileError(f"{error.filename}: cannot write: {error.strerror}") from None
    # So that an interrupted pull can be repeated, the manifest is first in a new
    # folder, and last where the old one vouches for the old ops.
    for name in sorted(changed, key=lambda name: bool(manifest) and name == MANIFEST):
        write_atomically({folder / name: files[name]})
    return wheel, changed


def _check_unedited(folder: Path, digest: object, new_text: bytes) -> None:
    """Ops that were written or changed by hand could not be pulled again."""
    path, binary = folder / TEXT_OPS, folder / BINARY_OPS
    if path.is_file():
        text = path.read_bytes().replace(b"\r\n", b"\n")  # as git may have saved it
        if text == new_text:
            return
        if not binary.is_file() or digest != digest_of(text, binary.read_bytes()):
            raise foreign_file(path)
    elif binary.is_file() and digest is None:
        raise foreign_file(binary)


def _manifest_of(folder: Path) -> dict[str, object]:
    """Empty for a new folder. Raises if the folder is no registry and has its files."""
    if os.path.exists(folder / "__init__.py"):
        raise FileError(f"{folder}: this is a Python package; choose another folder")
    if os.path.lexists(folder / MANIFEST):
        return read_manifest(folder)
    for name in (TEXT_OPS, BINARY_OPS, GROUPS, MESSAGES, RAW_OPS):
        if os.path.lexists(folder / name):
            raise FileError(
                f"{folder / name}: opsmith did not write this file, and will not "
                "replace it; choose another folder"
            )
    return {}
