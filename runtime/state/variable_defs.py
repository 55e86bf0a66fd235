"""Variables as the `VariableDef`s of a MetaGraphDef's collections."""

from typing import Any

from opsmith.core.environment import Environment
from opsmith.core.operation import Operation, attr_of, form_of, label_of
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import declared_shape
from opsmith.protos.messages import VariableDef
from opsmith.protos.op_kinds import REFERENCE_VARIABLES, VARIABLES
from opsmith.protos.parsing import as_message
from opsmith.protos.tensor_names import parse_input
from opsmith.state.reference_variable import ReferenceVariable
from opsmith.state.resource_variable import ResourceVariable, variable_def
from opsmith.values.dtypes import DType, dtype_of_number
from opsmith.values.shapes import Shape

Variable = ResourceVariable[Any] | ReferenceVariable[Any]


def wrap_variable(op: Operation, trainable: bool) -> Variable:
    """The graph's one object for the variable that `op` holds."""
    if op.type not in VARIABLES:
        raise OpsmithValueError(f"{label_of(op)} is not a variable")
    known: dict[Operation, Variable] = graph_of(op.env).variables
    if op not in known and op.type in REFERENCE_VARIABLES:
        known[op] = ReferenceVariable(op.outputs[0], trainable)
    elif op not in known:
        known[op] = ResourceVariable(op.outputs[0], *declared_value(op), trainable)
    return known[op]


def declared_value(op: Operation) -> tuple[type[DType], Shape]:
    """The dtype and shape of the variable that `op` holds."""
    return dtype_of_number(attr_of(op, "dtype").type), declared_shape(form_of(op))


def to_proto(variable: object) -> VariableDef:
    if not isinstance(variable, ResourceVariable | ReferenceVariable):
        raise OpsmithTypeError(f"expected a variable, not {variable!r:.60}")
    if variable._definition is None:
        # A TensorFlow 2 model has no VariableDefs. TensorFlow 1 needs every name in one
        # to exist, so the variable's own op stands in for its initialiser.
        op = variable.op
        variable._definition = variable_def(
            op, op.name, variable.name, variable.trainable
        )
    return variable._definition


def from_proto(definition: VariableDef, env: Environment, prefix: str) -> Variable:
    """`prefix` is unused, since the import has already added it to the names."""
    graph = graph_of(env)
    op = graph.output(definition.variable_name).op
    snapshot = graph.output(definition.snapshot_name or definition.variable_name)
    # Early TensorFlow releases did not write `trainable`, and only listed the variable
    # in the collection.
    trainable = definition.trainable or graph.collections.holds(
        "trainable_variables", definition.SerializeToString()
    )
    variable = wrap_variable(op, trainable)
    if variable._definition is None:
        variable._definition, definition.trainable = definition, variable.trainable
        if snapshot.dtype is variable.dtype:
            variable._snapshot = snapshot
    return variable


def variable_definitions(graph: OpGraph, key: str) -> dict[str, VariableDef]:
    """A collection's variables, by the names of their ops."""
    stored = graph.collections.stored(key, "bytes_list")
    definitions = (as_message(data, VariableDef) for data in stored)
    return {parse_input(x.variable_name).source: x for x in definitions}
