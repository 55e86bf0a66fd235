"""An OpDef, prepared once so that checking each op is quick."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, NamedTuple

from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.protos import wire
from opsmith.protos.attr_kinds import disallowed_items, size_below_minimum, split_kind
from opsmith.protos.messages import AttrValue, OpDef
from opsmith.protos.op_defs import is_list, with_defaults
from opsmith.protos.resource_rules import resource_rule
from opsmith.values import dtypes
from opsmith.values.attrs import attr_from_proto, attr_to_proto
from opsmith.values.dtypes import DType, DTypeMeta
from opsmith.wording import did_you_mean, relabelled

if TYPE_CHECKING:
    from opsmith.core.forms import OpForm

CACHE_SIZE = 2048

# Values of these types are safe as cache keys, since equal ones encode alike. That is
# not so for floats: 0.0 equals -0.0.
_EXACT_TYPES = frozenset({bool, int, str, bytes, DTypeMeta, type(None)})


class Verbatim(bytes):
    """An encoded `AttrValue`, which an op takes under any name and with no check."""


class ArgSpec(NamedTuple):
    name: str
    dtype: type[DType] | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_list: bool
    is_ref: bool

    @classmethod
    def of(cls, arg: OpDef.ArgDef) -> "ArgSpec":
        return cls(
            arg.name,
            dtypes.dtype_of_number(arg.type) if arg.type else None,
            arg.type_attr,
            arg.number_attr,
            arg.type_list_attr,
            is_list(arg),
            arg.is_ref,
        )


class AttrSpec:
    """Checks and encodes the values of one attr."""

    def __init__(self, attr: OpDef.AttrDef) -> None:
        self.name = attr.name
        self.kind = attr.type
        self._attr = attr
        self.default = attr.default_value if attr.HasField("default_value") else None
        self.allowed: list[Any] = attr_from_proto(attr.allowed_values)
        self._entries: dict[Hashable, bytes] = {}

    def encode(self, value: Any) -> bytes:
        """The checked value as an attr of a NodeDef. Common values are remembered."""
        value_type: type = type(value)
        key: Hashable
        if value_type in _EXACT_TYPES or (value_type is float and value):
            key = (value_type, value)
        elif value_type in (list, tuple) and _EXACT_TYPES.issuperset(map(type, value)):
            key = (*map(type, value), list, *value)
        else:
            return self._encode(value)
        entry = self._entries.get(key)
        if entry is None:
            entry = self._encode(value)
            if len(self._entries) >= CACHE_SIZE:
                self._entries.clear()
            self._entries[key] = entry
        return entry

    def _encode(self, value: object) -> bytes:
        if type(value) is Verbatim:
            return wire.attr_entry(self.name, value)
        try:
            proto = attr_to_proto(value, self.kind or None)
        except OpsmithError as error:
            raise relabelled(error, f"attr {self.name!r}") from None
        self.check(proto, f"attr {self.name!r}")
        return wire.attr_entry(self.name, proto.SerializeToString(deterministic=True))

    def check(self, proto: AttrValue, subject: str) -> None:
        """Checks allowed values and the minimum. `subject` starts the message."""
        if proto.placeholder or not self.kind:
            return
        if (size := size_below_minimum(self._attr, proto)) is not None:
            found = f"has length {size}" if self.kind != "int" else f"is {size}"
            raise OpsmithValueError(
                f"{subject} {found}, but must be at least {self._attr.minimum}"
            )
        for item in disallowed_items(self._attr, proto) if self.allowed else ():
            allowed = ", ".join(map(_spelling, self.allowed))
            is_dtype = split_kind(self.kind)[0] == "type"
            item = dtypes.dtype_of_number(item) if is_dtype else item
            raise (OpsmithTypeError if is_dtype else OpsmithValueError)(
                f"{subject} is {_spelling(item)}, but must be one of {allowed}"
                + handle_hint(item)
            )


def _spelling(value: Any) -> str:
    if isinstance(value, bytes):
        return repr(value.decode(errors="backslashreplace"))
    return str(getattr(value, "name", value))


def handle_hint(*found: object) -> str:
    if dtypes.Resource not in found:
        return ""
    return (
        "; to use a variable's value, not its handle, pass the ResourceVariable "
        "itself or read the handle with ReadVariableOp"
    )


class OpSchema:
    """What the builder needs of an op type or a function's signature."""

    def __init__(self, op_def: OpDef, library: str | None = None) -> None:
        self.op_def = op_def
        self.library = library
        """The op library that defines it, or None for one of TensorFlow's own."""
        self.name = op_def.name
        self.inputs = tuple(map(ArgSpec.of, op_def.input_arg))
        self.outputs = tuple(map(ArgSpec.of, op_def.output_arg))
        self.attrs = {attr.name: AttrSpec(attr) for attr in op_def.attr}
        self.defaults = with_defaults(op_def, {})
        is_removed = op_def.HasField("deprecation")
        self.removed_in = op_def.deprecation.version if is_removed else math.inf
        self.takes_refs = any(arg.is_ref for arg in self.inputs)
        takes_handle = self.inputs and self.inputs[0].dtype is dtypes.Resource
        self.resource_rule = resource_rule(self.name) if takes_handle else None
        self.function_attrs = [
            a.name for a in op_def.attr if split_kind(a.type)[0] == "func"
        ]
        self.tensor_attrs = frozenset(a.name for a in op_def.attr if a.type == "tensor")
        # Dataset ops state the elements that they yield, which can often be inferred.
        self.element_attrs = self.attrs.keys() & {"output_types", "output_shapes"}
        self.is_plain = not (
            self.function_attrs or self.element_attrs or self.tensor_attrs
        )
        self.forms: dict[Hashable, OpForm] = {}

    def attr(self, name: str, value: object = None) -> AttrSpec:
        """An attr of the OpDef, or a free one: its name starts with `_`, or its value
        is `Verbatim`."""
        if name in self.attrs:
            return self.attrs[name]
        is_free = isinstance(name, str) and name.startswith("_") and name.isprintable()
        if is_free or type(value) is Verbatim:
            return AttrSpec(OpDef.AttrDef(name=name))
        hint = did_you_mean(name, self.attrs)
        raise OpsmithValueError(f"there is no attr {name!r:.100}{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find the classes of nested messages, such as `OpDef.AttrDef`."""
        return OpSchema, (self.op_def, self.library)

    def __repr__(self) -> str:
        return f"<OpSchema {self.name}>"
