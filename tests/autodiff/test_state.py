"""Neither a tape nor `gradients` changes what a call does, or what it has stored."""

import numpy as np
import pytest

from opsmith import (
    Bool,
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    Int64,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    gradients,
    switch_case,
    while_loop,
)
from opsmith.errors import InvalidArgumentError, NoGradientError
from opsmith.ops import Ops

ANY = TensorSpec(Float32)


def grow_table(ops, table):
    size = ops.lookup_table_size_v2(table)
    later = ops.with_control_dependencies([size])
    done = later.lookup_table_insert_v2(table, size, size)
    return ops.with_control_dependencies([done]).identity(size)


def count_in_table(ops, **attrs):
    return grow_table(ops, ops.mutable_hash_table_v2(Int64, Int64, **attrs))


def count_by_node_name(ops):
    return count_in_table(ops, use_node_name_sharing=True)


def count_in_dense_table(ops):
    table = ops.mutable_dense_hash_table_v2(
        np.int64(-1), np.int64(-2), Int64, value_shape=(), initial_num_buckets=16
    )
    return grow_table(ops, table)


def count_in_queue(ops):
    queue = ops.fifo_queue_v2([Int32])
    size = ops.queue_size_v2(queue)
    done = ops.with_control_dependencies([size]).queue_enqueue_v2(queue, [size])
    return ops.with_control_dependencies([done]).identity(size)


each_counter = pytest.mark.parametrize(
    "count", [count_in_table, count_by_node_name, count_in_dense_table, count_in_queue]
)


def counting(count):
    """Its results, and its slopes, are 0, 1, 2 and so on at x = 1."""
    return lambda ops, x: ops.cast(count(ops), Float32) * ops.exp(x - 1)


def taped(ops, function, x, *others):
    x = ops.constant(x)
    with GradientTape() as tape:
        tape.watch(x)
        return function(ops, x, *others), tape, x


@each_counter
def test_calls_share_their_state_with_a_tape_and_without(count):
    ops, function = Ops(Eager()), Function.trace(counting(count), ANY)
    assert function(ops, 1.0).numpy() == 0
    for wanted in 1, 2, 3:
        y, tape, x = taped(ops, function, 1.0)
        assert y.numpy() == tape.gradient(y, x)[0].numpy() == wanted
    assert function(ops, 1.0).numpy() == 4


def test_each_inner_call_has_its_own_state_as_in_tensorflow():
    import tensorflow as tf

    @tf.function(autograph=False)
    def theirs():
        table = tf.raw_ops.MutableHashTableV2(key_dtype=tf.int64, value_dtype=tf.int64)
        size = tf.raw_ops.LookupTableSizeV2(table_handle=table)
        tf.raw_ops.LookupTableInsertV2(table_handle=table, keys=size, values=size)
        return size

    twice = tf.function(lambda: (theirs(), theirs()), autograph=False)
    wanted = [[int(y) for y in twice()] for _ in range(3)]
    inner = Function.trace(counting(count_in_table), ANY)
    ops, outer = Ops(Eager()), Function.trace(
        lambda o, x: (inner(o, x), inner(o, x)), ANY
    )
    found = [outer(ops, 1.0), taped(ops, outer, 1.0)[0], outer(ops, 1.0)]
    assert [[y.numpy() for y in each] for each in found] == wanted


def choose(ops, x, flag):
    return cond(ops, flag, lambda _: x * 2, lambda _: x)


def pick(ops, x, index):
    return switch_case(ops, index, [lambda _: x * 2, lambda _: x])


def repeat(ops, x, flag):
    return while_loop(ops, lambda _, y: flag & (y < 3), lambda _, y: y * 2, x)


@pytest.mark.parametrize(
    "body, selector", [(choose, [False]), (pick, [0]), (repeat, [False])]
)
def test_a_selector_that_is_no_scalar_fails_everywhere(body, selector):
    dtype = Int32 if body is pick else Bool
    ops, function = Ops(Eager()), Function.trace(body, ANY, TensorSpec(dtype))
    with pytest.raises(InvalidArgumentError):
        function(ops, 1.0, selector)
    with pytest.raises(InvalidArgumentError):
        taped(ops, function, 1.0, selector)
    selectors = ops.tensor_dataset([ops.constant(selector)], output_shapes=[None])
    mapped = ops.map_dataset(
        selectors,
        [],
        lambda o, each: body(o, o.constant(1.0), each),
        use_inter_op_parallelism=False,
    )
    with pytest.raises(InvalidArgumentError):
        ops.dataset_to_single_element(mapped)


@pytest.mark.parametrize("is_lowered", [False, True])
def test_a_tape_reads_a_raw_predicate_as_tensorflow_does(is_lowered):
    def body(ops, x, flag):
        builder = ops.op_builder("If", "If").add_input(flag).add_input_list([x])
        builder.set_attr("then_branch", lambda o, x: x * 2)
        builder.set_attr("else_branch", lambda o, x: x).set_attr("Tout", [Float32])
        return builder.set_attr("_lower_using_switch_merge", is_lowered).build().outputs

    ops, function = Ops(Eager()), Function.trace(body, ANY, TensorSpec(Bool))
    for call in function, lambda *args: taped(ops, function, *args[1:])[0]:
        if is_lowered:
            with pytest.raises(InvalidArgumentError, match="scalar"):
                call(ops, 1.0, [False])
        else:
            assert call(ops, 1.0, [False])[0].numpy() == 2


