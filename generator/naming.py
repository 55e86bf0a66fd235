"""Python names for ops, parameters, outputs and modules.

The reserved lists are frozen: adding to one would rename what users have written.
"""

import keyword
import re
from collections.abc import Iterable, Sequence

RESERVED_CLASSES = frozenset({"Ops", "OP_NAME"})
RESERVED_PARAMETERS = frozenset({"scope", "self", "name"})
RESERVED_OUTPUTS = frozenset({"op", "create", "OP_NAME"})
RESERVED_OPERAND_OUTPUTS = RESERVED_OUTPUTS | {"dtype", "shape", "name", "numpy"}
TUPLE_METHODS = frozenset({"count", "index"})
RESERVED_METHODS = frozenset(
    {
        "apply",
        "constant",
        "device_string",
        "env",
        "is_init",
        "is_valid_op_name",
        "make_op_name",
        "make_unique",
        "on_op_created",
        "op_builder",
        "refresh_names",
        "with_control_dependencies",
        "with_control_dependency_ops",
        "with_device",
        "with_init_scope",
        "with_name",
        "with_name_as_sub_scope",
        "with_sub_scope",
    }
)

_WORD_START = re.compile(
    r"""
      (?<=[a-z])(?=[A-Z])             # Mat|Mul
    | (?<=[A-Z0-9])(?=[A-Z][a-z])     # TPU|Compile, L2|Loss
    | (?<=[A-Z0-9])(?=V[0-9])         # TopK|V2
    """,
    re.VERBOSE,
)


def identifier(op_name: str) -> str:
    """`Text>Split` gives `Text_Split`, which is also a valid node name."""
    return op_name.replace(">", "_")


def snake_case(op_name: str) -> str:
    return _WORD_START.sub("_", identifier(op_name)).lower()


def module_name(group: str | None) -> str:
    words = re.findall(r"[a-z0-9]+", (group or "").lower().removesuffix("_ops"))
    stem = "_".join(words)[:60] or "other"
    return f"{stem}_ops" if stem[0].isalpha() else f"group_{stem}_ops"


def unique_names(wanted: Sequence[str], reserved: Iterable[str]) -> list[str]:
    """Gives each wanted name, or else the first free of `x_`, `x_2`, `x_3`, ...

    A name that is free as it stands is never lost to another's replacement.
    """
    taken = {*reserved, *keyword.kwlist}
    names = list(wanted)
    clashes = []
    for index, name in enumerate(wanted):
        if name in taken:
            clashes.append(index)
        taken.add(name)
    tries: dict[str, int] = {}
    for index in clashes:
        stem = wanted[index]
        while names[index] in taken:
            count = tries[stem] = tries.get(stem, 0) + 1
            names[index] = f"{stem}_{count}" if count > 1 else f"{stem}_"
        taken.add(names[index])
    return names
