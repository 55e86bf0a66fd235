"""Finds what a release of TensorFlow would not accept in a graph."""

from collections.abc import Mapping

from opsmith.compat.functions import library_problems
from opsmith.compat.nodes import NodeChecker
from opsmith.compat.problems import Problem, Target
from opsmith.compat.spelling import same_value
from opsmith.compat.wiring import GraphWiring
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import MetaGraphDef, NodeDef, OpDef
from opsmith.protos.op_defs import with_defaults
from opsmith.protos.versions import version_refusals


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
    op_defs = {**functions, **target.ops}
    refusals = version_refusals(graph.versions, target.graph_def_version)
    problems = [Problem("version", refusal) for refusal in refusals]
    problems += GraphWiring(graph.node, op_defs).check()
    problems += library_problems(graph.library, op_defs, target)
    checker = NodeChecker(op_defs, target.dtypes, graph.versions.producer)
    for function, node in all_nodes(graph):
        for kind, attr, message in checker.check(node, function is not None):
            strippable = kind == "unknown_attr" and _is_default(
                node, attr, source_ops.get(node.op, OpDef())
            )
            problems.append(
                Problem(kind, message, node.name, node.op, attr, function, strippable)
            )
    return problems


def _is_default(node: NodeDef, name: str | None, op_def: OpDef) -> bool:
    defaults = with_defaults(op_def, {})
    return name in defaults and same_value(defaults[name], node.attr[name])