def test_an_op_that_nothing_needs_does_not_run_under_a_tape():
    function = Function.trace(lambda o, x: (o.gather(x, 7), x * 2)[1], ANY)
    ops = Ops(Eager())
    assert function(ops, [1.0]).numpy() == taped(ops, function, [1.0])[0].numpy() == 2


@pytest.mark.parametrize("env", [Graph, Eager])
def test_an_update_that_control_ret_omits_never_runs(env):
    ops = Ops(env())
    count = ResourceVariable.create(ops, 0)
    traced = Function.trace(lambda o, x: (count.assign_add(o, 1), o.exp(x * 2))[1], ANY)
    proto = traced.to_function_def()
    proto.ClearField("control_ret")
    proto.signature.ClearField("control_output")
    for node in proto.node_def:
        node.input[:] = [name for name in node.input if not name.startswith("^")]
    function, x = Function.from_function_def(proto), ops.constant(1.0)
    (y,) = function(ops, x, count.handle)
    if env is Eager:
        taped(ops, function, 1.0, count.handle)
        assert count.read(ops).numpy() == 0
        return
    with Session(ops.env) as session:
        session.run(y)
        session.run(gradients(ops, y, x))
        assert session.run(count) == 0


def test_a_function_that_needs_a_graph_runs_whole_under_a_tape():
    def body(ops, x):
        low, high = ops.switch(x, x > 0)
        return ops.merge([-low, high * 3]).output

    y, tape, x = taped(Ops(Eager()), Function.trace(body, ANY), 2.0)
    assert y.numpy() == 6
    with pytest.raises(NoGradientError, match="TensorFlow 1 control flow"):
        tape.gradient(y, x)


@each_counter
def test_gradients_keep_the_state_of_ops_that_wait_for_a_call(count):
    ops = Ops(Graph())
    x = ops.constant(1.0)
    y = Function.trace(lambda o, x: o.sin(o.sin(x)), ANY)(ops, x)
    size = count(ops.with_control_dependencies([y]))
    with Session(ops.env) as session, Session(ops.env) as other:
        assert [session.run(size), session.run(size)] == [0, 1]
        gradients(ops, y, x)
        assert [session.run(size), other.run(size)] == [2, 0]


def test_gradients_keep_a_reference_variable_that_waits_for_a_call():
    ops = Ops(Graph())
    x = ops.constant(1.0)
    y = Function.trace(lambda o, x: o.sin(o.sin(x)), ANY)(ops, x)
    variable = ops.with_control_dependencies([y]).variable_v2((), Int32)
    with Session(ops.env) as session:
        session.run(ops.assign(variable, 5))
        gradients(ops, y, x)
        assert session.run(ops.identity(variable)) == 5


def test_init_ops_fill_a_table_whose_op_has_inputs():
    ops = Ops(Graph())
    init = ops.with_init_scope()
    ResourceVariable.create(ops, 1.0)
    table = init.mutable_dense_hash_table_v2(-1, -2, Int32, value_shape=())
    init.lookup_table_insert_v2(table, [1, 2], [3, 4])
    with Session(ops.env) as session:
        assert session.run(ops.lookup_table_size_v2(table)) == 2


WRAPPERS = {
    "call": lambda ops, step, x: Function.trace(step, ANY)(ops, x),
    "nested": lambda ops, step, x: WRAPPERS["cond"](ops, Function.trace(step, ANY), x),
    "cond": lambda ops, step, x: cond(ops, x > 0, lambda o: step(o, x), lambda o: x),
    "loop": lambda ops, step, x: while_loop(
        ops, lambda _, i, x: i < 1, lambda o, i, x: (i + 1, step(o, x)), (0, x)
    )[1],
    "raw call": lambda ops, step, x: ops.stateful_partitioned_call(
        [x], [Float32], Function.trace(step, ANY)
    )[0],
    "raw if": lambda ops, step, x: ops.if_(x > 0, [x], [Float32], step, step)[0],
}


@pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)
def test_gradients_keep_the_state_inside_a_function(wrap):
    ops = Ops(Graph())
    x = ops.constant(1.0)
    y = wrap(ops, counting(count_in_table), x)
    with Session(ops.env) as session:
        assert [session.run(y), session.run(y)] == [0, 1]
        assert session.run([y, *gradients(ops, y, x)]) == [2, 2]


def test_equal_branches_of_two_conds_share_no_state():
    ops = Ops(Graph())
    x = ops.constant(1.0)
    ys = [WRAPPERS["cond"](ops, counting(count_in_table), x) for _ in range(2)]
    with Session(ops.env) as session:
        assert [session.run(y) for y in ys * 2] == [0, 0, 1, 1]
