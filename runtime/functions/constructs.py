"""What `cond`, `switch_case` and `while_loop` share: static types and first steps."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeAlias

import numpy as np
from typing_extensions import TypeVar

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope, beside, innermost, named
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.results import as_output
from opsmith.graphs.known_values import known_shape
from opsmith.locations import Subject
from opsmith.values.dtypes import DType

A = TypeVar("A", bound=DType, default=Any)
B = TypeVar("B", bound=DType, default=Any)
C = TypeVar("C", bound=DType, default=Any)

_Any: TypeAlias = OperandLike[Any]
One: TypeAlias = Operand[A] | complex | str | bytes | np.generic | np.ndarray[Any, Any]
Two: TypeAlias = tuple[OperandLike[A], OperandLike[B]]
Three: TypeAlias = tuple[OperandLike[A], OperandLike[B], OperandLike[C]]
Many: TypeAlias = tuple[_Any] | tuple[_Any, _Any, _Any, _Any, *tuple[_Any, ...]]
Named: TypeAlias = Mapping[str, _Any]


class _ListOfTensors(Protocol):
    """A list of any kind of operand, which `list` itself is too strict to express."""

    def pop(self) -> _Any: ...


FlatList: TypeAlias = list[_Any] | _ListOfTensors


def start(scope: Scope, kind: str, name: str | None) -> tuple[Scope, Subject]:
    """The op's name, and a scope for the constants and reads that it needs."""
    scope = innermost(scope)
    op_name = named(scope, name).make_op_name(kind)
    return beside(scope), Subject(kind, op_name)


def selector_of(
    scope: Scope, subject: Subject, role: str, value: object, dtype: type[DType]
) -> Output[Any]:
    with subject.blamed(f"`{role}`"):
        return checked_scalar(scope, as_output(scope, value, dtype), dtype)


def checked_scalar(
    scope: Scope, output: Output[Any], dtype: type[DType]
) -> Output[Any]:
    if output.dtype is not dtype:
        raise OpsmithTypeError(f"expected {dtype.name}, not {output.dtype.name}")
    if (shape := known_shape(output)).rank:
        raise OpsmithValueError(f"expected a scalar, not shape {shape}")
    if shape.rank is None and scope.env.registry.knows("EnsureShape"):
        # Where TensorFlow runs a branch or loop as one op, it takes any tensor that
        # has elements for true, even `[False]`.
        name = scope.make_op_name("scalar")
        return build_op(scope, "EnsureShape", name, [output], {"shape": ()}).outputs[0]
    return output


def no_op(scope: Scope) -> Operation:
    return scope.op_builder("NoOp", "NoOp").build()
