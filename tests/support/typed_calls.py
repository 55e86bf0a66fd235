"""Derives, from each OpDef alone, calls that a type checker must accept or reject."""

import keyword
from typing import NamedTuple

from opsmith.generator.naming import RESERVED_METHODS, snake_case
from opsmith.protos.data_types import DATA_TYPES

CLASSES = {number: class_name for number, (_, class_name) in DATA_TYPES.items()}
HEADER = [
    "from typing import assert_type",
    "import opsmith.ops as o",
    f"from opsmith import FunctionRef, Operand, Output, {', '.join(CLASSES.values())}",
    "class X:",
    *(f"    {name.lower()}: Operand[{name}]" for name in CLASSES.values()),
]
CONSTRAINTS = "outside the set", "type attr"
PLAIN_VALUES = {
    "int": "1",
    "float": "0.5",
    "bool": "True",
    "string": "'text'",
    "shape": "(None, 2)",
    "tensor": "[1, 2]",
    "func": "FunctionRef('f')",
}


class Line(NamedTuple):
    text: str
    op: str = ""
    mistake: str = ""
    is_deprecated: bool = False


def program(op_defs):
    lines = [Line(text) for text in HEADER]
    for position, op in enumerate(op_defs):
        lines.append(Line(f"def use_{op.name}(ops: o.Ops) -> None:"))
        method = snake_case(op.name)
        method += "_" * (keyword.iskeyword(method) or method in RESERVED_METHODS)
        removed = op.HasField("deprecation")
        for way, opening in enumerate([f"o.{op.name}.create(ops, ", f"ops.{method}("]):
            # One way names every attr, and the other leaves the defaults.
            arguments, dtypes = good_arguments(op, with_defaults=bool(way))
            result = f"r{way}"
            call = f"    {result} = {opening}{spell(arguments)})"
            lines.append(Line(call, op.name, "", removed))
            lines += [Line(each, op.name) for each in assertions(op, result, dtypes)]
            for mistake, changes in mistakes(op, arguments, dtypes).items():
                # Each error is slow to report, so the lesser kinds take turns.
                if mistake not in CONSTRAINTS and position % 2 == way:
                    continue
                call = f"    {opening}{spell(arguments | changes)})"
                lines.append(Line(call, op.name, mistake, removed))
    return lines


def spell(arguments):
    return ", ".join(
        f"{name}{'_' * keyword.iskeyword(name)}={value}"
        for name, value in arguments.items()
    )


def is_list(arg):
    return bool(arg.number_attr or arg.type_list_attr)


def attr_of(arg):
    return arg.type_attr or arg.type_list_attr


def operands(arg, *numbers):
    names = [f"X.{CLASSES[number].lower()}" for number in numbers]
    return f"[{', '.join(names)}]" if is_list(arg) else names[0]


def attr_value(attr, value):
    return f"[{value}]" if attr.type.startswith("list") else value


def allowed(attr):
    return list(attr.allowed_values.list.type) or list(CLASSES)[:3]


def good_arguments(op, with_defaults):
    """The arguments, and the dtype that they give each type attr."""
    inferred = {name for a in op.input_arg for name in (attr_of(a), a.number_attr)}
    arguments, dtypes = {}, {}
    for position, attr in enumerate(op.attr):
        kind = attr.type.removeprefix("list(").removesuffix(")")
        is_given = attr.name not in inferred
        if is_given and with_defaults and attr.HasField("default_value"):
            dtypes[attr.name] = attr.default_value.type
            continue
        if kind == "type":
            choices = allowed(attr)
            dtypes[attr.name] = choices[(position + with_defaults - 1) % len(choices)]
            value = CLASSES[dtypes[attr.name]]
        elif attr.allowed_values.list.s:
            value = repr(attr.allowed_values.list.s[-1].decode())
        else:
            value = PLAIN_VALUES[kind]
        if is_given:
            arguments[attr.name] = attr_value(attr, value)
    for arg in op.input_arg:
        dtype = arg.type or dtypes[attr_of(arg)]
        arguments[arg.name] = operands(arg, dtype, dtype)
    return arguments, dtypes


def assertions(op, result, dtypes):
    is_operand = len(op.output_arg) == 1 and not is_list(op.output_arg[0])
    for arg in op.output_arg:
        if arg.type_list_attr:
            continue
        expected = f"Output[{CLASSES[arg.type or dtypes[arg.type_attr]]}]"
        if is_list(arg):
            expected = f"tuple[{expected}, ...]"
        name = arg.name + "_" * (is_operand and arg.name == "shape")
        yield f"    assert_type({result}.{name}, {expected})"


def mistakes(op, arguments, dtypes):
    """At most one change to the good arguments for each kind of mistake."""
    found = {}
    for attr in op.attr:
        users = [arg for arg in op.input_arg if attr_of(arg) == attr.name]
        if attr.allowed_values.list.s:
            found["string enum"] = {attr.name: attr_value(attr, "'no such'")}
        if attr.allowed_values.list.type:
            wrong = next(number for number in CLASSES if number not in allowed(attr))
            if users:
                found["outside the set"] = {a.name: operands(a, wrong) for a in users}
            else:
                found["type attr"] = {attr.name: attr_value(attr, CLASSES[wrong])}
        if attr.type == "type" and users and len(allowed(attr)) > 1:
            good, last = dtypes[attr.name], users[-1]
            other = next(number for number in allowed(attr) if number != good)
            if is_list(last):
                found["mixed list"] = {last.name: operands(last, good, other)}
            elif len(users) > 1:
                found["mixed"] = {last.name: operands(last, other)}
    fixed = [arg for arg in op.input_arg if arg.type]
    if fixed and not found:
        found["fixed dtype"] = {
            fixed[0].name: operands(fixed[0], fixed[0].type % 9 + 1)
        }
    return found
