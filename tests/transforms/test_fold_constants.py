"""`fold_constants` computes what is known, and nothing that only looks so."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Float32,
    Graph,
    Int32,
    OpsmithError,
    ResourceVariable,
    Session,
    cond,
    while_loop,
)
from opsmith.ops import Ops
from opsmith.transforms import fold_constants
from tests.support.transforming import op_types

v1 = tf.compat.v1


@pytest.fixture
def ops():
    return Ops(Graph())


def folded(y, feeds=None):
    """The folded graph, in which `y` must be what it was."""
    new = fold_constants(y.op.env)
    with Session(y.op.env) as before, Session(Graph.load(new.to_graph_def())) as after:
        np.testing.assert_equal(after.run(y.name, feeds), before.run(y.name, feeds))
    return new


def test_a_whole_computation_becomes_one_constant(ops):
    halves = ops.with_device("/cpu:0").split(0, ops.range(0, 6, 1), 2)
    y = ops.reduce_join(ops.as_string(halves[0] * halves[1]), 0, name="y")
    assert [(op.name, op.type) for op in folded(y).operations] == [("y", "Const")]


def test_in_function_bodies(ops):
    x = ops.placeholder(Float32, name="x")
    y = cond(ops, x > 0, lambda o: x * o.exp(o.constant(2.0)), lambda o: -x)
    assert "Exp" not in op_types(folded(y, {"x": 3}))


def test_what_may_differ_between_runs_stays(ops, tmp_path):
    (path := tmp_path / "text").write_text("before")
    default = ops.placeholder_with_default(2.0, (), name="default")
    ops.neg(default, name="negated")
    ops.read_file(str(path), name="text")
    ops.random_uniform([2], Float32)
    ops.tensor_list_length(ops.tensor_list_reserve([2], 3, Float32))
    ops.fake_quant_with_min_max_args([0.3])
    new = fold_constants(ops.env)
    assert op_types(new) == op_types(ops.env)
    path.write_text("after")
    with Session(new) as session:
        assert session.run(["negated", "text"], {"default": 5}) == [-5, b"after"]


def test_a_savers_file_name_is_no_constant(tmp_path):
    with tf.Graph().as_default():
        name = tf.constant("model", name="file")
        tf.strings.join([name, ".index"], name="joined")
        meta_graph = v1.train.export_meta_graph()
    meta_graph.saver_def.filename_tensor_name = "file:0"
    with Session(fold_constants(Graph.load(meta_graph.SerializeToString()))) as session:
        assert session.run("joined", {"file": "other"}) == b"other.index"


def test_the_file_does_not_grow(ops):
    weights = ops.constant(np.ones((100, 100), np.float32))
    x = ops.placeholder(Float32)
    ops.mat_mul(ops.mat_mul(x, weights), ops.transpose(weights, [1, 0]))
    ops.fill([10**6, 10**6], 1.0)
    ops.broadcast_to([1.0, 2.0], [500, 2])
    ops.range(0, 10**9, 1)
    ops.where(ops.constant(np.ones((40, 40), bool)))
    ops.tile(ops.constant(["a" * 100]), [50])
    new = fold_constants(ops.env)
    assert op_types(new) == op_types(ops.env)


def test_the_slices_of_a_weight_take_its_place(ops):
    weights = ops.constant(np.arange(20_000, dtype=np.float32))
    x = ops.placeholder(Float32, name="x")
    y = x * weights[:10_000] + weights[10_000:]
    assert "StridedSlice" not in op_types(folded(y, {"x": 2}))


def test_an_op_that_fails_stays(ops):
    ops.floor_div(ops.constant(1) + 1, 0, name="y")
    ops.reshape(ops.constant([1, 2, 3]), ops.neg(ops.constant([-2])))
    new = fold_constants(ops.env)
    assert op_types(new) == {"Const", "FloorDiv", "Reshape"}
    with Session(new) as session, pytest.raises(OpsmithError, match="by zero"):
        session.run("y")


def test_a_folded_op_still_waits_for_its_effects(ops):
    count = ResourceVariable.create(ops, np.int32(0))
    one = ops.with_control_dependencies([count.assign_add(ops, 1)]).constant(1)
    y, read = ops.neg(one + 1), count.read(ops)
    new = fold_constants(ops.env)
    assert "Neg" not in op_types(new)
    with Session(new) as session:
        assert [session.run(x.name) for x in (y, y, read)] == [-2, -2, 2]


def test_sizes_that_placeholders_fix(ops):
    x = ops.placeholder(Float32, shape=(None, 3, 4), name="x")
    whole = ops.placeholder(Float32, shape=(2, 5), name="whole")
    shape = ops.shape(ops.tanh(x))
    y = ops.pack([shape[0], shape[1] * shape[-1], ops.rank(x), ops.size(whole)])
    new = folded(y, {"x": np.ones((7, 3, 4)), "whole": np.ones((2, 5))})
    assert not {"Mul", "Rank", "Size"} & op_types(new)


def test_sizes_that_a_loop_or_an_assignment_changes(ops):
    x = ops.placeholder(Int32, shape=(1,), name="x")
    w = ResourceVariable.create(ops, np.int32([1, 2]))
    write = ops.assign_variable_op(w.op.outputs[0], ops.unique(x).y)
    after = ops.with_control_dependencies([write])

    def turn(o, a):
        return [o.concat_v2([a, o.shape(a)], 0)]

    (grown,) = while_loop(ops, lambda o, a: o.size(a) < 4, turn, [x])
    folded(
        ops.concat_v2([grown, ops.shape(grown), ops.shape(w.read(after))], 0),
        {"x": [0]},
    )


def test_old_loops_and_branches():
    def turn(a):
        size = tf.raw_ops.Shape(input=a)
        step = tf.cond(size[0] > 1, lambda: tf.abs(-2) * 3, lambda: tf.abs(-7))
        return [tf.concat([a, size + step], 0)]

    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as theirs:
            x = v1.placeholder(tf.int32, [1], name="x")
            shapes = [tf.TensorShape([None])]
            (y,) = tf.while_loop(
                lambda a: tf.raw_ops.Size(input=a) < 4, turn, [x], shapes
            )
            tf.concat([y, tf.raw_ops.Shape(input=y)], 0, name="y")
    finally:
        v1.enable_control_flow_v2()
    graph = Graph.load(theirs.as_graph_def().SerializeToString())
    assert not {"Abs", "Mul"} & op_types(folded(graph.output("y"), {"x": [0]}))
