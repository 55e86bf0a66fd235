"""NumPy arrays to and from `TensorProto`."""

import contextlib
import functools
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.errors import OpsmithValueError
from opsmith.files.reading import MAX_MESSAGE_BYTES
from opsmith.protos import wire
from opsmith.protos.messages import TensorProto
from opsmith.values import dtypes
from opsmith.values.dtypes import DType
from opsmith.values.literals import MAX_NESTING
from opsmith.values.shapes import shape_from_proto, shape_to_proto

_VALUE_FIELDS: dict[type[DType], tuple[str, str]] = {
    dtypes.Bool: ("bool_val", "bool"),
    dtypes.Float32: ("float_val", "float32"),
    dtypes.Float64: ("double_val", "float64"),
    dtypes.Float16: ("half_val", "int32"),
    dtypes.BFloat16: ("half_val", "int32"),
    dtypes.Complex64: ("scomplex_val", "float32"),
    dtypes.Complex128: ("dcomplex_val", "float64"),
    dtypes.Int64: ("int64_val", "int64"),
    dtypes.UInt32: ("uint32_val", "uint32"),
    dtypes.UInt64: ("uint64_val", "uint64"),
}


def tensor_to_proto(array: NDArray[Any], dtype: type[DType]) -> TensorProto:
    """`array` must already hold values of `dtype`, as `to_array` gives them."""
    proto = TensorProto(dtype=dtype.number, tensor_shape=shape_to_proto(array.shape))
    if dtype is dtypes.String:
        proto.string_val.extend(array.flat)
    else:
        proto.tensor_content = array.tobytes()
    return proto


def tensor_attr_entry(name: str, array: NDArray[Any], dtype: type[DType]) -> bytes:
    """The NodeDef attr for an array, made with no message in between for numbers."""
    if dtype is dtypes.String:
        tensor = tensor_to_proto(array, dtype).SerializeToString()
        return wire.attr_entry(name, wire.field(wire.ATTR_TENSOR, tensor))
    return _before_content(name, dtype, array.shape, array.nbytes) + array.tobytes()


@functools.lru_cache(maxsize=1024)
def _before_content(
    name: str, dtype: type[DType], shape: tuple[int, ...], size: int
) -> bytes:
    if size > MAX_MESSAGE_BYTES:
        raise OpsmithValueError(
            f"a tensor of {size:,} bytes is over protobuf's limit of 2 GB; feed it"
        )
    proto = TensorProto(dtype=dtype.number, tensor_shape=shape_to_proto(shape))
    head = proto.SerializeToString() + wire.header(wire.TENSOR_CONTENT, size)
    head = wire.header(wire.ATTR_TENSOR, len(head) + size) + head
    head = wire.header(wire.MAP_VALUE, len(head) + size) + head
    head = wire.field(wire.MAP_KEY, name.encode()) + head
    return wire.header(wire.NODE_ATTR, len(head) + size) + head


def tensor_from_proto(proto: TensorProto) -> NDArray[Any]:
    dtype = dtypes.dtype_of_number(proto.dtype)
    shape = shape_from_proto(proto.tensor_shape)
    if not shape.is_fully_defined or len(shape) > MAX_NESTING:
        raise OpsmithValueError(f"an array cannot have shape {shape}")
    sizes = [size or 0 for size in shape]
    count = math.prod(sizes)
    # A few bytes can declare any size, since the last value repeats.
    if math.prod(filter(None, sizes)) * dtype.numpy_dtype.itemsize > MAX_MESSAGE_BYTES:
        raise OpsmithValueError(f"a tensor of shape {shape} is over the limit of 2 GB")
    if proto.tensor_content:
        values = _packed_values(proto.tensor_content, dtype, count)
    else:
        values = _listed_values(proto, dtype)
    if len(values) > count or (proto.tensor_content and len(values) < count):
        raise OpsmithValueError(f"a tensor of shape {shape} holds {len(values)} values")
    if len(values) < count:
        empty = b"" if dtype is dtypes.String else 0
        filled = np.zeros(count, values.dtype)
        filled[: len(values)] = values
        if len(values) or dtype is dtypes.String:
            filled[len(values) :] = (
                values[-1:] if len(values) else np.array(empty, object)
            )
        values = filled
    return values.reshape(sizes)


def _packed_values(content: bytes, dtype: type[DType], count: int) -> NDArray[Any]:
    if dtype is dtypes.String:
        return np.array(_packed_strings(content, count), object)
    if len(content) % dtype.numpy_dtype.itemsize:
        raise OpsmithValueError(
            f"{len(content)} bytes are no whole {dtype.name} values"
        )
    return np.frombuffer(content, dtype.numpy_dtype).copy()


def _packed_strings(content: bytes, count: int) -> list[bytes]:
    """The content is every length as a varint, then every string."""
    with contextlib.suppress(IndexError):
        lengths, position = wire.read_varints(content, 0, count)
        if position + sum(lengths) == len(content):
            return [content[position : (position := position + n)] for n in lengths]
    raise OpsmithValueError("a string tensor's lengths do not match its bytes")


def value_field(dtype: type[DType]) -> tuple[str, str]:
    """The field that lists a dtype's values, and the NumPy type of its items."""
    if dtype is dtypes.String:
        return "string_val", "object"
    if dtype._kind == "float" and dtype.numpy_dtype.itemsize == 1:
        return "float8_val", "uint8"
    return _VALUE_FIELDS.get(dtype, ("int_val", "int32"))


def _listed_values(proto: TensorProto, dtype: type[DType]) -> NDArray[Any]:
    target = dtype.numpy_dtype
    name, item_type = value_field(dtype)
    if name == "string_val":
        return np.array(list(proto.string_val), object)
    if name == "float8_val":
        return np.frombuffer(proto.float8_val, target).copy()
    values = np.fromiter(getattr(proto, name), item_type)
    if name == "half_val":
        return values.astype(np.uint16).view(target)
    if dtype._kind == "complex":
        return _packed_values(values.tobytes(), dtype, len(values) // 2)
    return values.astype(target)
