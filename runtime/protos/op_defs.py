"""What the generator, `check` and the builder all read from an OpDef."""

import re
from collections.abc import Container, Iterable, Mapping
from typing import Protocol

from opsmith.protos.messages import AttrValue, OpDef
from opsmith.protos.parsing import without_fields


def successor_of(op_def: OpDef, op_names: Container[str]) -> str | None:
    """The op that replaces a removed one: the first that its explanation names."""
    for word in re.findall(r"[A-Z][\w>]*", op_def.deprecation.explanation):
        if word != op_def.name and word in op_names:
            return str(word)
    return None


def removal_of(op_def: OpDef, producer: int, op_names: Container[str]) -> str:
    """The complaint about a removed op in a graph of the GraphDef version `producer`."""
    successor = successor_of(op_def, op_names)
    return (
        f"{op_def.name} was removed in GraphDef version {op_def.deprecation.version}, "
        f"and the graph has version {producer}"
        + (f"; use {successor}" if successor else "")
    )


def without_prose(op_def: OpDef, op_names: Container[str] = ()) -> OpDef:
    """A copy that has the facts alone. A successor among `op_names` is one of them."""
    facts = without_fields(op_def, "summary", "description")
    for argument in (*facts.input_arg, *facts.output_arg):
        argument.description = ""
    for attr in facts.attr:
        attr.description = ""
    if facts.HasField("deprecation"):
        facts.deprecation.explanation = successor_of(op_def, op_names) or ""
    return facts


def parameter_attrs(op_def: OpDef) -> set[str]:
    """The attrs that a caller gives, as the inputs do not determine them."""
    names = {attr.name for attr in op_def.attr}
    for argument in op_def.input_arg:
        names -= {argument.type_attr, argument.number_attr, argument.type_list_attr}
    return names


class Argument(Protocol):
    """An input or output of an OpDef, as a message or in a prepared form."""

    @property
    def number_attr(self) -> str: ...

    @property
    def type_list_attr(self) -> str: ...


def is_list(argument: Argument) -> bool:
    return bool(argument.number_attr or argument.type_list_attr)


def tensor_count(argument: Argument, attrs: Mapping[str, AttrValue]) -> int | None:
    """How many tensors an argument has, unless the attr that says so is unusable."""
    name = argument.number_attr or argument.type_list_attr
    if not name:
        return 1
    if name not in attrs or attrs[name].placeholder:
        return None
    if argument.type_list_attr:
        return len(attrs[name].list.type)
    return attrs[name].i if attrs[name].HasField("i") else None


def total_count(counts: Iterable[int | None]) -> int | None:
    """The sum, if each is known."""
    listed = list(counts)
    return None if None in listed else sum(filter(None, listed))


def with_defaults(
    op_def: OpDef, attrs: Mapping[str, AttrValue]
) -> dict[str, AttrValue]:
    """A node's attrs in full. Files often leave out those that have a default."""
    defaults = (attr for attr in op_def.attr if attr.HasField("default_value"))
    return {attr.name: attr.default_value for attr in defaults} | dict(attrs)
