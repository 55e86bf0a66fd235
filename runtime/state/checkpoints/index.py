"""Reads a checkpoint's `.index` file: a sorted table of what its data files hold.

The table is a run of blocks, then a block that lists those, then a footer. Each block
ends in a byte for its compression and a checksum.
"""

import functools
import struct
from collections.abc import Iterator
from typing import NamedTuple

from opsmith.errors import FileError
from opsmith.files.reading import read_bytes
from opsmith.protos.file_kinds import TABLE_FOOTER
from opsmith.protos.messages import BundleEntryProto, BundleHeaderProto
from opsmith.protos.parsing import as_message
from opsmith.protos.wire import read_varints

_FOOTER_SIZE = 48
_TRAILER = struct.Struct("<BI")
_MAX_KEY_BYTES = 2**16


class Index(NamedTuple):
    shard_count: int
    entries: dict[str, BundleEntryProto]


class _Block(NamedTuple):
    start: int
    end: int


class _Compressed(Exception):
    """Only TensorFlow can read the table."""


def data_file(prefix: str, shard: int, shard_count: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{shard_count:05}"


def read_index(prefix: str) -> Index | None:
    """Gives None if the table is compressed, as early TensorFlow releases wrote it."""
    path = f"{prefix}.index"
    data = read_bytes(path)
    try:
        rows = {
            key: data[start:end]
            for block in _data_blocks(data)
            for key, start, end in _rows(data, block)
        }
        header = as_message(rows.pop(b""), BundleHeaderProto)
        # A key that starts with a zero byte is one slice of a partitioned variable.
        entries = {
            key.decode(errors="replace"): as_message(value, BundleEntryProto)
            for key, value in rows.items()
        }
    except _Compressed:
        return None
    except (ValueError, LookupError, struct.error):
        raise FileError(
            f"{path}: not a checkpoint's index: it is cut short, damaged or another "
            "kind of file"
        ) from None
    return Index(header.num_shards, entries)


def with_shard_count(index: bytes, shard_count: int) -> bytes | None:
    """The index with another count of shards, or None if that count needs more bytes."""
    block = next(_data_blocks(index))
    _, start, end = next(_rows(index, block))
    header = BundleHeaderProto.FromString(index[start:end])
    header.num_shards = shard_count
    if header.ByteSize() != end - start:
        return None
    changed = bytearray(index)
    changed[start:end] = header.SerializeToString()
    checksum = _masked_crc32c(changed[block.start : block.end + 1])
    _TRAILER.pack_into(changed, block.end, 0, checksum)
    return bytes(changed)


def _data_blocks(data: bytes) -> Iterator[_Block]:
    if len(data) < _FOOTER_SIZE or not data.endswith(TABLE_FOOTER):
        raise ValueError
    (*_, start, size), _ = read_varints(data, len(data) - _FOOTER_SIZE, 4)
    previous_end = 0
    for _, position, _ in _rows(data, _Block(start, start + size)):
        (start, size), _ = read_varints(data, position, 2)
        if start < previous_end:
            raise ValueError
        previous_end = start + size
        yield _Block(start, previous_end)


def _rows(data: bytes, block: _Block) -> Iterator[tuple[bytes, int, int]]:
    """Each key, and where its value starts and ends."""
    if block.end > len(data) or block.end - block.start < 4:
        raise ValueError
    if _TRAILER.unpack_from(data, block.end)[0]:
        raise _Compressed
    (restarts,) = struct.unpack_from("<I", data, block.end - 4)
    position, last, key = block.start, block.end - 4 * (restarts + 1), b""
    while position < last:
        (shared, fresh, size), position = read_varints(data, position, 3)
        key = key[:shared] + data[position : position + fresh]
        position += fresh + size
        if position > last or len(key) > _MAX_KEY_BYTES:
            raise ValueError
        yield key, position - size, position


def _masked_crc32c(data: bytearray) -> int:
    table, crc = _crc_table(), 0xFFFFFFFF
    for byte in data:
        crc = table[(crc ^ byte) & 0xFF] ^ crc >> 8
    crc ^= 0xFFFFFFFF
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


@functools.cache
def _crc_table() -> list[int]:
    table = list(range(256))
    for _ in range(8):
        table = [crc >> 1 ^ (0x82F63B78 if crc & 1 else 0) for crc in table]
    return table
