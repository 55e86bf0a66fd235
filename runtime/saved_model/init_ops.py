"""Chooses the init ops that a loader runs, so that none undoes the restore."""

from collections.abc import Iterable
from typing import NamedTuple

from opsmith.core.operation import Operation, label_of, schema_of
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import ancestors, in_graph_order
from opsmith.protos.messages import GraphDef
from opsmith.saved_model import layout
from opsmith.saved_model.assets import TEXT_TABLES
from opsmith.state.checkpoints.running import have_values
from opsmith.state.holders import STATIC_TABLES, Holder, table_holder
from opsmith.state.writes import replaced_by_restore, sets_more, written_by
from opsmith.values.dtypes import Resource


class InitPlan(NamedTuple):
    steps: list[Operation]
    """The ops to run, in order."""
    ops: set[Operation]
    """The steps, and all the ops that they need."""
    dropped: set[Operation]
    """Init ops whose work the checkpoint replaces."""


def tables_to_save(graph: OpGraph, holders: Iterable[Holder]) -> list[Holder]:
    """The static tables whose init ops may give them other contents after loading.

    Only constants and text files, which become assets, are sure to be the same. What a
    loaded model's own init op fills is left to that op.
    """
    inherited = set(ancestors(layout.init_ops_of(graph)))
    saved = {holder.op for holder in holders}
    varying: set[Operation] = set()
    tables: list[Operation] = []
    for op in in_graph_order(ancestors(graph.init_ops)):
        written = written_by(op, graph)
        is_varying = any(x.op in varying for x in op.inputs if x.dtype is not Resource)
        if op.type in TEXT_TABLES:
            is_varying = op.inputs[1].op.type not in ("Const", "Placeholder")
        elif op.type not in ("LookupTableImport", "LookupTableImportV2"):
            is_varying |= schema_of(op).op_def.is_stateful
        if is_varying:
            varying.add(op)
            unsaved = [x for x in written if x not in saved]
            is_fresh = op.is_init and op not in inherited
            if is_fresh and all(x.type in STATIC_TABLES for x in unsaved):
                tables += unsaved
    return list(map(table_holder, dict.fromkeys(tables)))


def plan(graph: OpGraph, saved: set[Operation]) -> InitPlan:
    inherited = layout.init_ops_of(graph) or [
        op for op in layout.listed_initializers(graph) if not op.is_init
    ]
    covered = set(ancestors(inherited))
    fresh = [op for op in graph.init_ops if op not in covered]
    dropped = replaced_by_restore(fresh, saved, graph)
    for op in fresh:
        if op in dropped and sets_more(op, saved, graph):
            raise _entangled(op)
    # An op that feeds another init op is not listed on its own, so that it runs only if
    # that other op does.
    used = {x.op for op in fresh for x in op.inputs}
    steps = [
        op
        for op in fresh
        if op not in dropped and op not in used
        if op.inputs or op.control_inputs or graph.runs_functions(schema_of(op))
    ]
    ops = set(ancestors(steps, dropped))
    for op in ops:
        for output in op.inputs:
            if output.op in dropped:
                raise _entangled(output.op)
    return InitPlan([*inherited, *steps], ops | covered, dropped)


def wire(graph_def: GraphDef, init: InitPlan) -> None:
    """Chains the steps in a session's order, and removes control edges to dropped ops."""
    nodes = {node.name: node for node in graph_def.node}
    dropped = {f"^{op.name}" for op in init.dropped}
    for op in init.ops:
        node = nodes[op.name]
        node.input[:] = [name for name in node.input if name not in dropped]
    last, earlier = None, set[Operation]()
    for op in init.steps:
        if op in earlier or not (schema_of(op).op_def.is_stateful or op.type == "NoOp"):
            continue
        node = nodes[op.name]
        # An op with outputs is not made to wait, since a signature may also run it.
        if op.is_init and not op.outputs and last and last not in op.control_inputs:
            node.input.append(f"^{last.name}")
        earlier.update(ancestors([op], earlier))
        last = op


def tables_filled_by_hand(
    runner: Runner, serving: set[Operation], run: set[Operation], saved: set[Operation]
) -> list[Holder]:
    """The static tables that the signatures use and no op in `run` fills. None is empty."""
    tables = {op for op in serving if op.type in STATIC_TABLES} - saved
    for op in (run | serving) if tables else ():
        tables.difference_update(written_by(op, runner.graph))
    holders = list(map(table_holder, in_graph_order(tables)))
    for holder, is_filled in zip(holders, have_values(runner, holders), strict=True):
        if not is_filled:
            raise OpsmithValueError(
                f"{label_of(holder.op)}: no init op fills this table, and it is empty "
                "in the session; fill it there first, or under with_init_scope()"
            )
    return holders


def _entangled(op: Operation) -> OpsmithValueError:
    return OpsmithValueError(
        f"{label_of(op)}: this init op sets a saved variable or table, so it cannot run "
        "after the restore, but other state needs it; split it in two"
    )
