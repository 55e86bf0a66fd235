"""Finds what a release of TensorFlow would not accept in a graph."""

from collections import ChainMap
from collections.abc import Container, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from opsmith.compat.spelling import same_value, spell_item, spell_items
from opsmith.protos.attr_kinds import (
    disallowed_items,
    has_kind,
    held_kind,
    items_of,
    size_below_minimum,
    split_kind,
)
from opsmith.protos.data_types import dtype_name
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import AttrValue, MetaGraphDef, NodeDef, OpDef, VersionDef
from opsmith.protos.op_defs import (
    successor_of,
    tensor_count,
    total_count,
    with_defaults,
)
from opsmith.protos.tensor_names import is_node_name, parse_input

ProblemKind = Literal[
    "version",
    "unknown_op",
    "removed_op",
    "unknown_attr",
    "missing_attr",
    "disallowed_dtype",
    "disallowed_value",
    "input_count",
    "malformed_graph",
]
_Finding = tuple[ProblemKind, str | None, str]  # kind, attr, message


@dataclass(frozen=True)
class Target:
    """The release on which a model is to load."""

    ops: Mapping[str, OpDef]
    graph_def_version: int | None = None
    dtypes: Container[int] | None = None
    """The numbers in its `DataType` enum, where they are known."""


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    message: str
    node: str | None = None
    op: str | None = None
    attr: str | None = None
    function: str | None = None
    strippable: bool = False
    """Whether it goes away when attrs that have their default value are stripped."""


def check_meta_graph(
    meta_graph: MetaGraphDef, target: Target, known_ops: Mapping[str, OpDef]
) -> list[Problem]:
    """Every problem of the graph and of its functions.

    The defaults of the release that made the model come from the OpDefs that it
    carries or, failing those, from `known_ops`.
    """
    graph = meta_graph.graph_def
    own_ops = {op.name: op for op in meta_graph.meta_info_def.stripped_op_list.op}
    source_ops = {**known_ops, **own_ops}
    functions = {f.signature.name: f.signature for f in graph.library.function}
    checker = _NodeChecker(target, functions, graph.versions.producer)
    problems = list(_version_problems(graph.versions, target.graph_def_version))
    problems += _wiring_problems(graph.node, checker)
    for function, node in all_nodes(graph):
        for kind, attr, message in checker.check(node, function is not None):
            source_op = source_ops.get(node.op, OpDef())
            strippable = kind == "unknown_attr" and _is_default(node, attr, source_op)
            problems.append(
                Problem(kind, message, node.name, node.op, attr, function, strippable)
            )
    return problems


def _version_problems(versions: VersionDef, consumer: int | None) -> Iterator[Problem]:
    if consumer is None:
        return
    if versions.min_consumer > consumer:
        yield Problem(
            "version",
            f"the graph needs GraphDef version {versions.min_consumer} or newer, "
            f"and the release has {consumer}",
        )
    if consumer in versions.bad_consumers:
        yield Problem("version", f"the graph rules out GraphDef version {consumer}")


def _wiring_problems(
    nodes: Sequence[NodeDef], checker: "_NodeChecker"
) -> Iterator[Problem]:
    output_counts = {node.name: checker.output_count(node) for node in nodes}
    seen = set()
    for node in nodes:
        messages = list(_bad_inputs(node, output_counts))
        if not is_node_name(node.name):
            messages.append("TensorFlow imports no node of such a name")
        if node.name in seen:
            messages.append("an earlier node has the same name")
        seen.add(node.name)
        for message in messages:
            yield Problem("malformed_graph", message, node.name, node.op)


def _bad_inputs(
    node: NodeDef, output_counts: Mapping[str, int | None]
) -> Iterator[str]:
    follows_control = False
    for name in node.input:
        source, _, index, is_control = parse_input(name)
        if source not in output_counts or (is_control and index is not None):
            yield f"its input {name!r} names no node"
        elif is_control:
            follows_control = True
        elif follows_control:
            yield f"its input {name!r} follows a control input"
        elif (count := output_counts[source]) is not None and (index or 0) >= count:
            yield f"its input {name!r} names an output that the node lacks"


