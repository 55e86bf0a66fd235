"""Rewrites the names of nodes and functions in messages that are being imported."""

import itertools
from collections.abc import Iterable, Mapping

from opsmith.protos.function_names import functions_in
from opsmith.protos.messages import FunctionDef, FunctionDefLibrary, GraphDef, NodeDef
from opsmith.protos.op_kinds import ANONYMOUS

_COLOCATION = b"loc:@"
# Stateful ops find their resource by these attrs, and loops their frame.
SHARING_ATTRS = ("shared_name", "frame_name")


def add_prefix(graph_def: GraphDef, prefix: str) -> None:
    """Two imports of one GraphDef under different prefixes share no state."""
    encoded = prefix.encode()
    for function in graph_def.library.function:
        for node in function.node_def:
            _prefix_state(node, encoded)
    for node in graph_def.node:
        _prefix_state(node, encoded)
        node.name = prefix + node.name
        node.input[:] = [
            f"^{prefix}{name[1:]}" if name.startswith("^") else prefix + name
            for name in node.input
        ]
        if "_class" in node.attr:
            groups = node.attr["_class"].list.s
            groups[:] = [
                g.replace(_COLOCATION, _COLOCATION + encoded, 1) for g in groups
            ]


def _prefix_state(node: NodeDef, prefix: bytes) -> None:
    for name in SHARING_ATTRS:
        if name in node.attr and node.attr[name].s not in (b"", ANONYMOUS.encode()):
            node.attr[name].s = prefix + node.attr[name].s
    # For this op alone, the empty name is a name like any other.
    if node.op == "VarHandleOp":
        shared_name = node.attr["shared_name"]
        if not shared_name.s and not shared_name.placeholder:
            shared_name.s = prefix


def rename_clashing_functions(
    library: FunctionDefLibrary,
    nodes: Iterable[NodeDef],
    present: Mapping[str, FunctionDef],
) -> None:
    """Gives new names to functions of `library` whose names `present` has for others."""
    incoming = {function.signature.name: function for function in library.function}
    shared = [name for name in incoming if name in present]
    if all(incoming[name] == present[name] for name in shared):
        return
    # An equal function may call one that differs, so every shared name changes.
    taken = {*incoming, *present}
    new_names = {}
    for name in shared:
        candidates = (f"{name}_{number}" for number in itertools.count(1))
        new_names[name] = next(new for new in candidates if new not in taken)
        taken.add(new_names[name])
        incoming[name].signature.name = new_names[name]

    def renamed(name: str) -> str:
        return new_names.get(name, name)

    for node in itertools.chain(nodes, *(f.node_def for f in library.function)):
        node.op = renamed(node.op)
        for function in functions_in(node.attr):
            function.name = renamed(function.name)
    for gradient in library.gradient:
        gradient.function_name = renamed(gradient.function_name)
        gradient.gradient_func = renamed(gradient.gradient_func)
    for custom in library.registered_gradients:
        custom.gradient_func = renamed(custom.gradient_func)
