"""Gives Grappler's gain to a frozen model that is run again and again.

A session that places only the ops of each run cannot use Grappler. So the ops of such a
program are copied to a `TF_Session` of their own, which can. They have no state, so if
the copy fails or gives other results, the program itself can run in its place.
"""

import ctypes
import dataclasses
import itertools
import re
import threading
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, own_bytes_of
from opsmith.core.registry import library_ops
from opsmith.core.schema import OpSchema
from opsmith.engine.helper_nodes import new_node
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_graph import NativeGraph
from opsmith.engine.native_session import NativeSession, Program
from opsmith.engine.run_calls import RunCall
from opsmith.engine.waiting import Pace
from opsmith.errors import DeadlineExceededError, EngineError, OpsmithError
from opsmith.graphs.copying import renamed_node
from opsmith.protos.messages import GraphDef
from opsmith.protos.op_kinds import COLOCATION_ATTR, HIDES_STATE

Arrays: TypeAlias = list[NDArray[Any]]
Tensors: TypeAlias = Sequence[Output[Any]]
Run: TypeAlias = Callable[[Program, Arrays, float | None], Arrays]

# A count, unlike a time, makes results change at the same run in every process.
PLAIN_RUNS = 5

# Grappler gains by merging weights and other ops into these.
_GAINS = re.compile(r"Conv[23]D|DepthwiseConv2dNative|(Batch)?MatMul(V[23])?").fullmatch
_CHECKS = "Assert", "CheckNumerics", "CheckNumericsV2"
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
        # An edit renames the nodes that it affects, and so gives their programs new keys.
        key = tuple(program.feeds), tuple(program.fetches)
        if key not in self._frozen:
            ops = native.running(program.ops, program.feeds)
            if not _is_frozen_model(ops):
                return native.run
            subgraph = _Subgraph(ops, fed, fetched)
            self._frozen[key] = _FrozenProgram(native, self._budget, subgraph)
        return self._frozen[key].run


class _Subgraph(NamedTuple):
    ops: Sequence[Operation]
    fed: Tensors
    fetched: Tensors


@dataclasses.dataclass
class _Budget:
    """What a session may still copy. Hold the lock to use it, and while copying."""

    copies: int = _MOST_COPIES
    size: int = _MOST_BYTES
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)


class _FrozenProgram:
    """Counts a program's runs, and then runs a copy of it."""

    def __init__(
        self, native: NativeSession, budget: _Budget, subgraph: _Subgraph
    ) -> None:
        self._native, self._budget, self._subgraph = native, budget, subgraph
        self._runs = itertools.count(1)
        self._is_settled = False
        self._copy: Program | None = None

    def run(self, program: Program, arrays: Arrays, timeout: float | None) -> Arrays:
        native = self._native
        if self._copy is not None:
            try:
                return native.run(self._copy, arrays, timeout)
            except DeadlineExceededError:
                raise
            except EngineError:
                if native.is_closed:
                    raise
            # Grappler has merged and renamed ops, so only the program can name the cause.
            return native.run(program, arrays, timeout)
        results = native.run(program, arrays, timeout)
        # No timeout can cut Grappler short, so a run that has one does not start it.
        if not self._is_settled and next(self._runs) >= PLAIN_RUNS and timeout is None:
            self._settle(program, arrays, results)
        return results

    def _settle(self, program: Program, arrays: Arrays, results: Arrays) -> None:
        """Decides on a copy for good, unless another thread is copying or Ctrl-C comes."""
        budget, size = self._budget, _size_of_weights(self._subgraph.ops)
        if budget.lock.locked():
            return
        with budget.lock:
            if not self._is_settled and budget.copies and size <= budget.size:
                self._copy = self._checked_copy(program, arrays, results)
                if self._copy is not None:
                    budget.copies -= 1
                    budget.size -= size
                _return_free_memory()
            self._is_settled = True

    def _checked_copy(
        self, program: Program, arrays: Arrays, results: Arrays
    ) -> Program | None:
        native, copy, agrees = self._native, None, False
        try:
            copy = _copy_program(native, program, self._subgraph)
            agrees = all(map(_agree, native.run(copy, arrays, None), results))
        except OpsmithError:
            pass
        finally:
            if copy is not None and not agrees:
                native.drop_side_session(copy.side_session)
        return copy if agrees else None


