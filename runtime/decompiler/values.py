"""Spells attrs and tensors as Python, and only where that gives back the same bits."""

import contextlib
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from opsmith.decompiler.names import Imports, Namespace, variable
from opsmith.errors import OpsmithError
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import AttrValue, TensorProto
from opsmith.protos.parsing import copy_of
from opsmith.values import dtypes
from opsmith.values.attrs import (
    AttrPlaceholder,
    FunctionRef,
    attr_from_proto,
    attr_to_proto,
)
from opsmith.values.dtypes import DType, DTypeMeta, kind_of
from opsmith.values.literals import to_array
from opsmith.values.shapes import Shape, shape_from_proto
from opsmith.values.tensors import tensor_from_proto, value_field

MAX_INLINE_VALUES = 16
MAX_INLINE_BYTES = 1000
_MAX_SPELT_ALIKE = 4  # Past this, one value throughout is written once.
_MAX_REPEATS = 4096  # A tensor whose last value repeats more often is not expanded.


class Inline(NamedTuple):
    """A tensor as a Python literal."""

    value: Any
    dtype: type[DType]


class Filled(NamedTuple):
    """A tensor of one value throughout."""

    value: Any
    dtype: type[DType]
    shape: Shape


class Stored(NamedTuple):
    """A tensor for the `.npz` file."""

    array: NDArray[Any]
    dtype: type[DType]


def read_tensor(proto: TensorProto) -> Inline | Filled | Stored | None:
    """Gives None if nothing but the message's own bytes would rebuild it exactly."""
    try:
        return _read_tensor(proto)
    except OpsmithError:
        return None


def _read_tensor(proto: TensorProto) -> Inline | Filled | Stored | None:
    dtype = dtypes.dtype_of_number(proto.dtype)
    shape = shape_from_proto(proto.tensor_shape)
    if dtype.number != proto.dtype or not shape.is_fully_defined:
        return None
    size = math.prod(each or 0 for each in shape)
    if not proto.tensor_content:
        field, _ = value_field(dtype)
        listed = len(getattr(proto, field)) // (2 if kind_of(dtype) == "complex" else 1)
        if listed <= 1 < size:
            scalar = copy_of(proto)
            scalar.ClearField("tensor_shape")
            one = _inline(tensor_from_proto(scalar), dtype)
            return None if one is None else Filled(one.value, dtype, shape)
        if size - listed > _MAX_REPEATS:
            return None
    array = tensor_from_proto(proto)
    if inline := _inline(array, dtype):
        return inline
    # Reading a listed float can change a NaN's bits.
    is_exact = (
        proto.tensor_content or size > MAX_INLINE_VALUES or (array == array).all()
    )
    return Stored(array, dtype) if is_exact else None


def _inline(array: NDArray[Any], dtype: type[DType]) -> Inline | None:
    # `[]` has one dimension, so it cannot stand for an empty matrix.
    if array.size > MAX_INLINE_VALUES or (not array.size and array.ndim > 1):
        return None
    if dtype is dtypes.String:
        is_short = sum(map(len, array.flat)) <= MAX_INLINE_BYTES
        return Inline(array.tolist(), dtype) if is_short else None
    items: list[Any] = array.reshape(-1).tolist()
    if kind_of(dtype) in ("float", "complex"):
        # NumPy prints the fewest digits that tell a value from its neighbours.
        number = float if kind_of(dtype) == "float" else complex
        items = [number(str(item)) for item in array.flat]
        if kind_of(dtype) == "complex" and not np.isfinite(items).all():
            return None
    value = np.array(items, object).reshape(array.shape).tolist()
    with contextlib.suppress(OpsmithError):
        if to_array(value, dtype).tobytes() == array.tobytes():
            return Inline(value, dtype)
    return None


def shortest(tensor: Inline) -> Inline | Filled:
    items = np.array(tensor.value, object)
    # Reprs are compared, since 0.0 equals -0.0 and a NaN does not equal itself.
    if items.size > _MAX_SPELT_ALIKE and len(set(map(repr, items.flat))) == 1:
        return Filled(items.flat[0], tensor.dtype, Shape(items.shape))
    return tensor


def quote(text: str | bytes) -> str:
    """An ASCII literal, quoted as black would. Bytes that are UTF-8 become a str."""
    if isinstance(text, bytes):
        with contextlib.suppress(UnicodeDecodeError):
            text = text.decode()
    return _quote_as_is(text)


