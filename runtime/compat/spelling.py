"""Compares and spells attr values and argument types, for reports."""

from typing import Any

import numpy as np

from opsmith.protos.attr_kinds import held_kind, items_of, split_kind
from opsmith.protos.data_types import dtype_name, sizes_of
from opsmith.protos.messages import AttrValue, OpDef


def same_value(one: AttrValue, other: AttrValue) -> bool:
    # The bytes are compared, so that a NaN equals itself.
    first, second = (v.SerializeToString(deterministic=True) for v in (one, other))
    return first == second or not (items_of(one) or items_of(other))


def spell_items(value: AttrValue) -> list[str]:
    kind = split_kind(held_kind(value) or "")[0]
    return [spell_item(kind, item) for item in items_of(value)]


def spell(value: AttrValue) -> str:
    text = ", ".join(spell_items(value))
    return f"[{text}]" if value.HasField("list") or not text else text


def spell_argument(argument: OpDef.ArgDef) -> str:
    """The type of an input or output, as in `N * T` or `Ref(float32)`."""
    text = argument.type_attr or argument.type_list_attr or dtype_name(argument.type)
    if argument.number_attr:
        text = f"{argument.number_attr} * {text}"
    return f"Ref({text})" if argument.is_ref else text


def spell_item(kind: str, item: Any) -> str:
    match kind:
        case "string":
            return repr(item.decode(errors="backslashreplace"))
        case "float":
            return str(np.float32(item))
        case "type":
            return dtype_name(item)
        case "shape":
            sizes = sizes_of(item)
            return "<unknown rank>" if sizes is None else str(tuple(sizes))
        case "tensor":
            shape = spell_item("shape", item.tensor_shape)
            return f"<{dtype_name(item.dtype)} tensor of shape {shape}>"
        case "func":
            return f"<function {item.name!r}>"
    return str(item)
