"""Gives Grappler's gain to a frozen model that is run again and again.

A session that places only the ops of each run cannot use Grappler. So the ops of such a
program are copied to a `TF_Session` of their own, which can. They have no state, so if
the copy fails or gives other results, the program itself can run in its place.
"""

import dataclasses
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operation import Operation, form_of, own_bytes_of
from opsmith.core.registry import library_ops
from opsmith.core.schema import OpSchema
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_session import NativeSession, Program
from opsmith.engine.program_copies import (
    Subgraph,
    Tensors,
    copy_program,
    magnifies_rounding,
    return_free_memory,
)
from opsmith.errors import DeadlineExceededError, EngineError, OpsmithError
from opsmith.protos.op_kinds import HIDES_STATE

Arrays: TypeAlias = list[NDArray[Any]]
_Shapes: TypeAlias = tuple[tuple[int, ...], ...]
Run: TypeAlias = Callable[[Program, Arrays, float | None], Arrays]

# A count, unlike a time, makes results change at the same run in every process.
_PLAIN_RUNS = 5
_MOST_SHAPES = 1024

# Grappler gains by merging weights and other ops into these.
_GAINS = re.compile(r"Conv[23]D|DepthwiseConv2dNative|(Batch)?MatMul(V[23])?").fullmatch
# Merged ops can hide a NaN from these.
_SEEKS_NAN = re.compile(r"CheckNumerics(V2)?|Is(Nan|Inf|Finite)").fullmatch
_FEWEST_BYTES = 100_000
_MOST_OPS = 8_000  # Grappler's time grows faster than the graph.

# TensorFlow keeps a copy's weights about four times over, so a session has a budget.
_MOST_COPIES = 4
_MOST_BYTES = 250_000_000


class Optimizer:
    """Chooses which of a session's programs get a copy."""

    def __init__(self, native: NativeSession) -> None:
        self._native = native
        self._budget = _Budget()
        self._frozen: dict[Hashable, _FrozenProgram] = {}

    def way_to_run(self, program: Program, fed: Tensors, fetched: Tensors) -> Run:
        """The program's own `run`, or the session's. Hold the mirror's lock."""
        native = self._native
        if program.may_wait or program.has_functions or program.targets:
            return native.run
        # An edit renames the nodes that it affects, so no key leads to a stale copy.
        key = tuple(program.feeds), tuple(program.fetches)
        if key not in self._frozen:
            ops = native.running(program.ops, program.feeds)
            if not _is_frozen_model(ops):
                return native.run
            subgraph = Subgraph(ops, fed, fetched)
            self._frozen[key] = _FrozenProgram(native, self._budget, subgraph)
        return self._frozen[key].run


