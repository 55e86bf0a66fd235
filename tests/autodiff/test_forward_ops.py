"""What a gradient does to the calls, branches and loops that it passes through."""

import inspect

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float64,
    Function,
    GradientTape,
    Graph,
    OpsmithError,
    ResourceVariable,
    Session,
    TensorSpec,
    cond,
    gradients,
    register_gradient,
    while_loop,
)
from opsmith.autodiff import registry
from opsmith.errors import NoGradientError
from opsmith.functions.unrolling import MAX_DEPTH
from opsmith.graphs.backend import graph_of
from opsmith.ops import Ops, Sin
from tests.support.running import run

PAIR = TensorSpec(Float64, (2,))
X = np.array([0.3, 0.9])
SLOPE = np.exp(np.sin(X)) * np.cos(X)

WRAPPERS = {
    "call": lambda ops, step, x: Function.trace(step, PAIR, scope=ops)(ops, x),
    "cond": lambda ops, step, x: cond(ops, True, lambda o: step(o, x), lambda o: x),
    "loop": lambda ops, step, x: while_loop(
        ops, lambda _, i, x: i < 1, lambda o, i, x: (i + 1, step(o, x)), (0, x)
    )[1],
}
each_wrapper = pytest.mark.parametrize("wrap", WRAPPERS.values(), ids=WRAPPERS)


def curve(ops, x):
    return ops.exp(ops.sin(x * 1))


@pytest.fixture
def ops():
    return Ops(Graph())


@each_wrapper
def test_the_forward_run_happens_once(ops, wrap):
    scale = ResourceVariable.create(ops, np.float64(2))

    def step(o, a):
        result = a * o.random_uniform([2], Float64) * scale
        scale.assign_add(o, 1)
        return result

    x = ops.constant(np.ones(2))
    y = wrap(ops, step, x)
    [grad] = gradients(ops, y, x)
    with Session(ops.env) as session:
        value, slope = session.run([y, grad])
        np.testing.assert_allclose(slope, value)
        assert session.run(scale) == 3


@each_wrapper
def test_a_failure_leaves_the_forward_op_as_it_was(ops, wrap):
    x = ops.constant(X)
    y = wrap(ops, curve, ops.prevent_gradient(x))
    before = run(ops.env, y).tolist(), ops.env.to_graph_def()
    with pytest.raises(OpsmithError, match="by design"):
        gradients(ops, y, x)
    assert (run(ops.env, y).tolist(), ops.env.to_graph_def()) == before


@each_wrapper
def test_a_later_failure_undoes_no_change(ops, wrap):
    x = ops.constant(X)
    y = wrap(ops, curve, x)
    slope = Function.trace(lambda o: gradients(o, y, x)[0], scope=ops)
    with pytest.raises(OpsmithError):
        cond(ops, 1.5, None, None)
    np.testing.assert_allclose(run(ops.env, slope(ops)), SLOPE)


@each_wrapper
def test_a_second_gradient_saves_nothing_more(ops, wrap):
    x = ops.constant(X)
    y = wrap(ops, curve, x)
    [first] = gradients(ops, y, x)
    node = y.op.node_def
    [second] = gradients(ops, y, x)
    assert y.op.node_def == node
    assert first.shape == second.shape == (2,)
    np.testing.assert_allclose(run(ops.env, [first, second]), [SLOPE, SLOPE])


@each_wrapper
def test_errors_name_the_line_inside(ops, wrap):
    line = inspect.currentframe().f_lineno

    def shuffle(o, a):
        return o.random_shuffle(a)

    def fail(o, a):
        return o.check_numerics(o.log(-a), "log") * a

    x = ops.constant(X)
    with pytest.raises(NoGradientError, match=f"py:{line + 3}: RandomShuffle"):
        gradients(ops, wrap(ops, shuffle, x), x)
    y = wrap(ops, fail, x)
    gradients(ops, y, x)
    with pytest.raises(OpsmithError, match=f"py:{line + 6}: CheckNumerics"):
        run(ops.env, y)


@each_wrapper
def test_a_users_rule_sees_static_shapes(ops, wrap, monkeypatch):
    monkeypatch.setattr(registry, "_user_rules", {})
    register_gradient(Sin, replace=True)(lambda ops, op, grad, x: grad * x.shape[0])
    x = ops.constant(X)
    y = wrap(ops, lambda o, a: o.sin(-a), x)
    assert run(ops.env, gradients(ops, y, x)[0]).tolist() == [-2, -2]


