"""What XLA needs of a function that it compiles."""

from opsmith.graphs.library import Definition, with_unique_names
from opsmith.graphs.traits import Trait
from opsmith.protos.messages import NodeDef

JIT_ATTR = "_XlaMustCompile"
JIT_ATTRS = {JIT_ATTR: True, "_noinline": True}

LOWERING_ATTR = "_lower_using_switch_merge"
"""Makes TensorFlow run a branch or loop as part of the graph, on several devices."""


_has_hint = Trait(lambda node: node.op == "DisableCopyOnRead")


def compilable(definition: Definition) -> Definition:
    """The function without the hints to TensorFlow's own runtime that XLA cannot take."""
    if _has_hint(definition):
        definition = with_unique_names(definition)
        for node in (x for each in definition.closure() for x in each.proto.node_def):
            if node.op == "DisableCopyOnRead":  # A sparse update ends with one.
                node.op = "NoOp"
                del node.input[0]
    return without_lowering(definition)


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
