"""Gradients through calls, branches and loops."""

import numpy as np
import pytest

from opsmith import (
    AttrPlaceholder,
    Eager,
    Float64,
    Function,
    GradientTape,
    Graph,
    OpsmithError,
    ResourceVariable,
    SavedModel,
    Session,
    TensorSpec,
    cond,
    gradients,
    switch_case,
    while_loop,
)
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.running import run

ANY, PAIR = TensorSpec(Float64), TensorSpec(Float64, (2,))
W = np.array([0.7, -1.2])
POINTS = [np.array([0.3, 0.9]), np.array([-1.1, 0.4])]


def is_positive(ops, x):
    return ops.sum(x, 0) > 0


def repeat(ops, count, step, x):
    return while_loop(
        ops, lambda _, i, x: i < count, lambda o, i, x: (i + 1, step(o, x)), (0, x)
    )[1]


def calls(ops, x, w):
    inner = Function.trace(lambda o, a: (o.sin(a) * w, o.size(a), a), ANY, scope=ops)
    outer = Function.trace(
        lambda o, a: inner(o, a * a)[0] * inner(o, a)[2], ANY, scope=ops
    )
    return outer(ops, x)


def generic(ops, x, w):
    spec = TensorSpec(AttrPlaceholder("T").dtype)
    square = Function.trace(lambda o, a: o.tanh(a) * a, spec)
    return square.instantiate(T=Float64)(ops, x * w)


def generic_calls(ops, x, w):
    dtype = AttrPlaceholder("T").dtype
    inner = Function.trace(lambda o, a: o.sin(a) * a, TensorSpec(dtype))
    outer = Function.trace(
        lambda o, a: inner.instantiate(T=dtype)(o, a * a) * a, TensorSpec(dtype)
    )
    return outer.instantiate(T=Float64)(ops, x * w)


def compiled(ops, x, w):
    def body(o, a):
        return o.exp(a) * o.sum(a * w, 0)

    return Function.trace(body, PAIR, jit_compile=True, scope=ops)(ops, x)


def branches(ops, x, w):
    return cond(
        ops, is_positive(ops, x), lambda o: o.sin(x * w), lambda o: x * o.exp(x)
    )


def cases(ops, x, w):
    index = ops.select_v2(is_positive(ops, x), 0, 7)
    return switch_case(
        ops, index, [lambda o: w * w, lambda o: x], lambda o: o.cos(x) * w
    )


def loop(ops, x, w):
    return repeat(ops, 3, lambda o, y: o.tanh(y * w + x), x)


def branch_then_loop(ops, x, w):
    return repeat(ops, 2, lambda _, y: y * w, branches(ops, x, w))


def no_turns(ops, x, w):
    return repeat(ops, 0, lambda o, y: y * w, x * x)


def swaps(ops, x, w):
    def step(o, i, pair_a, pair_b):
        return i + 1, o.sin(pair_b), pair_a * w

    return while_loop(ops, lambda _, i, a, b: i < 4, step, (0, np.ones(2), x))[2]


def grows(ops, x, w):
    return repeat(ops, 2, lambda o, y: o.concat_v2([o.sin(y), y[-2:] * w], 0), x)


def gathers(ops, x, w):
    return repeat(
        ops, 2, lambda o, y: y * y * o.resource_gather(w.handle, [1, 1], Float64), x
    )


def nested(ops, x, w):
    def step(o, y):
        return branches(o, repeat(o, 2, lambda o, z: o.sin(z) + z * w, y), w)

    return Function.trace(lambda o, a: repeat(o, 2, step, a), ANY, scope=ops)(ops, x)


def compiled_loop(ops, x, w):
    function = Function.trace(
        lambda o, a: loop(o, a, w), PAIR, jit_compile=True, scope=ops
    )
    return function(ops, x)


