"""Makes a variable's initial value computable by init ops, copying ops if need be."""

from typing import Any

from opsmith.core.operands import D, Operand, Output, is_lazy, output_of, read
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope, altered
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.copying import copy_op
from opsmith.graphs.walking import walk
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.values.dtypes import Resource


def lift(scope: Scope, operand: Operand[D]) -> Output[D]:
    """The operand's value in the init scope `scope`.

    Ops that wait for ordinary ops, use a resource or are in a function's body are
    copied there, with all that follows from them. The rest are shared.
    """
    if is_lazy(operand):
        waits_for = _initializers(scope, [operand.op])
        return read(operand, scope.with_control_dependency_ops(waits_for))
    output = output_of(operand)
    home = backend_of(output.op.env)
    if home.init_env() is not scope.env:
        raise OpsmithValueError(
            f"the initial value {output.name!r} belongs to {output.op.env!r}, not to "
            f"{scope.env!r}"
        )

    def is_ready(op: Operation) -> bool:
        return op.env is scope.env and (op.is_init or backend_of(op.env).graph is None)

    lifted: dict[Output[Any], Output[Any]] = {}
    for op in walk(
        [output.op], lambda op: [x.op for x in op.inputs[::-1] if not is_ready(op)]
    ):
        if not is_ready(op):
            inputs = tuple(lifted.get(x, x) for x in op.inputs)
            lifted.update(zip(op.outputs, _lift_op(scope, op, inputs), strict=True))
    return lifted.get(output, output)


def _lift_op(
    scope: Scope, op: Operation, inputs: tuple[Output[Any], ...]
) -> tuple[Output[Any], ...]:
    if (outer := backend_of(op.env).captured_by(op)) is not None:
        return (lift(scope, outer),)
    if op.type in PLACEHOLDERS:
        raise OpsmithValueError(
            f"the initial value depends on {op.name!r}, which has no value when "
            "variables are initialised; start from zeros, and assign it"
        )
    is_plain = not op.control_inputs and all(x.dtype is not Resource for x in inputs)
    if op.env is scope.env and is_plain and inputs == op.inputs:
        return op.outputs
    controls = _initializers(scope, [x.op for x in inputs])
    scope = altered(scope, device="", controls=controls)
    return copy_op(scope, op, scope.make_op_name("initial"), inputs).outputs


def _initializers(scope: Scope, ops: list[Operation]) -> tuple[Operation, ...]:
    """The init ops of the variables among `ops`.

    A session runs init ops in order anyway, and ignores these edges once their sources
    have run. TensorFlow's own initialiser of an exported graph needs them.
    """
    if (graph := backend_of(scope.env).graph) is None:
        return ()
    variables = (graph.variables[op] for op in ops if op in graph.variables)
    names = dict.fromkeys(
        x._definition.initializer_name for x in variables if x._definition
    )
    found = map(graph.ops_by_name.get, names)
    return tuple(op for op in found if op is not None and op.is_init)
