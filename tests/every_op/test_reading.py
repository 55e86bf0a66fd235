"""What `create` was given, each class reads back, also after a save and a load."""

import numpy as np
import pytest

import opsmith.ops
from opsmith import Graph, Operand, typed
from opsmith.core.registry import Registry
from tests.every_op.arguments import variants
from tests.every_op.building import OP_DEFS, PUBLIC, REMOVED, through_ops
from tests.every_op.naming import tensorflow_op_def


def member(op, parameter):
    """The docs' rule: the parameter's name, with `_` where the class uses that."""
    names = parameter, f"{parameter}_", f"{parameter}_2"
    kinds = (type(vars(type(op)).get(name)).__name__ for name in names)
    found = zip(names, kinds, strict=True)
    return next(name for name, kind in found if kind in ("Input", "Inputs", "Attr"))


def plain(value):
    """An argument or a member, without the conversions that the docs list."""
    match value:
        case Operand():
            return value.name
        case list() | tuple() if value is not opsmith.UNKNOWN_RANK:
            return tuple(map(plain, value))
        case np.ndarray():
            return value.dtype, plain(value.tolist())
        case float():
            return np.float32(value)
        case bytes():
            return value.decode()
        case None:
            return opsmith.UNKNOWN_RANK
    return value


@pytest.mark.parametrize("op_name", PUBLIC)
def test_reads_what_it_was_given(op_name):
    op_def = tensorflow_op_def(op_name)
    producer = op_def.deprecation.version - 1 if op_name in REMOVED else None
    registry = Registry(OP_DEFS, producer) if producer else None
    for label, arguments in variants(op_def).items():
        graph = Graph(registry=registry)
        call = through_ops(graph, op_name, arguments)
        built = call(name="op")
        stored = graph.to_graph_def(strip_default_attrs=True).SerializeToString()
        loaded = typed(Graph.load(stored).operation("op"))
        assert type(loaded) is type(built) is getattr(opsmith.ops, op_name)
        for op in built, loaded:
            inputs = tuple(member(op, name) for name in arguments.inputs)
            assert op.__match_args__ == inputs
            for name, given in call.keywords.items():
                found = getattr(op, member(op, name))
                assert plain(found) == plain(given), f"{label}: {name}"
                assert not isinstance(found, list | bytes), f"{label}: {name}"
