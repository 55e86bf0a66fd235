"""Finds what is wrong with one node, whatever it is joined to: its op, attrs and device."""

import math
import re
from collections.abc import Container, Iterator, Mapping

from opsmith.compat.arguments import Arguments
from opsmith.compat.problems import ProblemKind
from opsmith.compat.spelling import spell_item, spell_items
from opsmith.protos.attr_kinds import (
    disallowed_items,
    has_kind,
    held_kind,
    items_of,
    size_below_minimum,
    split_kind,
)
from opsmith.protos.data_types import dtype_name
from opsmith.protos.messages import AttrValue, NodeDef, OpDef, TensorShapeProto
from opsmith.protos.op_defs import removal_of, with_defaults
from opsmith.protos.op_kinds import COLOCATION_ATTR, SHAPES_ATTR

Finding = tuple[ProblemKind, str | None, str]  # kind, attr, message

_MOST_DIMENSIONS = 254
_MOST_ELEMENTS = 2**63 - 1
_MOST_TENSORS = 2**31 - 1

# The importer's grammar. `DeviceSpec` has another, as it reads what people write.
_is_task_part = re.compile(r"|job:[^:]*|(replica|task):[0-9]+").fullmatch
_is_device_part = re.compile(
    r"(?i:cpu|gpu|tpu|epu|custom)(:([0-9]+|\*))?|device:[^:]*:([0-9]+|\*)"
).fullmatch


class NodeChecker:
    def __init__(
        self, op_defs: Mapping[str, OpDef], dtypes: Container[int] | None, producer: int
    ) -> None:
        self._ops = op_defs
        self._dtypes = dtypes
        self._producer = producer

    def check(self, node: NodeDef, in_function: bool) -> Iterator[Finding]:
        if not _is_device(node.device):
            yield "device", None, f"its device {node.device!r:.200} is malformed"
        groups = node.attr.get(COLOCATION_ATTR)
        if groups and items_of(groups) and not groups.list.s:
            message = f"attr {COLOCATION_ATTR!r} is not a list of strings"
            yield "colocation", COLOCATION_ATTR, message
        op_def = self._ops.get(node.op)
        if op_def is None:
            yield "unknown_op", None, f"unknown op {node.op!r}"
            return
        removal = op_def.deprecation.version
        if op_def.HasField("deprecation") and self._producer >= removal:
            yield "removed_op", None, removal_of(op_def, self._producer, self._ops)
        values = with_defaults(op_def, node.attr)
        for attr in op_def.attr:
            if attr.name in node.attr:
                yield from self._check_value(attr, values[attr.name], in_function)
            elif attr.name not in values:
                yield "missing_attr", attr.name, f"attr {attr.name!r} is missing"
        if node.op == "Const" and {"value", "dtype"} <= values.keys():
            held, stated = values["value"].tensor.dtype, values["dtype"].type
            if held and stated and held != stated:
                yield "disallowed_value", "value", (
                    f"attr 'value' is {dtype_name(held)}, but 'dtype' is {dtype_name(stated)}"
                )
        declared = {attr.name for attr in op_def.attr}
        singles = {attr.name for attr in op_def.attr if not split_kind(attr.type)[1]}
        for name in sorted(node.attr):
            if name not in declared and not name.startswith("_"):
                yield "unknown_attr", name, f"unknown attr {name!r}"
            elif (
                in_function and name not in singles and not node.attr[name].ListFields()
            ):
                # Only outside a function does no value pass for an empty list.
                yield "disallowed_value", name, f"attr {name!r} has no value"
        for arg in (*op_def.input_arg, *op_def.output_arg):
            if (name := arg.number_attr) in values and values[name].i > _MOST_TENSORS:
                yield "disallowed_value", name, f"attr {name!r} counts too many tensors"
        if (shapes := node.attr.get(SHAPES_ATTR)) and has_kind(shapes, "list(shape)"):
            yield from _check_output_shapes(
                shapes, Arguments(op_def.output_arg, values)
            )

    def _check_value(
        self, attr: OpDef.AttrDef, value: AttrValue, in_function: bool
    ) -> Iterator[Finding]:
        kind, name = held_kind(value), attr.name
        if kind == "placeholder" and in_function:
            return
        item_kind, is_list = split_kind(attr.type)
        if not has_kind(value, attr.type):
            held = f"a value of type {kind}" if kind else "no value"
            yield "disallowed_value", name, f"attr {name!r} has {held}, not {attr.type}"
            return
        if (size := size_below_minimum(attr, value)) is not None:
            measure = "has length" if is_list else "is"
            yield "disallowed_value", name, (
                f"attr {name!r} {measure} {size}, below the minimum of {attr.minimum}"
            )
        refusal: ProblemKind = (
            "disallowed_dtype" if item_kind == "type" else "disallowed_value"
        )
        allowed = f"not one of {', '.join(spell_items(attr.allowed_values))}"
        causes = {
            spell_item(item_kind, x): allowed for x in disallowed_items(attr, value)
        }
        for item in items_of(value):
            if item_kind == "type" and (cause := why_refused(item, self._dtypes)):
                causes.setdefault(dtype_name(item), cause)
            elif item_kind == "shape" and not _is_shape(item):
                causes["a shape"] = "whose sizes no tensor can have"
            elif item_kind == "tensor" and not _is_shape(item.tensor_shape, True):
                causes["a tensor"] = "whose sizes are not all known and possible"
            elif item_kind == "func" and item.name and item.name not in self._ops:
                yield "unknown_op", name, (
                    f"attr {name!r} names {item.name!r}, which is neither "
                    "a function of the graph nor an op"
                )
        for text, cause in causes.items():
            yield refusal, name, f"attr {name!r} is {text}, {cause}"


def why_refused(number: int, dtypes: Container[int] | None) -> str:
    """Why no attr can have this dtype, on a release that has these `dtypes`, or ""."""
    if number <= 0 or dtype_name(number).endswith("_ref"):
        return "which no attr may be"
    if dtypes is not None and number not in dtypes:
        return "which the release does not have"
    return ""


def _check_output_shapes(value: AttrValue, outputs: Arguments) -> Iterator[Finding]:
    """TensorFlow lets this attr have more shapes than the node has outputs."""
    shapes, subject = value.list.shape, f"attr {SHAPES_ATTR!r}"
    if len(shapes) < (outputs.size or 0):
        yield "disallowed_value", SHAPES_ATTR, f"{subject} lacks a shape for an output"
    elif not all(map(_is_shape, shapes[: outputs.size])):
        yield "disallowed_value", SHAPES_ATTR, f"{subject} has an impossible shape"


def _is_shape(shape: TensorShapeProto, must_be_known: bool = False) -> bool:
    sizes = [dim.size for dim in shape.dim]
    if shape.unknown_rank:
        return not sizes
    if len(sizes) > _MOST_DIMENSIONS or min(sizes, default=0) < must_be_known - 1:
        return False
    return -1 in sizes or math.prod(sizes) <= _MOST_ELEMENTS


def _is_device(text: str) -> bool:
    parts = [part for part in text.split("/") if not _is_task_part(part)]
    return len(parts) < 2 and all(map(_is_device_part, parts))
