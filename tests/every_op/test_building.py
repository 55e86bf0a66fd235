"""Every generated class builds the node that TensorFlow builds."""

import re

import pytest

import opsmith.ops
from opsmith import Graph, Operand, OpsmithError
from opsmith.core.registry import Registry
from tests.every_op.arguments import derive, variants
from tests.every_op.building import OP_DEFS, PUBLIC, REMOVED, WAYS
from tests.every_op.naming import tensorflow_op_def

# tf.raw_ops overrides these defaults of the OpDef's. The classes keep the OpDef's.
RAW_OPS_OVERRIDES = {
    "SdcaOptimizer": {"adaptative": False},
    "SdcaOptimizerV2": {"adaptive": False},
}


def test_no_op_is_left_out():
    import tensorflow as tf

    classes = {getattr(opsmith.ops, name) for name in opsmith.ops.__all__}
    assert sorted(each.OP_NAME for each in classes - {opsmith.ops.Ops}) == PUBLIC
    assert {name for name in dir(tf.raw_ops) if name[0].isupper()} <= set(PUBLIC)


@pytest.mark.parametrize("op_name", PUBLIC)
def test_builds_what_tensorflow_builds(op_name):
    from tests.every_op import reference

    op_def = tensorflow_op_def(op_name)
    # A removed op is built in a graph of the last version that had it.
    producer = op_def.deprecation.version - 1 if op_name in REMOVED else None
    registry = Registry(OP_DEFS, producer) if producer else None
    for label, arguments in variants(op_def).items():
        name = None if label == "defaults" else "chosen"
        optional = RAW_OPS_OVERRIDES.get(op_name, {}) | arguments.optional
        theirs = arguments._replace(optional=optional)
        expected = reference.build(op_def, theirs, name, producer)
        for way in WAYS:
            graph = Graph(registry=registry)
            built = way(graph, op_name, arguments)(name=name)
            place = f"{label}, {way.__name__}"
            assert type(built) is getattr(opsmith.ops, op_name), place
            assert_same_node(built.op.node_def, expected.node, place)
            assert [x.dtype.name for x in built.op.outputs] == expected.dtypes, place
            assert_same_outputs(built, op_def, expected.outputs, place)
        imported = reference.imported_dtypes(
            op_def, graph.to_graph_def(), built.op.name, as_twin=expected.shapes_refused
        )
        assert imported == expected.dtypes, label


@pytest.mark.parametrize("op_name", RAW_OPS_OVERRIDES)
def test_raw_ops_departs_from_the_op_def(op_name):
    from tests.every_op import reference

    op_def = tensorflow_op_def(op_name)
    node = reference.build(op_def, derive(op_def, every_attr=False)).node
    defaults = {attr.name: attr.default_value.b for attr in op_def.attr}
    for attr, value in RAW_OPS_OVERRIDES[op_name].items():
        assert defaults[attr] == value != node.attr[attr].b


def assert_same_node(node, expected, place):
    assert type(expected).FromString(node.SerializeToString()) == expected, place


def assert_same_outputs(built, op_def, expected, place):
    def names(value):
        return value.name if isinstance(value, Operand) else tuple(map(names, value))

    is_operand = len(expected) == 1 and isinstance(expected[0], str)
    assert isinstance(built, Operand) == is_operand, place
    for arg, tensors in zip(op_def.output_arg, expected, strict=True):
        is_reserved = is_operand and arg.name in ("dtype", "shape", "name", "numpy")
        value = getattr(built, arg.name + "_" * is_reserved)
        assert isinstance(value, Operand | tuple), place
        assert names(value) == tensors, f"{place}: {arg.name}"
    if is_operand:
        assert built.dtype is built.op.outputs[0].dtype, place
    if expected:
        whole = expected[0] if len(expected) == 1 else tuple(expected)
        assert names(built) == whole, place


@pytest.mark.parametrize("op_name", REMOVED)
def test_a_removed_op_is_refused(op_name):
    from tests.every_op import reference

    op_def = tensorflow_op_def(op_name)
    arguments = derive(op_def, every_attr=False)
    with pytest.raises(NotImplementedError, match="has been removed"):
        reference.build(op_def, arguments)
    named = set(re.findall(r"\w+", op_def.deprecation.explanation))
    successors = named.intersection(PUBLIC) - {op_name}
    for way in WAYS:
        graph = Graph()
        call = way(graph, op_name, arguments)
        before = graph.operations
        with pytest.raises(OpsmithError) as caught:
            call()
        assert graph.operations == before
        found = re.fullmatch(
            rf"test_building.py:\d+: {op_name} '{op_name}': the op was removed in "
            rf"GraphDef version {op_def.deprecation.version}(?:; use (\w+))?",
            str(caught.value),
        )
        assert found, caught.value
        assert found[1] in (successors or {None})
