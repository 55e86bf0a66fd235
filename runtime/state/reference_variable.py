"""TensorFlow 1's reference variables, as found in loaded graphs."""

from opsmith.core import operators
from opsmith.core.operands import D, Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.graphs.backend import graph_of
from opsmith.protos.messages import VariableDef
from opsmith.state.resource_variable import at_variable, retag, variable_def


class ReferenceVariable(Operand[D]):
    """Has the methods of a `ResourceVariable`, but no handle."""

    __slots__ = ("_trainable", "_snapshot", "_definition")

    def __init__(self, reference: Output[D], trainable: bool) -> None:
        self.op = reference.op
        self.dtype = reference.dtype
        self._trainable = trainable
        self._snapshot = reference
        self._definition: VariableDef | None = None

    @property
    def _output(self) -> Output[D]:
        return self._snapshot

    @property
    def trainable(self) -> bool:
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        retag(self)

    def read(self, scope: Scope) -> Output[D]:
        return self._apply(scope, "Identity")

    def assign(self, scope: Scope, value: OperandLike[D]) -> Output[D]:
        return self._apply(scope, "Assign", value)

    def assign_add(self, scope: Scope, value: OperandLike[D]) -> Output[D]:
        return self._apply(scope, "AssignAdd", value)

    def assign_sub(self, scope: Scope, value: OperandLike[D]) -> Output[D]:
        return self._apply(scope, "AssignSub", value)

    def _apply(self, scope: Scope, op_type: str, *values: OperandLike[D]) -> Output[D]:
        placed = at_variable(scope, self)
        return operators.build(placed, op_type, self.op.outputs[0], *values)


def start_reference(
    init: Scope, op: Operation, value: Output[D], trainable: bool
) -> None:
    """Gives a copy of a reference variable's op an initial value, and lists it."""
    graph = graph_of(op.env)
    variable = graph.variables[op] = ReferenceVariable[D](op.outputs[0], trainable)
    initializer = variable.assign(init, value).op
    variable._definition = variable_def(op, initializer.name, variable.name, trainable)
    for key in ("variables", "trainable_variables")[: 1 + trainable]:
        graph.collections.add(key, variable)
