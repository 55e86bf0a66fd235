"""Refuses an OpDef, or an ApiDef for it, that no correct class can be made from."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from opsmith.errors import FileError
from opsmith.generator.sources import SourceOp
from opsmith.protos.attr_kinds import (
    FIELDS,
    disallowed_items,
    has_kind,
    items_of,
    size_below_minimum,
    split_kind,
)
from opsmith.protos.data_types import DATA_TYPES, REF_OFFSET, dtype_name
from opsmith.protos.messages import ApiDef, AttrValue, OpDef

MAX_NAME_LENGTH = 200
MAX_VALUE_BYTES = 10_000

_OP_NAME = re.compile(r"[A-Z][A-Za-z0-9_>]*")
_MEMBER_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_ENDPOINT = re.compile(r"([A-Za-z0-9_]+\.)*[A-Za-z][A-Za-z0-9_>]*")


def check_ops(sources: Sequence[SourceOp]) -> None:
    """Raises for the first fault, naming the file, the op and the cause."""
    for source in sources:
        op = source.op_def
        subject = f"op {op.name[:MAX_NAME_LENGTH]!r}"
        for fault in _op_faults(op):
            raise FileError(f"{source.origin}: {subject}: {fault}")
        if source.api_def is not None:
            origin = source.api_def_origin or source.origin
            for fault in _api_def_faults(source.api_def, op):
                raise FileError(f"{origin}: {subject}: {fault}")


def _op_faults(op: OpDef) -> Iterator[str]:
    """Only the first is asked for, so each check may rely on those before it."""
    yield from _name_faults("its name", op.name, _OP_NAME)
    parameters = [arg.name for arg in op.input_arg] + [attr.name for attr in op.attr]
    yield from _member_name_faults("input or attr", parameters)
    yield from _member_name_faults("output", [arg.name for arg in op.output_arg])
    attrs = {attr.name: attr for attr in op.attr}
    for attr in op.attr:
        yield from _about(f"attr {attr.name!r}", _attr_faults(attr))
    for role, args in ("input", op.input_arg), ("output", op.output_arg):
        for arg in args:
            yield from _about(f"{role} {arg.name!r}", _arg_faults(arg, attrs))


def _about(subject: str, faults: Iterable[str]) -> Iterator[str]:
    return (f"{subject} {fault}" for fault in faults)


def _name_faults(subject: str, name: str, pattern: re.Pattern[str]) -> Iterator[str]:
    if len(name) > MAX_NAME_LENGTH:
        yield f"{subject} has {len(name):,} characters; the limit is {MAX_NAME_LENGTH}"
    if not pattern.fullmatch(name):
        yield f"{subject} {name!r} does not match {pattern.pattern}"


def _member_name_faults(role: str, names: list[str]) -> Iterator[str]:
    for name, count in Counter(names).items():
        yield from _name_faults(f"the {role} name", name, _MEMBER_NAME)
        if count > 1:
            yield f"more than one {role} is named {name!r}"


def _attr_faults(attr: OpDef.AttrDef) -> Iterator[str]:
    kind, is_list = split_kind(attr.type)
    if kind not in FIELDS:
        yield (
            f"has the unknown kind {attr.type[:MAX_NAME_LENGTH]!r}; the kinds are "
            f"{', '.join(FIELDS)} and list(...) of each"
        )
    if attr.has_minimum and not is_list and kind != "int":
        yield f"has a minimum, which a {kind} cannot have"
    if attr.HasField("allowed_values"):
        if kind not in ("type", "string"):
            yield f"has allowed values, which a {kind} cannot have"
        yield from _about(
            "has a list of allowed values that",
            _value_faults(attr.allowed_values, f"list({kind})"),
        )
    if attr.HasField("default_value"):
        yield from _about(
            "has a default that", _default_faults(attr.default_value, attr)
        )


def _value_faults(value: AttrValue, kind: str) -> Iterator[str]:
    if (size := value.ByteSize()) > MAX_VALUE_BYTES:
        yield f"takes {size:,} bytes; the limit is {MAX_VALUE_BYTES:,}"
    if not has_kind(value, kind):
        yield f"is not of the kind {kind}"


def _default_faults(value: AttrValue, attr: OpDef.AttrDef) -> Iterator[str]:
    kind = split_kind(attr.type)[0]
    yield from _value_faults(value, attr.type)
    for item in disallowed_items(attr, value):
        shown = dtype_name(item) if kind == "type" else item
        yield f"is outside its allowed values: {shown!r}"
    for item in items_of(value):
        if kind == "type" and item and item not in DATA_TYPES:
            yield _unknown_dtype(item)
        if kind == "shape" and any(dim.size < -1 for dim in item.dim):
            yield "has a size below -1"
    if size_below_minimum(attr, value) is not None:
        yield f"is below its minimum of {attr.minimum}"


def _arg_faults(arg: OpDef.ArgDef, attrs: dict[str, OpDef.AttrDef]) -> Iterator[str]:
    if sum(map(bool, (arg.type, arg.type_attr, arg.type_list_attr))) != 1:
        yield "must have exactly one of type, type_attr and type_list_attr"
    if arg.number_attr and arg.type_list_attr:
        yield "has both a number_attr and a type_list_attr"
    if arg.type and arg.type % REF_OFFSET not in DATA_TYPES:
        yield _unknown_dtype(arg.type)
    for name, kind in (
        (arg.type_attr, "type"),
        (arg.type_list_attr, "list(type)"),
        (arg.number_attr, "int"),
    ):
        if name and name not in attrs:
            yield f"names the attr {name[:MAX_NAME_LENGTH]!r}, which the op lacks"
        if name and attrs[name].type != kind:
            yield f"needs the attr {name!r} to be {kind}, not {attrs[name].type}"


def _unknown_dtype(number: int) -> str:
    return f"has the dtype number {number}, which this opsmith does not know"


def _api_def_faults(api_def: ApiDef, op: OpDef) -> Iterator[str]:
    for endpoint in api_def.endpoint:
        yield from _name_faults("the endpoint", endpoint.name, _ENDPOINT)
    for entries in api_def.in_arg, api_def.out_arg, api_def.attr:
        for entry in entries:
            if entry.rename_to:
                yield from _name_faults("the new name", entry.rename_to, _MEMBER_NAME)
    attrs = {attr.name: attr for attr in op.attr}
    for change in api_def.attr:
        if change.HasField("default_value"):
            yield from _about(
                f"attr {change.name!r} has a new default that",
                _default_faults(change.default_value, attrs[change.name]),
            )
