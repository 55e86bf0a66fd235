"""Encodes an op's tensor attrs, which are too large and varied to share in a form."""

from collections.abc import Mapping

from google.protobuf.message import Message

from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithTypeError
from opsmith.values.attrs import AttrPlaceholder
from opsmith.values.dtypes import DType, DTypeMeta, as_dtype, dtype_of_number
from opsmith.values.literals import to_array
from opsmith.values.tensors import tensor_attr_entry


def encode_tensor_attrs(schema: OpSchema, attrs: Mapping[str, object]) -> bytes:
    encoded = b""
    for name in sorted(schema.tensor_attrs):
        spec, value = schema.attrs[name], attrs.get(name)
        if value is None and spec.default is None:
            raise OpsmithTypeError(f"attr {name!r} (tensor) is required")
        if value is None:
            value = spec.default
        # By TensorFlow's custom, an attr `dtype` types the op's tensor attr.
        dtype = attrs.get("dtype")
        if not isinstance(dtype, DTypeMeta):
            encoded += spec.encode(value)
        elif isinstance(value, Message | AttrPlaceholder):
            encoded += spec.encode(value)
            if schema.name == "Const":
                _check_dtype(value, as_dtype(dtype))
        else:
            typed = as_dtype(dtype)
            encoded += tensor_attr_entry(name, to_array(value, typed), typed)
    return encoded


def _check_dtype(value: Message | AttrPlaceholder, dtype: type[DType]) -> None:
    number = getattr(getattr(value, "tensor", value), "dtype", None)
    if isinstance(number, int) and number and dtype.number not in (0, number):
        found = dtype_of_number(number)
        raise OpsmithTypeError(
            f"attr 'value' is {found.name}, but 'dtype' is {dtype.name}"
        )
