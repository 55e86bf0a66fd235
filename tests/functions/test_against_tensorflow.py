"""TensorFlow calls our functions, and we call and inline its own."""

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    AttrPlaceholder,
    Float32,
    Function,
    Graph,
    Int32,
    ResourceVariable,
    TensorSpec,
    cond,
    switch_case,
    while_loop,
)
from opsmith.functions.inlining import inline
from opsmith.ops import Ops

X = np.float32([[0.5, -1], [2, 0.25]])


def ours(ops, x, n):
    weights = ops.constant(X.T)
    layer = Function.trace(lambda ops, x: ops.tanh(x @ weights), TensorSpec.of(x))

    def step(ops, i, x):
        branches = [lambda ops: layer(ops, x), lambda ops: x * 2]
        return i + 1, switch_case(ops, i % 2, branches)

    _, y = while_loop(ops, lambda _, i, x: i < n, step, (0, x))
    return cond(ops, n > 2, lambda _: y, lambda _: -y), ops.sum(y, [0, 1])


def theirs(x, n):
    layer = tf.function(lambda x: tf.tanh(x @ X.T))

    def step(i, x):
        return i + 1, tf.switch_case(i % 2, [lambda: layer(x), lambda: x * 2])

    _, y = tf.while_loop(lambda i, x: i < n, step, (0, x))
    return tf.cond(n > 2, lambda: y, lambda: -y), tf.reduce_sum(y)


def concrete(fn, *specs, **options):
    function = tf.function(fn, autograph=False, **options).get_concrete_function(*specs)
    return function, function.graph.as_graph_def().library


def their_function(**options):
    specs = tf.TensorSpec((2, 2)), tf.TensorSpec((), tf.int32)
    return concrete(theirs, *specs, **options)


def assert_close(found, expected):
    for a, b in zip(found, expected, strict=True):
        np.testing.assert_allclose(a, b, rtol=1e-5)


def as_theirs(graph):
    return tf.compat.v1.GraphDef.FromString(graph.to_graph_def().SerializeToString())


@pytest.mark.parametrize("jit_compile", [False, True])
def test_tensorflow_calls_ours(jit_compile):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(2, 2), name="x")
    n = ops.placeholder(Int32, shape=(), name="n")
    specs = TensorSpec.of(x), TensorSpec.of(n)
    results = Function.trace(ours, *specs, jit_compile=jit_compile)(ops, x, n)
    wrapped = tf.compat.v1.wrap_function(
        lambda: tf.import_graph_def(as_theirs(ops.env), name=""), []
    ).prune(["x:0", "n:0"], [result.name for result in results])
    reference, _ = their_function()
    for count in (0, 2, 5):
        inputs = tf.constant(X), tf.constant(count)
        assert_close(wrapped(*inputs), reference(*inputs))


def test_tensorflow_runs_our_effects_and_attrs():
    ops = Ops(Graph())
    variable = ResourceVariable.create(ops, 1.0)
    T = AttrPlaceholder("T").dtype
    square = Function.trace(lambda ops, x: x * x, TensorSpec(T)).instantiate(T=Float32)

    def step(ops):
        variable.assign(ops, square(ops, variable + 1))
        return 0

    result = Function.trace(step)(ops) + 1
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        tf.import_graph_def(as_theirs(ops.env), name="")
        session.run([op.name for op in ops.env.init_ops])
        session.run(result.name), session.run(result.name)
        assert session.run(variable.name) == 25


@pytest.mark.parametrize("jit_compile", [False, True])
def test_we_call_theirs(either, jit_compile):
    reference, library = their_function(jit_compile=jit_compile)
    function = Function.from_function_def(reference.function_def, library)
    copy = type(reference.function_def).FromString(
        function.to_function_def().SerializeToString()
    )
    assert copy == reference.function_def
    results = function(either.ops, X, 5)
    assert [each.shape for each in results] == [(2, 2), ()]
    assert_close(either(results), reference(tf.constant(X), tf.constant(5)))
    nested = Function.trace(lambda ops: function(ops, X, 5))
    assert_close(either(nested(either.ops)), either(results))


def test_we_inline_theirs(either):
    reference, library = their_function()
    function = Function.from_function_def(reference.function_def, library)
    outputs = inline(either.ops, function._definition, [X, 3]).outputs
    assert_close(either(outputs), reference(tf.constant(X), tf.constant(3)))


def test_theirs_updates_our_variable(either):
    theirs = tf.Variable([1.0, 2.0])
    reference, library = concrete(lambda x: theirs.assign_add(x), tf.TensorSpec((2,)))
    ours = ResourceVariable.create(either.ops, [1.0, 2.0])
    function = Function.from_function_def(reference.function_def, library)
    (result,) = function(either.ops, [1, 1], ours.handle)
    assert result.shape == (2,)
    assert either(result) == reference(tf.ones(2)).numpy().tolist() == [2, 3]


def test_we_inline_a_tensorflow_1_loop(run):
    tf.compat.v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            n = tf.compat.v1.placeholder(tf.int32, (), name="n")
            result = tf.while_loop(lambda i: i < n, lambda i: i * 2, [1])
    finally:
        tf.compat.v1.enable_control_flow_v2()
    from tensorflow.python.framework.graph_to_function_def import graph_to_function_def

    proto = graph_to_function_def(graph, graph.get_operations(), [n], [*result])
    definition = Function.from_function_def(proto)._definition
    results = [inline(run.ops, definition, [limit]).outputs[0] for limit in (5, 100)]
    assert run(results) == [8, 128]
