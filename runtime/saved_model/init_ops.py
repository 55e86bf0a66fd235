"""Chooses what a loader runs after the restore, which must not undo that."""

from collections.abc import Iterable
from typing import NamedTuple

from opsmith.checkpoints import state
from opsmith.core.graph import Graph
from opsmith.core.importing import split_tensor_name
from opsmith.core.operation import Operation
from opsmith.engine import reach
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import GraphDef
from opsmith.saved_model import layout


class InitPlan(NamedTuple):
    steps: list[Operation]
    """The ops to run, in order."""
    ops: set[Operation]
    """Those, and all that they need."""
    dropped: set[Operation]
    """Init ops whose work the checkpoint replaces."""


def plan(graph: Graph, saved: set[Operation]) -> InitPlan:
    own = layout.init_op_of(graph, state.file_header(graph))
    inherited = [own] if own is not None else _tensorflow_1_initializers(graph)
    covered = set(reach.ancestors(inherited, ()))
    fresh = [op for op in graph._init_ops if op not in covered]
    dropped = {op for op in fresh if state.writes_to(op, saved, graph)}
    for op in dropped:
        if not saved.issuperset(state.resources_of(op)):
            raise _entangled(op)
    # An op whose result another uses runs with that one, or not at all.
    used = {x.op for op in fresh for x in op.inputs}
    steps = [
        op
        for op in fresh
        if op not in dropped and op not in used and (op.inputs or op.control_inputs)
    ]
    ops = set(reach.ancestors(steps, dropped))
    for op in ops:
        for output in op.inputs:
            if output.op in dropped:
                raise _entangled(output.op)
    return InitPlan([*inherited, *steps], ops | covered, dropped)


def wire(graph_def: GraphDef, init: InitPlan) -> None:
    """Puts the steps in order, as a session would, and cuts their ties to dropped ops."""
    dropped = {f"^{op.name}" for op in init.dropped}
    for op in init.ops:
        node = graph_def.node[op._index]
        node.input[:] = [name for name in node.input if name not in dropped]
    last, earlier = None, set[Operation]()
    for op in init.steps:
        if op in earlier or not (op._schema.op_def.is_stateful or op.type == "NoOp"):
            continue
        node = graph_def.node[op._index]
        # An op that gives a value may serve a signature too, which must not wait.
        if op.is_init and not op.outputs and last and last not in op.control_inputs:
            node.input.append(f"^{last.name}")
        earlier.update(reach.ancestors([op], earlier))
        last = op


def check_tables(
    serving: Iterable[Operation], init: InitPlan, saved: set[Operation]
) -> None:
    filled = {table for op in init.ops for table in state.resources_of(op)} | saved
    for op in sorted(serving, key=lambda op: op._index):
        if (
            op.type == state.STATIC_TABLE
            and op not in filled
            and not _fills(serving, op)
        ):
            raise OpsmithValueError(
                f"{op._label}: no init op fills this table, so it would be empty in "
                "the loaded model; fill it under with_init_scope()"
            )


def _fills(ops: Iterable[Operation], table: Operation) -> bool:
    graph = table.env
    return isinstance(graph, Graph) and any(
        state.writes_to(op, [table], graph) for op in ops
    )


def _tensorflow_1_initializers(graph: Graph) -> list[Operation]:
    local = state.variable_definitions(graph, "local_variables").values()
    names = graph._collections.stored("table_initializer", "node_list")
    names += [definition.initializer_name for definition in local]
    ops = (graph.operation(split_tensor_name(name)[0]) for name in names)
    return [op for op in ops if not op.is_init]


def _entangled(op: Operation) -> OpsmithValueError:
    return OpsmithValueError(
        f"{op._label}: this init op sets a saved variable or table, so it cannot run "
        "after the restore, but other state needs it; split it in two"
    )
