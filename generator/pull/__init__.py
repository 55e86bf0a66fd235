"""Extracts a registry folder from the installed TensorFlow wheel."""

import os
from pathlib import Path

from opsmith.errors import FileError
from opsmith.generator.pull.rendering import render_registry
from opsmith.generator.sources.bundled import GROUPS, MESSAGES, RAW_OPS
from opsmith.protos.probing import Wheel, probe_wheel
from opsmith.protos.registry_folder import BINARY_OPS, MANIFEST, TEXT_OPS, read_manifest
from opsmith.protos.writing import write_atomically

__all__ = ["pull_registry"]


def pull_registry(folder: Path) -> tuple[Wheel, list[str]]:
    """Writes the registry's files, and no others. Gives the names that changed."""
    _check_is_ours(folder)
    wheel = probe_wheel()
    files = render_registry(wheel)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        changed = [
            name
            for name, data in files.items()
            if not (folder / name).is_file() or (folder / name).read_bytes() != data
        ]
    except OSError as error:
        raise FileError(f"{error.filename}: cannot write: {error.strerror}") from None
    # The manifest is first, so that a pull that was interrupted can be repeated.
    for name in changed:
        write_atomically(folder / name, files[name])
    return wheel, changed


def _check_is_ours(folder: Path) -> None:
    if os.path.exists(folder / "__init__.py"):
        raise FileError(f"{folder}: this is a Python package; choose another folder")
    if os.path.lexists(folder / MANIFEST):
        read_manifest(folder)
        return
    for name in (TEXT_OPS, BINARY_OPS, GROUPS, MESSAGES, RAW_OPS):
        if os.path.lexists(folder / name):
            raise FileError(
                f"{folder / name}: opsmith did not write this file, and will not "
                "replace it; choose another folder"
            )
