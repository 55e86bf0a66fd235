"""Python values to and from every kind of `AttrValue`."""

import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import Message

from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.attr_kinds import FIELDS, has_kind, is_kind, split_kind
from opsmith.protos.messages import AttrValue, NameAttrList, TensorProto
from opsmith.protos.parsing import as_message
from opsmith.values import dtypes
from opsmith.values.dtypes import DTypeMeta
from opsmith.values.foreign import (
    foreign_array,
    foreign_sizes,
    is_foreign_shape,
    is_foreign_tensor,
)
from opsmith.values.literals import to_array, to_bytes, typed_array
from opsmith.values.shapes import Shape, shape_from_proto, shape_to_proto
from opsmith.values.tensors import tensor_from_proto, tensor_to_proto
from opsmith.wording import expect


class AttrPlaceholder:
    """Inside a function, stands for the value of the function's own attr `name`."""

    __slots__ = ("name",)

    def __init__(self, name: str) -> None:
        if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
            raise OpsmithValueError(f"{name!r:.60} cannot name an attr")
        self.name = name

    @property
    def dtype(self) -> type[Any]:
        """The placeholder as a dtype, for operands and type attrs."""
        return dtypes.placeholder_dtype(self.name)

    @property
    def value(self) -> Any:
        """The placeholder itself, typed so that checkers pass it for any attr."""
        return self

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AttrPlaceholder) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"AttrPlaceholder({self.name!r})"


