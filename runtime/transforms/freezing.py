"""`freeze`: a graph that has a session's variables as constants."""

import functools
import re
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any, cast

from opsmith.api.graph import Graph
from opsmith.api.session import Session, runner_of
from opsmith.core.builder import build_op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, is_ref, schema_of
from opsmith.core.scope import Scope
from opsmith.engine.runner import Runner
from opsmith.errors import OpsmithLookupError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.collections import VARIABLE_KEYS
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.walking import (
    ancestors,
    before_identities,
    build_order,
    consumers,
    in_graph_order,
    walk,
)
from opsmith.protos.op_kinds import PLACEHOLDERS, VARIABLES
from opsmith.state.holders import STATIC_TABLES, holders_of
from opsmith.state.reference_variable import ReferenceVariable
from opsmith.state.resource_variable import ResourceVariable
from opsmith.state.writes import written_by
from opsmith.transforms import belongings
from opsmith.transforms.dereferencing import Dereferencer
from opsmith.transforms.frozen_functions import FrozenFunctions
from opsmith.transforms.held_values import table_entries, table_op, variable_values
from opsmith.transforms.inlining import inline
from opsmith.transforms.pruning import (
    Target,
    Targets,
    copy_what_remains,
    prune,
    resolve,
)
from opsmith.transforms.rewriting import public
from opsmith.transforms.tidying import Tidier
from opsmith.values.dtypes import Resource
from opsmith.wording import expect

_REPEATABLE = ("InitializeTable", "LookupTableImport", "HashTable", "ReadVariableOp")
_VARIABLE_TYPES = ResourceVariable, ReferenceVariable
_is_seed = re.compile(r"seed_generator_state(_[0-9]+)?$").search
_LOOKUPS = ("LookupTableFind", "LookupTableSize")


def freeze(session: Session, outputs: Targets, *, inputs: Targets = ()) -> Graph:
    """What `outputs` need, inlined, with the session's variables as constants.

    `outputs` and `inputs` are as for `prune`, and may also name what `inline` would make.
    A table keeps the init op that fills it from constants or a file, and otherwise gets
    one that gives it the session's entries. To write a variable is an error.
    """
    expect(session, Session, "expected a Session")
    runner = runner_of(session)
    outputs, inputs = _names(runner.graph, outputs), _names(runner.graph, inputs)
    try:
        part = prune(session.graph, outputs, inputs)
    except OpsmithLookupError:
        part = prune(inline(session.graph), outputs, inputs)
    ends = _ends(graph_of(part))
    source = graph_of(inline(part))
    runner.run([])  # This runs the init ops that are pending.

    assets = _asset_variables(source)
    stored = _tables_to_store(source, assets)
    ops, steps = _needed(source, [source.operation(name) for name in ends], stored)
    target = belongings.empty_like(source)
    target.library.add_all(source.library.definitions.values())
    values = functools.partial(variable_values, runner)
    copier = Dereferencer(target, values, FrozenFunctions(target, values))
    copier.copy_all(ops)
    roots = [*map(target.operation, [*ends, *[op.name for op in steps]])]
    roots += _store_tables(runner, [op for op in ops if op in stored], target)

    lists = file_header(source)
    source.collections.write(lists)
    for key in VARIABLE_KEYS:
        lists.collection_def.pop(key, None)
    named = {op.name for op in roots} | _own_identities(runner.graph)
    Tidier(target, copier.reads | _table_reads(target), named)
    target.retain(set(ancestors(roots)), {})
    files = source.assets | {
        op.outputs[0]: source.assets[x] for op, x in assets.items()
    }
    for old, file in files.items():
        if old in copier.tensors and target.holds(copier.tensors[old].op):
            target.assets[copier.tensors[old]] = file
    used = belongings.functions_used(target, target.ops)
    belongings.keep_functions(target, set(used), source)
    copy_what_remains(lists, target)
    target.fetched_names = set(source.fetched_names)
    return public(source, target)


def _names(graph: OpGraph, targets: Targets) -> list[str]:
    """A variable stands for its own op, since to read it would add one to the graph."""
    if isinstance(targets, Mapping):
        targets = targets.values()
    if isinstance(targets, str) or hasattr(targets, "op"):
        targets = [cast(Target, targets)]
    items = targets if isinstance(targets, Iterable) else [targets]
    items = [x.op if isinstance(x, _VARIABLE_TYPES) else x for x in items]
    return [x if isinstance(x, str) else resolve(graph, [x])[0].name for x in items]


def _ends(pruned: OpGraph) -> list[str]:
    """The outputs and the inputs. An input stays even if only a call's edge used it."""
    ends = [op for op in pruned.ops if op.name in pruned.fetched_names]
    serving, users = set(ancestors(ends)), consumers(pruned.ops, lambda op: op.inputs)
    ends += [
        op
        for op in pruned.ops
        if op.type in PLACEHOLDERS and (op in serving or not users[op.outputs[0]])
    ]
    pruned.fetched_names.update(op.name for op in ends)
    return [op.name for op in ends]


