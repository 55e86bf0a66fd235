"""A model that `opsmith decompile` wrote out. Call `build(Scope(Graph()))`."""

# ruff: noqa: E741, F841

from opsmith import Constant, Float32, Operand, Resource, Scope
from opsmith.ops import (
    AssignVariableOp,
    Identity,
    Mul,
    Placeholder,
    ReadVariableOp,
    StatefulPartitionedCall,
    VarHandleOp,
)
from opsmith.rebuild import ExactScope, add_functions, library_function


@library_function(
    "function_647ec534924c7e9c",
    inputs={"a": Float32, "captured": Resource},
    outputs={"output_0": Float32},
    control_outputs=["Mul/ReadVariableOp"],
    is_stateful=True,
)
def function_647ec534924c7e9c(
    scope: ExactScope, a: Operand[Float32], captured: Operand[Resource]
) -> Operand[Float32]:
    read_variable_op = ReadVariableOp.create(
        scope.with_sub_scope("Mul"), captured, dtype=Float32
    )
    mul = Mul.create(scope, a, read_variable_op)
    identity = Identity.create(scope.with_control_dependencies([read_variable_op]), mul)
    return identity


def build(scope: Scope) -> None:
    """Adds the model to the scope's graph, each op under the name that it had."""
    scope = ExactScope(scope, output_shapes=OUTPUT_SHAPES)
    add_functions(scope, [function_647ec534924c7e9c], details=FUNCTION_DETAILS)

    x = Placeholder.create(scope, dtype=Float32, shape=(), name="x")

    init = scope.with_init_scope()
    init_w = init.with_sub_scope("w")
    initial = Constant.create(init_w, 2.0, name="initial")
    w = VarHandleOp.create(init, shared_name="w", dtype=Float32, shape=(), name="w")
    assign = AssignVariableOp.create(
        init_w, w, initial, validate_shape=True, name="Assign"
    )
    read = ReadVariableOp.create(
        scope.with_sub_scope("w"), w, dtype=Float32, name="Read"
    )
    stateful_partitioned_call = StatefulPartitionedCall.create(
        scope, [x, w], Tout=[Float32], f=function_647ec534924c7e9c
    )
    y = Identity.create(scope, stateful_partitioned_call[0], name="y")


# The attr `_output_shapes`, by function ("" for the graph itself) and op. If you
# change an op's shape, delete the entries that no longer hold.
OUTPUT_SHAPES: dict[str, dict[str, list[tuple[int | None, ...] | None]]] = {
    "": {
        "StatefulPartitionedCall": [()],
    },
}


# The rest of each FunctionDef, in protobuf's text form.
FUNCTION_DETAILS: dict[str, list[str]] = {
    "function_647ec534924c7e9c": [
        'signature { input_arg { name: "captured" handle_data { dtype: DT_FLOAT shape { } } } }',
        'arg_attr { value { attr { key: "_output_shapes" value { list { shape { } } } } } }',
        'arg_attr { key: 1 value { attr { key: "_output_shapes" value { list { shape { } } } } } }',
    ],
}


# Written by opsmith: c799620acfe6ee6d