def recurrent(ops, x, w):
    sequence = ops.pack([x, x * x, ops.sin(x)])

    def step(o, i, state, states):
        state = o.tanh(state * w + sequence[i])
        return i + 1, state, o.tensor_list_set_item(states, i, state)

    initial = 0, np.zeros(2), ops.tensor_list_reserve([2], 3, Float64)
    states = while_loop(ops, lambda _, i, *rest: i < 3, step, initial)[2]
    return ops.sum(ops.tensor_list_stack(states, [2], Float64) ** 2, 0)


def keeps_its_own(ops, x, w):
    """A counter and a list that the gradient can use, though neither starts empty."""

    def step(o, i, y, seen):
        y = o.tanh(y * w)
        return i + 1, y, o.tensor_list_push_back(seen, y)

    initial = 5, x, ops.tensor_list_from_tensor(x[None], [2])
    _, y, seen = while_loop(ops, lambda _, i, *rest: i < 8, step, initial)
    return y + ops.sum(ops.tensor_list_stack(seen, [2], Float64) ** 2, 0)


def no_counter(ops, x, w):
    return while_loop(ops, lambda o, y: o.sum(y * y, 0) < 30, lambda _, y: y * 2 + w, x)


def compiled_list(ops, x, w):
    def body(o, a):
        items = o.tensor_list_from_tensor(o.pack([a, a * w]), [2])
        return o.tensor_list_get_item(items, 1, [2], Float64) ** 2

    return Function.trace(body, PAIR, jit_compile=True, scope=ops)(ops, x)


def chosen_handle(ops, x, w):
    other = ResourceVariable.create(ops, W)
    handle = cond(ops, is_positive(ops, x), lambda _: w.handle, lambda _: other.handle)
    return ops.read_variable_op(handle, Float64) ** 2 * x


MODELS = [calls, generic, compiled, branches, cases, loop, no_turns, swaps, grows]
MODELS += [gathers, nested, compiled_loop, recurrent, keeps_its_own, no_counter]
MODELS += [compiled_list, chosen_handle, generic_calls, branch_then_loop]


def differences(function, point, step=1e-6):
    steps = np.eye(len(point)) * step
    return [(function(point + h) - function(point - h)) / (2 * step) for h in steps]


@pytest.mark.parametrize("model", MODELS)
def test_against_finite_differences_and_a_tape(model):
    ops = Ops(Graph())
    x, new = (ops.placeholder(Float64, shape=(2,)) for _ in range(2))
    w = ResourceVariable.create(ops, W)
    y, assign = ops.sum(model(ops, x, w), 0), w.assign(ops, new)
    with Session(ops.env) as session:

        def value(at, weights):
            session.run(assign, {new: weights})
            return session.run(y, {x: at})

        before = value(POINTS[0], W)
        grads = gradients(ops, y, [x, w])
        assert value(POINTS[0], W) == pytest.approx(before)
        for at in POINTS:
            expected = [
                differences(lambda p: value(p, W), at),
                differences(lambda p, at=at: value(at, p), W),
            ]
            value(at, W)
            np.testing.assert_allclose(session.run(grads, {x: at}), expected, atol=1e-6)

    eager = Ops(Eager())
    x, w = eager.constant(at), ResourceVariable.create(eager, W)
    with GradientTape() as tape:
        tape.watch(x)
        y = eager.sum(model(eager, x, w), 0)
    found = [np.zeros(2) if g is None else g.numpy() for g in tape.gradient(y, [x, w])]
    np.testing.assert_allclose(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "model", [calls, branches, cases, loop, grows, nested, recurrent, keeps_its_own]
)
def test_second_derivatives(model):
    ops = Ops(Graph())
    x = ops.placeholder(Float64, shape=(2,))
    [first] = gradients(ops, model(ops, x, ResourceVariable.create(ops, W)), x)
    size = ops.sum(first * first, 0)
    [second] = gradients(ops, size, x)
    with Session(ops.env) as session:
        for at in POINTS:
            expected = differences(lambda p: session.run(size, {x: p}), at)
            np.testing.assert_allclose(
                session.run(second, {x: at}), expected, atol=1e-5
            )


