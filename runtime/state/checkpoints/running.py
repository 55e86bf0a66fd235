"""Runs the saver's nodes in a session."""

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsmith import errors
from opsmith.core.operation import label_of
from opsmith.engine.runner import Runner
from opsmith.engine.status import TRANSIENT_ERRORS
from opsmith.state.checkpoints.files import literal_prefix
from opsmith.state.checkpoints.matching import BY_OP_NAMES, needs_mark
from opsmith.state.checkpoints.nodes import SaverNodes
from opsmith.state.file_savers import file_savers
from opsmith.state.holders import Holder
from opsmith.values.dtypes import Bool, DType, Resource, String, Variant


class _Feed(NamedTuple):
    name: str
    dtype: type[DType]
    array: NDArray[Any]


def have_values(runner: Runner, holders: Sequence[Holder]) -> list[bool]:
    """Whether each variable has a value, and each table any entries."""
    if not holders:
        return []
    (ready,) = _run(runner, holders, SaverNodes.add_check, "ready", [Bool])
    return list(map(bool, ready))


def values_of(runner: Runner, holders: Sequence[Holder]) -> list[list[NDArray[Any]]]:
    """Each variable's value, and each table's keys and values."""
    if not holders:
        return []
    for holder in holders:
        if any(x.dtype is Variant for x in holder.tensors):
            raise errors.OpsmithTypeError(
                f"{label_of(holder.op)} holds a variant, which has no NumPy value"
            )
    dtypes = [x.dtype for holder in holders for x in holder.tensors]
    arrays = iter(_run(runner, holders, SaverNodes.add_reads, "values", dtypes))
    return [[next(arrays) for _ in holder.tensors] for holder in holders]


def write(runner: Runner, holders: Sequence[Holder], prefix: str) -> None:
    is_marked = needs_mark(holders, file_savers(runner.graph))
    _run(
        runner,
        holders,
        _add_marked_save if is_marked else SaverNodes.add_save,
        "saved",
        feeds=_path_feed(prefix),
    )


def _add_marked_save(nodes: SaverNodes) -> SaverNodes:
    return nodes.add_save(BY_OP_NAMES)


def read(runner: Runner, holders: Sequence[Holder], prefix: str) -> None:
    with literal_prefix(prefix) as path:
        _run(runner, holders, SaverNodes.add_restore, "restored", (), _path_feed(path))


def assign(runner: Runner, values: Mapping[Holder, NDArray[Any]]) -> None:
    """Each array is copied once, into the tensor that its variable then keeps."""
    feeds = [
        _Feed(f"value{number}", holder.tensors[0].dtype, array)
        for number, (holder, array) in enumerate(values.items())
    ]
    _run(runner, list(values), SaverNodes.add_assigns, "assigned", (), feeds)


@contextlib.contextmanager
def as_file_errors(subject: str) -> Iterator[None]:
    """Turns TensorFlow's errors into FileErrors, unless they are transient."""
    try:
        yield
    except TRANSIENT_ERRORS:
        raise
    except errors.EngineError as error:
        raise errors.FileError(f"{subject}: {error}") from None


def _path_feed(path: str) -> list[_Feed]:
    return [_Feed("filename", String, np.array(os.fsencode(path), object))]


def _run(
    runner: Runner,
    holders: Sequence[Holder],
    add: Callable[[SaverNodes], SaverNodes],
    end: str,
    dtypes: Sequence[type[DType]] = (),
    feeds: Sequence[_Feed] = (),
) -> list[NDArray[Any]]:
    """Runs the node `end` with the `feeds`. With none, fetches its `dtypes`."""
    for holder in holders:
        if any(x.dtype is Resource for x in holder.tensors):  # TensorFlow would abort.
            raise errors.OpsmithTypeError(
                f"{label_of(holder.op)} holds a resource, which no checkpoint can store"
            )
    native, mirror = runner.native, runner.mirror
    ops = [holder.op for holder in holders]
    with mirror.lock:
        mirror.hand_over(ops)
        prefix = mirror.add_helpers(
            (add, *holders),
            lambda prefix: add(
                SaverNodes(prefix, holders, mirror.name, placed=True)
            ).nodes,
        )
        if feeds:
            ports = [((prefix + x.name, 0), x.dtype) for x in feeds]
            program = native.prepare([], ports, targets=[prefix + end], uses=ops)
        else:
            fetches = [((prefix + end, i), x) for i, x in enumerate(dtypes)]
            program = native.prepare(ops, fetches=fetches)
    return native.run(program, [x.array for x in feeds], runner.timeout)
