"""The type variables and aliases in the functions' signatures."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from typing_extensions import TypeVar

from opsmith.core.operands import Operand
from opsmith.values import dtypes as dt
from opsmith.values.devices import DeviceSpec
from opsmith.values.dtype_groups import Float, Inexact, Integer

AnyT = TypeVar("AnyT", bound=dt.DType, default=Any)
NumberT = TypeVar("NumberT", bound=Integer | Inexact, default=Any)
RealT = TypeVar("RealT", bound=Integer | Float, default=Any)
IntegerT = TypeVar("IntegerT", bound=Integer, default=Any)
FloatT = TypeVar("FloatT", bound=Float, default=Any)
InexactT = TypeVar("InexactT", bound=Inexact, default=Any)
OrderedT = TypeVar("OrderedT", bound=Integer | Float | dt.Bool, default=Any)
NumberOrBoolT = TypeVar("NumberOrBoolT", bound=Integer | Inexact | dt.Bool, default=Any)
# TensorFlow factorises matrices of these dtypes alone.
MatrixT = TypeVar(
    "MatrixT", bound=dt.Float32 | dt.Float64 | dt.Complex64 | dt.Complex128, default=Any
)
RealMatrixT = TypeVar("RealMatrixT", bound=dt.Float32 | dt.Float64, default=Any)

Tensor: TypeAlias = Operand[Any]
Int: TypeAlias = int | np.integer[Any]
Ints: TypeAlias = NDArray[np.integer[Any]]
Offset: TypeAlias = Int | Operand[dt.Int32] | Operand[dt.Int64]
# None is here so that `x.shape[0]` passes. A size that really is None is refused.
Size: TypeAlias = Offset | None
Sizes: TypeAlias = Size | Sequence[Size] | Ints
Axes: TypeAlias = Int | Sequence[int] | Ints
Device: TypeAlias = DeviceSpec | str | None
