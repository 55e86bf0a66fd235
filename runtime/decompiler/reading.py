"""Loads a graph or a function's body, checks that it can be rebuilt, and orders it."""

from opsmith.api.graph import LAYERS
from opsmith.core.registry import Registry
from opsmith.errors import OpsmithLookupError, OpsmithValueError
from opsmith.graphs.checking import check_loaded
from opsmith.graphs.function_defs import FunctionOps, read_function
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.importing import load_graph_def, upgrade_placeholders
from opsmith.graphs.library import Definition
from opsmith.graphs.walking import build_order
from opsmith.protos.data_types import REF_OFFSET
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import GraphDef
from opsmith.protos.op_defs import is_list
from opsmith.protos.op_kinds import LAST_WITHOUT_SCALAR_PLACEHOLDERS
from opsmith.protos.parsing import copy_of


def check_ops_known(graph_def: GraphDef, registry: Registry) -> None:
    functions = {each.signature.name: each for each in graph_def.library.function}
    unknown: dict[str, str] = {}
    for function, node in all_nodes(graph_def):
        if node.op not in registry.op_defs and node.op not in functions:
            place = "" if function is None else f" of function {function!r:.100}"
            unknown.setdefault(node.op, f"node {node.name!r:.100}{place}")
    if unknown:
        listed = ", ".join(f"{op!r:.100} ({at})" for op, at in sorted(unknown.items()))
        raise OpsmithLookupError(
            f"no package has the op{'s' * (len(unknown) > 1)} {listed}; for custom ops, "
            "run `opsmith generate` on their library and pass the result as --package"
        )


def load_graph(graph_def: GraphDef, registry: Registry) -> OpGraph:
    if graph_def.versions.producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS:
        graph_def = copy_of(graph_def)
        upgrade_placeholders(graph_def.node)
    graph = OpGraph(registry, LAYERS)
    load_graph_def(graph, graph_def)
    return graph


def graph_body(graph: OpGraph) -> FunctionOps:
    """Makes the builder's checks now, so that what is written will build."""
    ops = build_order(graph.ops)
    check_loaded(graph.ops)
    return FunctionOps(ops)


def function_body(definition: Definition, graph: OpGraph) -> FunctionOps:
    """Raises if the builder cannot make this function, valid though it may be."""
    function, signature = definition.proto, definition.proto.signature
    for args in signature.input_arg, signature.output_arg:
        if len({arg.name for arg in args}) < len(args):
            raise OpsmithValueError("two arguments have one name")
        for arg in args:
            if is_list(arg):
                raise OpsmithValueError(f"argument {arg.name!r:.100} is a list")
            if arg.is_ref or arg.type > REF_OFFSET:
                raise OpsmithValueError(f"argument {arg.name!r:.100} is a reference")
    if set(function.ret) != {arg.name for arg in signature.output_arg}:
        raise OpsmithValueError("its results are not those of its signature")
    body = read_function(definition, graph)
    if any(op.is_init for op in body.ops):
        raise OpsmithValueError("it has init ops")
    if len(body.results) != len(signature.output_arg):
        raise OpsmithValueError("one of its results is not one tensor")
    check_loaded(body.ops)
    return body
