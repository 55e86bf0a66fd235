"""The part of a session's graph that goes with some signatures, and its state."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, cast

from opsmith.api.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, label_of
from opsmith.engine.runner import Runner
from opsmith.engine.status import TRANSIENT_ERRORS
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.row_marks import feedable_rows
from opsmith.graphs.walking import ancestors, in_graph_order, walk
from opsmith.protos.messages import SignatureDef
from opsmith.protos.op_kinds import INPUTS
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import components, parse_input
from opsmith.saved_model import assets, init_ops
from opsmith.state.checkpoints.running import have_values
from opsmith.state.checkpoints.saving import with_values
from opsmith.state.file_savers import FileSaver
from opsmith.state.holders import STATIC_TABLES, Holder, holders_of, table_holder
from opsmith.transforms import pruning

Definitions = Mapping[str, SignatureDef]


class Part(NamedTuple):
    source: OpGraph
    """The session's graph."""
    graph: OpGraph
    """That graph, or a pruned copy whose ops have the same names."""
    holders: list[Holder]
    """The source's variables and tables whose values must come from the session."""
    new_names: Mapping[str, str]
    """The placeholder's name for each tensor that became one."""

    def own(self, ops: Iterable[Operation]) -> set[Operation]:
        """Those of the source's ops that are here, as this graph has them."""
        present = self.graph.ops_by_name
        return {present[op.name] for op in ops if op.name in present}

    def renamed(self, definition: SignatureDef) -> SignatureDef:
        """The signature, with the names that its tensors have here."""
        copy = copy_of(definition)
        infos = [*copy.inputs.values(), *copy.outputs.values()]
        for info in infos:
            if info.HasField("coo_sparse"):
                for field, name in info.coo_sparse.ListFields():
                    setattr(info.coo_sparse, field.name, self.new_name(name))
            elif info.HasField("composite_tensor"):
                infos += info.composite_tensor.components
            else:
                info.name = self.new_name(info.name)
        return copy

    def new_name(self, name: str) -> str:
        return self.new_names.get(name if ":" in name else f"{name}:0", name)


def whole(runner: Runner, definitions: Definitions, serving: set[Operation]) -> Part:
    graph = runner.graph
    try:
        graph.mirror.hand_over(graph.ops)
    except OpsmithError as error:
        graph.mirror.hand_over(in_graph_order(needed(graph, definitions)))
        advice = "no signature needs this op, so prune=True leaves it out"
        raise type(error)(f"{error}; {advice}") from None
    runner.run([])
    holders = with_values(runner, _savable(graph))
    saved = {holder.op for holder in holders}
    _check_all_saved(graph, saved, set(graph.ops))
    run = init_ops.plan(graph, saved).ops
    holders += init_ops.tables_filled_by_hand(runner, serving, run, saved)
    return Part(graph, graph, holders, {})


def pruned(runner: Runner, definitions: Definitions, serving: set[Operation]) -> Part:
    """`serving` are the ops that the signatures run."""
    if not definitions:
        raise OpsmithValueError("prune=True needs at least one signature")
    source, holders = runner.graph, _savable(runner.graph)
    ends, cuts = _ends_and_cuts(source, definitions)
    graph, names = pruning.cut(
        cast(Graph, source.env), ends, cuts, {holder.op for holder in holders}
    )
    kept = {op for op in source.ops if op.name in graph_of(graph).ops_by_name}
    kept -= {x.op for x in cuts}
    source.mirror.hand_over(in_graph_order(kept))
    holders = [holder for holder in holders if holder.op in kept]
    _initialize(runner, holders, kept)
    holders = with_values(runner, holders)
    saved = {holder.op for holder in holders}
    _check_all_saved(source, saved, kept)
    holders += init_ops.tables_filled_by_hand(runner, serving, kept, saved)
    return Part(source, graph_of(graph), holders, names)


def needed(graph: OpGraph, definitions: Definitions) -> set[Operation]:
    """The ops that `pruned` keeps."""
    ends, cuts = _ends_and_cuts(graph, definitions)
    return pruning.needed(graph, ends, cuts, {x.op for x in _savable(graph)})


def ops_run_by(definition: SignatureDef, graph: OpGraph) -> set[Operation]:
    return ops_between(_ends(definition, graph), _inputs(definition, graph))


def ops_between(
    ends: Iterable[Operation], fed: Iterable[Output[Any]]
) -> set[Operation]:
    """The ops that run when these tensors are fed."""
    fed = set(fed)
    # To feed the gradient of a gather also feeds the rows behind it.
    fed |= {x for each in fed for pair in feedable_rows(each) for x in pair}

    def needs(op: Operation) -> list[Operation]:
        return [*[x.op for x in op.inputs if x not in fed], *op.control_inputs]

    replaced = {x.op for x in fed if fed.issuperset(x.op.outputs)}
    return set(walk(ends, needs, replaced))


def _inputs(definition: SignatureDef, graph: OpGraph) -> list[Output[Any]]:
    infos = components(sorted(definition.inputs.items()))
    return [graph.output(info.name) for _, info in infos]


def _ends(definition: SignatureDef, graph: OpGraph) -> list[Operation]:
    infos = components(sorted(definition.outputs.items()))
    return [graph.operation(parse_input(info.name).source) for _, info in infos]


def _ends_and_cuts(
    graph: OpGraph, definitions: Definitions
) -> tuple[list[Operation], list[Output[Any]]]:
    """An input becomes a placeholder, unless something in the model computes it."""
    inputs = [x for each in definitions.values() for x in _inputs(each, graph)]
    ends = [op for each in definitions.values() for op in _ends(each, graph)]
    defaults = [x.op for x in inputs if x.op.type in INPUTS]
    always = set(ancestors([*defaults, *graph.init_ops, *graph.loader_ops]))
    cuts = {x for x in inputs if x.op not in always and not feedable_rows(x)}
    for each in definitions.values():
        if others := cuts.difference(_inputs(each, graph)):
            running = ops_run_by(each, graph)
            cuts -= {x for x in others if x.op in running}
    ends += [x.op for x in inputs if x not in cuts]
    return ends, [x for x in inputs if x in cuts]


def _savable(graph: OpGraph) -> list[Holder]:
    paths = assets.path_variables(graph)
    holders = [holder for holder in holders_of(graph) if holder.op not in paths]
    return holders + init_ops.tables_to_save(graph, holders)


def _initialize(runner: Runner, holders: list[Holder], kept: set[Operation]) -> None:
    """Runs the pending init ops. One may fail, if it leaves nothing empty that is kept."""
    try:
        runner.run([])
    except TRANSIENT_ERRORS:
        raise
    except OpsmithError:
        state = [x for x in holders if not x.is_optional]
        state += [table_holder(op) for op in kept if op.type in STATIC_TABLES]
        if not all(have_values(runner, list(dict.fromkeys(state)))):
            raise


def _check_all_saved(
    graph: OpGraph, saved: set[Operation], kept: set[Operation]
) -> None:
    saved = saved | assets.path_variables(graph)
    for op in FileSaver(graph, "", file_header(graph)).resources:
        if op in kept and op not in saved:
            raise OpsmithValueError(
                f"{label_of(op)}: the loaded model restores this resource, but only "
                "variables and tables can be exported"
            )