def _quote_as_is(text: str | bytes) -> str:
    prefix = "b" if isinstance(text, bytes) else ""
    characters = text.decode("latin-1") if isinstance(text, bytes) else text
    escaped = characters.encode("unicode_escape").decode()
    if '"' in escaped and "'" not in escaped:
        return f"{prefix}'{escaped}'"
    escaped = escaped.replace('"', r"\x22")
    return f'{prefix}"{escaped}"'


def spell_list(items: Iterable[str]) -> str:
    return f"[{', '.join(items)}]"


def spell_dict(items: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{quote(key)}: {items[key]}" for key in items) + "}"


class Speller:
    """Spells the values of one module, and collects its large arrays."""

    def __init__(self, imports: Imports, functions: Mapping[str, str]) -> None:
        self.imports = imports
        self.functions = functions
        """The Python name of each library function."""
        self.arrays: dict[str, Stored] = {}
        self._keys = Namespace(())
        self._attrs: dict[tuple[bytes, str | None], str | None] = {}

    def attr(self, proto: AttrValue, kind: str | None = None) -> str | None:
        """Gives None if no Python value encodes to this. `kind` is the OpDef's, if any."""
        key = (proto.SerializeToString(deterministic=True), kind)
        if key not in self._attrs:
            self._attrs[key] = self._attr(proto, key[0], kind)
        return self._attrs[key]

    def any_attr(self, proto: AttrValue, kind: str | None = None) -> str:
        encoded = _quote_as_is(proto.SerializeToString(deterministic=True))
        return self.attr(proto, kind) or f"{self.imports['raw_attr']}({encoded})"

    def _attr(self, proto: AttrValue, encoded: bytes, kind: str | None) -> str | None:
        if any(x.HasField("tensor") or x.list.tensor for x in values_in({"": proto})):
            return None
        try:
            value = _shortened(attr_from_proto(proto))
            again = attr_to_proto(value, kind).SerializeToString(deterministic=True)
        except OpsmithError:
            return None
        # Old files give an empty list as no value at all.
        is_same = again == encoded or (kind is not None and not encoded)
        return self.value(value, kind is not None) if is_same else None

    def array(self, tensor: Inline | Stored, node_name: str) -> str:
        """Spells a tensor's values. The caller must spell its dtype, if needed."""
        if isinstance(tensor, Inline):
            return self.value(tensor.value)
        key = self._keys.claim(variable(node_name))
        self.arrays[key] = tensor
        return f"ARRAYS[{quote(key)}]"

    def value(self, value: Any, is_declared: bool = True) -> str:
        """Where no OpDef declares a shape, a plain tuple would be taken for a list."""
        match value:
            case Shape() if value.rank is None:
                return "None" if is_declared else self.imports["UNKNOWN_RANK"]
            case Shape() if is_declared:
                return repr(tuple(value))
            case Shape():
                return f"{self.imports['StaticShape']}({tuple(value)})"
            case list():
                return spell_list(self.value(item, is_declared) for item in value)
            case str() | bytes():
                return quote(value)
            case float() if not math.isfinite(value):
                return f"{'-' * (value < 0)}{self.imports['np']}.{abs(value)}"
            case float():
                return repr(value).replace("e+", "e")
            case complex():
                return f"complex({self.value(value.real)}, {self.value(value.imag)})"
            case AttrPlaceholder():
                return f"{self.imports['AttrPlaceholder']}({quote(value.name)})"
            case FunctionRef():
                return self._function(value)
            case DTypeMeta():
                if (dtype := dtypes.as_dtype(value)).number:
                    return self.imports[dtype.__name__]
                return f"{self.value(AttrPlaceholder(dtype.name))}.dtype"
        return repr(value)

    def function_name(self, name: str) -> str:
        return f"{self.functions[name]}.name" if name in self.functions else quote(name)

    def _function(self, function: FunctionRef) -> str:
        if function.name in self.functions and not function.attrs:
            return self.functions[function.name]
        arguments = [self.function_name(function.name)]
        if attrs := function.attrs:
            arguments += [spell_dict({k: self.value(attrs[k], False) for k in attrs})]
        return f"{self.imports['FunctionRef']}({', '.join(arguments)})"


def _shortened(value: Any) -> Any:
    """An attr's floats with the fewest digits that give the same float32."""
    match value:
        case float():
            return float(str(np.float32(value)))
        case list():
            return list(map(_shortened, value))
        case FunctionRef():
            attrs = {name: _shortened(attr) for name, attr in value.attrs.items()}
            return FunctionRef(value.name, attrs)
    return value
