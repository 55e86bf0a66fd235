"""NumPy arrays to and from `TF_Tensor`. Neither side ever sees the other's writes."""

import mmap
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.engine.library import Pointer, ffi, lend_buffer, lib
from opsmith.engine.lifetimes import own
from opsmith.engine.status import call
from opsmith.errors import OpsmithValueError, ResourceExhaustedError
from opsmith.files.reading import MAX_MESSAGE_BYTES
from opsmith.values.dtypes import DType, String
from opsmith.values.tensors import tensor_to_proto

_LARGE = 1 << 16  # From this many bytes, avoiding a copy is worth extra C calls.
_HUGE = 1 << 22  # From this many bytes, a tensor asks for huge pages.
_STRING_SIZE = 24  # sizeof(TF_TString)
_STRING_OVERHEAD = 6  # at most, for each string in a TensorProto


def new_tensor(array: NDArray[Any], dtype: type[DType]) -> Pointer:
    """A copy of an array that already has `dtype`. The caller deletes it."""
    if dtype is String:
        return _new_string_tensor(array)
    size = array.nbytes
    tensor = lib.TF_AllocateTensor(dtype.number, array.shape, array.ndim, size)
    if size:
        data = tensor and lib.TF_TensorData(tensor)
        if not data:
            lib.TF_DeleteTensor(tensor)
            raise ResourceExhaustedError(f"no memory for a tensor of {size:,} bytes")
        if size < _LARGE:
            data[0:size] = array.tobytes()
        else:
            _ask_for_huge_pages(data, size)
            memory: Any = ffi.buffer(data, size)
            np.ndarray(array.shape, dtype.numpy_dtype, memory)[...] = array
    return tensor


class Refillable:
    """The tensor of one small feed, which saves an allocation for each run."""

    __slots__ = ("_dtype", "_shape", "_tensor", "_memory")
    _tensor: Pointer
    _memory: Any

    def __init__(self, dtype: type[DType]) -> None:
        self._dtype = dtype
        self._shape: tuple[int, ...] | None = None

    def fill(self, array: NDArray[Any]) -> Pointer | None:
        """A tensor that this keeps and deletes, or None if `array` needs its own."""
        # `MaybeMove` fails if anything, such as a variable, still shares the memory.
        if array.shape == self._shape and lib.TF_TensorMaybeMove(self._tensor):
            self._memory[:] = array.tobytes()
        elif self._dtype is not String and 0 < array.nbytes < _LARGE:
            self._shape = None
            self._tensor = own(new_tensor(array, self._dtype), lib.TF_DeleteTensor)
            self._memory = ffi.buffer(lib.TF_TensorData(self._tensor), array.nbytes)
            self._shape = array.shape
        else:
            return None
        return self._tensor


def _ask_for_huge_pages(data: Pointer, size: int) -> None:
    """NumPy does this too, since a large copy spends most of its time on page faults."""
    if size >= _HUGE and hasattr(mmap, "MADV_HUGEPAGE"):
        start = int(ffi.cast("uintptr_t", data))
        skipped = -start % mmap.PAGESIZE
        lib.madvise(start + skipped, size - skipped, mmap.MADV_HUGEPAGE)


def _new_string_tensor(array: NDArray[Any]) -> Pointer:
    # Only a tensor that TensorFlow builds itself frees its strings along with it.
    if sum(map(len, array.flat)) + _STRING_OVERHEAD * array.size > MAX_MESSAGE_BYTES:
        raise OpsmithValueError("a string tensor is over the limit of 2 GB")
    encoded = tensor_to_proto(array, String).SerializeToString()
    tensor = lib.TF_AllocateTensor(String.number, (0,), 1, 0)
    try:
        call(lib.TF_TensorFromProto, lend_buffer(encoded), tensor)
    except BaseException:
        lib.TF_DeleteTensor(tensor)
        raise
    return tensor


def take_array(tensor: Pointer, dtype: type[DType]) -> NDArray[Any]:
    """The values of a tensor that has `dtype`. Deletes the tensor."""
    shape: tuple[int, ...] = ()
    try:
        for axis in range(lib.TF_NumDims(tensor)):
            shape += (lib.TF_Dim(tensor, axis),)
        if 0 in shape:
            return np.empty(shape, dtype.numpy_dtype)
        data, size = lib.TF_TensorData(tensor), lib.TF_TensorByteSize(tensor)
        if dtype is String:
            return np.array(_strings(data, size), object).reshape(shape)
        # NumPy checks that `size` bytes are enough.
        memory: Any = ffi.buffer(data, size)
        view: NDArray[Any] = np.ndarray(shape, dtype.numpy_dtype, memory)
        # The array can keep the tensor's memory only if nothing else shares it.
        if size < _LARGE or not lib.TF_TensorMaybeMove(tensor):
            return view.copy()
        moved, tensor = tensor, ffi.NULL
        own(data, lib.TF_DeleteTensor, argument=moved)
        return view
    except ValueError as error:
        raise OpsmithValueError(f"no array can have shape {shape}: {error}") from None
    finally:
        lib.TF_DeleteTensor(tensor)


def _strings(data: Pointer, size: int) -> list[Any]:
    start_of, size_of = lib.TF_StringGetDataPointer, lib.TF_StringGetSize
    cells = (data + offset for offset in range(0, size, _STRING_SIZE))
    return [ffi.unpack(start_of(cell), size_of(cell)) for cell in cells]
