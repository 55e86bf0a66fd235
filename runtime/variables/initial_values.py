"""Makes an operand fit to be computed while a graph is being initialised."""

from typing import Any

from opsmith.core import operators
from opsmith.core.dtypes import Resource
from opsmith.core.graph import Graph
from opsmith.core.operands import D, Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.core.shapes import UNKNOWN_RANK, Shape, shape_from_proto
from opsmith.errors import OpsmithValueError, TensorFlowMissingError

_INPUT_OPS = ("Placeholder", "PlaceholderV2", "_Arg")


def current_or_initial(
    scope: Scope, handle: Output[Resource], initial: Output[D]
) -> Output[D]:
    """A variable's value, in a run that may or may not be initialising it.

    Waiting for its initialiser would run that again, and so reset a trained variable.
    """

    def switch(value: Output[Any]) -> tuple[Output[Any], ...]:
        builder = inner.op_builder("Switch", "Switch")
        return builder.add_input(value).add_input(is_set).build().outputs

    inner = scope.with_name_as_sub_scope("InitializedValue")
    with scope.env._transaction():
        is_set = operators.build(inner, "VarIsInitializedOp", handle)
        current = operators.build(
            inner, "ReadVariableOp", switch(handle)[1], dtype=initial.dtype
        )
        merge = inner.op_builder("Merge", "Merge")
        return merge.add_input_list([switch(initial)[0], current]).build().outputs[0]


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
        return operand._read(scope)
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
    if op.type in _INPUT_OPS:
        raise OpsmithValueError(
            f"the initial value depends on {op.name!r}, which has no value when "
            "variables are initialised; start from zeros, and assign it"
        )
    variables = env._variables if isinstance(env, Graph) else {}
    if op.type == "ReadVariableOp" and inputs[0].op in variables:
        return (variables[inputs[0].op]._read(scope),)
    is_plain = not op.control_inputs and all(x.dtype is not Resource for x in inputs)
    if op.env is env and is_plain and inputs == op.inputs:
        return op.outputs
    if op.env is not env and isinstance(op.env, Graph):
        env._add_functions(op.env._functions.values())
    name = scope.make_op_name("initial")
    tensors = b"".join(
        op._schema.attrs[attr].encode(op._attr(attr).tensor)
        for attr in sorted(op._schema.tensor_attrs)
    )
    copy = env._add_op(op._form, name, inputs, (), op.device, tensors, scope)
    scope.on_op_created(copy)
    return copy.outputs
