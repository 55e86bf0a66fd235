"""`Function`, and the types of `Function.trace`."""

from collections.abc import Callable, Mapping
from typing import Any, Concatenate, TypeAlias, Unpack, cast, overload

from google.protobuf.message import Message
from typing_extensions import TypedDict, TypeVar

from opsmith.api.graph import LAYERS
from opsmith.core.constant import overloaded_static
from opsmith.core.operands import OperandLike, Output
from opsmith.core.scope import Scope
from opsmith.datasets.specs import TensorSpec
from opsmith.functions.function import (
    A,
    B,
    BaseFunction,
    C,
    P,
    R_co,
    trace_into,
    with_attrs,
)
from opsmith.functions.importing import FunctionDefs, import_definition
from opsmith.ops import Ops
from opsmith.values.structures import AnyRecord, Container

R = TypeVar("R")
_Spec: TypeAlias = TensorSpec | Container


class _Options(TypedDict, total=False):
    name: str | None
    attrs: Mapping[str, str] | None
    jit_compile: bool
    scope: Scope | None


@overload
def trace_function(
    fn: Callable[[Ops], R], /, **options: Unpack[_Options]
) -> "Function[[], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A]], R],
    a: TensorSpec[A],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A]], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A], Output[B]], R],
    a: TensorSpec[A],
    b: TensorSpec[B],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A], OperandLike[B]], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A], Output[B], Output[C]], R],
    a: TensorSpec[A],
    b: TensorSpec[B],
    c: TensorSpec[C],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A], OperandLike[B], OperandLike[C]], R]": ...
@overload
def trace_function(
    fn: Callable[..., R],
    a: TensorSpec,
    b: TensorSpec,
    c: TensorSpec,
    d: TensorSpec,
    /,
    *specs: TensorSpec,
    **options: Unpack[_Options],
) -> "Function[..., R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, AnyRecord], R], a: AnyRecord, /, **options: Unpack[_Options]
) -> "Function[[AnyRecord], R]": ...


# With a structure among the specs, the types are those that `fn` declares.
@overload
def trace_function(
    fn: Callable[Concatenate[Ops, P], R],
    a: Container,
    /,
    *specs: _Spec,
    **options: Unpack[_Options],
) -> "Function[P, R]": ...
@overload
def trace_function(
    fn: Callable[Concatenate[Ops, P], R],
    a: TensorSpec,
    b: Container,
    /,
    *specs: _Spec,
    **options: Unpack[_Options],
) -> "Function[P, R]": ...
@overload
def trace_function(
    fn: Callable[Concatenate[Ops, P], R],
    a: TensorSpec,
    b: TensorSpec,
    c: Container,
    /,
    *specs: _Spec,
    **options: Unpack[_Options],
) -> "Function[P, R]": ...
@overload
def trace_function(
    fn: Callable[Concatenate[Ops, P], R],
    a: TensorSpec,
    b: TensorSpec,
    c: TensorSpec,
    d: _Spec,
    /,
    *specs: _Spec,
    **options: Unpack[_Options],
) -> "Function[P, R]": ...
def trace_function(
    fn: Callable[..., Any],
    /,
    *specs: _Spec,
    name: str | None = None,
    attrs: Mapping[str, str] | None = None,
    jit_compile: bool = False,
    scope: Scope | None = None,
) -> "Function[..., Any]":
    """Records the ops that `fn(ops, *operands)` builds, for operands of `specs`.

    A spec may be a structure of specs, or of operands that stand for theirs.
    `attrs` gives the kind of each attr of the function's own, as `{"n": "int"}`.
    Init ops go to the graph of `scope`. With none, a function that makes init ops
    is traced again for each graph that calls it.
    """
    return trace_into(Function, LAYERS, fn, specs, name, attrs, jit_compile, scope)


class Function(BaseFunction[P, R_co]):
    """Call it as `function(scope, *args)`, or give it to an op as a function attr.

    Make one with `trace` or `from_function_def`. It never changes.
    """

    # As a static method of a generic class, mypy would mistype a lambda's result.
    trace = overloaded_static(trace_function)

    @staticmethod
    def from_function_def(
        function_def: Message | bytes, library: FunctionDefs = ()
    ) -> "Function[..., tuple[Output[Any], ...]]":
        """`library` has the functions that this one calls: a FunctionDefLibrary, some
        FunctionDefs, or `graph.functions`. A call gives a tuple, even of one result.
        """
        definition = import_definition(function_def, library)
        return Function(definition)

    def instantiate(self, **attrs: object) -> "Function[..., R_co]":
        """The same function, with values for some or all of its own attrs."""
        return cast("Function[..., R_co]", with_attrs(self, attrs))
