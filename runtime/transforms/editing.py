"""Copies a graph and changes its nodes as messages, in functions that have attrs too."""

from collections.abc import Callable, Iterable

from opsmith.core.forms import OpForm
from opsmith.core.operation import Operation, form_of, own_bytes_of, set_form
from opsmith.core.registry import Registry
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.graphs.walking import build_order
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.parsing import copy_of
from opsmith.transforms import belongings
from opsmith.transforms.rewriting import splice


def copy_graph(source: OpGraph, edit: Callable[[FunctionDef], None]) -> OpGraph:
    """A copy whose functions have each been through `edit`."""
    target = belongings.empty_like(source)
    for old in source.library.definitions.values():
        edit(proto := copy_of(old.proto))
        linked = target.library.definitions
        target.library.add_all([Definition(proto, linked, old.locations)])
    belongings.copy_lists(source, target)
    splice(source, target, build_order(source.ops))
    return target


def edit_ops(
    ops: Iterable[Operation],
    edit: Callable[[NodeDef], None],
    registry: Registry | None = None,
) -> None:
    """Changes ops of a fresh copy. `edit` sees a type and attrs once for all alike ops.

    Stock ops take their OpDefs from `registry`. A custom op's own knows its library.
    """
    forms: dict[OpForm, OpForm] = {}
    for op in ops:
        if (old := form_of(op)) not in forms:
            edit(node := copy_of(old.node))
            schema = old.schema
            if (
                registry is not None
                and node.op in registry.op_defs
                and not schema.library
            ):
                schema = registry[node.op]
            forms[old] = OpForm(schema, node, old.is_loaded, old.zeros_spelt)
        set_form(op, forms[old], own_bytes_of(op))
