"""Facts that both the generator and the core read from an OpDef."""

import re
from collections.abc import Container

from opsmith.protos.messages import OpDef


def successor_of(op_def: OpDef, op_names: Container[str]) -> str | None:
    """The op that replaces a removed one: the first that its explanation names."""
    for word in re.findall(r"[A-Z][\w>]*", op_def.deprecation.explanation):
        if word != op_def.name and word in op_names:
            return str(word)
    return None


def without_prose(op_def: OpDef, op_names: Container[str] = ()) -> OpDef:
    """A copy that has the facts alone. A successor among `op_names` is one of them."""
    facts = OpDef()
    facts.CopyFrom(op_def)
    facts.summary = facts.description = ""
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
