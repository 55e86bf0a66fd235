"""The members through which a generated class reads its op's inputs and attrs."""

import abc
import sys
from typing import TYPE_CHECKING, Any, Generic, Never, NoReturn, TypeVar, cast, overload

from opsmith.core.op_classes import Op
from opsmith.core.operands import D, Operand, Output
from opsmith.core.operation import attr_of, form_of, label_of, schema_of
from opsmith.core.packages import class_of, wrap
from opsmith.core.registry import registry_beside
from opsmith.errors import OpsmithAttributeError, OpsmithValueError
from opsmith.values.attrs import attr_from_proto
from opsmith.values.dtypes import DType

T = TypeVar("T")


class _Member(abc.ABC, Generic[T]):
    __slots__ = ("_name",)

    def __init__(self, name: str) -> None:
        """`name` is the OpDef's, which the member's own may differ from."""
        self._name = name

    @abc.abstractmethod
    def _read(self, reader: Op) -> T: ...

    def __get__(self, reader: Op | None, owner: object = None) -> T:
        return cast(T, self) if reader is None else self._read(reader)

    def __set__(self, op: object, value: Never) -> NoReturn:
        raise OpsmithAttributeError(
            f"an op's {self._name!r} cannot be set; transforms.rewrite changes a graph"
        )

    def _inputs(self, reader: Op) -> tuple[Operand[Any], ...]:
        op = reader.op
        if not op.inputs and form_of(op).input_count:
            raise OpsmithValueError(
                f"{label_of(op)}: an eager op does not keep its inputs; build it in a Graph"
            )
        package = getattr(reader, "_package", None)
        return tuple([as_producer(x, package) for x in op.input_list(self._name)])


class Input(_Member[Operand[Any]], Generic[D]):
    __slots__ = ()

    if TYPE_CHECKING:
        # In a `match`, pyright gives a class the dtype `DType`, which no op would take.
        @overload
        def __get__(
            self: "Input[DType]", reader: Any, owner: Any = ...
        ) -> Operand[Any]: ...
        @overload
        def __get__(self, reader: Any, owner: Any = ...) -> Operand[D]: ...
        def __get__(self, reader: Any, owner: Any = ...) -> Any: ...

    def _read(self, reader: Op) -> Operand[D]:
        return self._inputs(reader)[0]


class Inputs(_Member[tuple[Operand[Any], ...]], Generic[D]):
    __slots__ = ()

    if TYPE_CHECKING:

        @overload
        def __get__(
            self: "Inputs[DType]", reader: Any, owner: Any = ...
        ) -> tuple[Operand[Any], ...]: ...
        @overload
        def __get__(self, reader: Any, owner: Any = ...) -> tuple[Operand[D], ...]: ...
        def __get__(self, reader: Any, owner: Any = ...) -> Any: ...

    def _read(self, reader: Op) -> tuple[Operand[D], ...]:
        return self._inputs(reader)


class Attr(_Member[T]):
    __slots__ = ("_module",)

    def __set_name__(self, owner: type, name: str) -> None:
        self._module = owner.__module__

    def _read(self, reader: Op) -> Any:
        op, name = reader.op, self._name
        if name not in schema_of(op).attrs and name not in form_of(op).attrs:
            # The op is of an older release, so it does what the attr's default says.
            registry = registry_beside(sys.modules[self._module].__file__ or "")
            default = registry[op.type].attrs[name].default
            value = attr_from_proto(attr_of(op, name) if default is None else default)
        else:
            value = op.get_attr(name)
        return tuple(map(_text, value)) if type(value) is list else _text(value)


def _text(value: object) -> object:
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeDecodeError:
        return value


def as_producer(output: Output[D], package: str | None = None) -> Operand[D]:
    """The op object that stands for a tensor, if one does, so that patterns can nest."""
    op = output.op
    cls = class_of(op, package) if len(op.outputs) == 1 else None
    reader = None if cls is None else wrap(cls, op, package)
    return reader if isinstance(reader, Operand) else output
