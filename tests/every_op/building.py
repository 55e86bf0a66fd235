"""Calls a generated class with derived arguments, in each of the two public ways."""

import functools
import inspect

import opsmith.ops
from opsmith import UNKNOWN_RANK, FunctionRef, Scope
from opsmith.core.registry import bundled_registry
from opsmith.ops import Ops
from tests.every_op.arguments import FunctionName
from tests.every_op.naming import method_name

OP_DEFS = bundled_registry().op_defs
PUBLIC = sorted(name for name in OP_DEFS if not name.startswith("_"))
REMOVED = [name for name in PUBLIC if OP_DEFS[name].HasField("deprecation")]


def graph_input(ops, given):
    if given.is_ref:
        return ops.variable_v2(UNKNOWN_RANK, given.dtype, name=given.name)
    return ops.placeholder(given.dtype, name=given.name)


def through_class(env, op_name, arguments, make_input=graph_input):
    """`Cls.create`, with inputs and required attrs by position."""
    inputs, required, optional = _convert(Ops(env), arguments, make_input)
    create = getattr(opsmith.ops, op_name).create
    # Attrs that can follow from the inputs have a default, and so come last.
    parameters = inspect.signature(create).parameters
    order = sorted(required, key=lambda name: parameters[name].default is None)
    positional = *inputs.values(), *map(required.get, order)
    return functools.partial(create, Scope(env), *positional, **optional)


def through_ops(env, op_name, arguments, make_input=graph_input):
    """The method of `Ops`, with every argument by name."""
    ops = Ops(env)
    inputs, required, optional = _convert(ops, arguments, make_input)
    method = getattr(ops, method_name(op_name))
    return functools.partial(method, **inputs, **required, **optional)


WAYS = through_class, through_ops


def _convert(ops, arguments, make_input):
    def attr(value):
        return FunctionRef(value.name) if isinstance(value, FunctionName) else value

    def each(convert, values):
        return {
            name: list(map(convert, v)) if isinstance(v, list) else convert(v)
            for name, v in values.items()
        }

    return (
        each(functools.partial(make_input, ops), arguments.inputs),
        each(attr, arguments.required),
        each(attr, arguments.optional),
    )
