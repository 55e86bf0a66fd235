"""Literals beside a handle take the dtype that its variable, table or queue holds."""

import json
import re
from pathlib import Path

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Float64,
    Function,
    Graph,
    Int64,
    Resource,
    ResourceVariable,
    Session,
    String,
)
from opsmith.core.registry import bundled_registry
from opsmith.ops import Ops

UPDATES = {
    "apply": lambda ops, h, c: ops.resource_apply_gradient_descent(
        h, c(0.1), c([1.0, 0.0])
    ),
    "scatter_nd": lambda ops, h, c: ops.resource_scatter_nd_sub(h, [[0]], c([0.1])),
    "slice": lambda ops, h, c: ops.resource_strided_slice_assign(
        h, [0], [1], [1], c([0.9])
    ),
    "scatter": lambda ops, h, c: ops.resource_scatter_sub(h, [0], c([0.1])),
    "assign": lambda ops, h, c: ops.assign_sub_variable_op(h, c([0.1, 0])),
}


def value_after(mode, update):
    ops = Ops(Eager() if mode == "eager" else Graph())
    v = ResourceVariable.create(ops, np.ones(2))
    if mode == "function":
        step = Function.trace(lambda ops: update(ops, v.handle), scope=ops)(ops)
    else:
        step = update(ops, ops.identity(v.handle) if mode == "identity" else v.handle)
    if mode == "eager":
        return v.numpy().tolist()
    with Session(ops.env) as session:
        session.run(step)
        return session.run(v).tolist()


@pytest.mark.parametrize("mode", ["graph", "identity", "function", "eager"])
@pytest.mark.parametrize("name", UPDATES)
def test_literals_take_the_variables_dtype(mode, name):
    def update(ops, handle):
        return UPDATES[name](ops, handle, lambda literal: literal)

    assert value_after(mode, update) == [0.9, 1]


@pytest.mark.parametrize("mode", ["graph", "identity", "function", "eager"])
@pytest.mark.parametrize("name", ["apply", "scatter_nd", "slice"])
def test_operands_that_would_abort_the_kernel_are_refused(mode, name):
    with pytest.raises(TypeError, match="float64 variable.*float32; cast the values"):
        value_after(mode, lambda ops, h: UPDATES[name](ops, h, ops.constant))

    def cast(ops, handle):
        return UPDATES[name](ops, handle, lambda x: ops.cast(ops.constant(x), Float64))

    assert value_after(mode, cast) == pytest.approx([0.9, 1])


def test_every_variable_of_an_update_is_checked(ops):
    v, slot = (ResourceVariable.create(ops, 1.0, d) for d in (Float32, Float64))
    with pytest.raises(TypeError, match="input 'accum' is a float64 variable"):
        ops.resource_apply_adagrad(v.handle, slot.handle, 0.1, 1.0)


def test_a_handle_of_unknown_origin_leaves_literals_alone(ops):
    op = ops.assign_variable_op(ops.placeholder(Resource), 1.0).op
    assert op.get_attr("dtype") is Float32


def test_tables_queues_and_arrays():
    ops = Ops(Eager())
    table = ops.mutable_hash_table_v2(Int64, Float64)
    ops.lookup_table_insert_v2(table, [1], [0.1])
    assert ops.lookup_table_find_v2(table, [1, 2], 0).numpy().tolist() == [0.1, 0]

    queue = ops.fifo_queue_v2([Int64, String, Float64])
    ops.queue_enqueue_v2(queue, [1, "a", 0.1])
    items = ops.queue_dequeue_v2(queue, [Int64, String, Float64])
    assert [x.numpy().item() for x in items] == [1, b"a", 0.1]

    ops = Ops(Graph())
    handle, flow = ops.tensor_array_v3(1, Float64)
    flow = ops.tensor_array_write_v3(handle, 0, 0.1, flow)
    with Session(ops.env) as session:
        assert session.run(ops.tensor_array_read_v3(handle, 0, flow, Float64)) == 0.1


def test_each_rule_fits_the_ops_that_it_names():
    file = Path(__file__).parents[2] / "ops_registry" / "resource_dtypes.json"
    registry = bundled_registry()
    for rule in json.loads(file.read_text()):
        for pattern in re.split(r"\|(?![^(]*\))", rule["ops"]):
            names = [name for name in registry.op_defs if re.fullmatch(pattern, name)]
            assert names, pattern
            for schema in map(registry.__getitem__, names):
                assert schema.resource_rule.attrs.keys() & schema.attrs.keys()
                assert not any(x.is_list for x in schema.inputs if rule.get("aborts"))
