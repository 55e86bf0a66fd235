"""Makes a copy of a signature's part whose names fit the place that it will go to."""

import itertools

from opsmith.graphs.backend import Backend
from opsmith.graphs.exporting import to_graph_def
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.importing import load_graph_def
from opsmith.graphs.renaming import OVERRIDE_ATTR, prefix_state
from opsmith.protos.function_names import all_nodes, rename_functions
from opsmith.protos.messages import GraphDef


class Stager:
    """Keeps its latest copy, since eager code applies a signature again and again."""

    def __init__(self, graph: OpGraph) -> None:
        self._graph = graph
        self._latest: tuple[str, OpGraph] | None = None

    def copy_for(self, home: Backend, prefix: str) -> OpGraph:
        """Its resources' names start with `prefix`, and `home` can take its functions.

        Suffixes are tried in a fixed order, so a later copy shares an earlier's functions.
        """
        latest = self._latest
        if latest and latest[0] == prefix and _fits(latest[1], home):
            return latest[1]
        suffixes = itertools.chain([""], (f"_{n}" for n in itertools.count(1)))
        copy = next(x for s in suffixes if _fits(x := self._copy(prefix, s), home))
        self._latest = prefix, copy
        return copy

    def _copy(self, prefix: str, suffix: str) -> OpGraph:
        graph_def = to_graph_def(self._graph, strip_default_attrs=False)
        for _, node in all_nodes(graph_def) if prefix else ():
            prefix_state(node, prefix)
        _add_suffix(graph_def, suffix)
        copy = OpGraph(self._graph.registry, self._graph.layers)
        load_graph_def(copy, graph_def)
        return copy


def _add_suffix(graph_def: GraphDef, suffix: str) -> None:
    """Renames the functions, and the custom gradients that they stand for."""
    library = graph_def.library
    names = {x.signature.name: x.signature.name + suffix for x in library.function}
    rename_functions(library.function, names, graph_def.node)
    for entry in library.gradient:
        entry.function_name = names.get(entry.function_name, entry.function_name)
        entry.gradient_func = names.get(entry.gradient_func, entry.gradient_func)
    custom = {x.registered_op_type.encode() for x in library.registered_gradients}
    for each in library.registered_gradients:
        each.registered_op_type += suffix
        each.gradient_func = names.get(each.gradient_func, each.gradient_func)
    for _, node in all_nodes(graph_def) if custom else ():
        if OVERRIDE_ATTR in node.attr and node.attr[OVERRIDE_ATTR].s in custom:
            node.attr[OVERRIDE_ATTR].s += suffix.encode()


def _fits(copy: OpGraph, home: Backend) -> bool:
    for name, function in copy.library.items():
        present = home.library.get(name, function)
        if present is not function and present != function:
            return False
    entries = home.graph.header.library.registered_gradients if home.graph else ()
    known = {x.registered_op_type: x.gradient_func for x in entries}
    return all(
        known.get(x.registered_op_type, x.gradient_func) == x.gradient_func
        for x in copy.header.library.registered_gradients
    )
