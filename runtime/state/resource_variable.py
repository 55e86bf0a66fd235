"""Resource variables, for graphs, traced functions and eager execution."""

# The first overload that matches is the right one: a bool is also an int.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

from typing import Any, Never, TypedDict, TypeVar, Unpack, overload

import numpy as np
from numpy.typing import NDArray

from opsmith.core.builder import build_op, draft_of
from opsmith.core.constant import ArrayOf, Nested, UntypedArray, overloaded_static
from opsmith.core.inputs import first_operand
from opsmith.core.operands import D, Operand, OperandLike, Output, is_lazy
from opsmith.core.operation import Operation
from opsmith.core.operators import build, home_of
from opsmith.core.scope import Scope, altered, named, plain
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.known_values import evident_shape, known_shape
from opsmith.locations import Subject
from opsmith.ops import AssignAddVariableOp, AssignSubVariableOp, AssignVariableOp
from opsmith.protos.messages import VariableDef
from opsmith.protos.op_kinds import ANONYMOUS, UNSET
from opsmith.state import initial_values
from opsmith.values import dtypes as dt
from opsmith.values.dtypes import kind_of
from opsmith.values.literals import TensorLike, to_array, typed_array
from opsmith.values.shapes import Shape, ShapeLike, as_shape
from opsmith.wording import expect

# In a static method, pyright cannot solve the class's own `D`.
T = TypeVar("T", bound=dt.DType)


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
    scope: Scope, initial: UntypedArray, **options: Unpack[_Options]
) -> "ResourceVariable[Any]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.float32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float32]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.float64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float64]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.float16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float16]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.int8], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int8]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.int16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int16]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.int32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int32]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.int64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int64]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.uint8], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt8]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.uint16], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt16]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.uint32], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt32]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.uint64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.UInt64]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.complex64], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Complex64]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.complex128], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Complex128]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.bool_], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Bool]": ...
@overload
def create_variable(
    scope: Scope, initial: ArrayOf[np.str_ | np.bytes_], **options: Unpack[_Options]
) -> "ResourceVariable[dt.String]": ...
@overload
def create_variable(
    scope: Scope, initial: list[Never], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Float32]": ...
@overload
def create_variable(
    scope: Scope, initial: Nested[str | bytes], **options: Unpack[_Options]
) -> "ResourceVariable[dt.String]": ...
@overload
def create_variable(
    scope: Scope, initial: Nested[bool], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Bool]": ...
