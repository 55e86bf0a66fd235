"""Reads dtypes, shapes and attrs from messages that may be damaged or too new."""

from collections.abc import Iterator

from opsmith.core.importing import LAST_WITHOUT_SCALAR_PLACEHOLDERS
from opsmith.protos.data_types import DATA_TYPES, REF_OFFSET
from opsmith.protos.messages import AttrValue, NodeDef, OpDef, TensorShapeProto

INPUT_OPS = ("Placeholder", "PlaceholderV2", "PlaceholderWithDefault")
VARIABLE_OPS = ("Variable", "VariableV2", "VarHandleOp")


def dtype_name(number: int) -> str | None:
    known = DATA_TYPES.get(number % REF_OFFSET)
    return known[0] if known else None


def sizes_of(shape: TensorShapeProto) -> list[int | None] | None:
    if shape.unknown_rank:
        return None
    return [dim.size if dim.size >= 0 else None for dim in shape.dim]


def spell_sizes(sizes: list[int | None] | None) -> str:
    return "(unknown rank)" if sizes is None else repr(tuple(sizes))


def declared_dtype(node: NodeDef) -> str | None:
    return dtype_name(node.attr["dtype"].type) if "dtype" in node.attr else None


def declared_sizes(node: NodeDef, producer: int) -> list[int | None] | None:
    """The attr `shape` of an input or a variable."""
    if "shape" not in node.attr:
        return None
    sizes = sizes_of(node.attr["shape"].shape)
    is_old = node.op == "Placeholder" and producer <= LAST_WITHOUT_SCALAR_PLACEHOLDERS
    return None if is_old and not sizes else sizes


def output_dtype(node: NodeDef, op_def: OpDef, arg_name: str, index: int) -> str | None:
    """`index` counts in the argument `arg_name` or, given none, in all the outputs."""
    for arg in op_def.output_arg:
        if arg_name in ("", arg.name):
            if arg.type_list_attr:
                types = _attr(node, op_def, arg.type_list_attr).list.type
                if index < len(types):
                    return dtype_name(types[index])
                index -= len(types)
                continue
            count = _attr(node, op_def, arg.number_attr).i if arg.number_attr else 1
            if index < count:
                value = _attr(node, op_def, arg.type_attr)
                return value.placeholder or dtype_name(arg.type or value.type)
            index -= max(count, 0)
    return None


def called_functions(node: NodeDef) -> Iterator[str]:
    for name in sorted(node.attr):
        value = node.attr[name]
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name


def _attr(node: NodeDef, op_def: OpDef, name: str) -> AttrValue:
    if name in node.attr:
        return node.attr[name]
    return next((a.default_value for a in op_def.attr if a.name == name), AttrValue())