@each_wrapper
@pytest.mark.parametrize("check_shapes", [False, True])
def test_tensorflow_is_handed_changed_ops_once(wrap, check_shapes, monkeypatch):
    ops = Ops(Graph(check_shapes=check_shapes))
    x = y = ops.constant(X)
    for _ in range(4):
        y = wrap(ops, lambda o, a: o.log(o.exp(a)), y)
    ops.env.validate()
    mirror, rounds = graph_of(ops.env).mirror, []
    retire = mirror._retire
    monkeypatch.setattr(mirror, "_retire", lambda ops: rounds.append(retire(ops)))
    np.testing.assert_allclose(run(ops.env, gradients(ops, y, x)[0]), [1, 1])
    assert len(rounds) == 1


def test_calls_of_one_function_share_its_derivative(ops, monkeypatch):
    monkeypatch.setattr(registry, "_user_rules", {})
    seen = []
    register_gradient(Sin, replace=True)(lambda ops, op, grad: seen.append(op) or grad)
    function = Function.trace(lambda o, a: o.sin(a), PAIR)
    for _ in range(5):
        function = Function.trace(lambda o, a, f=function: f(o, a) + f(o, a), PAIR)
    x = ops.constant(X)
    assert run(ops.env, gradients(ops, function(ops, x), x)[0]).tolist() == [32, 32]
    assert len(seen) == 1


def test_the_limit_of_nesting(ops):
    deepest = Function.trace(curve, PAIR)
    for _ in range(MAX_DEPTH - 1):
        deepest = Function.trace(deepest, PAIR)
    too_deep = Function.trace(deepest, PAIR)
    x = ops.constant(X)
    [grad] = gradients(ops, deepest(ops, x), x)
    np.testing.assert_allclose(run(ops.env, grad), SLOPE)
    with pytest.raises(NoGradientError, match=f"{MAX_DEPTH} deep"):
        gradients(ops, too_deep(ops, x), x)

    eager = Ops(Eager())
    x = eager.constant(X)
    with GradientTape(persistent=True) as tape:
        tape.watch(x)
        y, z = deepest(eager, x), too_deep(eager, x)
    np.testing.assert_allclose(tape.gradient(y, x)[0].numpy(), SLOPE)
    np.testing.assert_allclose(z.numpy(), y.numpy())
    with pytest.raises(NoGradientError, match=f"{MAX_DEPTH} deep"):
        tape.gradient(z, x)


def test_a_compiled_function_with_calls_stays_compiled(ops):
    inner = Function.trace(curve, PAIR)
    x = ops.constant(X)
    y = Function.trace(inner, PAIR, jit_compile=True)(ops, x)
    np.testing.assert_allclose(run(ops.env, gradients(ops, y, x)[0]), SLOPE)
    assert y.op.get_attr("_XlaMustCompile")


def test_a_tensorflow_1_conditional_in_a_function_is_refused(ops):
    def body(o, a):
        low, high = o.switch(a, a[0] > 0)
        return o.merge([low * low, o.sin(high)]).output

    x = ops.constant(X)
    with pytest.raises(NoGradientError, match="build it with cond"):
        gradients(ops, Function.trace(body, PAIR)(ops, x), x)


def test_an_imported_function_keeps_its_effects_and_loses_stale_attrs(ops):
    """Other writers leave `is_stateful` unset, and list the call in `control_ret`."""
    count = ResourceVariable.create(ops, 0)
    bump = Function.trace(lambda o: count.assign_add(o, 1))
    outer = Function.trace(lambda o, a: (bump(o), curve(o, a))[1], PAIR)
    callee, caller = bump.to_function_def(), outer.to_function_def()
    callee.signature.is_stateful = False
    for node in caller.node_def:
        node.input[:] = [name for name in node.input if not name.startswith("^")]
        if node.op == "StatefulPartitionedCall":
            node.op = "PartitionedCall"
    caller.attr["api_implements"].s = b"lstm"
    x = ops.constant(X)
    [y] = Function.from_function_def(caller, [callee])(ops, x, count.handle)
    [grad] = gradients(ops, y, x)
    assert "api_implements" not in ops.env.functions[y.op.get_attr("f").name].attr
    with Session(ops.env) as session:
        np.testing.assert_allclose(session.run(grad), SLOPE)
        assert session.run(count) == 1