def _is_default(node: NodeDef, name: str | None, op_def: OpDef) -> bool:
    defaults = with_defaults(op_def, {})
    return name in defaults and same_value(defaults[name], node.attr[name])


class _NodeChecker:
    def __init__(self, target: Target, functions: dict[str, OpDef], producer: int):
        self._ops = ChainMap(functions, dict(target.ops))
        self._dtypes = target.dtypes
        self._producer = producer

    def output_count(self, node: NodeDef) -> int | None:
        op_def = self._ops.get(node.op)
        if op_def is None:
            return None
        values = with_defaults(op_def, node.attr)
        return total_count(tensor_count(arg, values) for arg in op_def.output_arg)

    def check(self, node: NodeDef, in_function: bool) -> Iterator[_Finding]:
        op_def = self._ops.get(node.op)
        if op_def is None:
            yield "unknown_op", None, f"unknown op {node.op!r}"
            return
        removal = op_def.deprecation.version
        if op_def.HasField("deprecation") and self._producer >= removal:
            successor = successor_of(op_def, self._ops)
            yield "removed_op", None, (
                f"{node.op} was removed in GraphDef version {removal}, and the graph "
                f"has version {self._producer}"
                + (f"; use {successor}" if successor else "")
            )
        values = with_defaults(op_def, node.attr)
        for attr in op_def.attr:
            if attr.name in node.attr:
                yield from self._check_value(attr, values[attr.name], in_function)
            elif attr.name not in values:
                yield "missing_attr", attr.name, f"attr {attr.name!r} is missing"
        declared = {attr.name for attr in op_def.attr}
        for name in sorted(node.attr):
            if name not in declared and not name.startswith("_"):
                yield "unknown_attr", name, f"unknown attr {name!r}"
        # In a function one input may name a whole list, so they cannot be counted.
        if not in_function:
            given = sum(not name.startswith("^") for name in node.input)
            wanted = total_count(tensor_count(x, values) for x in op_def.input_arg)
            if wanted not in (None, given):
                inputs = "1 input" if given == 1 else f"{given} inputs"
                yield "input_count", None, f"it has {inputs}, but takes {wanted}"

    def _check_value(
        self, attr: OpDef.AttrDef, value: AttrValue, in_function: bool
    ) -> Iterator[_Finding]:
        kind, name = held_kind(value), attr.name
        if kind == "placeholder" and in_function:
            return
        item_kind, is_list = split_kind(attr.type)
        if not has_kind(value, attr.type):
            held = f"a value of type {kind}" if kind else "no value"
            yield "disallowed_value", name, f"attr {name!r} has {held}, not {attr.type}"
            return
        if (size := size_below_minimum(attr, value)) is not None:
            measure = "has length" if is_list else "is"
            yield "disallowed_value", name, (
                f"attr {name!r} {measure} {size}, below the minimum of {attr.minimum}"
            )
        refusal: ProblemKind = (
            "disallowed_dtype" if item_kind == "type" else "disallowed_value"
        )
        allowed = f"not one of {', '.join(spell_items(attr.allowed_values))}"
        causes = {
            spell_item(item_kind, x): allowed for x in disallowed_items(attr, value)
        }
        for item in items_of(value):
            if item_kind == "type" and (cause := self._why_refused(attr, item)):
                causes[dtype_name(item)] = cause
            elif item_kind == "func" and item.name and item.name not in self._ops:
                yield "unknown_op", name, (
                    f"attr {name!r} names {item.name!r}, which is neither "
                    "a function of the graph nor an op"
                )
        for text, cause in causes.items():
            yield refusal, name, f"attr {name!r} is {text}, {cause}"

    def _why_refused(self, attr: OpDef.AttrDef, number: int) -> str:
        """Why an attr that lists no allowed dtypes cannot have this one, or ""."""
        if attr.HasField("allowed_values"):
            return ""
        if number <= 0 or dtype_name(number).endswith("_ref"):
            return "which no attr may be"
        if self._dtypes is not None and number not in self._dtypes:
            return "which the release does not have"
        return ""
