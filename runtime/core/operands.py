"""Typed values that ops take and give, with Python's operators."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import (
    TYPE_CHECKING,
    Any,
    ClassVar,
    Generic,
    Protocol,
    TypeAlias,
    TypeVar,
    overload,
)

import numpy as np
from numpy.typing import NDArray

from opsmith.core import operators
from opsmith.errors import OpsmithTypeError
from opsmith.values import dtypes as dt
from opsmith.values import scalars
from opsmith.values.dtype_groups import Float, Inexact, Integer, Signed
from opsmith.values.foreign import no_array_error
from opsmith.values.literals import PlainValue
from opsmith.values.shapes import Shape

if TYPE_CHECKING:
    from types import EllipsisType

    from opsmith.core.operation import Operation
    from opsmith.core.scope import Scope

D = TypeVar("D", bound=dt.DType)
_D_co = TypeVar("_D_co", bound=dt.DType, covariant=True)


class _Of(Protocol[_D_co]):
    """Limits an operator to some dtypes: mypy ignores a bound on the type of `self`."""

    @property
    def _element(self) -> _D_co: ...


_Reals: TypeAlias = _Of[Integer | Float]
_Numbers: TypeAlias = _Of[Integer | Inexact]
_SignedNumbers: TypeAlias = _Of[Signed | Inexact]
_Addable: TypeAlias = _Of[Integer | Inexact | dt.String]
_Bits: TypeAlias = _Of[Integer | dt.Bool]
_Positions: TypeAlias = (
    "int | np.integer[Any] | NDArray[np.integer[Any]] | _Of[Integer] | list[Any]"
)
_Index: TypeAlias = "_Positions | slice | EllipsisType | None"


class Operand(Generic[D]):
    """Anything that can be an op's input: an output, a one-output op, a variable.

    `==` and `!=` give bool operands. As a Python condition, `==` between two operands
    says whether they stand for one tensor, so that they can be the keys of feeds.
    """

    __slots__ = ("op", "dtype")
    # This makes NumPy leave `array + x` to `x`.
    __array_priority__ = 100

    op: "Operation"
    dtype: type[D]
    _is_lazy: ClassVar[bool] = False
    """Whether each use builds an op, through `_read`, as a variable's does."""

    @property
    def _output(self) -> "Output[D]":
        return self.op.outputs[0]

    def _read(self, scope: "Scope") -> "Output[D]":
        """The value for a consumer that is being built in `scope`."""
        return self._output

    @property
    def name(self) -> str:
        """The tensor's name, such as `linear/MatMul:0`."""
        output = self._output
        return f"{output.op.name}:{output.index}"

    @property
    def shape(self) -> Shape:
        """The static shape, from TensorFlow's inference."""
        return self._output.shape

    def numpy(self) -> NDArray[Any]:
        """The value of an eager operand."""
        return self._output.numpy()

    if TYPE_CHECKING:
        # `_Of` cannot match on `dtype`, since mypy finds that `type[T]` is none of
        # `type[A] | type[B]`, even for a `T` that is bound to `A | B`.
        @property
        def _element(self) -> D: ...

    else:
        # If type checkers saw this, they would take `array + x` for an array.
        def __array__(self, dtype=None, copy=None):
            if not self.op.env._target.is_eager:
                raise no_array_error(self)
            return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __bool__(self) -> bool:
        return bool(self._output)

    @property
    def _tensor(self) -> object:
        """The same object for all the operands that stand for one tensor."""
        return self

    def __eq__(self, other: object) -> "Operand[dt.Bool]":  # type: ignore[override]
        return NotImplemented if other is None else _compare("==", self, other)

    def __ne__(self, other: object) -> "Operand[dt.Bool]":  # type: ignore[override]
        return _compare("!=", self, other)

    __hash__ = object.__hash__

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self._output._describe()}>"

    def __float__(self) -> float:
        return float(scalars.item_of(_present(self).numpy(), "a float"))

    def __int__(self) -> int:
        return int(scalars.item_of(_present(self).numpy(), "an int"))

    def __complex__(self) -> complex:
        return complex(scalars.item_of(_present(self).numpy(), "a complex"))

    def __index__(self: _Of[Integer]) -> int:
        return int(scalars.item_of(_present(self).numpy(), "an index"))

    def __format__(self, spec: str) -> str:
        return scalars.formatted(_present(self).numpy(), spec) if spec else str(self)

    def __len__(self) -> int:
        return len(_present(self))

    def __iter__(self) -> "Iterator[Output[D]]":
        return iter(_present(self))

    def __contains__(self, value: "OperandLike[D]") -> bool:
        _present(self).numpy()  # A graph's operand is refused before it gains an op.
        return bool(operators.apply("==", self, value).numpy().any())

    def __getitem__(self, index: "_Index | tuple[_Index, ...]") -> "Output[D]":
        return self.op.env._target.index(self, index)

    def __add__(self: _Addable, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("+", self, other)

    def __radd__(self: _Addable, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("+", other, self)

    def __sub__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("-", self, other)

    def __rsub__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("-", other, self)

    def __mul__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("*", self, other)

    def __rmul__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("*", other, self)

    def __floordiv__(self: _Reals, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("//", self, other)

    def __rfloordiv__(self: _Reals, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("//", other, self)

    def __mod__(self: _Reals, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("%", self, other)

    def __rmod__(self: _Reals, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("%", other, self)

    def __pow__(self: _SignedNumbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("**", self, other)

    def __rpow__(self: _SignedNumbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("**", other, self)

    def __matmul__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("@", self, other)

    def __rmatmul__(self: _Numbers, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("@", other, self)

    def __and__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("&", self, other)

    def __rand__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("&", other, self)

    def __or__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("|", self, other)

    def __ror__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("|", other, self)

    def __xor__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("^", self, other)

    def __rxor__(self: _Bits, other: "OperandLike[D]") -> "Output[D]":
        return operators.apply("^", other, self)

    def __lt__(self: _Reals, other: "OperandLike[D]") -> "Output[dt.Bool]":
        return operators.apply("<", self, other)

    def __le__(self: _Reals, other: "OperandLike[D]") -> "Output[dt.Bool]":
        return operators.apply("<=", self, other)

    def __gt__(self: _Reals, other: "OperandLike[D]") -> "Output[dt.Bool]":
        return operators.apply(">", self, other)

    def __ge__(self: _Reals, other: "OperandLike[D]") -> "Output[dt.Bool]":
        return operators.apply(">=", self, other)

    @overload
    def __truediv__(self: _Of[Inexact], other: "OperandLike[D]") -> "Output[D]": ...
    @overload
    def __truediv__(
        self: _Of[Integer], other: "OperandLike[D]"
    ) -> "Output[dt.Float64]": ...
    def __truediv__(self, other: object) -> "Output[Any]":
        return operators.divide(self, other)

    @overload
    def __rtruediv__(self: _Of[Inexact], other: "OperandLike[D]") -> "Output[D]": ...
    @overload
    def __rtruediv__(
        self: _Of[Integer], other: "OperandLike[D]"
    ) -> "Output[dt.Float64]": ...
    def __rtruediv__(self, other: object) -> "Output[Any]":
        return operators.divide(other, self)

    def __neg__(self: _SignedNumbers) -> "Output[D]":
        return operators.apply("negate", self)

    def __invert__(self: _Bits) -> "Output[D]":
        return operators.apply("~", self)

    @overload
    def __abs__(self: _Reals) -> "Output[D]": ...
    @overload
    def __abs__(self: _Of[dt.Complex64]) -> "Output[dt.Float32]": ...
    @overload
    def __abs__(self: _Of[dt.Complex128]) -> "Output[dt.Float64]": ...
    def __abs__(self) -> "Output[Any]":
        return operators.absolute(self)


def _present(operand: Any) -> "Output[Any]":
    """The tensor for Python to look at. A trace would keep a variable's first value."""
    if operand._is_lazy and operators.traced_body.get():
        raise OpsmithTypeError(
            f"the variable {operand.op.name!r} has no value until its function runs"
        )
    return output_of(operand)


def _compare(symbol: str, left: Operand[Any], right: object) -> Operand[dt.Bool]:
    from opsmith.core.comparison import compare

    return compare(symbol, left, right)


class Output(Operand[D]):
    """One tensor that an op gives."""

    __slots__ = ("index",)

    def __init__(self, op: "Operation", index: int, dtype: type[D]) -> None:
        self.op = op
        self.index = index
        self.dtype = dtype

    @property
    def _output(self) -> "Output[D]":
        return self

    @property
    def shape(self) -> Shape:
        return self.op.env._target.shape_of(self)

    def numpy(self) -> NDArray[Any]:
        raise OpsmithTypeError(
            f"{self.name!r} has no value until its graph runs; fetch it with "
            "Session.run or, in a traced body, return it from its function"
        )

    def __bool__(self) -> bool:
        raise OpsmithTypeError(
            f"{self.name!r} is neither true nor false until its graph runs; "
            "use cond or SelectV2 for `if`, and & | ~ for `and`, `or` and `not`"
        )

    def __len__(self) -> int:
        raise OpsmithTypeError(
            f"{self.name!r} has no len() until its graph runs; use .shape, or the op Shape"
        )

    def __iter__(self) -> "Iterator[Output[D]]":
        raise OpsmithTypeError(
            f"cannot iterate over {self.name!r}; split it with Unpack or arrays.unstack"
        )

    def _describe(self) -> str:
        return f"{self.name!r} {self.dtype.name}"


class Composite(Operand[D]):
    """The base of a hand-written op: an operand that stands for `output`."""

    __slots__ = ("output",)

    def __init__(self, output: Output[D]) -> None:
        self.output = output
        self.op = output.op
        self.dtype = output.dtype

    _output: Any = property(attrgetter("output"))  # Faster than a method.

    @property
    def _tensor(self) -> object:
        return self._output._tensor

    def __hash__(self) -> int:
        return hash(self._output)


# With TensorLike for its literals, mypy would have two sequences to match a list with.
OperandLike: TypeAlias = Operand[D] | PlainValue | Sequence["OperandLike[D]"]

is_lazy: Callable[[Operand[Any]], bool] = attrgetter("_is_lazy")


def output_of(operand: Operand[D]) -> Output[D]:
    """The tensor that an operand stands for. For a variable, that is one shared read."""
    return operand._output


def read(operand: Operand[D], scope: "Scope") -> Output[D]:
    """`output_of`, but a variable is read anew in `scope`."""
    return operand._read(scope)
