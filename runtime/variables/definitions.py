"""Variables as the `VariableDef`s of a MetaGraphDef's collections."""

from typing import Any

from opsmith.core.collections import VARIABLE_KEYS, register_proto_function
from opsmith.core.dtypes import dtype_of_number
from opsmith.core.graph import Graph
from opsmith.core.operation import Operation
from opsmith.core.shapes import shape_from_proto
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import VariableDef
from opsmith.variables.reference import ReferenceVariable
from opsmith.variables.resource import ResourceVariable

Variable = ResourceVariable[Any] | ReferenceVariable[Any]

REFERENCE_OPS = ("VariableV2", "Variable")
VARIABLE_OPS = ("VarHandleOp", *REFERENCE_OPS)


def wrap_handle(op: Operation, trainable: bool) -> ResourceVariable[Any]:
    dtype = dtype_of_number(op._attr("dtype").type)
    shape = shape_from_proto(op._attr("shape").shape)
    return ResourceVariable(op.outputs[0], dtype, shape, trainable)


def to_proto(variable: object) -> VariableDef:
    if not isinstance(variable, ResourceVariable | ReferenceVariable):
        raise OpsmithTypeError(f"expected a variable, not {variable!r:.60}")
    if variable._definition is None:
        raise OpsmithValueError(f"{variable!r} is in no graph")
    return variable._definition


def from_proto(definition: VariableDef, graph: Graph, prefix: str) -> Variable:
    """The import has put `prefix` on the names already."""
    output = graph.output(definition.variable_name)
    if output.op in graph._variables:
        known: Variable = graph._variables[output.op]
        return known
    snapshot = definition.snapshot_name and graph.output(definition.snapshot_name)
    variable: Variable
    if output.op.type == "VarHandleOp":
        variable = wrap_handle(output.op, definition.trainable)
        variable._definition = definition
        if not isinstance(snapshot, str) and snapshot.dtype is variable.dtype:
            variable._snapshot = snapshot
    elif output.op.type in REFERENCE_OPS:
        value = output if isinstance(snapshot, str) else snapshot
        variable = ReferenceVariable(output, value, definition)
    else:
        raise OpsmithValueError(f"{output.op._label} is not a variable")
    graph._variables[output.op] = variable
    return variable


for _key in VARIABLE_KEYS:
    register_proto_function(_key, VariableDef, to_proto, from_proto)
