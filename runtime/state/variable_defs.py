"""Variables as the `VariableDef`s of a MetaGraphDef's collections."""

from typing import Any

from opsmith.core.collections import VARIABLE_KEYS, register_proto_function
from opsmith.core.graph import Graph
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import VariableDef
from opsmith.protos.op_kinds import REFERENCE_VARIABLES, VARIABLES
from opsmith.state.reference_variable import ReferenceVariable
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import dtype_of_number
from opsmith.values.shapes import shape_from_proto

Variable = ResourceVariable[Any] | ReferenceVariable[Any]


def wrap_variable(op: Operation, trainable: bool) -> Variable:
    """The graph's one object for the variable that `op` holds."""
    if op.type not in VARIABLES or not isinstance(op.env, Graph):
        raise OpsmithValueError(f"{op._label} is not a variable")
    known: dict[Operation, Variable] = op.env._variables
    if op not in known and op.type in REFERENCE_VARIABLES:
        known[op] = ReferenceVariable(op.outputs[0], trainable)
    elif op not in known:
        dtype = dtype_of_number(op._attr("dtype").type)
        shape = shape_from_proto(op._attr("shape").shape)
        known[op] = ResourceVariable(op.outputs[0], dtype, shape, trainable)
    return known[op]


def to_proto(variable: object) -> VariableDef:
    if not isinstance(variable, ResourceVariable | ReferenceVariable):
        raise OpsmithTypeError(f"expected a variable, not {variable!r:.60}")
    if variable._definition is None:
        # TensorFlow 2 leaves none, and TensorFlow 1 wants every name to be there.
        variable._definition = VariableDef(
            variable_name=variable.op.outputs[0].name,
            initializer_name=variable.op.name,
            snapshot_name=variable.name,
            is_resource=isinstance(variable, ResourceVariable),
            trainable=variable.trainable,
        )
    return variable._definition


def from_proto(definition: VariableDef, graph: Graph, prefix: str) -> Variable:
    """The import has put `prefix` on the names already."""
    op = graph.output(definition.variable_name).op
    snapshot = graph.output(definition.snapshot_name or definition.variable_name)
    # Early releases did not write this field, and said it only by the collection.
    trainable = definition.trainable or graph._collections.holds(
        "trainable_variables", definition.SerializeToString()
    )
    variable = wrap_variable(op, trainable)
    if variable._definition is None:
        variable._definition = definition
        if snapshot.dtype is variable.dtype:
            variable._snapshot = snapshot
    return variable


for _key in VARIABLE_KEYS:
    register_proto_function(_key, VariableDef, to_proto, from_proto)
