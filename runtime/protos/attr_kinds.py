"""The kinds of attr, and whether a value suits an attr of an OpDef."""

from collections.abc import Sequence
from typing import Any

from opsmith.protos.messages import AttrValue, OpDef

FIELDS = {
    "string": "s",
    "int": "i",
    "float": "f",
    "bool": "b",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}
"""The field of an AttrValue, and of its list, that holds each kind."""
_KINDS = {field: kind for kind, field in FIELDS.items()}


def split_kind(kind: str) -> tuple[str, bool]:
    """`list(int)` gives `("int", True)`, and `int` gives `("int", False)`."""
    is_list = kind.startswith("list(") and kind.endswith(")")
    return (kind[len("list(") : -1] if is_list else kind), is_list


def is_kind(kind: object) -> bool:
    return isinstance(kind, str) and split_kind(kind)[0] in FIELDS


def held_kind(value: AttrValue) -> str | None:
    """The value's kind as an OpDef spells it, or "placeholder". An empty list has none."""
    field = value.WhichOneof("value")
    if field != "list":
        return _KINDS.get(field or "", field)
    kinds = [_KINDS[field.name] for field, _ in value.list.ListFields()]
    return f"list({' and '.join(kinds)})" if kinds else None


def has_kind(value: AttrValue, kind: str) -> bool:
    held = held_kind(value)
    return held == kind or (held is None and split_kind(kind)[1])


def items_of(value: AttrValue) -> Sequence[Any]:
    """The elements of a list, or the one value of anything else."""
    if value.HasField("list"):
        return [item for _, items in value.list.ListFields() for item in items]
    return [item for _, item in value.ListFields()]


def size_below_minimum(attr: OpDef.AttrDef, value: AttrValue) -> int | None:
    """An int's value or a list's length, if that is less than the attr allows."""
    if not attr.has_minimum:
        return None
    size = len(items_of(value)) if split_kind(attr.type)[1] else value.i
    return size if size < attr.minimum else None


def disallowed_items(attr: OpDef.AttrDef, value: AttrValue) -> list[Any]:
    """Those outside the attr's allowed values, if it lists any."""
    allowed = items_of(attr.allowed_values)
    return [item for item in items_of(value) if item not in allowed] if allowed else []
