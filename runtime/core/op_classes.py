"""The bases of the generated classes, one for each shape of an op's outputs."""

from typing import Any, ClassVar, Self, TypeVarTuple

from typing_extensions import TypeVar

from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, label_of, schema_of
from opsmith.errors import OpsmithTypeError
from opsmith.values.dtypes import DType

D = TypeVar("D", bound=DType, default=Any)
Outputs = TypeVarTuple("Outputs")


class Op:
    """The base of every generated class. `create` builds the op and wraps it."""

    __slots__ = ()

    OP_NAME: ClassVar[str] = ""
    op: Operation
    _package: str | None
    """The package whose classes its inputs read as. Only `typed` sets it."""

    def _refuse_other_type(self, op: Operation) -> None:
        # Classes of format 1 have no members that could misread, and take any op.
        if hasattr(self, "__match_args__"):
            raise OpsmithTypeError(
                f"{label_of(op)} is not a {self.OP_NAME}; opsmith.typed finds its class"
            )


class NoOutputOp(Op):
    """An op that is run for its effect."""

    __slots__ = ("op", "_package")

    def __init__(self, op: Operation) -> None:
        if op._form.schema.name != self.OP_NAME:
            self._refuse_other_type(op)
        self.op = op

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.op.name!r}>"


class OperandOp(Operand[D], Op):
    """An op with one output, which it stands for."""

    __slots__ = ("_package",)

    def __init__(self, op: Operation) -> None:
        if op._form.schema.name != self.OP_NAME:
            self._refuse_other_type(op)
        self.op = op
        self.dtype = op.outputs[0].dtype

    @property
    def _tensor(self) -> object:
        return self.op.outputs[0]._tensor

    def __hash__(self) -> int:
        return hash(self.op.outputs[0])


class TupleOp(Op, tuple[*Outputs]):
    """An op that is the tuple of its outputs."""

    # An output may take the name of either method. mypy allows that only if the
    # class's direct base says so, which is why the subclasses repeat it.
    count: Any
    index: Any

    def __new__(cls, op: Operation) -> Self:
        self = tuple.__new__(cls, cls._items(op))
        if op._form.schema.name != self.OP_NAME:
            self._refuse_other_type(op)
        self.op = op
        return self

    def __getnewargs__(self) -> tuple[Any, ...]:
        return (self.op,)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.op.name!r} {tuple.__repr__(self)}>"

    @staticmethod
    def _items(op: Operation) -> tuple[Any, ...]:
        return op.outputs


class ListOp(TupleOp[*tuple[Output[D], ...]]):
    """An op whose one output is a list."""

    count: Any
    index: Any


class NestedTupleOp(TupleOp[*Outputs]):
    """An op with several outputs, of which those that are lists are tuples in turn."""

    count: Any
    index: Any

    @staticmethod
    def _items(op: Operation) -> tuple[Any, ...]:
        return tuple(
            op.output_list(arg.name) if arg.is_list else op.output_list(arg.name)[0]
            for arg in schema_of(op).outputs
        )
