"""The ops behind Python's operators. They follow NumPy, but never promote a dtype."""

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeGuard

from opsmith.locations import user_location
from opsmith.values import dtypes
from opsmith.values.dtypes import DType, Kind, kind_of
from opsmith.values.foreign import adopted

if TYPE_CHECKING:
    from opsmith.core.environment import BuildTarget
    from opsmith.core.operands import Operand, Output
    from opsmith.core.operation import Operation
    from opsmith.core.scope import Scope

_OPS = {
    "+": "AddV2",
    "-": "Sub",
    "*": "Mul",
    "/": "RealDiv",
    "//": "FloorDiv",
    "%": "FloorMod",
    "**": "Pow",
    "@": "BatchMatMulV2",
    "&": "BitwiseAnd",
    "|": "BitwiseOr",
    "^": "BitwiseXor",
    "~": "Invert",
    "==": "Equal",
    "!=": "NotEqual",
    "<": "Less",
    "<=": "LessEqual",
    ">": "Greater",
    ">=": "GreaterEqual",
    "negate": "Neg",
    "abs": "Abs",
}
_OPS_FOR_KIND: dict[tuple[str, Kind], str] = {
    ("+", "string"): "Add",
    ("&", "bool"): "LogicalAnd",
    ("|", "bool"): "LogicalOr",
    ("^", "bool"): "NotEqual",
    ("~", "bool"): "LogicalNot",
}
_OLDER_OPS = {"AddV2": "Add", "BatchMatMulV2": "BatchMatMul"}

traced_body: "ContextVar[BuildTarget | None]" = ContextVar("body", default=None)
"""The function being traced. Scopes and operands from outside build their ops in it."""
preferred_scope: "ContextVar[Scope | None]" = ContextVar("preferred", default=None)
"""The scope of the gradient rule that is running, which operators then build in."""


def is_operand(value: object) -> "TypeGuard[Operand[Any]]":
    return hasattr(value, "_is_lazy")


def home_of(op: "Operation") -> "Scope":
    """A scope with the prefix and device that `op` was built under, and no more."""
    if op._scope is not None:
        return op._scope._plain()
    from opsmith.core.scope import FixedScope, altered

    prefix = op.name[: op.name.rfind("/") + 1]
    return altered(FixedScope(op.env), prefix=prefix, device=op.device)


def scope_for(operands: "list[Operand[Any]]") -> "Scope":
    """The first operand's scope, or that of the function being traced around it."""
    scope = home_of(operands[0].op)
    body = traced_body.get()
    preferred = preferred_scope.get()
    if preferred is not None and (body is None or body.env is preferred.env):
        return preferred
    if body is None or body.env is scope.env or not body.can_use(scope.env):
        return scope
    if all(not x._is_lazy and x.op.is_init for x in operands):
        return scope.with_init_scope()
    inner = (home for x in operands if (home := home_of(x.op)).env is body.env)
    return next(inner, None) or scope._moved_to(body.env)


def build(scope: "Scope", op_type: str, *inputs: Any, **attrs: object) -> "Output[Any]":
    """Builds a stock op by name, since the core cannot import generated classes."""
    builder = scope.op_builder(op_type, op_type)
    builder._inputs.extend(inputs)
    builder._attrs = attrs
    return builder.build().outputs[0]


def apply(symbol: str, *values: Any) -> "Output[Any]":
    """Builds the op of an operator, on one or two values of which one is an operand."""
    x, y = values[0], values[-1]
    first = x if hasattr(x, "_is_lazy") else y
    op_type = _OPS_FOR_KIND.get((symbol, kind_of(first.dtype))) or _OPS[symbol]
    scope: Scope | None = first.op._scope
    is_redirected = traced_body.get() or preferred_scope.get() is not None
    is_bare = True
    if scope is None or is_redirected or not scope._is_bare or scope._op_name:
        scope, is_bare = scope_for([*filter(is_operand, values)]), False
    env = scope.env
    if op_type in _OLDER_OPS and op_type not in env.registry.op_defs:
        op_type = _OLDER_OPS[op_type]
    if not is_bare:
        return build(scope, op_type, *values)
    # The rest does what `build` would, without the calls that a bare scope can spare.
    target = env._target
    name, schema = target.names.claim(scope._prefix, op_type), target.schema(op_type)
    if first is x and hasattr(y, "_is_lazy") and len(values) == 2:
        # If `env` has both tensors and their dtypes have passed before, nothing is
        # left for a builder to check.
        form = schema.forms.get((x.dtype, y.dtype))
        if (
            form is not None
            and not (form.needs_checks or x._is_lazy or y._is_lazy)
            and (x := x._output).op.env is env
            and (y := y._output).op.env is env
        ):
            location = None if target.is_eager else user_location()
            fields = form, name, (x, y), (), "", b"", scope, location
            return target.add_op(fields).outputs[0]
    builder = env.op_builder(schema, name, scope)
    builder._inputs += values
    return builder.build().outputs[0]


def divide(*values: object) -> "Output[Any]":
    from opsmith.core.inputs import first_operand

    values = adopted(values)
    operands = [x for x in map(first_operand, values) if x is not None]
    first, last = operands[0].dtype, operands[-1].dtype
    if kind_of(first) != "int" or first is not last:
        return apply("/", *values)
    scope = scope_for(operands)
    with scope.env._target.transaction():
        floats = [
            x if first_operand(x) is None else cast(scope, x, dtypes.Float64)
            for x in values
        ]
        return build(scope, "RealDiv", *floats)


def absolute(x: "Operand[Any]") -> "Output[Any]":
    if kind_of(x.dtype) == "complex":
        real = dtypes.Float32 if x.dtype is dtypes.Complex64 else dtypes.Float64
        return build(scope_for([x]), "ComplexAbs", x, Tout=real)
    if x.dtype.name.startswith("uint"):
        return build(scope_for([x]), "Identity", x)
    return apply("abs", x)


def cast(scope: "Scope", x: object, dtype: type[DType]) -> "Output[Any]":
    return build(scope, "Cast", x, DstT=dtype)
