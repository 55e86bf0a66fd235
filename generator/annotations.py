"""Spells an op's signature, base class and output types as Python source."""

from collections.abc import Mapping
from dataclasses import replace

from opsmith.generator.attr_values import spell_default, spell_dtype, spell_string
from opsmith.generator.imports import Imports
from opsmith.generator.model import Arg, Attr, OpModel
from opsmith.generator.type_vars import TypeVariable, linking_attrs, type_variable
from opsmith.protos.data_types import DATA_TYPES

TYPE_VARS_MODULE = "._type_vars"

_READ_AS = {"shape": "Shape", "tensor": "Array", "func": "FunctionRef"}
_HANDLES = {n for n, (name, _) in DATA_TYPES.items() if name in ("resource", "variant")}


def signature(op: OpModel) -> str:
    """`(scope: Scope, x: OperandLike[T], ...) -> Abs[T]`, for people to read."""
    names = {type_variable(attr): name for name, attr in linking_attrs(op).items()}
    annotations = Annotations(op, names, Imports())
    parameters = ", ".join(["scope: Scope", *annotations.parameters()])
    return f"({parameters}) -> {annotations.result()}"


def class_variables(op: OpModel) -> dict[str, str]:
    """The class's own type parameters, by the attr that each stands for.

    `create` cannot share them: a checker would fill in their defaults as soon as it
    saw the bare class in `Abs.create`.
    """
    of_outputs = {arg.type_attr.name for arg in op.outputs if arg.type_attr}
    names = [name for name in linking_attrs(op) if name in of_outputs]
    return {name: f"D{i + 1}" if i else "D" for i, name in enumerate(names)}


class Annotations:
    """The annotations of one op, in the spelling of one module."""

    def __init__(
        self, op: OpModel, type_vars: Mapping[TypeVariable, str], imports: Imports
    ) -> None:
        self._op = op
        self._imports = imports
        self._class_vars = class_variables(op)
        self._create_vars = {
            name: type_vars[type_variable(attr)]
            for name, attr in linking_attrs(op).items()
        }

    def parameters(self) -> list[str]:
        """Those of `create`, after the scope."""
        return [
            *map(self._parameter, self._op.positional),
            "*",
            *map(self._parameter, self._op.keyword),
            f"name: {self._imports['str']} | None = None",
        ]

    def result(self) -> str:
        variables = [self._variable(self._create_vars[n]) for n in self._class_vars]
        return self._op.class_name + (f"[{', '.join(variables)}]" if variables else "")

    def base(self) -> str:
        outputs, imports = self._op.outputs, self._imports
        if not outputs:
            return imports["NoOutputOp"]
        if len(outputs) == 1:
            base = imports["ListOp" if outputs[0].is_list else "OperandOp"]
            return f"{base}[{self._dtype(outputs[0], self._class_vars)}]"
        has_list = any(output.is_list for output in outputs)
        base = imports["NestedTupleOp" if has_list else "TupleOp"]
        return f"{base}[{', '.join(map(self.output, outputs))}]"

    def output(self, arg: Arg) -> str:
        single = f"{self._imports['Output']}[{self._dtype(arg, self._class_vars)}]"
        return f"{self._imports['tuple']}[{single}, ...]" if arg.is_list else single

    def member(self, parameter: Arg | Attr) -> str:
        """What follows the name of the member that reads an input or an attr."""
        if isinstance(parameter, Arg):
            reader = self._imports["Inputs" if parameter.is_list else "Input"]
            value = self._dtype(parameter, self._class_vars)
        else:
            reader, value = self._imports["Attr"], self._attr_value(parameter)
        return f": {reader}[{value}] = {reader}({spell_string(parameter.name)})"

    def _attr_value(self, attr: Attr) -> str:
        imports = self._imports
        match attr.kind:
            case "type" if attr.name in self._class_vars:
                single = (
                    f"{imports['type']}[{self._variable(self._class_vars[attr.name])}]"
                )
            case "type":
                single = f"{imports['type']}[{imports['Any']}]"
            case "shape" | "tensor" | "func":
                single = imports[_READ_AS[attr.kind]]
            case _:
                single = self._attr(replace(attr, is_list=False))
        return f"{imports['tuple']}[{single}, ...]" if attr.is_list else single

    def _parameter(self, parameter: Arg | Attr) -> str:
        if isinstance(parameter, Arg):
            return f"{parameter.python_name}: {self._input(parameter)}"
        annotation = self._attr(parameter)
        if parameter.default is None and not parameter.is_derivable:
            return f"{parameter.python_name}: {annotation}"
        default = spell_default(parameter, self._imports)
        if default is None and not annotation.endswith(" | None"):
            annotation += " | None"
        return f"{parameter.python_name}: {annotation} = {default}"

    def _input(self, arg: Arg) -> str:
        imports = self._imports
        if arg.type_attr and arg.type_attr.is_list and arg.type_attr.allowed_dtypes:
            dtypes = self._allowed(arg.type_attr)
        else:
            dtypes = [self._dtype(arg, self._create_vars)]
        is_handle = arg.dtype in _HANDLES
        if not arg.is_list:
            operand = imports["Operand" if is_handle or arg.is_ref else "OperandLike"]
            return f"{operand}[{dtypes[0]}]"
        # mypy sees mixed dtypes in `[x, y]` only beside a recursive alias. So even a
        # list of references names OperandLike.
        item = imports["Operand" if is_handle else "OperandLike"]
        choices = [f"{item}[{dtype}]" for dtype in dtypes]
        return f"{imports['Sequence']}[{' | '.join(choices)}]"

    def _dtype(self, arg: Arg, variables: Mapping[str, str]) -> str:
        if arg.type_attr is None:
            return spell_dtype(arg.dtype or 0, self._imports)
        if arg.type_attr.name in variables:
            return self._variable(variables[arg.type_attr.name])
        if len(arg.type_attr.allowed_dtypes) == 1:
            return self._allowed(arg.type_attr)[0]
        return self._imports["Any"]  # A list in which each has a dtype of its own.

    def _attr(self, attr: Attr) -> str:
        imports = self._imports
        match attr.kind:
            case "string" if attr.allowed_strings:
                choices = ", ".join(map(spell_string, attr.allowed_strings))
                single = f"{imports['Literal']}[{choices}]"
            case "string":
                single = f"{imports['str']} | {imports['bytes']}"
            case "type":
                single = f"{imports['type']}[{' | '.join(self._dtype_choices(attr))}]"
            case "shape":
                single = f"{imports['ShapeLike']} | None"
            case "tensor":
                single = imports["TensorLike"]
            case "func":
                function = f"{imports['Callable']}[..., {imports['object']}]"
                single = f"{imports['FunctionRef']} | {function}"
            case _:
                single = imports[attr.kind]
        return f"{imports['Sequence']}[{single}]" if attr.is_list else single

    def _dtype_choices(self, attr: Attr) -> list[str]:
        if attr.name not in self._create_vars:
            return self._allowed(attr) or [self._imports["DType"]]
        choices = [self._variable(self._create_vars[attr.name])]
        # mypy refuses `type[T] = Int32`. Given `type[T | Int32]`, both checkers
        # leave T unsolved for Int32, and so take the TypeVar's own default.
        if default := type_variable(attr).default:
            choices.append(spell_dtype(default, self._imports))
        return choices

    def _allowed(self, attr: Attr) -> list[str]:
        return [spell_dtype(number, self._imports) for number in attr.allowed_dtypes]

    def _variable(self, name: str) -> str:
        return self._imports.take(TYPE_VARS_MODULE, name)
