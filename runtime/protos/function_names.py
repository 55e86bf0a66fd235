"""Finds the functions that nodes name, and changes those names."""

import itertools
from collections.abc import Collection, Iterable, Iterator, Mapping

from opsmith.protos.messages import (
    AttrValue,
    FunctionDef,
    GraphDef,
    NameAttrList,
    NodeDef,
)
from opsmith.protos.op_kinds import CALLS


def callee_of(
    op_type: str, attrs: Mapping[str, AttrValue]
) -> tuple[str, Mapping[str, AttrValue]]:
    """The op or function that a node runs, with the attrs that it gives that one."""
    if op_type in CALLS and "f" in attrs:
        return attrs["f"].func.name, attrs["f"].func.attr
    return op_type, attrs


def functions_in(attrs: Mapping[str, AttrValue]) -> Iterator[NameAttrList]:
    """Every function that these attrs name, at any depth."""
    for name in sorted(attrs):
        value = attrs[name]
        if (field := value.WhichOneof("value")) not in ("func", "list"):
            continue
        for function in [value.func] if field == "func" else value.list.func:
            yield function
            yield from functions_in(function.attr)


def values_in(attrs: Mapping[str, AttrValue]) -> list[AttrValue]:
    """These attrs' values, and those that they give to functions."""
    nested = [x for function in functions_in(attrs) for x in function.attr.values()]
    return [*attrs.values(), *nested]


def names_used(nodes: Iterable[NodeDef]) -> Iterator[str]:
    """The ops and functions that these nodes run or name in their attrs."""
    for node in nodes:
        yield node.op
        yield from (each.name for each in functions_in(node.attr) if each.name)


def rename_functions(
    functions: Collection[FunctionDef],
    new_names: Mapping[str, str],
    callers: Iterable[NodeDef] = (),
) -> None:
    """Changes the functions' own names, and every use of them there and in `callers`."""
    for signature in (function.signature for function in functions):
        signature.name = new_names.get(signature.name, signature.name)
    for node in itertools.chain(callers, *(each.node_def for each in functions)):
        node.op = new_names.get(node.op, node.op)
        for function in functions_in(node.attr):
            function.name = new_names.get(function.name, function.name)


def all_nodes(graph_def: GraphDef) -> Iterator[tuple[str | None, NodeDef]]:
    """The graph's nodes and then its functions', each with the name of its function."""
    yield from ((None, node) for node in graph_def.node)
    for function in graph_def.library.function:
        yield from ((function.signature.name, node) for node in function.node_def)
