"""Finds a checkpoint's files, and replaces them so that one version is always whole."""

import contextlib
import glob
import itertools
import os
import tempfile
from collections.abc import Iterator

from opsmith.errors import FileError
from opsmith.files.drafts import link_or_copy, sync
from opsmith.files.reading import read_bytes
from opsmith.protos.file_kinds import TABLE_FOOTER
from opsmith.state.checkpoints.index import (
    Index,
    data_file,
    read_index,
    with_shard_count,
)
from opsmith.wording import listing


def open_checkpoint(prefix: str) -> Index | None:
    """Checks that the files are all there. Gives None for TensorFlow's old formats."""
    if not os.path.exists(f"{prefix}.index"):
        if not prefix.endswith(".index") and _is_table(prefix):
            return None
        raise FileError(f"{prefix}: there is no such checkpoint; {_nearby(prefix)}")
    index = read_index(prefix)
    if index is None:
        return None
    sizes: dict[int, int] = {}
    for entry in index.entries.values():
        if not entry.slices:
            end = entry.offset + entry.size
            sizes[entry.shard_id] = max(end, sizes.get(entry.shard_id, 0))
    for shard, size in sizes.items():
        path = data_file(prefix, shard, index.shard_count)
        if not os.path.isfile(path):
            found = map(os.path.basename, glob.glob(f"{glob.escape(prefix)}.*"))
            raise FileError(f"{path} is missing; the checkpoint has {listing(found)}")
        if os.path.getsize(path) < size:
            raise FileError(
                f"{path} is cut short: it has {os.path.getsize(path):,} bytes of {size:,}"
            )
    return index


@contextlib.contextmanager
def literal_prefix(prefix: str) -> Iterator[str]:
    """A name for a checkpoint that `RestoreV2`, which takes a pattern, can find."""
    if "[" not in prefix and "\\" not in prefix:
        yield prefix
        return
    with tempfile.TemporaryDirectory() as folder:
        alias = os.path.join(folder, "checkpoint")
        for path in (prefix, f"{prefix}.index", *_data_files(prefix)):
            os.symlink(path, alias + path.removeprefix(prefix))
        yield alias


def check_replaceable(prefix: str) -> None:
    path = f"{prefix}.index"
    if os.path.lexists(path) and not _is_table(path):
        raise FileError(f"{path} is in the way: it is not a checkpoint's index")


def publish(draft: str, prefix: str) -> None:
    """Moves the checkpoint `draft` to `prefix`.

    Data files are found by the count of shards in the index, so the new data first
    goes in under a count that no file has. That frees the usual names. Each rename of
    an index switches from one whole checkpoint to another.
    """
    folder, shards = os.path.dirname(prefix), _data_files(draft)
    names = [data_file(prefix, shard, len(shards)) for shard in range(len(shards))]
    for path in (*shards, f"{draft}.index"):
        sync(path)
    if os.path.exists(f"{prefix}.index") and any(map(os.path.exists, names)):
        _bridge(draft, prefix, shards)
    for shard, name in zip(shards, names, strict=True):
        os.replace(shard, name)
    sync(folder)
    os.replace(f"{draft}.index", f"{prefix}.index")
    sync(folder)
    for stale in set(_data_files(prefix)) - set(names):
        os.unlink(stale)


def _bridge(draft: str, prefix: str, shards: list[str]) -> None:
    taken = {int(path[-5:]) for path in _data_files(prefix)}
    count = next(n for n in itertools.count(len(shards) + 1) if n not in taken)
    index = with_shard_count(read_bytes(f"{draft}.index"), count)
    if index is None:
        raise FileError(f"{prefix}: cannot replace it safely; save under a new prefix")
    names = [data_file(prefix, shard, count) for shard in range(len(shards))]
    try:
        with open(f"{draft}.bridge", "xb") as file:
            file.write(index)
        for shard, name in zip(shards, names, strict=True):
            link_or_copy(shard, name)
        for path in (f"{draft}.bridge", *names, os.path.dirname(prefix)):
            sync(path)
        os.replace(f"{draft}.bridge", f"{prefix}.index")
    except OSError:
        for name in names:
            with contextlib.suppress(OSError):
                os.unlink(name)
        raise
    sync(os.path.dirname(prefix))


def _data_files(prefix: str) -> list[str]:
    number = "[0-9]" * 5
    return sorted(glob.glob(f"{glob.escape(prefix)}.data-{number}-of-{number}"))


def _is_table(path: str) -> bool:
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                file.seek(-len(TABLE_FOOTER), os.SEEK_END)
                return file.read() == TABLE_FOOTER
    return False


def _nearby(prefix: str) -> str:
    folder = prefix if os.path.isdir(prefix) else os.path.dirname(prefix)
    if not os.path.isdir(folder):
        return "its folder does not exist"
    found = [
        path.removesuffix(".index")
        for pattern in ("*.index", "variables/*.index")
        for path in glob.glob(pattern, root_dir=folder)
    ]
    return f"the prefixes in {folder} are: {listing(found)}"
