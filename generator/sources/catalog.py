"""What reading gives: the ops of all sources, each with where it came from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opsmith.errors import FileError
from opsmith.protos.messages import ApiDef, OpDef
from opsmith.protos.op_defs import without_prose

MAX_OPS = 20_000
MAX_OP_PARTS = 500  # inputs, outputs and attrs together


@dataclass(frozen=True)
class SourceOp:
    op_def: OpDef
    origin: str
    """The file that defines the op, for errors."""
    group: str | None = None
    api_def: ApiDef | None = None
    """All the op's ApiDefs, merged. Each name in it is one that the OpDef has."""
    library: Path | None = None
    """The op library to load before the op runs, as an absolute path."""
    api_def_origin: str | None = None
    """The files that `api_def` came from, for errors."""
    in_raw_ops: bool = False
    """Whether `tf.raw_ops` has the op, and so tensorflow.org has a page on it."""
    example: str = ""
    """Python prompts and their results, in which `ops` is an eager `Ops`."""


@dataclass(frozen=True)
class Catalog:
    ops: tuple[SourceOp, ...]
    release: str | None = None
    graph_def_version: int | None = None
    unused_api_defs: tuple[str, ...] = ()
    """The ops that an ApiDef describes but no source defines."""
    dtypes: frozenset[int] | None = None
    """The numbers in the release's `DataType` enum, if the source tells them."""


def merge_catalogs(catalogs: Sequence[Catalog]) -> Catalog:
    """One op of each name, sorted. The versions are those of the oldest source."""
    by_name: dict[str, SourceOp] = {}
    for catalog in catalogs:
        for op in catalog.ops:
            _check_size(op)
            name = op.op_def.name
            by_name[name] = _merge(by_name[name], op) if name in by_name else op
            check_op_count(len(by_name), op.origin)
    ops = tuple(by_name[name] for name in sorted(by_name))
    versioned = [each for each in catalogs if each.graph_def_version is not None]
    oldest = min(versioned, key=lambda c: c.graph_def_version or 0, default=catalogs[0])
    return replace(oldest, ops=ops)


def check_op_count(count: int, origin: str) -> None:
    if count > MAX_OPS:
        raise FileError(f"{origin}: there are more ops than the limit of {MAX_OPS:,}")


def _check_size(op: SourceOp) -> None:
    op_def = op.op_def
    if len(op_def.input_arg) + len(op_def.output_arg) + len(op_def.attr) > MAX_OP_PARTS:
        raise FileError(
            f"{op.origin}: op {op_def.name}: it has more inputs, outputs and attrs "
            f"than the limit of {MAX_OP_PARTS}"
        )


def _merge(first: SourceOp, second: SourceOp) -> SourceOp:
    """Two definitions of one op may differ in their prose alone."""
    place = f"{second.origin}: op {first.op_def.name}"
    other = "this file" if first.origin == second.origin else first.origin
    one, two = without_prose(first.op_def), without_prose(second.op_def)
    fields = [
        field.name
        for field in OpDef.DESCRIPTOR.fields
        if getattr(one, field.name) != getattr(two, field.name)
    ]
    if fields:
        raise FileError(
            f"{place}: {other} already defines a different op of this name "
            f"(they differ in {', '.join(fields)})"
        )
    if first.library and second.library and not _same_library(first, second):
        raise FileError(
            f"{place}: {other} defines it too, and one process cannot load both"
        )
    return replace(
        first,
        op_def=max(first.op_def, second.op_def, key=lambda each: each.ByteSize()),
        group=first.group or second.group,
        library=first.library or second.library,
        in_raw_ops=first.in_raw_ops or second.in_raw_ops,
    )


def _same_library(*ops: SourceOp) -> bool:
    return len({op.library.resolve() for op in ops if op.library}) == 1
