"""`Session.assign`, and what setting variables from outside does to their init ops."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from numpy.typing import NDArray

from opsmith.core.operands import Operand
from opsmith.core.operation import Operation, label_of
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.protos.op_kinds import VARIABLES
from opsmith.state.checkpoints import running
from opsmith.state.holders import Holder, variable_tensor
from opsmith.state.resource_variable import fitted
from opsmith.state.writes import replaced_by_restore, sets_more
from opsmith.values.dtypes import kind_of
from opsmith.wording import did_you_mean, expect, labelled


def assign(runner: Runner, values: Mapping[Any, object]) -> None:
    expect(values, Mapping, "assign takes a dict of variable: array")
    runner.native.check_open()
    arrays: dict[Holder, NDArray[Any]] = {}
    for key, value in values.items():
        op = _variable_op(runner.graph, key)
        tensor = variable_tensor(op)
        holder = Holder(op, (tensor,), is_optional=False)
        with labelled(
            f"{label_of(op)}: cannot assign to this {tensor.dtype.name} variable"
        ):
            if holder in arrays:
                raise OpsmithValueError("it is given twice")
            if kind_of(tensor.dtype) == "handle":
                raise OpsmithTypeError("no array has that dtype")
            given = value.numpy() if isinstance(value, Operand) else value
            arrays[holder] = fitted(given, tensor.dtype, tensor.shape)
    if arrays:
        with instead_of_init_ops(runner, {holder.op for holder in arrays}):
            running.assign(runner, arrays)


def _variable_op(graph: OpGraph, key: object) -> Operation:
    if isinstance(key, str):
        op = graph.ops_by_name.get(key.removesuffix(":0"))
        if op is None or op.type not in VARIABLES:
            names = (op.name for op in graph.ops if op.type in VARIABLES)
            raise OpsmithValueError(
                f"the graph has no variable {key!r:.200}{did_you_mean(key, names)}"
            )
        return op
    if not isinstance(key, Operand) or key.op.type not in VARIABLES:
        raise OpsmithTypeError(
            f"cannot assign to {key!r:.60}: expected a variable or its name"
        )
    if key.op.env is not graph.env:
        raise OpsmithValueError(
            f"{label_of(key.op)} belongs to {key.op.env!r}, not to the session's graph"
        )
    return key.op


@contextlib.contextmanager
def instead_of_init_ops(runner: Runner, resources: set[Operation]) -> Iterator[None]:
    """The block sets these resources, so the init ops that would overwrite them never run.

    If one of those also sets something else, all init ops run now, before the block.
    """
    graph, initializer = runner.graph, runner.initializer
    replaced = replaced_by_restore(initializer.pending(), resources, graph)
    if any(sets_more(op, resources, graph) for op in replaced):
        runner.initialize()
    yield
    initializer.mark_done(replaced)
    # An initial value may have failed for want of a declared variable's value.
    initializer.retry_users_of(resources)
    initializer.mark_done(replaced_by_restore(initializer.pending(), resources, graph))
