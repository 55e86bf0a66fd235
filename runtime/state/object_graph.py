"""TensorFlow 2 lists a model's variables among its objects, not in collections."""

from opsmith.graphs.collections import ProtoFunctions, VariableStore
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import VariableDef
from opsmith.protos.saved_objects import trainable_objects
from opsmith.state.file_savers import file_savers
from opsmith.state.variable_defs import Variable, from_proto, to_proto, wrap_variable


def variables_among_objects(graph: OpGraph) -> list[Variable]:
    """The variables that the files restore, trainable if their saved objects say so."""
    variables = []
    for saver in (each for each in file_savers(graph) if each.objects.nodes):
        trainable = trainable_objects(saver.objects)
        variables += [
            wrap_variable(op, saver.object_of.get(op) in trainable)
            for op in saver.resources
            if op.type == "VarHandleOp"
        ]
    return variables


VARIABLE_STORE = VariableStore(
    ProtoFunctions(VariableDef, to_proto, from_proto), variables_among_objects
)
