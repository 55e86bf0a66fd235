"""Faults that have been reported against other bindings of TensorFlow."""

import numpy as np
import pytest

from opsmith import Float32, Graph, Int32, Session, String, UInt8, UInt64
from opsmith.ops import Ops
from tests.support.running import run


def test_default_names(graph, ops):
    a, b = ops.placeholder(Int32), ops.placeholder(Int32)
    assert (a.op.name, b.op.name) == ("Placeholder", "Placeholder_1")
    assert run(graph, a + b, {a: 1, b: 2}) == 3


def test_names_after_import(graph, ops):
    source = Ops(Graph())
    source.constant(1), source.constant(2)
    graph.import_graph_def(source.env.to_graph_def())
    four = ops.constant(4)
    assert four.op.name == "Const_2"
    total = ops.add_n([graph.output("Const:0"), graph.output("Const_1:0"), four])
    assert run(graph, total) == 7


def test_a_required_attr(graph, ops):
    values = [1, 2, 3, 4, 5, 6]
    pairs, whole = run(graph, [ops.split(0, values, 3), ops.split(0, values, 1)])
    assert [pair.tolist() for pair in pairs] == [[1, 2], [3, 4], [5, 6]]
    assert [part.tolist() for part in whole] == [values]
    with pytest.raises(TypeError, match="num_split"):
        ops.split(0, values)


def test_a_list_input(graph, ops):
    switch = ops.switch(7, True)
    merge = ops.merge([-switch.output_false, switch.output_true])
    assert run(graph, [merge.output, merge.value_index]) == [7, 1]


def test_a_scalar_is_not_a_vector_of_one(graph, ops):
    handle = ops.var_handle_op(Float32, (2,), shared_name="v")
    ops.with_init_scope().assign_variable_op(handle, [1.0, 2.0])
    with Session(graph) as session:
        session.run(ops.resource_apply_gradient_descent(handle, 0.5, [2, 2]))
        assert session.run(ops.read_variable_op(handle, Float32)).tolist() == [0, 1]
        with pytest.raises(ValueError, match="rank 0"):
            session.run(ops.resource_apply_gradient_descent(handle, [0.5], [2, 2]))


def test_unknown_rank(graph, ops):
    x = ops.placeholder(Int32)
    total = ops.sum(x, ops.range(0, ops.rank(x), 1))
    assert run(graph, total, {x: [[1, 2], [3, 4]]}) == 10


def test_bytes_are_not_text(graph, ops):
    values = [bytes.fromhex(text) for text in ("fffe", "610062", "6100", "")]
    fed = ops.placeholder(String)
    for x in (ops.constant(values), fed):
        lengths, same = run(
            graph, [ops.string_length(x), ops.identity(x)], {fed: values}
        )
        assert (lengths.tolist(), same.tolist()) == ([2, 3, 2, 0], values)


def test_exact_literals(graph, ops):
    big = [2**64 - 1, 2**53 + 1]
    assert run(graph, ops.constant(big, UInt64)).tolist() == big
    with pytest.raises(ValueError, match="300 does not fit uint8"):
        ops.constant(1, UInt8) + 300
    product = run(graph, ops.mul(2, 1.5))
    assert (product, product.dtype) == (3.0, np.float32)


def test_a_foreign_operand(ops):
    with pytest.raises(ValueError, match="belongs to"):
        ops.add_v2(ops.constant(1), Ops(Graph()).constant(2))


def test_devices(ops):
    scope = ops.with_device("/job:localhost/gpu:1").with_device("/cpu:0")
    x = scope.constant(1)
    assert (x.op.device, run(ops.env, x)) == ("/job:localhost/device:CPU:0", 1)
    with pytest.raises(ValueError, match="task:x"):
        ops.with_device("/task:x")
