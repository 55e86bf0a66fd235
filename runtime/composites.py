"""Hand-written ops, made of generated ones on the same `Scope`."""

from typing import Any, TypeVar

from opsmith.core.constant import Constant
from opsmith.core.operands import Composite, D, Operand, Output
from opsmith.core.scope import Scope, named
from opsmith.graphs.backend import transaction
from opsmith.ops import Fill
from opsmith.values.dtypes import DType, Int32, Int64, String, as_dtype
from opsmith.values.literals import TensorLike

__all__ = ["Ones", "Zeros"]

# In a static method, pyright cannot solve the class's own `D`, and makes it Unknown.
T = TypeVar("T", bound=DType)
Dims = Operand[Int32] | Operand[Int64] | TensorLike


class Zeros(Composite[D]):
    """A tensor of zeros, `False` or empty strings."""

    __slots__ = ()

    @staticmethod
    def create(
        scope: Scope, dims: Dims, dtype: type[T], *, name: str | None = None
    ) -> "Zeros[T]":
        zero = b"" if as_dtype(dtype) is String else 0
        return Zeros(_fill(scope, dims, zero, dtype, name, "Zeros"))


class Ones(Composite[D]):
    """A tensor of ones, or `True`."""

    __slots__ = ()

    @staticmethod
    def create(
        scope: Scope, dims: Dims, dtype: type[T], *, name: str | None = None
    ) -> "Ones[T]":
        return Ones(_fill(scope, dims, 1, dtype, name, "Ones"))


def _fill(
    scope: Scope,
    dims: Any,
    value: TensorLike,
    dtype: type[D],
    name: str | None,
    default_name: str,
) -> Output[D]:
    scope = named(scope, name).with_name_as_sub_scope(default_name)
    with transaction(scope):
        return Fill.create(scope, dims, Constant.create(scope, value, dtype)).output
