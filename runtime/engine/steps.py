"""One call of `TF_SessionRun`, prepared once for each set of fetches and feeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.dtypes import DType, String
from opsmith.core.literals import to_array
from opsmith.core.operands import Operand, Output
from opsmith.core.shapes import Shape
from opsmith.engine.library import Pointer, ffi, lib
from opsmith.engine.native_graph import Endpoint, NativeGraph
from opsmith.engine.status import error_of
from opsmith.engine.tensors import new_tensor, take_array
from opsmith.errors import OpsmithError, OpsmithValueError

Port = tuple[Endpoint, type[DType]]


class Feed:
    """Checks the values for one tensor. TensorFlow would take any shape."""

    def __init__(self, output: Output[Any], shape: Shape) -> None:
        self._output = output
        self._shape = shape
        self._last_shape: tuple[int, ...] | None = None
        # An array of objects needs a look at each, whatever its dtype says.
        self._ready_dtype = None if output.dtype is String else output.dtype.numpy_dtype

    def check(self, value: Any) -> NDArray[Any]:
        try:
            if type(value) is np.ndarray and value.dtype is self._ready_dtype:
                array = value
            else:
                given = value.numpy() if isinstance(value, Operand) else value
                array = to_array(given, self._output.dtype)
            shape = array.shape
            if shape != self._last_shape:
                if not self._shape.is_compatible_with(shape):
                    raise OpsmithValueError(
                        f"the value has shape {shape}, but the tensor has {self._shape}"
                    )
                self._last_shape = shape
        except OpsmithError as error:
            output = self._output
            raise type(error)(
                f"{output.op._label}: cannot feed {output.name!r}: {error}"
            ) from None
        return array


class Step:
    """Threads may share one."""

    def __init__(
        self,
        graph: NativeGraph,
        feeds: Sequence[Port] = (),
        fetches: Sequence[Port] = (),
        targets: Sequence[str] = (),
    ) -> None:
        self._feed_dtypes = [dtype for _, dtype in feeds]
        self._fetch_dtypes = [dtype for _, dtype in fetches]
        self._feeds = ffi.new("TF_Output[]", [graph.output(at) for at, _ in feeds])
        self._fetches = ffi.new("TF_Output[]", [graph.output(at) for at, _ in fetches])
        self._targets = ffi.new("TF_Operation*[]", list(map(graph.operation, targets)))
        self._tensor_array = ffi.typeof("TF_Tensor*[]")

    def run(
        self, session: Pointer, options: Pointer, arrays: Sequence[NDArray[Any]] = ()
    ) -> list[NDArray[Any]]:
        """`arrays` hold the feeds' checked values. Errors are in TensorFlow's words."""
        inputs = []
        outputs = ffi.new(self._tensor_array, len(self._fetch_dtypes))
        status = lib.TF_NewStatus()
        try:
            for index, dtype in enumerate(self._feed_dtypes):
                inputs.append(new_tensor(arrays[index], dtype))
            lib.TF_SessionRun(
                session,
                options,
                self._feeds,
                inputs,
                len(inputs),
                self._fetches,
                outputs,
                len(outputs),
                self._targets,
                len(self._targets),
                ffi.NULL,
                status,
            )
            if lib.TF_GetCode(status):
                raise error_of(status)
            while (
                inputs
            ):  # first, so that a result that shares memory with one can move
                lib.TF_DeleteTensor(inputs.pop())
            results = []
            for index, dtype in enumerate(self._fetch_dtypes):
                tensor, outputs[index] = outputs[index], ffi.NULL
                results.append(take_array(tensor, dtype))
            return results
        except BaseException:
            for tensor in (*inputs, *outputs):
                lib.TF_DeleteTensor(tensor)
            raise
        finally:
            lib.TF_DeleteStatus(status)
