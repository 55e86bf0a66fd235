"""Errors show the calls that made an op, and `check_numerics` finds a NaN's source."""

import functools
import inspect
import re

import numpy as np
import pytest
import tensorflow as tf

from opsmith import (
    Eager,
    Float32,
    Function,
    GradientTape,
    Graph,
    Int32,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    gradients,
    while_loop,
)
from opsmith.errors import (
    EngineError,
    InvalidArgumentError,
    NoGradientError,
    ShapeError,
)
from opsmith.locations import MAX_CALLS
from opsmith.ops import Ops
from opsmith.training import SGD


def line_of(function, text):
    lines, first = inspect.getsourcelines(function)
    (offset,) = [i for i, line in enumerate(lines) if text in line][:1]
    return f"test_debugging.py:{first + offset}"


def dense(ops, x, size):
    return ops.mat_mul(x, np.ones((size, 2), np.float32))


def model(ops, x):
    hidden = dense(ops, x, 3)
    return dense(ops, hidden, 5)


def test_an_error_shows_the_chain_of_calls_and_none_of_the_test_runners(ops):
    y = model(ops, ops.placeholder(Float32, shape=(1, 3)))
    with pytest.raises(ShapeError) as caught:
        Session(ops.env).run(y)
    first, *chain = str(caught.value).splitlines()
    this = test_an_error_shows_the_chain_of_calls_and_none_of_the_test_runners
    assert first.startswith(f"{line_of(dense, 'mat_mul')}: MatMul 'MatMul_1': ")
    assert chain == [
        f"  from {line_of(model, 'hidden, 5')}, in model",
        f"  from {line_of(this, 'y = ')}, in {this.__name__}",
    ]


def test_the_chain_passes_through_a_traced_function(ops):
    x = ops.placeholder(Float32)

    def block(ops, x):
        return dense(ops, x, 5)

    y = call(block, ops, x)
    with pytest.raises(InvalidArgumentError) as caught:
        Session(ops.env).run(y, {x: np.ones((1, 3))})
    chain = re.findall(
        r"(?m)^  (?:from \S+ in|in function) ([\w']+)", str(caught.value)
    )
    this = "test_the_chain_passes_through_a_traced_function"
    assert chain.pop(3).startswith("'block")
    assert chain == ["block", "call", this, this]


def test_a_long_chain_is_cut(ops):
    def nest(depth):
        return nest(depth - 1) if depth else ops.gather_v2([1], 7, 0)

    with pytest.raises(InvalidArgumentError) as caught:
        Session(ops.env).run(nest(50))
    assert str(caught.value).count("in nest") == MAX_CALLS - 1


def test_a_missing_gradient_shows_the_chain(ops):
    def layer(x):
        return ops.adjust_hue(x, 0.1)

    x = ops.placeholder(Float32)
    with pytest.raises(NoGradientError, match=r"(?s)AdjustHue.*from .*shows_the_chain"):
        gradients(ops, layer(x), [x])


def risky(ops, x):
    shifted = x - 1.0
    logs = ops.log(shifted)
    return ops.exp(logs) * 2.0


def call(function, ops, *operands):
    specs = [TensorSpec(operand.dtype) for operand in operands]
    return Function.trace(function, *specs)(ops, *operands)


def in_a_function(ops, x):
    return call(risky, ops, x)


def in_a_branch(ops, x):
    return cond(ops, ops.size(x) > 0, lambda ops: in_a_function(ops, x), lambda ops: x)


def in_a_loop(ops, x):
    def loop(ops, x):
        def step(ops, i, y):
            return i + 1, risky(ops, y)

        return while_loop(ops, lambda ops, i, y: i < 2, step, (0, x))[1]

    return call(loop, ops, x)


def in_a_session(program, value):
    ops = Ops(Graph())
    x = ops.placeholder(Float32, name="x")
    y, before = program(ops, x), ops.env.to_graph_def()
    with Session(ops.env, check_numerics=True) as session:
        result = session.run(y, {x: value})
    assert ops.env.to_graph_def() == before
    return result


def eagerly(program, value):
    ops = Ops(Eager(check_numerics=True))
    return program(ops, ops.constant(np.float32(value), name="x")).numpy()


each_mode = pytest.mark.parametrize("run", [in_a_session, eagerly])
each_place = pytest.mark.parametrize(
    "program", [risky, in_a_function, in_a_branch, in_a_loop]
)


@each_mode
@each_place
def test_finite_values_are_those_of_an_unchecked_run(run, program):
    ops = Ops(Eager())
    expected = program(ops, ops.constant([4.0, 9.0])).numpy()
    np.testing.assert_allclose(run(program, [4.0, 9.0]), expected, rtol=1e-6)


