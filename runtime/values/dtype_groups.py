"""Sets of dtypes, for the annotations of operators and array functions."""

from typing import TypeAlias

from opsmith.values import dtypes as dt

Signed: TypeAlias = dt.Int8 | dt.Int16 | dt.Int32 | dt.Int64
Integer: TypeAlias = Signed | dt.UInt8 | dt.UInt16 | dt.UInt32 | dt.UInt64
Float: TypeAlias = dt.BFloat16 | dt.Float16 | dt.Float32 | dt.Float64
Inexact: TypeAlias = Float | dt.Complex64 | dt.Complex128
