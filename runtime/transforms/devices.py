"""`clear_devices`."""

from opsmith.api.graph import Graph
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.transforms.editing import copy_graph, edit_ops
from opsmith.transforms.rewriting import public, source_of


def clear_devices(graph: Graph) -> Graph:
    """A copy that names no device, in its functions either.

    Colocation stays. It names no device, and some ops work only beside their resource.
    """
    source = source_of(graph)
    target = copy_graph(source, _clear_function)
    for op in target.ops:
        op.device = ""
    edit_ops(target.ops, _clear_node)
    return public(source, target)


def _clear_function(function: FunctionDef) -> None:
    for node in function.node_def:
        _clear_node(node)
    for argument in function.arg_attr.values():
        argument.attr.pop("_composite_device", None)


def _clear_node(node: NodeDef) -> None:
    node.device = ""
    if node.op == "VarHandleOp" and "allowed_devices" in node.attr:
        del node.attr["allowed_devices"].list.s[:]
