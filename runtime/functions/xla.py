"""What XLA needs of a function that it compiles."""

from opsmith.graphs.library import Definition, with_unique_names
from opsmith.protos.messages import NodeDef

JIT_ATTR = "_XlaMustCompile"
JIT_ATTRS = {JIT_ATTR: True, "_noinline": True}

LOWERING_ATTR = "_lower_using_switch_merge"
"""Makes TensorFlow run a branch or loop as part of the graph, on several devices."""


def without_lowering(definition: Definition) -> Definition:
    """Grappler would turn branches and loops into ops that XLA does not have."""
    if not _lowered_nodes(definition):
        return definition
    copy = with_unique_names(definition)
    for node in _lowered_nodes(copy):
        del node.attr[LOWERING_ATTR]
    return copy


def _lowered_nodes(definition: Definition) -> list[NodeDef]:
    nodes = (node for each in definition.closure() for node in each.proto.node_def)
    return [node for node in nodes if LOWERING_ATTR in node.attr]
