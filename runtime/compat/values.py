"""Reads attr values and argument types from their messages, for reports."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opsmith.protos.data_types import DATA_TYPES, REF_OFFSET
from opsmith.protos.messages import AttrValue, OpDef, TensorShapeProto

_KINDS = {
    "s": "string",
    "i": "int",
    "f": "float",
    "b": "bool",
    "type": "type",
    "shape": "shape",
    "tensor": "tensor",
    "func": "func",
}


def kind_of(value: AttrValue) -> str | None:
    """The value's type as an OpDef spells it. An empty list has none."""
    field = value.WhichOneof("value")
    if field != "list":
        return _KINDS.get(field or "", field)
    kinds = [_KINDS[field.name] for field, _ in value.list.ListFields()]
    return f"list({' and '.join(kinds)})" if kinds else None


def items_of(value: AttrValue) -> Sequence[Any]:
    """The elements of a list, or the one value of anything else."""
    if value.HasField("list"):
        return [item for _, items in value.list.ListFields() for item in items]
    return [item for _, item in value.ListFields()]


def same_value(one: AttrValue, other: AttrValue) -> bool:
    # By bytes, so that a NaN equals itself.
    first, second = (v.SerializeToString(deterministic=True) for v in (one, other))
    return first == second or not (items_of(one) or items_of(other))


def dtype_name(number: int) -> str:
    if number - REF_OFFSET in DATA_TYPES:
        return f"{dtype_name(number - REF_OFFSET)}_ref"
    return DATA_TYPES[number][0] if number in DATA_TYPES else f"dtype {number}"


def spell_items(value: AttrValue) -> list[str]:
    kind = (kind_of(value) or "").removeprefix("list(").removesuffix(")")
    return [_spell_item(kind, item) for item in items_of(value)]


def spell(value: AttrValue) -> str:
    text = ", ".join(spell_items(value))
    return f"[{text}]" if value.HasField("list") or not text else text


def spell_argument(argument: OpDef.ArgDef) -> str:
    """The type of an input or output, as in `N * T` or `Ref(float32)`."""
    text = argument.type_attr or argument.type_list_attr or dtype_name(argument.type)
    if argument.number_attr:
        text = f"{argument.number_attr} * {text}"
    return f"Ref({text})" if argument.is_ref else text


def _spell_item(kind: str, item: Any) -> str:
    match kind:
        case "string":
            return repr(item.decode(errors="backslashreplace"))
        case "float":
            return str(np.float32(item))
        case "type":
            return dtype_name(item)
        case "shape":
            return _spell_shape(item)
        case "tensor":
            shape = _spell_shape(item.tensor_shape)
            return f"<{dtype_name(item.dtype)} tensor of shape {shape}>"
        case "func":
            return f"<function {item.name!r}>"
    return str(item)


def _spell_shape(shape: TensorShapeProto) -> str:
    if shape.unknown_rank:
        return "<unknown rank>"
    return str(tuple(None if dim.size < 0 else dim.size for dim in shape.dim))
