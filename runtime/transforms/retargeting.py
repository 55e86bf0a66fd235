"""`retarget`: a graph for an older release of TensorFlow."""

import os
from collections.abc import Sequence
from types import ModuleType

from opsmith.api.graph import Graph
from opsmith.api.reading import typed
from opsmith.compat.check import check_meta_graph
from opsmith.compat.nodes import NodeChecker
from opsmith.compat.problems import Problem, Target
from opsmith.core.forms import OpForm
from opsmith.core.op_classes import Op
from opsmith.core.operation import Operation, form_of, own_bytes_of, schema_of, set_form
from opsmith.core.registry import (
    Registry,
    as_registry,
    bundled_registry,
    with_stock_ops,
)
from opsmith.errors import FileError, OpsmithValueError
from opsmith.files.reading import StrPath, as_path, read_bytes
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.ops import Ops
from opsmith.protos.file_kinds import describe
from opsmith.protos.messages import MetaGraphDef, NodeDef, OpList, VersionDef
from opsmith.protos.op_kinds import CALLS
from opsmith.protos.parsing import copy_of, parse_message
from opsmith.protos.registry_folder import MAX_REGISTRY_BYTES
from opsmith.transforms.editing import copy_graph, edit_ops
from opsmith.transforms.inlining import inline
from opsmith.transforms.older_nodes import Respeller
from opsmith.transforms.older_ops import older_equal
from opsmith.transforms.replacements import Result
from opsmith.transforms.rewriting import public, rewrite, source_of
from opsmith.wording import expect, listing


def retarget(graph: Graph, registry: Registry | ModuleType | StrPath) -> Graph:
    """A copy that the release of `registry` can load, and that gives the same results.

    `registry` is a registry folder, a generated package or an OpList's file. It becomes
    the copy's own. One error names all that cannot be mended.
    """
    mender = _Mender(source_of(graph), _read_release(registry))
    problems = mender.problems(graph)
    lacking = {x.op for x in problems if x.op and x.kind == "unknown_op" and not x.attr}
    # A function may hold an op that we do not know either, and so cannot be rewritten.
    if all(map(mender.is_known, lacking)):
        if not lacking.isdisjoint(CALLS):
            problems = mender.problems(graph := inline(graph))
        # An op's older equal may have ops that are themselves too new.
        while problems and (swapped := mender.swap_ops(graph)):
            problems = mender.problems(graph := swapped)
    if problems:
        raise OpsmithValueError(_report(problems))
    return mender.respelt(source_of(graph))


def _read_release(source: Registry | ModuleType | StrPath) -> Registry:
    rule = "a registry is a folder, a generated package or an OpList's file"
    expect(source, Registry | ModuleType | str | os.PathLike, rule)
    if not isinstance(source, str | os.PathLike) or os.path.isdir(as_path(source)):
        return with_stock_ops(as_registry(source))
    data = read_bytes(source, MAX_REGISTRY_BYTES)
    if (found := describe(data)) not in (None, "an OpList"):
        raise FileError(
            f"{source}: this is {found}, not a registry folder or an OpList"
        )
    op_defs = {x.name: x for x in parse_message(data, OpList, source).op}
    if not op_defs:
        raise FileError(f"{source}: it defines no ops")
    return Registry(op_defs, None)


class _Mender:
    def __init__(self, source: OpGraph, release: Registry) -> None:
        self._release = release
        built = {x.name: x.op_def for x in set(map(schema_of, source.ops))}
        self.is_known = lambda name: name in built or source.registry.knows(name)
        carried = file_header(source).meta_info_def.stripped_op_list.op
        known = [bundled_registry().op_defs, source.registry.op_defs, built]
        self._respell = Respeller(
            release.op_defs, [*known, {x.name: x for x in carried}]
        )
        producer = min(source.producer, release.producer)
        self._checker = NodeChecker(release.op_defs, None, producer)
        self._fitting: dict[OpForm, bool] = {}
        self._has_swapped = False

    def problems(self, graph: Graph) -> list[Problem]:
        """What `check` would find in the respelt graph."""
        model = MetaGraphDef(graph_def=graph.to_graph_def())
        for node in model.graph_def.node:
            self._respell.node(node)
        for function in model.graph_def.library.function:
            self._respell.function(function)
        self._lower(model.graph_def.versions)
        target = Target(self._release.op_defs, self._release.producer)
        return check_meta_graph(model, target, {})

    def swap_ops(self, graph: Graph) -> Graph | None:
        """A copy with older equals for ops that do not fit, if there are any."""
        self._has_swapped = False
        swapped = rewrite(graph, self._rule)
        return swapped if self._has_swapped else None

    def respelt(self, source: OpGraph) -> Graph:
        target = copy_graph(source, self._respell.function)
        edit_ops(target.ops, self._respell.node, self._release)
        for op in target.ops:
            if own_bytes_of(op) and not schema_of(op).tensor_attrs:
                self._respell.other_fields(own := NodeDef.FromString(own_bytes_of(op)))
                set_form(op, form_of(op), own.SerializeToString())
        self._lower(target.header.versions)
        target.registry = self._release
        target.producer = min(target.producer, self._release.producer)
        return public(source, target)

    def _lower(self, versions: VersionDef) -> None:
        versions.producer = min(versions.producer, self._release.producer)
        versions.min_consumer = min(versions.min_consumer, self._release.producer)

    def _rule(self, ops: Ops, op: Op) -> Result:
        result = None if self._fits(op.op) else self._equal(ops, op)
        self._has_swapped |= result is not None
        return result

    def _equal(self, ops: Ops, op: Op) -> Result:
        """None unless it leads to ops that fit, so that an error names the user's op."""
        built = graph_of(ops.env).ops
        start, result = len(built), older_equal(ops, op)
        for new in built[start:]:
            if not self._fits(new) and self._equal(ops, typed(new)) is None:
                return None
        return result

    def _fits(self, op: Operation) -> bool:
        if (form := form_of(op)) not in self._fitting:
            self._respell.node(node := copy_of(form.node))
            found = self._checker.check(node, False)
            own = form.schema.tensor_attrs  # A form leaves these out.
            self._fitting[form] = all(attr in own for _, attr, _ in found)
        return self._fitting[form]


def _report(problems: Sequence[Problem]) -> str:
    by_cause: dict[object, list[Problem]] = {}
    for problem in problems:
        by_cause.setdefault(problem.cause, []).append(problem)
    lines = ["the graph cannot be made to suit the release:"]
    for group in by_cause.values():
        first = group[0]
        places = {"/".join(filter(None, [x.function, x.node])) for x in group} - {""}
        is_of_op = first.op and not first.pattern and first.op not in first.message
        subject = f"{first.op}: " if is_of_op else ""
        where = f", at {listing(places)}" if places else ""
        lines.append(f"  {subject}{first.message}{where}")
    return "\n".join(lines)
