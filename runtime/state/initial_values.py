"""Makes an operand fit to be computed while a graph is being initialised."""

from typing import Any

from opsmith.core.graph import Graph
from opsmith.core.operands import D, Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithValueError, TensorFlowMissingError
from opsmith.protos.op_kinds import PLACEHOLDERS
from opsmith.values.dtypes import Resource
from opsmith.values.shapes import UNKNOWN_RANK, Shape, shape_from_proto


def shape_of(operand: Operand[Any], lifted: Output[Any], *, infer: bool) -> Shape:
    """What is known of an initial value's shape. Only inference needs TensorFlow."""
    if operand._is_lazy or not isinstance(lifted._env, Graph):
        return (operand if operand._is_lazy else lifted).shape
    if lifted.op.type == "Const":
        return shape_from_proto(lifted.op._attr("value").tensor.tensor_shape)
    try:
        return lifted.shape if infer else UNKNOWN_RANK
    except TensorFlowMissingError:
        return UNKNOWN_RANK


def lift(scope: Scope, operand: Operand[D]) -> Output[D]:
    """The operand's value in the init scope `scope`.

    Ops that wait for ordinary ops, use a resource or are in a function's body are
    copied there, with all that follows from them. The rest are shared.
    """
    if operand._is_lazy:
        waits_for = _initializers(scope, [operand.op])
        return operand._read(scope.with_control_dependency_ops(waits_for))
    output = operand._output
    if output._env is scope.env and not isinstance(scope.env, Graph):
        return output
    if output._env is not scope.env and output._env._init_env() is not scope.env:
        raise OpsmithValueError(
            f"the initial value {output.name!r} belongs to {output._env!r}, not to "
            f"{scope.env!r}"
        )
    lifted: dict[Operation, tuple[Output[Any], ...]] = {}
    # Iterative, since a graph can be deeper than Python's stack.
    stack = [(output.op, False)]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            inputs = tuple(lifted[x.op][x.index] for x in op.inputs)
            lifted[op] = _lift_op(scope, op, inputs)
        elif op not in lifted:
            lifted[op] = op.outputs
            if op.env is not scope.env or (
                isinstance(op.env, Graph) and not op.is_init
            ):
                stack.append((op, True))
                stack.extend((x.op, False) for x in op.inputs)
    return lifted[output.op][output.index]


def _lift_op(
    scope: Scope, op: Operation, inputs: tuple[Output[Any], ...]
) -> tuple[Output[Any], ...]:
    env = scope.env
    if (outer := op.env._captured_by(op)) is not None:
        return (lift(scope, outer),)
    if op.type in PLACEHOLDERS:
        raise OpsmithValueError(
            f"the initial value depends on {op.name!r}, which has no value when "
            "variables are initialised; start from zeros, and assign it"
        )
    is_plain = not op.control_inputs and all(x.dtype is not Resource for x in inputs)
    if op.env is env and is_plain and inputs == op.inputs:
        return op.outputs
    if op.env is not env and isinstance(op.env, Graph):
        env._add_functions(op.env._library())
    name = scope.make_op_name("initial")
    tensors = b"".join(
        op._schema.attrs[attr].encode(op._attr(attr).tensor)
        for attr in sorted(op._schema.tensor_attrs)
    )
    controls = _initializers(scope, [x.op for x in inputs])
    copy = env._add_op(op._form, name, inputs, controls, op.device, tensors, scope)
    scope.on_op_created(copy)
    return copy.outputs


def _initializers(scope: Scope, ops: list[Operation]) -> tuple[Operation, ...]:
    """The init ops of the variables among `ops`.

    A session runs init ops in order anyway, and ignores these edges once their sources
    have run. TensorFlow's own initialiser of an exported graph needs them.
    """
    graph = scope.env
    if not isinstance(graph, Graph):
        return ()
    variables = (graph._variables[op] for op in ops if op in graph._variables)
    names = dict.fromkeys(
        x._definition.initializer_name for x in variables if x._definition
    )
    found = map(graph._ops_by_name.get, names)
    return tuple(op for op in found if op is not None and op.is_init)
