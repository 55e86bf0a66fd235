"""What an OpDef allows for one attr, prepared so that checking each value is quick."""

from collections.abc import Hashable
from typing import Any

from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.protos import wire
from opsmith.protos.attr_kinds import disallowed_items, size_below_minimum, split_kind
from opsmith.protos.messages import AttrValue, OpDef
from opsmith.values import dtypes
from opsmith.values.attrs import attr_from_proto, attr_to_proto
from opsmith.values.dtypes import DTypeMeta
from opsmith.wording import relabelled

CACHE_SIZE = 2048

# Values of these types are safe as cache keys, since equal ones encode alike. That is
# not so for floats: 0.0 equals -0.0.
_EXACT_TYPES = frozenset({bool, int, str, bytes, DTypeMeta, type(None)})


class Verbatim(bytes):
    """An encoded `AttrValue`, which an op takes under any name and with no check."""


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
