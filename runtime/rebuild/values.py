"""Values that have no Python literal."""

import zipfile
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile
from numpy.typing import NDArray

from opsmith.errors import FileError
from opsmith.files.reading import StrPath
from opsmith.protos.messages import AttrValue, TensorProto
from opsmith.protos.parsing import as_message
from opsmith.values.dtypes import DType, dtype_named, kind_of
from opsmith.values.literals import to_array
from opsmith.values.shapes import shape_to_proto
from opsmith.values.tensors import value_field

STRING_BYTES = ".bytes"
"""A string tensor is two entries: its lengths, and its bytes under this suffix."""


def raw_attr(encoded: bytes) -> AttrValue:
    """An attr's value from the bytes of its `AttrValue`."""
    return as_message(encoded, AttrValue)


def read_arrays(path: StrPath) -> dict[str, NDArray[Any]]:
    """The constants in the `.npz` file of a decompiled model."""
    try:
        with open(path, "rb") as stream, NpzFile(stream, allow_pickle=False) as file:
            return {
                key: _decode(file[key], file.get(key + STRING_BYTES))
                for key in file.files
                if not key.endswith(STRING_BYTES)
            }
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is damaged"
        raise FileError(
            f"{path}: cannot read the model's large constants: {cause}"
        ) from None


def _decode(array: NDArray[Any], content: NDArray[Any] | None) -> NDArray[Any]:
    """A dtype that NumPy's format lacks is stored as integers in a field of its name."""
    if not array.dtype.names:
        return array
    if content is None:
        return array.view(dtype_named(array.dtype.names[0]).numpy_dtype)
    data, end = content.tobytes(), 0
    lengths = array["string"].reshape(-1).tolist()
    strings = [data[end : (end := end + length)] for length in lengths]
    return np.array(strings, object).reshape(array.shape)


def filled_tensor(
    shape: Sequence[int], value: object, dtype: type[DType]
) -> TensorProto:
    """A tensor that lists only one value, which TensorFlow repeats to fill the shape."""
    proto = TensorProto(dtype=dtype.number, tensor_shape=shape_to_proto(shape))
    array = to_array([value], dtype).reshape(1)
    field, _ = value_field(dtype)
    if field == "float8_val":
        proto.float8_val = array.tobytes()
        return proto
    if field == "half_val":
        array = array.view(np.uint16)
    elif kind_of(dtype) == "complex":
        array = array.view(array.real.dtype)
    getattr(proto, field).extend(array.tolist())
    return proto