@dataclasses.dataclass
class _Budget:
    """What a session may still copy. Hold the lock to use it, and while copying."""

    copies: int = _MOST_COPIES
    size: int = _MOST_BYTES
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class _FrozenProgram:
    """Counts a program's runs, and then runs a copy of it.

    Merged kernels check shapes less strictly. So the copy gets only those shapes of
    feeds for which it has agreed with the program.
    """

    def __init__(
        self, native: NativeSession, budget: _Budget, subgraph: Subgraph
    ) -> None:
        self._native, self._budget, self._subgraph = native, budget, subgraph
        self._runs: dict[_Shapes, int] = {}
        self._chosen: dict[_Shapes, Program | None] = {}
        """The copy where it has agreed, and None where it has not."""
        self._copy: Program | None = None
        self._is_settled = False

    def run(self, program: Program, arrays: Arrays, timeout: float | None) -> Arrays:
        native, shapes = self._native, tuple([array.shape for array in arrays])
        if (copy := self._chosen.get(shapes)) is not None:
            try:
                return native.run(copy, arrays, timeout)
            except DeadlineExceededError:
                raise
            except EngineError:
                if native.is_closed:
                    raise
            # Only the program can name the op at fault, or carry a NaN to the results.
            return native.run(program, arrays, timeout)
        results = native.run(program, arrays, timeout)
        is_open = not self._is_settled and shapes not in self._chosen
        # No timeout can cut Grappler short, so a run that has one does not start it.
        if is_open and self._count(shapes) >= _PLAIN_RUNS and timeout is None:
            self._choose(program, shapes, arrays, results)
        return results

    def _count(self, shapes: _Shapes) -> int:
        if len(self._runs) >= _MOST_SHAPES:
            self._runs.clear()
        count = self._runs[shapes] = self._runs.get(shapes, 0) + 1
        return count

    def _choose(
        self, program: Program, shapes: _Shapes, arrays: Arrays, results: Arrays
    ) -> None:
        """If another thread is copying, or Ctrl-C comes, a later run chooses instead."""
        if self._budget.lock.locked():
            return
        with self._budget.lock:
            if self._is_settled or shapes in self._chosen:
                return
            if self._copy is None:
                self._make_copy(program, arrays, results)
                self._chosen[shapes] = self._copy
            else:
                agrees = self._agrees(self._copy, arrays, results)
                self._chosen[shapes] = self._copy if agrees else None
            self._is_settled = self._copy is None or len(self._chosen) >= _MOST_SHAPES

    def _make_copy(self, program: Program, arrays: Arrays, results: Arrays) -> None:
        """Keeps the copy only if the budget allows it and it gives these results."""
        budget, size = self._budget, _size_of_weights(self._subgraph.ops)
        if not budget.copies or size > budget.size:
            return
        if any(_may_sum_nothing(self._native.mirror, op) for op in self._subgraph.ops):
            return
        if magnifies_rounding(self._subgraph):
            return
        try:
            copy = copy_program(self._native, program, self._subgraph)
        except OpsmithError:
            return
        try:
            if self._agrees(copy, arrays, results):
                budget.copies -= 1
                budget.size -= size
                self._copy = copy
        finally:
            if self._copy is None:
                self._native.drop_side_session(copy.side_session)
        del copy  # A dropped copy is freed here, so its memory is returned too.
        return_free_memory()

    def _agrees(self, copy: Program, arrays: Arrays, results: Arrays) -> bool:
        try:
            return all(map(_is_close, self._native.run(copy, arrays, None), results))
        except OpsmithError:
            return False


def _is_frozen_model(ops: Sequence[Operation]) -> bool:
    if len(ops) > _MOST_OPS:
        return False
    schemas = {form.schema for form in set(map(form_of, ops))}
    return (
        all(map(_has_no_state, schemas))
        and any(_GAINS(schema.name) for schema in schemas)
        and not any(_SEEKS_NAN(schema.name) for schema in schemas)
        and _size_of_weights(ops) >= _FEWEST_BYTES
    )


def _has_no_state(schema: OpSchema) -> bool:
    """A custom op may have state that it does not declare. An Assert only says it has."""
    name = schema.name
    return name == "Assert" or not (
        schema.op_def.is_stateful or HIDES_STATE(name) or name in library_ops
    )


def _may_sum_nothing(mirror: GraphMirror, op: Operation) -> bool:
    """A merged matrix product loses its bias if its inner size turns out to be 0."""
    if op.type != "MatMul":
        return False
    axes = int(not op.get_attr("transpose_a")), int(bool(op.get_attr("transpose_b")))
    pairs = zip(map(mirror.shape_of, op.inputs), axes, strict=True)
    return not any(shape.rank == 2 and shape[axis] for shape, axis in pairs)


def _size_of_weights(ops: Sequence[Operation]) -> int:
    return sum(len(own_bytes_of(op)) for op in ops if op.type == "Const")


def _is_close(new: NDArray[Any], old: NDArray[Any]) -> bool:
    """Whether two results differ by no more than rounding: half of their digits."""
    if new.shape != old.shape:
        return False
    if not np.issubdtype(old.dtype, np.inexact):
        return np.array_equal(new, old)
    with np.errstate(all="ignore"):
        largest = np.abs(old).max(initial=0, where=np.isfinite(old))
        tolerance = largest * np.finfo(old.dtype).eps ** 0.5
        return np.allclose(new, old, rtol=0, atol=tolerance, equal_nan=True)
