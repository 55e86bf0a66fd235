"""Saves a decompiled module and its arrays, and replaces only what opsmith wrote."""

import io
import os
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core import dtypes
from opsmith.decompiler.module import Decompiled
from opsmith.decompiler.values import Stored
from opsmith.errors import FileError
from opsmith.protos.stamped_files import check_replaceable, foreign_file, stamped
from opsmith.protos.writing import write_atomically
from opsmith.rebuild.values import STRING_BYTES

_COMMENT = "# {}"
_ARCHIVE_COMMENT = b"Written by opsmith"


def check_target(path: Path) -> None:
    if path.suffix != ".py":
        raise FileError(f"{path}: the name of a Python module ends in .py")
    if not path.parent.is_dir():
        raise FileError(f"{path}: there is no folder {path.parent}")
    check_replaceable(path, _COMMENT)


def write_module(path: Path, decompiled: Decompiled) -> list[Path]:
    """Gives the files that it wrote."""
    check_target(path)
    source = stamped(decompiled.source.encode(), _COMMENT)
    archive = path.with_suffix(".npz")
    if not decompiled.arrays:
        write_atomically(path, source)
        if _is_ours(archive):
            archive.unlink()
        return [path]
    if archive.exists() and not _is_ours(archive):
        raise foreign_file(archive)
    # Both are on the disk before either takes the place of an earlier one.
    draft = path.resolve().with_name(f".{os.urandom(6).hex()}.draft")
    try:
        write_atomically(draft, source)
        write_atomically(archive, _archive(decompiled.arrays))
        draft.replace(path.resolve())
    finally:
        draft.unlink(missing_ok=True)
    return [path, archive]


def _is_ours(archive: Path) -> bool:
    """NumPy writes no comment, so a file that the user saved again has none."""
    try:
        with zipfile.ZipFile(archive) as file:
            return file.comment == _ARCHIVE_COMMENT
    except (OSError, zipfile.BadZipFile):
        return False


def _archive(arrays: Mapping[str, Stored]) -> bytes:
    """As `np.savez` would write it, but the same bytes on every run."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = _ARCHIVE_COMMENT
        for key, tensor in arrays.items():
            for name, array in _entries(key, tensor):
                info = zipfile.ZipInfo(f"{name}.npy")
                with archive.open(info, "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
    return buffer.getvalue()


def _entries(key: str, tensor: Stored) -> Iterator[tuple[str, NDArray[Any]]]:
    array, dtype = tensor
    if dtype is dtypes.String:
        lengths = np.array([len(each) for each in array.flat], np.int64)
        yield key, lengths.reshape(array.shape).view([("string", np.int64)])
        yield key + STRING_BYTES, np.frombuffer(b"".join(array.flat), np.uint8)
    elif array.dtype.type.__module__ == "numpy":
        yield key, array
    else:
        yield key, array.view([(dtype.name, f"u{array.itemsize}")])
