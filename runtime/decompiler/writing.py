"""Saves a decompiled module and its arrays, and replaces only what opsmith wrote."""

import io
import zipfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.decompiler.module import Decompiled
from opsmith.decompiler.values import Stored
from opsmith.errors import FileError
from opsmith.files.drafts import write_atomically
from opsmith.files.stamps import check_replaceable, foreign_file, stamp_of, stamped
from opsmith.rebuild.values import STRING_BYTES
from opsmith.values import dtypes

_COMMENT = "# {}"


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
        is_stale = path.exists() and _is_ours(archive)
        write_atomically({path: source})
        if is_stale:
            archive.unlink()
        return [path]
    content = _archive(decompiled.arrays)
    if archive.exists() and not _is_ours(archive):
        raise foreign_file(archive)
    if archive.exists() and not path.exists() and archive.read_bytes() != content:
        raise FileError(
            f"{archive}: it has the constants of an earlier {path.name}, which is gone; "
            "move it along with that module, or delete it"
        )
    write_atomically({archive: content, path: source})
    return [path, archive]


def _is_ours(archive: Path) -> bool:
    try:
        with zipfile.ZipFile(archive) as file:
            return file.comment == _stamp(file)
    except (OSError, zipfile.BadZipFile):
        return False


def _stamp(archive: zipfile.ZipFile) -> bytes:
    """A comment that no longer fits once an entry is added, changed or dropped."""
    entries = [(each.filename, each.CRC) for each in archive.infolist()]
    return stamp_of(ascii(entries).encode()).encode()


def _archive(arrays: Mapping[str, Stored]) -> bytes:
    """An `.npz` file that, unlike one from `np.savez`, has the same bytes every time."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for key, tensor in arrays.items():
            for name, array in _entries(key, tensor):
                info = zipfile.ZipInfo(f"{name}.npy")
                with archive.open(info, "w", force_zip64=True) as file:
                    np.save(file, array, allow_pickle=False)
        archive.comment = _stamp(archive)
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
