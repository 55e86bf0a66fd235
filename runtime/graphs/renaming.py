"""Rewrites the names of nodes, resources and functions in messages that are being added."""

from collections.abc import Callable

from opsmith.graphs.library import Library
from opsmith.protos.function_names import all_nodes, rename_functions
from opsmith.protos.messages import FunctionDefLibrary, GraphDef, NodeDef
from opsmith.protos.op_kinds import ANONYMOUS, COLOCATION_ATTR, COLOCATION_PREFIX
from opsmith.protos.tensor_names import free_name, with_prefix

OVERRIDE_ATTR = "_gradient_op_type"
"""Names the gradient that TensorFlow's Python put in place of an op's own."""
SHARING_ATTRS = ("shared_name", "frame_name")
"""Stateful ops find their resource by these attrs, and loops their frame."""


def add_prefix(graph_def: GraphDef, prefix: str) -> None:
    """Two imports of one GraphDef under different prefixes share no state."""
    for _, node in all_nodes(graph_def):
        prefix_state(node, prefix)
    for node in graph_def.node:
        node.name = prefix + node.name
        node.input[:] = [with_prefix(name, prefix) for name in node.input]
        move_colocation(node, lambda name: prefix + name)


def prefix_state(node: NodeDef, prefix: str) -> None:
    for name in SHARING_ATTRS:
        if name in node.attr and node.attr[name].s not in (b"", ANONYMOUS.encode()):
            node.attr[name].s = prefix.encode() + node.attr[name].s
    # Other ops with an empty shared_name get a resource each, but variables share one.
    if node.op == "VarHandleOp":
        shared_name = node.attr["shared_name"]
        if not shared_name.s and not shared_name.placeholder:
            shared_name.s = prefix.encode()


def move_colocation(node: NodeDef, rename: Callable[[str], str | None]) -> None:
    """Renames the ops that the node is placed with, and drops those that get None."""
    if COLOCATION_ATTR in node.attr:
        groups, kept = node.attr[COLOCATION_ATTR].list.s, []
        for group in groups:
            text = group.decode(errors="surrogateescape")
            start, mark, name = text.partition(COLOCATION_PREFIX)
            if (new := rename(name) if mark else "") is not None:
                kept.append((start + mark + new).encode(errors="surrogateescape"))
        groups[:] = kept


def rename_clashing_functions(graph_def: GraphDef, present: Library) -> None:
    """Gives new names to the GraphDef's functions, if `present` has others of theirs."""
    library = graph_def.library
    incoming = {function.signature.name: function for function in library.function}
    shared = [name for name in incoming if name in present]
    if all(incoming[name] == present[name] for name in shared):
        return
    # An equal function may call one that differs, so every shared name changes.
    taken, names = {*incoming, *present}, {}
    for name in shared:
        names[name] = free_name(name, taken)
        taken.add(names[name])
    rename_functions(library.function, names, graph_def.node)
    for entry in library.gradient:
        entry.function_name = names.get(entry.function_name, entry.function_name)
        entry.gradient_func = names.get(entry.gradient_func, entry.gradient_func)
    for custom in library.registered_gradients:
        custom.gradient_func = names.get(custom.gradient_func, custom.gradient_func)


def rename_clashing_gradients(graph_def: GraphDef, present: FunctionDefLibrary) -> None:
    """Two files may have different custom gradients under one name."""
    known = {
        x.registered_op_type: x.gradient_func for x in present.registered_gradients
    }
    incoming = graph_def.library.registered_gradients
    own = {x.registered_op_type: x.gradient_func for x in incoming}
    taken, names = {*known, *own}, dict[str, str]()
    for _, node in all_nodes(graph_def) if known else ():
        if OVERRIDE_ATTR in node.attr:
            name = node.attr[OVERRIDE_ATTR].s.decode(errors="replace")
            if name in known and known[name] != own.get(name):
                taken.add(names.setdefault(name, free_name(name, taken)))
                node.attr[OVERRIDE_ATTR].s = names[name].encode()
    for entry in incoming:
        name = entry.registered_op_type
        entry.registered_op_type = names.get(name, name)