def test_tensorflows_own_functions_imported():
    import tensorflow as tf

    @tf.function
    def inner(a):
        return tf.sin(a) * a

    @tf.function(autograph=False)
    def model(x):
        def step(i, y):
            return i + 1, tf.cond(i % 2 == 0, lambda: inner(y) + x, lambda: y * x)

        return tf.reduce_sum(tf.while_loop(lambda i, _: i < 3, step, (0, x))[1])

    at = tf.constant(POINTS[0])
    concrete = model.get_concrete_function(at)
    graph = Graph()
    graph.import_graph_def(concrete.graph.as_graph_def())
    [grad] = gradients(Ops(graph), graph.output("Identity"), graph.output("x"))
    with tf.GradientTape() as tape:
        tape.watch(at)
        y = model(at)
    expected = tape.gradient(y, at).numpy()
    np.testing.assert_allclose(run(graph, grad, {"x": POINTS[0]}), expected)
    again = Graph.load(graph.to_graph_def())
    np.testing.assert_allclose(run(again, grad.name, {"x": POINTS[0]}), expected)


@pytest.mark.parametrize("model", [branch_then_loop, recurrent, keeps_its_own])
def test_tensorflow_runs_an_exported_gradient_and_finds_the_same(model, tmp_path):
    import tensorflow as tf

    ops = Ops(Graph())
    x = ops.placeholder(Float64, shape=(2,))
    y = model(ops, x, ResourceVariable.create(ops, W))
    [grad] = gradients(ops, y, x)
    with Session(ops.env) as session:
        expected = session.run(grad, {x: POINTS[0]})
        signatures = {"y": ({"x": x}, {"y": y}), "grad": ({"x": x}, {"grad": grad})}
        SavedModel.export(tmp_path / "model", session, signatures)
    loaded, at = tf.saved_model.load(str(tmp_path / "model")), tf.constant(POINTS[0])
    np.testing.assert_allclose(loaded.signatures["grad"](x=at)["grad"], expected)
    with tf.GradientTape() as tape:
        tape.watch(at)
        y = loaded.signatures["y"](x=at)["y"]
    np.testing.assert_allclose(tape.gradient(y, at), expected)


def test_a_custom_gradient_inside_a_function_is_refused():
    import tensorflow as tf

    @tf.custom_gradient
    def reversed_slope(a):
        return a * 1, lambda grad: -grad

    inner = tf.function(reversed_slope, autograph=False)
    model = tf.function(lambda x: inner(x), autograph=False)
    graph = Graph()
    graph.import_graph_def(
        model.get_concrete_function(tf.constant(1.0)).graph.as_graph_def()
    )
    with pytest.raises(OpsmithError, match="Python code that no file holds"):
        gradients(Ops(graph), graph.output("Identity"), graph.output("x"))


def test_a_call_by_name():
    ops = Ops(Graph())
    x = ops.constant(POINTS[0])
    function = Function.trace(lambda o, a: o.exp(a) * a, ANY)
    function(ops, x)
    y = ops.op_builder(function.name, "call").add_input(x).build().outputs[0]
    expected = np.exp(POINTS[0]) * (1 + POINTS[0])
    np.testing.assert_allclose(run(ops.env, gradients(ops, y, x)[0]), expected)


def test_gradients_inside_a_function_and_without_tensorflow(tmp_path):
    run_python(
        """
        from opsmith import *
        from opsmith.ops import Ops

        def slope(ops, x):
            _, y = while_loop(ops, lambda _, i, y: i < 2, lambda _, i, y: (i + 1, y * x), (0, x))
            return gradients(ops, y, x)[0]

        ops = Ops(Graph())
        ops.identity(Function.trace(slope, TensorSpec(Float32))(ops, 2.0), name="slope")
        ops.env.save("g.pb")
        """,
        tensorflow=False,
        cwd=tmp_path,
    )
    assert run(Graph.load(tmp_path / "g.pb"), "slope:0") == 12
