"""One call of `TF_SessionRun`, prepared once for each set of fetches and feeds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Operand, Output
from opsmith.core.operation import label_of
from opsmith.engine.library import Pointer, ffi, lib
from opsmith.engine.native_graph import Endpoint, NativeGraph
from opsmith.engine.status import error_of, new_status
from opsmith.engine.tensors import Refillable, new_tensor, take_array
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.values.dtypes import DType, String
from opsmith.values.literals import to_array
from opsmith.values.shapes import Shape
from opsmith.wording import relabelled

Port = tuple[Endpoint, type[DType]]
Options = tuple[Pointer, bytes]
"""A `RunOptions` buffer, and the bytes that it points into."""
NO_OPTIONS: Options = None, b""
_Scratch = tuple[Pointer, Pointer, Pointer, list[Refillable]]


class Feed:
    """Checks the values for one tensor. TensorFlow would take any shape."""

    def __init__(self, output: Output[Any], shape: Shape) -> None:
        self._output = output
        self._shape = shape
        self._last_shape: tuple[int, ...] | None = None
        # Strings are always converted, since an array of objects may hold anything.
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
            raise relabelled(
                error, f"{label_of(output.op)}: cannot feed {output.name!r}"
            ) from None
        return array


class RunCall:
    """Threads may share one, since each run takes scratch space of its own."""

    def __init__(
        self,
        graph: NativeGraph,
        feeds: Sequence[Port] = (),
        fetches: Sequence[Port] = (),
        targets: Sequence[str] = (),
    ) -> None:
        self._feed_dtypes = list(enumerate(dtype for _, dtype in feeds))
        self._fetch_dtypes = list(enumerate(dtype for _, dtype in fetches))
        self._feeds = ffi.new("TF_Output[]", [graph.output(at) for at, _ in feeds])
        self._fetches = ffi.new("TF_Output[]", [graph.output(at) for at, _ in fetches])
        self._targets = ffi.new("TF_Operation*[]", list(map(graph.operation, targets)))
        self._target_count = len(targets)
        self._spare_scratch: list[_Scratch] = []

    def run(
        self, session: Pointer, options: Options, arrays: Sequence[NDArray[Any]] = ()
    ) -> list[NDArray[Any]]:
        """`arrays` hold the feeds' checked values. Errors are in TensorFlow's words."""
        try:
            scratch = self._spare_scratch.pop()
        except IndexError:
            scratch = self._new_scratch()
        status, inputs, outputs, refillables = scratch
        fed, results = [], []
        try:
            for index, dtype in self._feed_dtypes:
                tensor = refillables[index].fill(arrays[index])
                if tensor is None:
                    tensor = new_tensor(arrays[index], dtype)
                    fed.append(tensor)
                inputs[index] = tensor
            lib.TF_SessionRun(
                session,
                options[0] or ffi.NULL,
                self._feeds,
                inputs,
                len(refillables),
                self._fetches,
                outputs,
                len(self._fetch_dtypes),
                self._targets,
                self._target_count,
                ffi.NULL,
                status,
            )
        finally:
            # Feeds go first, so that a result that shares their memory needs no copy.
            for tensor in fed:
                lib.TF_DeleteTensor(tensor)
        index = -1
        try:
            if lib.TF_GetCode(status):
                raise error_of(status)
            for index, dtype in self._fetch_dtypes:
                results.append(take_array(outputs[index], dtype))
        except BaseException:
            for tensor in list(outputs)[index + 1 :]:
                lib.TF_DeleteTensor(tensor)
            raise
        self._spare_scratch.append(scratch)
        return results

    def _new_scratch(self) -> _Scratch:
        """A status, and room for the inputs and outputs, for one run at a time."""
        inputs = ffi.new("TF_Tensor*[]", len(self._feeds))
        outputs = ffi.new("TF_Tensor*[]", len(self._fetches))
        refillables = [Refillable(dtype) for _, dtype in self._feed_dtypes]
        return new_status(), inputs, outputs, refillables