class FunctionRef:
    """The value of a function attr: a function or primitive op, and attrs for it."""

    def __init__(self, name: str, attrs: Mapping[str, object] | None = None) -> None:
        expect(name, str, "a function's name is a str")
        attrs = {} if attrs is None else attrs
        if not isinstance(attrs, Mapping) or not all(isinstance(a, str) for a in attrs):
            raise _expected("attrs by their names", attrs)
        self.name = name
        self.attrs: Mapping[str, object] = MappingProxyType(dict(attrs))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FunctionRef) and _function(self) == _function(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        attrs = f", {dict(self.attrs)!r}" if self.attrs else ""
        return f"FunctionRef({self.name!r}{attrs})"


def function_refs(attr_values: Iterable[object]) -> Iterator[object]:
    """Every function and callable among these values, and among their own attrs."""
    for value in attr_values:
        for item in value if isinstance(value, list | tuple) else (value,):
            if isinstance(item, FunctionRef):
                yield item
                yield from function_refs(item.attrs.values())
            elif callable(item) and not isinstance(item, type):
                yield item


def _expected(what: str, value: object) -> OpsmithTypeError:
    return OpsmithTypeError(f"expected {what}, not {value!r:.60}")


def _string(value: object) -> bytes:
    if not isinstance(value, str | bytes | bytearray):
        raise _expected("a str or bytes", value)
    return to_bytes(value)


def _int(value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise _expected("an int", value)
    return int(to_array(value, dtypes.Int64))


def _float(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise _expected("a float", value)
    return float(to_array(value, dtypes.Float32))


def _bool(value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise _expected("a bool", value)
    return bool(value)


def _type(value: object) -> int:
    dtype = dtypes.as_dtype(value)
    if not dtype.number:
        raise OpsmithTypeError(f"a list of dtypes cannot hold the placeholder {dtype}")
    return dtype.number


def _tensor(value: object) -> TensorProto:
    if isinstance(value, Message):
        return as_message(value, TensorProto)
    return tensor_to_proto(*typed_array(value))


def _function(value: object) -> NameAttrList:
    if isinstance(value, Message):
        return as_message(value, NameAttrList)
    if not isinstance(value, FunctionRef):
        raise _expected("a Function or FunctionRef", value)
    attrs = {name: attr_to_proto(attr) for name, attr in value.attrs.items()}
    return NameAttrList(name=value.name, attr=attrs)


def _function_ref(proto: NameAttrList) -> FunctionRef:
    attrs = sorted(proto.attr)
    return FunctionRef(proto.name, {a: attr_from_proto(proto.attr[a]) for a in attrs})


class _Converter(NamedTuple):
    types: tuple[type, ...]
    """The Python types that mean this kind of attr where no OpDef gives one."""
    to_proto: Callable[[Any], Any]
    from_proto: Callable[[Any], Any]


_CONVERTERS = {
    "string": _Converter((str, bytes, bytearray), _string, bytes),
    "bool": _Converter((bool, np.bool_), _bool, bool),
    "int": _Converter((int, np.integer), _int, int),
    "float": _Converter((float, np.floating), _float, float),
    "type": _Converter((DTypeMeta,), _type, dtypes.dtype_of_number),
    "shape": _Converter((Shape,), shape_to_proto, shape_from_proto),
    "tensor": _Converter((np.ndarray, TensorProto), _tensor, tensor_from_proto),
    "func": _Converter((FunctionRef,), _function, _function_ref),
}


def attr_to_proto(value: object, kind: str | None = None) -> AttrValue:
    """`kind` is as an OpDef spells it. Without one, the value's type decides."""
    if isinstance(value, Message) and value.DESCRIPTOR.name == "AttrValue":
        proto = as_message(value, AttrValue)
        if kind and is_kind(kind) and not (proto.placeholder or has_kind(proto, kind)):
            raise OpsmithTypeError(f"expected an AttrValue of kind {kind}")
        return proto
    if isinstance(value, AttrPlaceholder):
        return AttrValue(placeholder=value.name)
    if isinstance(value, DTypeMeta) and kind in (None, "type"):
        dtype = dtypes.as_dtype(value)
        if not dtype.number:
            return AttrValue(placeholder=dtype.name)
    kind = kind or _natural_kind(value)
    if kind != "tensor" and is_foreign_tensor(type(value)):
        value = foreign_array(value)[()]
    elif kind == "list(int)" and is_foreign_shape(type(value)):
        value = foreign_sizes(value)
    item_kind, is_list = split_kind(kind)
    if item_kind not in FIELDS:
        raise OpsmithTypeError(f"{kind!r} is not a kind of attr")
    field, convert = FIELDS[item_kind], _CONVERTERS[item_kind].to_proto
    if not is_list:
        return AttrValue(**{field: convert(value)})
    if isinstance(value, np.ndarray) and value.ndim:
        value = list(value)
    if not isinstance(value, Sequence) or isinstance(value, str | bytes):
        raise _expected(f"a {kind}", value)
    items: dict[str, Any] = {field: [convert(item) for item in value]}
    return AttrValue(list=AttrValue.ListValue(**items))


def attr_from_proto(proto: AttrValue) -> Any:
    """Strings come as bytes, tensors as arrays, and lists as lists."""
    which = proto.WhichOneof("value")
    if which == "placeholder":
        return AttrPlaceholder(proto.placeholder)
    for kind, field in FIELDS.items():
        convert = _CONVERTERS[kind].from_proto
        if field == which:
            return convert(getattr(proto, field))
        if which == "list" and getattr(proto.list, field):
            return [convert(item) for item in getattr(proto.list, field)]
    return []


def _natural_kind(value: object) -> str:
    for kind, (types, _, _) in _CONVERTERS.items():
        if isinstance(value, types):
            return kind
    if dtypes.is_dtype(value):
        return "type"
    if is_foreign_tensor(type(value)):
        return "tensor"
    if is_foreign_shape(type(value)):
        return "shape"
    if not isinstance(value, list | tuple):
        raise _expected("an attr value", value)
    if any(isinstance(x, list | tuple) and not isinstance(x, Shape) for x in value):
        raise _expected("a flat list (write a shape as a Shape)", value)
    kinds = {_natural_kind(item) for item in value}
    return f"list({'float' if 'float' in kinds else min(kinds, default='int')})"
