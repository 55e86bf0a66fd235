"""Gives each `type` attr that links arguments the `TypeVar` that stands for it."""

from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from opsmith.generator.model import Attr, OpModel
from opsmith.generator.naming import unique_names
from opsmith.protos.data_types import DATA_TYPES

# What a TypeVar's name calls a dtype, by a part of the dtype's own name.
_FAMILIES = {
    "qint": "Quantized",
    "quint": "Quantized",
    "float": "Float",
    "int": "Int",
    "complex": "Complex",
}


class TypeVariable(NamedTuple):
    """Ops share a TypeVar if their attrs agree in all of this."""

    attr_name: str
    bound: tuple[int, ...]
    """Empty for any dtype."""
    default: int
    """0 for `Any`, as when inputs bind it: they may all be literals."""


def type_variable(attr: Attr) -> TypeVariable:
    has_default = attr.python_name and attr.default is not None
    default = attr.default.type if has_default and attr.default else 0
    return TypeVariable(attr.name, attr.allowed_dtypes, default)


def linking_attrs(op: OpModel) -> dict[str, Attr]:
    """The attrs that give an argument one of several dtypes, outputs' first."""
    attrs = (arg.type_attr for arg in (*op.outputs, *op.inputs))
    return {
        attr.name: attr
        for attr in attrs
        if attr and not attr.is_list and len(attr.allowed_dtypes) != 1
    }


def name_type_variables(ops: Iterable[OpModel]) -> dict[TypeVariable, str]:
    """Names such as `T_FloatComplex`. The most used of a name has no number."""
    uses = Counter(
        type_variable(attr) for op in ops for attr in linking_attrs(op).values()
    )
    variables = sorted(uses, key=lambda variable: (-uses[variable], variable))
    counts: Counter[str] = Counter()
    names = []
    for variable in variables:
        attr_name = variable.attr_name
        stem = f"{attr_name[0].upper()}{attr_name[1:]}_{_label(variable.bound)}"
        counts[stem] += 1
        names.append(stem if counts[stem] == 1 else f"{stem}{counts[stem]}")
    return dict(zip(variables, unique_names(names, ()), strict=True))


def _label(bound: tuple[int, ...]) -> str:
    families = list(dict.fromkeys(_family(number) for number in bound))
    if {"Float", "Int"} <= set(families):
        kind = "Number" if "Complex" in families else "Real"
        numeric = _FAMILIES.values()
        families = [kind, *(family for family in families if family not in numeric)]
    return "".join(families) or "Any"


def _family(number: int) -> str:
    name, class_name = DATA_TYPES[number]
    return next((_FAMILIES[part] for part in _FAMILIES if part in name), class_name)
