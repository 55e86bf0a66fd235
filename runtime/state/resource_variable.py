"""Resource variables, for graphs, traced functions and eager execution."""

# The first overload that matches is the right one: a bool is also an int.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from typing import Any, Never, TypedDict, Unpack, overload

import numpy as np

from opsmith.core.constant import _Array, _Nested, _static
from opsmith.core.graph import Graph
from opsmith.core.locations import op_label, user_location
from opsmith.core.operands import D, Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.ops import AssignAddVariableOp, AssignSubVariableOp, AssignVariableOp
from opsmith.protos.messages import VariableDef
from opsmith.protos.op_kinds import ANONYMOUS
from opsmith.state import initial_values
from opsmith.values import dtypes as dt
from opsmith.values.literals import TensorLike, natural_dtype, to_array
from opsmith.values.shapes import Shape, ShapeLike, as_shape
from opsmith.wording import relabelled


class _Options(TypedDict, total=False):
    shape: ShapeLike | None
    trainable: bool | None
    name: str | None


@overload
def create_variable(
    scope: Scope, initial: Operand[D], **options: Unpack[_Options]
) -> "ResourceVariable[D]": ...
@overload
def create_variable(
    scope: Scope, initial: OperandLike[D], dtype: type[D], **options: Unpack[_Options]
) -> "ResourceVariable[D]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.float32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float32]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.float64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float64]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.float16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float16]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.int8], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int8]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.int16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int16]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.int32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int32]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.int64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int64]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.uint8], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt8]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.uint16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt16]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.uint32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt32]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.uint64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt64]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.complex64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Complex64]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.complex128], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Complex128]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.bool_], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Bool]": ...
@overload
def create_variable(
    scope: Scope, initial: _Array[np.str_ | np.bytes_], **options: Unpack[_Options]
) -> "ResourceVariable[dt.String]": ...
@overload
def create_variable(
    scope: Scope, initial: list[Never], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float32]": ...
@overload
def create_variable(
    scope: Scope, initial: _Nested[str | bytes], **options: Unpack[_Options]
) -> "ResourceVariable[dt.String]": ...
@overload
def create_variable(
    scope: Scope, initial: _Nested[bool], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Bool]": ...
@overload
def create_variable(
    scope: Scope, initial: _Nested[int], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int32]": ...
@overload
def create_variable(
    scope: Scope, initial: _Nested[float], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float32]": ...
@overload
def create_variable(
    scope: Scope, initial: TensorLike, dtype: None = None, **options: Unpack[_Options]
) -> "ResourceVariable[Any]": ...
def create_variable(
    scope: Scope,
    initial: OperandLike[Any],
    dtype: type[Any] | None = None,
    *,
    shape: ShapeLike | None = None,
    trainable: bool | None = None,
    name: str | None = None,
) -> "ResourceVariable[Any]":
    """A variable that an init op sets to `initial`.

    `shape` is that of `initial` unless given; sizes that it leaves open may change
    with each assignment. A float or complex variable is trainable by default.
    """
    _check_scope(scope)
    init = (scope if name is None else scope.with_name(name)).with_init_scope()
    env = init.env
    op_name = init.make_op_name("Variable")
    inner = init._at(f"{op_name}/", init.device_string)
    with env._transaction():
        try:
            value, found = _initial_value(inner, initial, dtype, shape is None)
            declared = found if shape is None else as_shape(shape)
            _check_shape(found, declared)
            if value.dtype is dt.Resource:
                raise OpsmithTypeError("a variable cannot hold a resource's handle")
            if not isinstance(trainable, bool | None):
                raise OpsmithTypeError(f"trainable is a bool, not {trainable!r:.60}")
        except OpsmithError as error:
            label = op_label(user_location(), "ResourceVariable", op_name)
            raise relabelled(error, label) from None
        builder = env.op_builder("VarHandleOp", op_name, init)
        builder.set_attr("dtype", value.dtype).set_attr("shape", declared)
        builder.set_attr(
            "shared_name", op_name if isinstance(env, Graph) else ANONYMOUS
        )
        if trainable is None:
            trainable = value.dtype._kind in ("float", "complex")
        variable = ResourceVariable(
            builder.build().outputs[0], value.dtype, declared, trainable
        )
        variable._scope = init._plain()
        initializer = variable._write(inner, "AssignVariableOp", value, "Assign")
        if isinstance(env, Graph):
            variable._snapshot = variable._read(inner._plain().with_name("Read"))
            variable._definition = VariableDef(
                variable_name=variable.handle.name,
                initial_value_name=value.name,
                initializer_name=initializer.name,
                snapshot_name=variable._snapshot.name,
                is_resource=True,
                trainable=trainable,
            )
            env._variables[variable.op] = variable
            env.add_to_collection("variables", variable)
            if trainable:
                env.add_to_collection("trainable_variables", variable)
    return variable