@each_mode
@each_place
@pytest.mark.parametrize(
    "value, found",
    [([3, 0], "a NaN"), ([3, 1], "an infinity"), ([0, 1], "a NaN and an infinity")],
)
def test_the_first_op_is_named_even_if_the_result_is_finite(run, program, value, found):
    message = f"{line_of(risky, 'ops.log')}: Log 'Log': its result has {found}\n"
    with pytest.raises(InvalidArgumentError, match=f"^{re.escape(message)}"):
        run(program, value)


@each_mode
def test_a_bad_input_is_named(run):
    with pytest.raises(InvalidArgumentError, match="'x': its result has a NaN"):
        run(risky, [np.nan])


def root(ops, x):
    return ops.sqrt(x)


@pytest.mark.parametrize("forward", [root, functools.partial(call, root)])
@pytest.mark.parametrize("run", [in_a_session, eagerly])
def test_a_gradient_names_its_forward_line(run, forward):
    def slope(ops, x):
        if run is in_a_session:
            return gradients(ops, forward(ops, x), [x])[0]
        with GradientTape() as tape:
            tape.watch(x)
            y = forward(ops, x)
        return tape.gradient(y, [x])[0]

    assert run(slope, [4.0]) == [0.25]
    with pytest.raises(InvalidArgumentError) as caught:
        run(slope, [0.0])
    assert "its result has an infinity" in str(caught.value)
    assert f"in the gradient of {line_of(root, 'sqrt')}: Sqrt" in str(caught.value)


def test_a_bad_gradient_never_reaches_a_variable_and_state_is_shared(ops):
    weight = ResourceVariable.create(ops, np.float32(4.0))
    step = SGD(8.0).minimize(ops, ops.sqrt(weight))
    with Session(ops.env, check_numerics=True) as session:
        session.run(step)
        assert session.run(weight) == 2.0
        session.run(step)
        negative = session.run(weight)
        with pytest.raises(InvalidArgumentError, match="Sqrt 'Sqrt': its result"):
            session.run(step)
        assert session.run(weight) == negative < 0


def test_sessions_on_one_graph_check_or_not_by_themselves(ops):
    x = ops.placeholder(Float32)
    middle = x * 2.0
    y = in_a_function(ops, middle)
    first, second = (Session(ops.env, check_numerics=True) for _ in range(2))
    for session in first, second:
        assert session.run(y, {middle: 3.0}) == pytest.approx(4.0)
        with pytest.raises(InvalidArgumentError, match="Log 'Log'"):
            session.run(y, {x: 0.0})
    assert np.isnan(Session(ops.env).run(y, {x: 0.0}))


def test_other_errors_are_as_without_the_checks(ops):
    x, at = ops.placeholder(Float32), ops.placeholder(Int32)
    y = call(lambda ops, x, at: ops.gather_v2(x + 1.0, at, 0), ops, x * 2.0, at)
    messages = []
    for check in False, True:
        with pytest.raises(InvalidArgumentError) as caught:
            Session(ops.env, check_numerics=check).run(y, {x: [1.0], at: 5})
        messages.append(str(caught.value))
    assert messages[0] == messages[1]


def test_a_loaded_graph_with_old_loops_and_variables_is_checked():
    with tf.Graph().as_default() as theirs:
        tf.compat.v1.disable_control_flow_v2()
        try:
            x = tf.compat.v1.placeholder(tf.float32, name="x")
            start = tf.raw_ops.VariableV2(shape=[], dtype=tf.float32)
            start = tf.raw_ops.Assign(ref=start, value=x) * 1.0
            y = tf.while_loop(
                lambda y: y > 0.5, lambda y: [tf.math.log(y - 1)], [start]
            )
        finally:
            tf.compat.v1.enable_control_flow_v2()
        tf.identity(y, name="y")
    graph = Graph.load(theirs.as_graph_def().SerializeToString())
    with Session(graph, check_numerics=True) as session:
        assert session.run("y", {"x": 2.0}) == 0.0
        with pytest.raises(InvalidArgumentError, match="^Log 'while/Log': its result"):
            session.run("y", {"x": 0.75})


def test_a_compiled_function_is_checked_at_its_results(ops):
    compiled = Function.trace(root, TensorSpec(Float32), jit_compile=True)
    x = ops.placeholder(Float32)
    with Session(ops.env, check_numerics=True) as session:
        assert session.run(y := compiled(ops, x), {x: 4.0}) == 2.0
        with pytest.raises(InvalidArgumentError, match="Call .*its result has a NaN"):
            session.run(y, {x: -1.0})


def test_a_missing_kernel_does_not_blame_a_dtype_that_has_one():
    with pytest.raises(EngineError, match="no kernel takes these attrs"):
        Ops(Eager()).approx_top_k([1.0, 3.0, 2.0], 2, is_max_k=False)
