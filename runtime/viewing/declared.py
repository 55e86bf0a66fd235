"""Reads dtypes, shapes and attrs from messages that may be damaged or too new."""

import itertools
from collections.abc import Mapping

from opsmith.protos.data_types import known_dtype, sizes_of
from opsmith.protos.messages import AttrValue, NodeDef, OpDef
from opsmith.protos.op_defs import tensor_count, with_defaults
from opsmith.protos.op_kinds import LAST_WITHOUT_SCALAR_PLACEHOLDERS, SHAPES_ATTR
from opsmith.protos.tensor_names import TensorName


def spell_sizes(sizes: list[int | None] | None) -> str:
    return "(unknown rank)" if sizes is None else repr(tuple(sizes))


def declared_sizes(node: NodeDef, producer: int) -> list[int | None] | None:
    """The attr `shape` of an input or a variable."""
    if "shape" not in node.attr:
        return None
    sizes = sizes_of(node.attr["shape"].shape)
    is_old = node.op == "Placeholder" and producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
    return None if is_old and not sizes else sizes


def output_type(node: NodeDef, op_def: OpDef, name: TensorName) -> str | None:
    """The dtype of the node's tensor of that name, and its shape if the file has it."""
    attrs, index = with_defaults(op_def, node.attr), name.position or 0
    args = op_def.output_arg if name.output else ()
    before = itertools.takewhile(lambda arg: arg.name != name.output, args)
    index += sum(max(tensor_count(arg, attrs) or 0, 0) for arg in before)
    dtype = _output_dtype(op_def, attrs, name)
    shapes = attrs.get(SHAPES_ATTR, AttrValue()).list.shape
    sizes = sizes_of(shapes[index]) if index < len(shapes) else None
    if sizes is None or dtype in ("resource", "variant"):
        return dtype
    return f"{dtype or ''} {spell_sizes(sizes)}".strip()


def _output_dtype(
    op_def: OpDef, attrs: Mapping[str, AttrValue], name: TensorName
) -> str | None:
    index = name.position or 0
    for arg in op_def.output_arg:
        if name.output in (None, arg.name):
            count = max(tensor_count(arg, attrs) or 0, 0)
            if index < count and arg.type_list_attr:
                return known_dtype(attrs[arg.type_list_attr].list.type[index])
            if index < count:
                value = attrs.get(arg.type_attr, AttrValue())
                return value.placeholder or known_dtype(arg.type or value.type)
            index -= count
    return None


def argument_dtype(arg: OpDef.ArgDef) -> str | None:
    return arg.type_attr or arg.type_list_attr or known_dtype(arg.type)
