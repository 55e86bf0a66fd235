"""`rewrite`, and the copy of a whole graph that every transform is made with."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from opsmith.api.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import build_order, walk
from opsmith.transforms import belongings
from opsmith.transforms.bodies import rewrite_function
from opsmith.transforms.replacements import Rule
from opsmith.transforms.splicing import Splicer
from opsmith.wording import expect


def rewrite(graph: Graph, rule: Rule) -> Graph:
    """A copy in which `rule(ops, op)` has had its say on each op, in functions too.

    `op` is typed, and it and its inputs are already in the new graph. The rule gives
    None to keep it, or else what replaces its outputs, built with `ops`. What only
    replaced ops used is dropped.
    """
    source = source_of(graph)
    if not callable(rule):
        raise OpsmithTypeError(f"a rule is a function of (ops, op), not {rule!r:.60}")
    target = belongings.empty_like(source)
    for definition in walk(source.library.definitions.values(), lambda x: x.callees):
        target.library.add_all([rewrite_function(definition, source, target, rule)])
    belongings.copy_lists(source, target)
    splice(source, target, build_order(source.ops), rule)
    belongings.drop_orphaned_functions(source, target)
    return public(source, target)


def source_of(graph: Graph) -> OpGraph:
    expect(graph, Graph, "expected a Graph")
    return graph_of(graph)


def splice(
    source: OpGraph,
    target: OpGraph,
    ops: Sequence[Operation],
    rule: Rule | None = None,
    given: Mapping[Output[Any], Output[Any]] | None = None,
) -> None:
    """Fills `target` so that a plain session can do what a loader did for `source`."""
    given = {**belongings.asset_paths(source, target, ops), **(given or {})}
    ops = [op for op in ops if not (op.outputs and all(x in given for x in op.outputs))]
    splicer = Splicer(target, ops, given, belongings.loader_steps(source))
    splicer.run(rule)
    splicer.finish([x.op for x in given.values()], belongings.names_in_use(target))


def public(source: OpGraph, target: OpGraph) -> Graph:
    target.checks_shapes = source.checks_shapes
    return cast(Graph, target.env)
