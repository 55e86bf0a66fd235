"""Spells an op's signature in TensorFlow's types, as Python source."""

from opsmith.generator.attr_values import spell_default, spell_string
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel
from opsmith.protos.data_types import DATA_TYPES

SUPPORT_MODULE = "._support"

_DTYPE_NAMES = {class_name: name for name, class_name in DATA_TYPES.values()}
_EXPERIMENTAL_DTYPES = ("float8", "float4", "int4", "uint4", "int2", "uint2")
_ATTR_TYPES = {"tensor": "TensorValue", "func": "FunctionLike"}


class TensorFlowImports(Imports):
    """Takes dtypes from TensorFlow, and helpers from the package's own module."""

    home = SUPPORT_MODULE

    def __getitem__(self, name: str) -> str:
        if name not in _DTYPE_NAMES:
            return super().__getitem__(name)
        dtype = _DTYPE_NAMES[name]
        is_experimental = dtype.startswith(_EXPERIMENTAL_DTYPES)
        return self.tf("dtypes.experimental." * is_experimental + dtype)

    def tf(self, name: str) -> str:
        return f"{self.module('tensorflow', 'tf')}.{name}"


def parameters(op: OpModel, imports: TensorFlowImports) -> list[str]:
    return [
        *(_parameter(each, imports) for each in op.positional),
        "*",
        *(_parameter(each, imports) for each in op.keyword),
        f"name: {imports['str']} | None = None",
    ]


def result(op: OpModel, imports: TensorFlowImports) -> str:
    if not op.outputs:
        return f"{imports.tf('Operation')} | None"
    return output(op.outputs[0], imports) if len(op.outputs) == 1 else op.class_name


def output(arg: Arg, imports: TensorFlowImports) -> str:
    tensor = imports.tf("Tensor")
    return f"{imports['list']}[{tensor}]" if arg.is_list else tensor


def _parameter(parameter: Arg | Attr, imports: TensorFlowImports) -> str:
    if isinstance(parameter, Arg):
        return f"{parameter.python_name}: {_input(parameter, imports)}"
    annotation = _attr(parameter, imports)
    if parameter.default is None:
        return f"{parameter.python_name}: {annotation}"
    value = spell_default(parameter, imports)
    if value is None and not annotation.endswith(" | None"):
        annotation += " | None"
    return f"{parameter.python_name}: {annotation} = {value}"


def _input(arg: Arg, imports: TensorFlowImports) -> str:
    is_handle = arg.dtype and DATA_TYPES[arg.dtype][0] in ("resource", "variant")
    single = imports.tf("Tensor") if is_handle or arg.is_ref else imports["TensorLike"]
    return f"{imports['Sequence']}[{single}]" if arg.is_list else single


def _attr(attr: Attr, imports: TensorFlowImports) -> str:
    match attr.kind:
        case "string" if attr.allowed_strings:
            choices = ", ".join(map(spell_string, attr.allowed_strings))
            single = f"{imports['Literal']}[{choices}]"
        case "string":
            single = f"{imports['str']} | {imports['bytes']}"
        case "type":
            single = imports.tf("DType")
        case "shape":
            single = f"{imports['ShapeLike']} | None"
        case kind:
            single = imports[_ATTR_TYPES.get(kind, kind)]
    if not attr.is_list:
        return single
    if attr.kind == "string" and not attr.allowed_strings:
        # A `str` would pass for a sequence of them.
        return imports["Strings"]
    return f"{imports['Sequence']}[{single}]"
