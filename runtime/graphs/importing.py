"""Adds a GraphDef's nodes and functions to a graph."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opsmith.core.operands import Operand, Output, read
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithLookupError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.exporting import is_scalar_placeholder
from opsmith.graphs.graph import OpGraph, output_at
from opsmith.graphs.library import Definition
from opsmith.graphs.loading import load_nodes
from opsmith.graphs.renaming import (
    add_prefix,
    rename_clashing_functions,
    rename_clashing_gradients,
)
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import GraphDef, NodeDef
from opsmith.protos.name_table import check_name
from opsmith.protos.op_kinds import LAST_WITHOUT_SCALAR_PLACEHOLDERS
from opsmith.protos.parsing import copy_of, without_fields, without_large_fields
from opsmith.protos.tensor_names import TensorName, parse_input
from opsmith.protos.versions import merge_versions, version_refusals
from opsmith.wording import expect


def load_graph_def(graph: OpGraph, graph_def: GraphDef) -> None:
    """Makes an empty graph the same as `graph_def`, versions and all."""
    header = without_large_fields(graph_def, "node")
    if header.HasField("library"):
        header.library.ClearField("function")
    graph.header, graph.producer = copy_of(header), graph_def.versions.producer
    _add_all(graph, graph_def, {})


def import_graph_def(
    graph: OpGraph, source: GraphDef, prefix: str, input_map: Mapping[str, Operand[Any]]
) -> dict[str, Operation]:
    expect(prefix, str, "a prefix is a str")
    _check_input_map(graph, source, input_map)
    for refusal in version_refusals(source.versions, graph.registry.producer):
        raise OpsmithValueError(f"cannot import the GraphDef: {refusal}")
    graph_def = without_fields(source)
    if source.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS < graph.producer:
        upgrade_placeholders(graph_def.node)
    if prefix:
        *outer, last = map(check_name, prefix.removesuffix("/").split("/"))
        prefix = graph.names.claim("".join(f"{part}/" for part in outer), last) + "/"
        add_prefix(graph_def, prefix)
    rename_clashing_functions(graph_def, graph.library)
    rename_clashing_gradients(graph_def, graph.header.library)
    with transaction_of_import(graph), graph.checking_at_the_end():
        if _has_ops_removed_since(source, graph):
            run_at_version(graph, source.versions.producer)
        replacements = {}
        for name, operand in input_map.items():
            node, _, index, _ = parse_input(prefix + name)
            replacements[node, index or 0] = read(operand, Scope(graph.env))
        ops = _add_all(graph, graph_def, replacements)
    graph.add_gradient_functions(graph_def.library)
    merge_versions(graph.header.versions, source.versions)
    return {name.removeprefix(prefix): op for name, op in ops.items()}


@contextlib.contextmanager
def transaction_of_import(graph: OpGraph) -> Iterator[None]:
    """Adds nothing if the block raises, and leaves the graph's versions as they were."""
    versions, producer = copy_of(graph.header.versions), graph.producer
    try:
        with graph.transaction():
            yield
    except BaseException:
        if graph.header.versions != versions:
            graph.header.versions.CopyFrom(versions)
        if graph.producer != producer:
            run_at_version(graph, producer)
        raise


def _has_ops_removed_since(source: GraphDef, graph: OpGraph) -> bool:
    """Whether `source` has ops that its own version allows, and the graph's does not."""
    producer, registry = source.versions.producer, graph.registry
    return producer < graph.producer and any(
        producer < registry[name].removed_in <= graph.producer
        for name in filter(registry.knows, {node.op for _, node in all_nodes(source)})
    )


def run_at_version(graph: OpGraph, producer: int) -> None:
    """Sets the GraphDef version that decides which ops the graph can build and run.

    Only removed ops are worth it, since an old version has no scalar placeholders.
    """
    if graph.sessions:
        raise OpsmithValueError(
            f"the model has ops that were removed after GraphDef version {producer}, "
            "and an open session cannot change its version; close the graph's "
            "sessions first"
        )
    graph.producer = producer
    graph.drop_mirror()


def _check_input_map(
    graph: OpGraph, source: GraphDef, input_map: Mapping[str, Any]
) -> None:
    expect(input_map, Mapping, "input_map is a mapping")
    names = {node.name for node in source.node} if input_map else set()
    for name, operand in input_map.items():
        expect(name, str, "input_map's keys are names")
        tensor = parse_input(name)
        if (node := name if tensor.is_control else tensor.source) not in names:
            raise OpsmithLookupError(f"input_map: the GraphDef has no node {node!r}")
        if not isinstance(operand, Operand):
            raise OpsmithTypeError(f"input_map[{name!r}] is not an operand")
        if operand.op.env is not graph.env:
            raise OpsmithValueError(f"input_map[{name!r}] is in another graph")


def upgrade_placeholders(nodes: Iterable[NodeDef]) -> None:
    """Spells out the unknown rank that an old graph's `shape {}` means."""
    for node in filter(is_scalar_placeholder, nodes):
        node.attr["shape"].shape.unknown_rank = True


def _add_all(
    graph: OpGraph,
    graph_def: GraphDef,
    replacements: Mapping[tuple[str, int], Output[Any]],
) -> dict[str, Operation]:
    def resolve(name: TensorName, ops: Mapping[str, Operation]) -> list[Output[Any]]:
        source, _, index, _ = name
        if source not in ops:
            raise OpsmithValueError(
                f"its input {str(name)!r:.200} is not in the GraphDef"
            )
        if replacements and (source, index or 0) in replacements:
            return [replacements[source, index or 0]]
        return [output_at(ops[source], index or 0)]

    # An op remembers which inputs the file wrote as `x:0` and not as `x`, so that saving
    # gives the same text. That must not carry over to a tensor that replaces `x`.
    spelt = {f"{name}:0": name for name, index in replacements if index == 0}
    for node in graph_def.node if spelt else ():
        node.input[:] = [spelt.get(text, text) for text in node.input]
    functions = graph.library.definitions
    graph.library.add_all(
        Definition(copy_of(each), functions) for each in graph_def.library.function
    )
    ops = load_nodes(
        graph, graph_def.node, resolve, producer=graph_def.versions.producer
    )
    for (name, index), new in replacements.items():
        old = output_at(ops[name], index)
        if old.dtype is not new.dtype:
            raise OpsmithTypeError(
                f"input_map: {old.name!r} is {old.dtype.name}, but {new.name!r} is "
                f"{new.dtype.name}"
            )
    return ops
