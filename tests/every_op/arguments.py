"""Derives valid arguments for an op from its OpDef alone."""

from typing import NamedTuple

import numpy as np

from opsmith.values.dtypes import dtype_of_number

FLOAT32, FLOAT64, INT32, STRING, INT64 = 1, 2, 3, 7, 9
ANY_DTYPES = [FLOAT32, INT64, FLOAT64, STRING, INT32]


class Input(NamedTuple):
    name: str
    dtype: type
    is_ref: bool


class FunctionName(NamedTuple):
    name: str


class Arguments(NamedTuple):
    inputs: dict
    """An `Input`, or a list of them, for each of the OpDef's inputs."""
    required: dict
    optional: dict


def variants(op_def):
    """The sets of arguments that an op is built with, by a label for each."""
    defaults = derive(op_def, every_attr=False)
    everything = derive(op_def, every_attr=True)
    found = {"defaults": defaults, "every attr": everything}
    # Two flags that are both set would hide that a class had swapped them.
    flags = {n: v for n, v in everything.optional.items() if isinstance(v, bool)}
    if len(flags) > 1:
        for name, value in flags.items():
            found[f"only {name}"] = defaults._replace(optional={name: value})
    return found


def derive(op_def, *, every_attr):
    """With `every_attr`, each attr that can differ from its default does."""
    inferred = {
        name
        for arg in op_def.input_arg
        for name in (arg.type_attr, arg.number_attr, arg.type_list_attr)
    }
    values, required, optional = {}, {}, {}
    for position, attr in enumerate(op_def.attr):
        value = values[attr.name] = _value(attr, position, every_attr)
        if attr.name in inferred:
            continue
        if not attr.HasField("default_value"):
            required[attr.name] = value
        elif every_attr:
            optional[attr.name] = value
    _match_shapes_to_outputs(op_def, values, required, optional)
    if "dtype" in required and isinstance(required.get("value"), np.ndarray):
        required["dtype"] = dtype_of_number(INT64)
    inputs = {arg.name: _input(arg, values) for arg in op_def.input_arg}
    return Arguments(inputs, required, optional)


def _match_shapes_to_outputs(op_def, values, *given):
    """Some shape functions index the outputs by these lists, and check no bounds."""
    if len(op_def.output_arg) == 1 and op_def.output_arg[0].type_list_attr:
        count = len(values[op_def.output_arg[0].type_list_attr])
        for attrs in given:
            for name in attrs.keys() & {"shapes", "output_shapes", "Sout"}:
                attrs[name] = (attrs[name] * count)[:count]


def _input(arg, values):
    if arg.type_list_attr:
        dtypes = values[arg.type_list_attr]
    else:
        dtype = dtype_of_number(arg.type) if arg.type else values[arg.type_attr]
        if not arg.number_attr:
            return Input(f"in_{arg.name}", dtype, arg.is_ref)
        dtypes = [dtype] * values[arg.number_attr]
    return [
        Input(f"in_{arg.name}.{index}", dtype, arg.is_ref)
        for index, dtype in enumerate(dtypes)
    ]


def _value(attr, position, every_attr):
    """Values vary with the attr's position, so that no two can be confused."""
    kind = attr.type.removeprefix("list(").removesuffix(")")
    if kind == attr.type:
        return _item(attr, kind, position, every_attr)
    # Most lists of ints are the strides or windows of a batch of images.
    length = 4 if kind == "int" else 1 + position % 3 if every_attr else 2
    return [
        _item(attr, kind, position + index, every_attr)
        for index in range(max(length, attr.minimum))
    ]


def _item(attr, kind, position, every_attr):
    default, allowed = attr.default_value, attr.allowed_values.list

    def pick(choices, usual):
        if not every_attr:
            return usual if usual in choices else choices[0]
        others = [choice for choice in choices if choice != usual] or choices
        return others[-1 - position % len(others)]

    match kind:
        case "type":
            return dtype_of_number(pick(list(allowed.type) or ANY_DTYPES, default.type))
        case "string" if allowed.s:
            return pick(list(allowed.s), default.s).decode()
        case "string":
            return f"{attr.name} é{position}" if every_attr else attr.name.encode()
        case "int":
            number = max(attr.minimum, 2) + position * every_attr
            return number + (number == default.i)
        case "float":
            return 0.1 + position / 7
        case "bool":
            return not default.b if every_attr else position % 2 == 0
        case "shape":
            return (None, position + 1) if every_attr else (2, position + 1)
        case "tensor":
            return np.array([[1, 2, 3 + position]], np.int64)
        case "func":
            return FunctionName(f"{attr.name}_{position}")
    raise AssertionError(f"no value is known for an attr of kind {kind}")
