"""Spells the values of `AttrValue` messages as Python source."""

import math
import struct
from typing import Any

from opsmith.generator.imports import Imports
from opsmith.generator.model import Attr
from opsmith.protos.attr_kinds import items_of
from opsmith.protos.data_types import DATA_TYPES


def spell_default(attr: Attr, imports: Imports) -> str | None:
    """None if there is no default, or no literal for it, as for a tensor."""
    if attr.default is None:
        return None
    items = items_of(attr.default)
    if items and attr.kind in ("tensor", "func"):
        return None
    if attr.kind == "type" and not all(items):  # DT_INVALID stands for "not set".
        return None
    spelt = [_spell_item(item, attr.kind, imports) for item in items]
    return _spell_tuple(spelt) if attr.is_list else spelt[0]


def spell_dtype(number: int, imports: Imports) -> str:
    return imports[DATA_TYPES[number][1]]


def spell_string(value: bytes | str) -> str:
    """A `str` literal if the value is UTF-8, else a `bytes` one."""
    try:
        literal = ascii(value if isinstance(value, str) else value.decode())
    except UnicodeDecodeError:
        return repr(value)
    return literal if '"' in literal else f'"{literal[1:-1]}"'


def _spell_item(item: Any, kind: str, imports: Imports) -> str:
    match kind:
        case "string":
            return spell_string(item)
        case "float":
            return _spell_float(item, imports)
        case "type":
            return spell_dtype(item, imports)
        case "shape" if item.unknown_rank:
            return "None"
        case "shape":
            return _spell_tuple(
                [str(dim.size) if dim.size >= 0 else "None" for dim in item.dim]
            )
    return repr(item)


def _spell_tuple(items: list[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def _spell_float(value: float, imports: Imports) -> str:
    """The shortest decimal that gives the same float32."""
    if math.isnan(value):
        return imports["nan"]
    if math.isinf(value):
        return ("-" if value < 0 else "") + imports["inf"]
    for digits in range(1, 10):
        short = float(f"{value:.{digits}g}")
        # The native format rounds a number beyond float32 to infinity; `<f` raises.
        if struct.pack("f", short) == struct.pack("f", value):
            break
    return repr(short)
