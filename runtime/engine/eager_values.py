"""Ops that have run, and their values.

Nothing here refers to itself or to its inputs, so memory goes as soon as its users do.
"""

import math
from collections.abc import Iterator
from itertools import count, repeat
from typing import Any

from numpy.typing import NDArray

from opsmith.core.operands import D, Output
from opsmith.core.operation import Operation, form_of, label_of
from opsmith.core.operators import scope_for
from opsmith.engine.library import Pointer, lib
from opsmith.engine.status import call
from opsmith.engine.tensors import take_array
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.values.dtypes import DType, dtype_of_number, kind_of
from opsmith.values.shapes import Shape

_MOST_SHOWN = 16
_ROWS_AT_ONCE = 1024


class EagerOperation(Operation):
    """It has no `inputs` and no `location`, but for the twin that a tape records."""

    __slots__ = ("_handles",)
    _handles: list[Pointer]

    @property
    def outputs(self) -> tuple[Output[Any], ...]:  # type: ignore[override]
        dtypes = form_of(self).output_dtypes
        if len(dtypes) == 1:
            return (EagerOutput(self, 0, dtypes[0]),)
        return tuple(map(EagerOutput, repeat(self), count(), dtypes))

    def get_attr(self, name: str) -> Any:
        if name == "value" and self.type == "Const":
            return self.outputs[0].numpy()
        return super().get_attr(name)


class EagerOutput(Output[D]):
    """Made anew for each use, so two are equal if they stand for the same tensor."""

    __slots__ = ("_handle",)

    def __init__(self, op: EagerOperation, index: int, dtype: type[D]) -> None:
        self.op = op
        self.index = index
        self.dtype = dtype
        self._handle = op._handles[index]

    @property
    def shape(self) -> Shape:
        axes = range(call(lib.TFE_TensorHandleNumDims, self._handle))
        return Shape([call(lib.TFE_TensorHandleDim, self._handle, i) for i in axes])

    def numpy(self) -> NDArray[Any]:
        dtype: type[DType] = self.dtype
        if kind_of(dtype) == "handle":
            raise OpsmithTypeError(
                f"{label_of(self.op)}: a {dtype.name} tensor has no NumPy value"
            )
        # A session checks each kernel's outputs against its op, but eager mode does not.
        found = dtype_of_number(lib.TFE_TensorHandleDataType(self._handle))
        if found is not dtype:
            raise OpsmithTypeError(
                f"{label_of(self.op)}: it gave {found.name}, but declares {dtype.name}"
            )
        return take_array(call(lib.TFE_TensorHandleResolve, self._handle), dtype)

    def __bool__(self) -> bool:
        array = self.numpy()
        if array.size != 1:
            first = "" if array.dtype == bool else "compare it, as in `x != 0`, and "
            raise OpsmithValueError(
                f"a tensor of shape {array.shape} is neither true nor false; {first}"
                "reduce it with All or Any"
            )
        return bool(array.item())

    def __len__(self) -> int:
        shape = self.shape
        if not shape:
            raise OpsmithTypeError(
                f"{self.name!r} is a scalar, so it has no len() and no rows"
            )
        return shape[0] or 0

    def __iter__(self) -> Iterator[Output[D]]:
        return self._rows(len(self))

    def _rows(self, total: int) -> Iterator[Output[D]]:
        """The gradient of each slice is as large as the whole, so rows come in batches."""
        for start in range(0, total, _ROWS_AT_ONCE):
            size = min(total - start, _ROWS_AT_ONCE)
            batch = self if size == total else self[start : start + size]
            builder = scope_for([self]).op_builder("Unpack", "Unpack")
            yield from builder.add_input(batch).set_attr("num", size).build().outputs

    @property
    def _tensor(self) -> object:
        return self._handle

    def __hash__(self) -> int:
        return id(self._handle)

    def __reduce__(self) -> str:
        raise OpsmithTypeError("cannot copy or pickle an eager operand; use .numpy()")

    def __repr__(self) -> str:
        return f"<Output {self._describe()}>"

    def _describe(self) -> str:
        shape = self.shape
        text = f"{super()._describe()} {shape}"
        size = max(len(shape), math.prod(filter(None, shape)))
        if kind_of(self.dtype) == "handle" or size > _MOST_SHOWN:
            return text
        return f"{text} = {self.numpy().tolist()!r:.200}"