def _initial_value(
    scope: Scope, initial: object, dtype: type[Any] | None, needs_shape: bool
) -> tuple[Output[Any], Shape]:
    if isinstance(initial, Operand):
        _check_dtype(initial, initial.dtype if dtype is None else dt.as_dtype(dtype))
        value = initial_values.lift(scope, initial)
        return value, initial_values.shape_of(initial, value, infer=needs_shape)
    if dtype is None:
        dtype = natural_dtype([initial]) or dt.Float32
    array = to_array(initial, dt.as_dtype(dtype))
    name = scope.make_op_name("initial")
    return scope.env._add_constant(array, dtype, name, scope), Shape(array.shape)


def _check_scope(scope: object) -> None:
    if not isinstance(scope, Scope):
        raise OpsmithTypeError(f"expected a scope first, not {scope!r:.60}")


def _check_dtype(value: Operand[Any], dtype: type[dt.DType]) -> None:
    if value.dtype is not dtype:
        raise OpsmithTypeError(
            f"the value is {value.dtype.name}, but the variable is {dtype.name}; "
            "cast the value"
        )


def _check_shape(given: Shape, declared: Shape) -> None:
    if not declared.is_compatible_with(given):
        raise OpsmithValueError(
            f"the value has shape {given}, but the variable has {declared}"
        )


class ResourceVariable(Operand[D]):
    """A tensor that keeps its value between runs. Each use as an operand reads it."""

    __slots__ = (
        "handle",
        "trainable",
        "_shape",
        "_scope",
        "_snapshot",
        "_definition",
        "__weakref__",
    )
    _is_lazy = True
    create = _static(create_variable)

    def __init__(
        self, handle: Output[dt.Resource], dtype: type[D], shape: Shape, trainable: bool
    ) -> None:
        """Not for users: call `create`, or take one from a graph's collections."""
        self.op = handle.op
        self.dtype = dtype
        self.handle = handle
        self.trainable = trainable
        self._shape = shape
        self._scope: Scope | None = None
        self._snapshot: Output[D] | None = None
        self._definition: VariableDef | None = None

    @property
    def shape(self) -> Shape:
        """The declared shape, which needs no inference."""
        return self._shape

    def read(self, scope: Scope) -> Output[D]:
        """The value once the scope's control dependencies have run."""
        return self._read(scope)

    def assign(self, scope: Scope, value: OperandLike[D]) -> AssignVariableOp:
        """An op that replaces the value."""
        return AssignVariableOp(self._write(scope, "AssignVariableOp", value))

    def assign_add(self, scope: Scope, value: OperandLike[D]) -> AssignAddVariableOp:
        """An op that adds a tensor of the same shape, atomically."""
        return AssignAddVariableOp(self._write(scope, "AssignAddVariableOp", value))

    def assign_sub(self, scope: Scope, value: OperandLike[D]) -> AssignSubVariableOp:
        """An op that subtracts a tensor of the same shape, atomically."""
        return AssignSubVariableOp(self._write(scope, "AssignSubVariableOp", value))

    @property
    def _output(self) -> Output[D]:
        if self._snapshot is not None:
            return self._snapshot
        value = self._read(self._home())
        if isinstance(self.op.env, Graph):
            self._snapshot = value
        return value

    def _home(self) -> Scope:
        return self._scope or super()._home()

    def _read(self, scope: Scope) -> Output[D]:
        builder = self._placed(scope).op_builder("ReadVariableOp", "ReadVariableOp")
        builder.add_input(self.handle).set_attr("dtype", self.dtype)
        return builder.build().outputs[0]

    def _write(
        self, scope: Scope, op_type: str, value: OperandLike[D], name: str = ""
    ) -> Operation:
        builder = self._placed(scope).op_builder(op_type, name or op_type)
        try:
            if isinstance(value, Operand):
                _check_dtype(value, self.dtype)
            else:
                value = to_array(value, self.dtype)
                _check_shape(Shape(value.shape), self._shape)
        except OpsmithError as error:
            raise builder._located(error) from None
        if self._shape.is_fully_defined and "validate_shape" in builder._schema.attrs:
            builder.set_attr("validate_shape", True)
        builder.add_input(self.handle).add_input(value)
        return builder.set_attr("dtype", self.dtype).build()

    def _placed(self, scope: Scope) -> Scope:
        """An op on a variable runs where the variable is, whatever its scope says."""
        _check_scope(scope)
        if scope._device != self.op.device:
            scope = scope._copy()
            scope._device = self.op.device
        return scope

    def __repr__(self) -> str:
        return f"<ResourceVariable {self.op.name!r} {self.dtype.name} {self._shape}>"