@overload
def create_variable(
    scope: Scope, initial: Nested[int], **options: Unpack[_Options]
) -> "ResourceVariable[dt.Int32]": ...
@overload
def create_variable(
    scope: Scope, initial: Nested[float], **options: Unpack[_Options]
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
    expect(scope, Scope, "expected a scope first")
    init = named(scope, name).with_init_scope()
    backend, op_name = backend_of(init.env), init.make_op_name("Variable")
    inner = altered(init, prefix=f"{op_name}/")
    with backend.transaction():
        with Subject("ResourceVariable", op_name).blamed():
            value, found = _initial_value(inner, initial, dtype, shape is None)
            declared = found if shape is None else as_shape(shape)
            _check_shape(found, declared)
            _check_settings(value.dtype, trainable)
        shared_name = ANONYMOUS if backend.is_eager else op_name
        variable = _new(init, op_name, shared_name, value.dtype, declared, trainable)
        initializer = variable._write(inner, "AssignVariableOp", value, "Assign")
        _add_to_graph(inner, variable, initializer, value.name)
    return variable


def _check_settings(dtype: type[dt.DType], trainable: object) -> None:
    if dtype is dt.Resource:
        raise OpsmithTypeError("a variable cannot hold a resource's handle")
    expect(trainable, bool | None, "trainable is a bool")


def _new(
    init: Scope,
    op_name: str,
    shared_name: str,
    dtype: type[D],
    shape: Shape,
    trainable: bool | None,
) -> "ResourceVariable[D]":
    if trainable is None:
        trainable = kind_of(dtype) in ("float", "complex")
    attrs = {"dtype": dtype, "shape": shape, "shared_name": shared_name}
    op = build_op(init, "VarHandleOp", op_name, (), attrs)
    return ResourceVariable(op.outputs[0], dtype, shape, trainable)


def _add_to_graph(
    inner: Scope,
    variable: "ResourceVariable[Any]",
    initializer: Operation,
    initial_name: str = "",
) -> None:
    """Lists a new variable in its graph's collections, if it has a graph."""
    op, trainable = variable.op, variable.trainable
    if graph := backend_of(op.env).graph:
        snapshot = variable.read(plain(inner).with_name("Read"))
        definition = variable_def(op, initializer.name, snapshot.name, trainable)
        definition.initial_value_name = initial_name
        variable._snapshot, variable._definition = snapshot, definition
        graph.variables[op] = variable
        graph.collections.add("variables", variable)
        if trainable:
            graph.collections.add("trainable_variables", variable)


def variable_def(
    op: Operation, initializer: str, snapshot: str, trainable: bool
) -> VariableDef:
    return VariableDef(
        variable_name=op.outputs[0].name,
        initializer_name=initializer,
        snapshot_name=snapshot,
        is_resource=op.type == "VarHandleOp",
        trainable=trainable,
    )


def _initial_value(
    scope: Scope, initial: object, dtype: type[Any] | None, needs_shape: bool
) -> tuple[Output[Any], Shape]:
    if isinstance(initial, Operand):
        _check_dtype(initial, initial.dtype if dtype is None else dt.as_dtype(dtype))
        value = initial_values.lift(scope, initial)
        shape = initial.shape if is_lazy(initial) else evident_shape(value)
        if needs_shape and shape.rank is None:
            shape = known_shape(value)  # This loads TensorFlow, so it is tried last.
        return value, shape
    array, dtype = typed_array(initial, dtype)
    name = scope.make_op_name("initial")
    value = backend_of(scope.env).add_constant(array, dtype, name, scope)
    return value, Shape(array.shape)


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


def fitted(value: object, dtype: type[dt.DType], shape: Shape) -> NDArray[Any]:
    """The value as an array that such a variable can hold, copied only if converted."""
    array = to_array(value, dtype)
    _check_shape(Shape(array.shape), shape)
    return array


class ResourceVariable(Operand[D]):
    """A tensor that keeps its value between runs. Each use as an operand reads it."""

    __slots__ = (
        "handle",
        "_trainable",
        "_shape",
        "_snapshot",
        "_definition",
        "__weakref__",
    )
    _is_lazy = True
    create = overloaded_static(create_variable)

    def __init__(
        self, handle: Output[dt.Resource], dtype: type[D], shape: Shape, trainable: bool
    ) -> None:
        """Not for users: call `create` or `declare`, or look in a collection."""
        self.op = handle.op
        self.dtype = dtype
        self.handle = handle
        self._trainable = trainable
        self._shape = shape
        self._snapshot: Output[D] | None = None
        self._definition: VariableDef | None = None

    @staticmethod
    def declare(
        scope: Scope,
        dtype: type[T],
        shape: ShapeLike,
        *,
        trainable: bool | None = None,
        name: str | None = None,
    ) -> "ResourceVariable[T]":
        """A variable with no initial value, so that the graph does not store one.

        It gets a value from `Session.assign`, a checkpoint or its own `assign`.
        """
        expect(scope, Scope, "expected a scope first")
        init = named(scope, name).with_init_scope()
        backend, op_name = backend_of(init.env), init.make_op_name("Variable")
        with backend.transaction():
            with Subject("ResourceVariable", op_name).blamed():
                held: type[Any] = dt.as_dtype(dtype)
                declared = as_shape(shape)
                _check_settings(held, trainable)
            shared_name = UNSET + op_name if backend.is_eager else op_name
            variable = _new(init, op_name, shared_name, held, declared, trainable)
            # TensorFlow 1 needs an initialiser's name, so the variable's op stands in.
            _add_to_graph(altered(init, prefix=f"{op_name}/"), variable, variable.op)
        return variable

    @property
    def shape(self) -> Shape:
        """The declared shape, which needs no inference."""
        return self._shape

    @property
    def trainable(self) -> bool:
        """Whether `minimize` trains it by default. Setting it affects only later calls."""
        return self._trainable

    @trainable.setter
    def trainable(self, value: bool) -> None:
        self._trainable = bool(value)
        retag(self)

    def read(self, scope: Scope) -> Output[D]:
        """The value once the scope's control dependencies have run."""
        placed = at_variable(scope, self)
        return build(placed, "ReadVariableOp", self.handle, dtype=self.dtype)

    _read = read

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
        value = self.read(home_of(self.op))
        if backend_of(self.op.env).graph:
            self._snapshot = value
        return value

    def _write(
        self, scope: Scope, op_type: str, value: OperandLike[D], name: str = ""
    ) -> Operation:
        builder = at_variable(scope, self).op_builder(op_type, name or op_type)
        draft = draft_of(builder)
        with Subject(op_type, draft.name).blamed():
            if isinstance(value, Operand):
                _check_dtype(value, self.dtype)
            elif first_operand(value) is None:
                value = fitted(value, self.dtype, self._shape)
        if self._shape.is_fully_defined and "validate_shape" in draft.schema.attrs:
            builder.set_attr("validate_shape", True)
        builder.add_input(self.handle).add_input(value)
        return builder.set_attr("dtype", self.dtype).build()

    def __repr__(self) -> str:
        return f"<ResourceVariable {self.op.name!r} {self.dtype.name} {self._shape}>"


def retag(variable: Any) -> None:
    """Makes a variable's definition, and its graph's collections, follow its flag."""
    if variable._definition is not None:
        variable._definition.trainable = variable.trainable
    if graph := backend_of(variable.op.env).graph:
        graph.collections.retag(variable)


def at_variable(scope: Scope, variable: Operand[Any]) -> Scope:
    """An op on a variable runs where the variable is, whatever its scope says."""
    expect(scope, Scope, "expected a scope first")
    device = variable.op.device
    return scope if scope.device_string == device else altered(scope, device=device)