def _asset_variables(graph: OpGraph) -> dict[Operation, Output[Any]]:
    """The variables in which a loaded model keeps the paths of its assets."""
    return {
        op.inputs[0].op: path
        for op in graph.init_ops
        if op.type == "AssignVariableOp" and op.inputs[0].op.type in VARIABLES
        if (path := before_identities(op.inputs[1])) in graph.assets
    }


def _tables_to_store(graph: OpGraph, assets: Container[Operation]) -> set[Operation]:
    """All but the static tables that init ops fill from constants and files alone."""
    varying: set[Operation] = set()
    is_sure: dict[Operation, bool] = {}
    for op in build_order(graph.init_ops):
        has_state = schema_of(op).op_def.is_stateful or op.type in PLACEHOLDERS
        if any(x.op in varying for x in op.inputs) or (
            has_state and op not in assets and not op.type.startswith(_REPEATABLE)
        ):
            varying.add(op)
        for table in written_by(op, graph):
            is_sure[table] = is_sure.get(table, True) and op not in varying
    static = [
        op for op in graph.ops if op.type in STATIC_TABLES and not is_sure.get(op)
    ]
    return {*static, *[x.op for x in holders_of(graph) if x.is_table]}


def _needed(
    graph: OpGraph, ends: Sequence[Operation], stored: Container[Operation]
) -> tuple[list[Operation], list[Operation]]:
    """The ops to freeze, and those of them that set up a resource, such as a table."""
    spare = _unused_seed_updates(graph, ends)
    serving = set(ancestors(ends, spare))
    others = [op for op in graph.ops if op not in serving]
    superseded = {
        op
        for op in others
        if any(x.type in VARIABLES or x in stored for x in written_by(op, graph))
    }
    used = {x.op for op in graph.ops for x in op.inputs}
    steps = [op for op in others if op not in used and op not in superseded]

    def set_up_by(op: Operation) -> list[Operation]:
        handles = [x for x in op.inputs if x.dtype is Resource or is_ref(x)]
        resources = [before_identities(x).op for x in handles]
        return [x for x in resources if x.type not in VARIABLES and x not in stored]

    set_ups = consumers(steps, set_up_by)

    def needs(op: Operation) -> list[Operation]:
        controls = [x for x in op.control_inputs if x not in superseded]
        return [*[x.op for x in op.inputs], *controls, *set_ups.get(op, ())]

    kept = set(walk(ends, needs))
    ops = build_order(in_graph_order(kept), {op for op in others if op not in kept})
    return ops, [op for op in steps if op in kept]


def _unused_seed_updates(graph: OpGraph, ends: Sequence[Operation]) -> set[Operation]:
    """Keras's recurrent layers draw dropout masks even for inference, and drop them."""
    seeds = [op for op in graph.ops if op.type == "VarHandleOp" and _is_seed(op.name)]
    users = consumers(graph.ops if seeds else (), lambda op: [x.op for x in op.inputs])
    updates, wanted = set[Operation](), set(ends)
    for seed in seeds:
        reached = walk(users[seed], users.__getitem__)
        stateful = [op for op in reached if schema_of(op).op_def.is_stateful]
        if wanted.isdisjoint(reached) and all(
            op.type in ("ReadVariableOp", "AssignVariableOp")
            and op.inputs[0].op is seed
            for op in stateful
        ):
            updates.update(op for op in stateful if not op.outputs)
    return updates


def _store_tables(
    runner: Runner, tables: Sequence[Operation], target: OpGraph
) -> list[Operation]:
    """Adds init ops that give these tables the entries that they have in the session."""
    scope, steps = Scope(target.env).with_init_scope(), []
    for table, entries in table_entries(runner, tables).items():
        name = target.names.claim("", "fill_table")
        inputs = [target.operation(table.name).outputs[0], *entries]
        attrs = {
            "Tin": table.get_attr("key_dtype"),
            "Tout": table.get_attr("value_dtype"),
        }
        steps.append(build_op(scope, table_op(table, "Import"), name, inputs, attrs))
    return steps


def _table_reads(graph: OpGraph) -> set[Operation]:
    """The tables and their lookups, if nothing but an init op changes any table."""
    ops = [op for op in graph.ops if not op.is_init]
    if any(written_by(op, graph) for op in ops):
        return set()
    lookups = [op for op in ops if op.type.startswith(_LOOKUPS)]
    return {
        *lookups,
        *[op.inputs[0].op for op in lookups if not op.inputs[0].op.inputs],
    }


def _own_identities(graph: OpGraph) -> set[str]:
    """The `Identity` ops that name a tensor, unlike those that read a variable."""
    reads = (*VARIABLES, "ReadVariableOp")
    return {
        op.name
        for op in graph.ops
        if op.type == "Identity" and op.inputs[0].op.type not in reads
    }
