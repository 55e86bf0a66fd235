"""Reads what a session's variables and tables hold, with no op added to its graph."""

from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from opsmith.core.operation import Operation, label_of
from opsmith.engine.helper_nodes import new_node
from opsmith.engine.runner import Runner
from opsmith.errors import FailedPreconditionError, OpsmithTypeError
from opsmith.graphs.backend import graph_of
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import COLOCATION_ATTR
from opsmith.state.holders import Holder
from opsmith.values.dtypes import Bool, DType, Int64, kind_of
from opsmith.wording import listing

Read = tuple[Operation, str, dict[str, object], Sequence[type[DType]]]
"""A variable or a table, and the type, attrs and output dtypes of an op that reads it."""


def variable_values(runner: Runner, ops: Sequence[Operation]) -> list[NDArray[Any]]:
    """`ops` are in a copy of the session's graph."""
    reads: list[Read] = []
    checks: list[Read] = []
    for op in ops:
        dtype = op.get_attr("dtype")
        if op.type == "VarHandleOp":
            reads.append((op, "ReadVariableOp", {"dtype": dtype}, [dtype]))
            checks.append((op, "VarIsInitializedOp", {}, [Bool]))
        else:
            reads.append((op, "Identity", {"T": dtype}, [dtype]))
            checks.append((op, "IsVariableInitialized", {"dtype": dtype}, [Bool]))
    try:
        return _fetch(runner, reads)
    except FailedPreconditionError:
        ready = zip(ops, _fetch(runner, checks), strict=True)
        if not (names := [op.name for op, has_value in ready if not has_value]):
            raise
    raise FailedPreconditionError(
        f"cannot freeze variables that have no value: {listing(names)}; first restore "
        "them, or run the ops that assign their initial values, or set them with "
        "session.assign"
    )


def table_entries(
    runner: Runner, ops: Sequence[Operation]
) -> dict[Operation, tuple[NDArray[Any], NDArray[Any]]]:
    """The keys and values of each of these tables that has any."""
    sizes = _fetch(runner, [(op, table_op(op, "Size"), {}, [Int64]) for op in ops])
    filled = [op for op, size in zip(ops, sizes, strict=True) if size]
    reads: list[Read] = []
    for op in filled:
        attrs = {f"T{x}s": op.get_attr(f"{x}_dtype") for x in ("key", "value")}
        reads.append((op, table_op(op, "Export"), attrs, list(attrs.values())))
    arrays = iter(_fetch(runner, reads))
    return {op: (next(arrays), next(arrays)) for op in filled}


def table_op(table: Operation, action: str) -> str:
    return Holder(table, (), False).table_op(action)


def _fetch(runner: Runner, reads: Sequence[Read]) -> list[NDArray[Any]]:
    if not reads:
        return []
    for op, _, _, dtypes in reads:
        for dtype in (x for x in dtypes if kind_of(x) == "handle"):
            raise OpsmithTypeError(
                f"{label_of(op)} holds a {dtype.name}, which no constant can"
            )
    mirror = runner.mirror
    originals = [_original(runner, op) for op, *_ in reads]

    def nodes(prefix: str) -> list[NodeDef]:
        made = []
        for number, (op, op_type, attrs, _) in enumerate(reads):
            if original := originals[number]:
                handle = mirror.name(original)
            else:  # A function made this handle, and its `shared_name` says what to.
                made.append(twin := op.node_def)
                twin.name = handle = f"{prefix}handle{number}"
                twin.ClearField("input")
                twin.attr.pop(COLOCATION_ATTR, None)
            made.append(new_node(f"{prefix}read{number}", op_type, handle, **attrs))
        return made

    key = tuple((x or y[0], y[1]) for x, y in zip(originals, reads, strict=True))
    with mirror.lock:
        mirror.hand_over(present := list(filter(None, originals)))
        prefix = mirror.add_helpers(key, nodes)
        fetches = [
            ((f"{prefix}read{number}", index), dtype)
            for number, (*_, dtypes) in enumerate(reads)
            for index, dtype in enumerate(dtypes)
        ]
        program = runner.native.prepare(present, fetches=fetches)
    return runner.native.run(program, [], runner.timeout)


def _original(runner: Runner, op: Operation) -> Operation | None:
    found = runner.graph.ops_by_name.get(op.name)
    is_same = found and found.type == op.type and not graph_of(op.env).is_function
    return found if is_same else None
