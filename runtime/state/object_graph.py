"""TensorFlow 2 lists a model's variables among its objects, not in collections."""

from opsmith.graphs.collections import ProtoFunctions, VariableStore
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_header
from opsmith.protos.messages import VariableDef
from opsmith.state.file_savers import restored_by_file, sources_in_file
from opsmith.state.variable_defs import Variable, from_proto, to_proto, wrap_variable


def variables_among_objects(graph: OpGraph) -> list[Variable]:
    """The variables that the file restores, trainable if their saved objects say so.

    An object is found by its checkpoint key, which is its path, since names may repeat.
    """
    objects = file_header(graph).object_graph_def.nodes
    if not objects:
        return []
    children = {
        (number, child.local_name.replace(".", "..").replace("/", ".S")): child.node_id
        for number, each in enumerate(objects)
        for child in each.children
    }
    trainable = {n for n, each in enumerate(objects) if each.variable.trainable}

    def is_trainable(key: str) -> bool:
        number = 0
        for name in filter(None, key.partition("/.ATTRIBUTES/")[0].split("/")):
            number = children.get((number, name), -1)
        return number in trainable

    sources = sources_in_file(graph)
    return [
        wrap_variable(op, any(is_trainable(x.key) for x in sources.get(op, ())))
        for op in restored_by_file(graph)
        if op.type == "VarHandleOp"
    ]


VARIABLE_STORE = VariableStore(
    ProtoFunctions(VariableDef, to_proto, from_proto), variables_among_objects
)