def _is_frozen_model(ops: Sequence[Operation]) -> bool:
    if len(ops) > _MOST_OPS:
        return False
    schemas = {form.schema for form in set(map(form_of, ops))}
    return (
        all(map(_has_no_state, schemas))
        and any(_GAINS(schema.name) for schema in schemas)
        and _size_of_weights(ops) >= _FEWEST_BYTES
    )


def _has_no_state(schema: OpSchema) -> bool:
    """Nothing is known of a custom op but what it says of itself, so it may have some."""
    name = schema.name
    return name in _CHECKS or not (
        schema.op_def.is_stateful or HIDES_STATE(name) or name in library_ops
    )


def _size_of_weights(ops: Sequence[Operation]) -> int:
    return sum(len(own_bytes_of(op)) for op in ops if op.type == "Const")


def _copy_program(
    native: NativeSession, program: Program, subgraph: _Subgraph
) -> Program:
    mirror, (ops, fed, fetched) = native.mirror, subgraph
    # Plain names cannot clash with each other, or with those that Grappler makes.
    names = {op: f"op{place}" for place, op in enumerate(ops)}
    feeds = {tensor: f"feed{place}" for place, tensor in enumerate(fed)}
    graph = NativeGraph(mirror.versions)
    graph.import_nodes(_encode(mirror, names, feeds), {})
    run_call = RunCall(
        graph,
        [((_raw(name), 0), tensor.dtype) for tensor, name in feeds.items()],
        [((names[x.op], x.index), x.dtype) for x in fetched],
    )
    session = native.new_side_session(graph)
    # The session has its own copy of the weights now, and needs only the nodes' names.
    for op, name in names.items():
        if op.type == "Const":
            graph.clear_attr(name, "value")
    _return_free_memory()
    return dataclasses.replace(
        program, run_call=run_call, pace=Pace(), side_session=session
    )


def _encode(
    mirror: GraphMirror, names: dict[Operation, str], feeds: dict[Output[Any], str]
) -> bytes:
    """A GraphDef of the ops under these names, with a placeholder for each feed."""
    graph_def = GraphDef()
    for x, name in feeds.items():
        # Grappler does more if it knows shapes, but it never trusts a fed placeholder's.
        raw, shape = _raw(name), mirror.shape_of(x)
        graph_def.node.append(new_node(raw, "Placeholder", dtype=x.dtype))
        graph_def.node.append(
            new_node(name, "EnsureShape", raw, T=x.dtype, shape=shape)
        )
    # What waits for a fed placeholder waits for its feed.
    awaited = names | {x.op: feeds[x] for x in feeds if x.op.type == "Placeholder"}
    for op, name in names.items():
        inputs = [feeds.get(x) or f"{names[x.op]}:{x.index}" for x in op.inputs]
        inputs += dict.fromkeys(f"^{awaited[x]}" for x in op.control_inputs)
        node = renamed_node(op, name, inputs)
        node.attr.pop(COLOCATION_ATTR, None)
        graph_def.node.append(node)
    return graph_def.SerializeToString()


def _raw(feed: str) -> str:
    return f"raw_{feed}"


def _agree(new: NDArray[Any], old: NDArray[Any]) -> bool:
    """Whether two results differ by no more than rounding: half of their digits."""
    if new.shape != old.shape:
        return False
    if not np.issubdtype(old.dtype, np.inexact):
        return np.array_equal(new, old)
    with np.errstate(all="ignore"):
        largest = np.abs(old).max(initial=0, where=np.isfinite(old))
        tolerance = largest * np.finfo(old.dtype).eps ** 0.5
        return np.allclose(new, old, rtol=0, atol=tolerance, equal_nan=True)


def _return_free_memory() -> None:
    """glibc would keep what Grappler has freed, which is several times the weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
