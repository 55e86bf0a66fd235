"""Gives each `type` attr that links arguments the `TypeVar` that stands for it."""

from collections.abc import Iterable
from typing import NamedTuple

from opsmith.generator.model import Attr, OpModel
from opsmith.generator.naming import unique_names
from opsmith.protos.data_types import DATA_TYPES

_FLOAT = {"Float16", "BFloat16", "Float32", "Float64"}
_SIGNED = {"Int8", "Int16", "Int32", "Int64"}
_UNSIGNED = {"UInt8", "UInt16", "UInt32", "UInt64"}
_COMPLEX = {"Complex64", "Complex128"}

# What a TypeVar's name calls each set of dtypes, the largest first. The sets never
# change, so that a name keeps its meaning in every release.
_FAMILIES = {
    "Number": _FLOAT | _SIGNED | _UNSIGNED | _COMPLEX,
    "Real": _FLOAT | _SIGNED | _UNSIGNED,
    "Integer": _SIGNED | _UNSIGNED,
    "Float": _FLOAT,
    "Signed": _SIGNED,
    "Unsigned": _UNSIGNED,
    "Complex": _COMPLEX,
    "Quantized": {"QInt8", "QInt16", "QInt32", "QUInt8", "QUInt16"},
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
    """Names such as `T_Float_Complex`, which depend on no other op."""
    variables = sorted(
        {type_variable(attr) for op in ops for attr in linking_attrs(op).values()}
    )
    names = unique_names([_name(variable) for variable in variables], ())
    return dict(zip(variables, names, strict=True))


def _name(variable: TypeVariable) -> str:
    attr_name, bound, default = variable
    name = f"{attr_name[0].upper()}{attr_name[1:]}_{_label(bound)}"
    return f"{name}_default_{DATA_TYPES[default][1]}" if default else name


def _label(bound: tuple[int, ...]) -> str:
    """The shortest way to say the set, as it is or as a family that lacks a few."""
    dtypes = {DATA_TYPES[number][1] for number in bound}
    labels = [_spell(dtypes)]
    for family in _FAMILIES.values():
        if dtypes & family and 0 < len(family - dtypes) <= 2:
            labels.append(f"{_spell(dtypes | family)}_but_{_spell(family - dtypes)}")
    return min(labels, key=len) or "Any"


def _spell(dtypes: set[str]) -> str:
    """The whole families first, and then the rest, as in `Float_Int32Or64`."""
    words = []
    for name, family in _FAMILIES.items():
        if family <= dtypes:
            words.append(name)
            dtypes = dtypes - family
    widths: dict[str, list[str]] = {}
    for dtype in sorted(dtypes, key=lambda dtype: (len(dtype), dtype)):
        stem = dtype.rstrip("0123456789")
        widths.setdefault(stem, []).append(dtype.removeprefix(stem))
    return "_".join(
        [*words, *(stem + "Or".join(widths[stem]) for stem in sorted(widths))]
    )
