import inspect

import numpy as np
import pytest

from opsmith import (
    Eager,
    Float32,
    Float64,
    Function,
    Graph,
    Int32,
    ResourceVariable,
    Session,
    TensorSpec,
    gradients,
)
from opsmith.errors import InvalidArgumentError, NoGradientError
from opsmith.ops import Ops
from tests.support.child import run_python
from tests.support.gradient_checks import plain_config


def run(ops, fetches, feeds=None):
    with Session(ops.env, config=plain_config()) as session:
        return session.run(fetches, feeds)


def test_sparse_cross_entropy(ops):
    logits = ops.constant([[0.0, 0.0]])
    loss = ops.sparse_softmax_cross_entropy_with_logits(logits, [1]).loss
    assert run(ops, gradients(ops, loss, logits))[0].tolist() == [[0.5, -0.5]]


def test_sums_over_ys_and_paths(ops):
    x = ops.constant(3.0)
    square = x * x
    assert run(ops, gradients(ops, [square * x, square, x], [x, square, x])) == [
        34,
        4,
        34,
    ]


def test_none_where_no_smooth_path_is(ops):
    x, other, whole = ops.constant([1.5]), ops.constant([2.0]), ops.constant([2])
    cuts = [
        ops.stop_gradient(x),
        ops.cast(ops.cast(x, Int32), Float32),
        ops.cast(x > 0, Float32),
        ops.floor(x),
        ops.zeros_like(x),
        ops.cast(whole, Float32),
    ]
    before = len(ops.env.operations)
    assert gradients(ops, cuts, [x, other, whole]) == [None] * 3
    assert gradients(ops, whole, whole) == [None]
    assert gradients(ops, [], []) == []
    assert len(ops.env.operations) == before


def test_grad_ys(ops):
    x = ops.constant([1.0, 2.0])
    y = x * x
    for ys, weights, expected in [
        (y, [1, 10], [2, 40]),
        (y, 3, [6, 12]),
        (y, [x], [2, 8]),
        ([y, x], [None, np.float32([5, 6])], [7, 10]),
    ]:
        assert run(ops, gradients(ops, ys, x, weights))[0].tolist() == expected


def test_grad_ys_of_the_wrong_shape_fail_when_run(ops):
    x, weight = ops.constant([1.0, 2.0]), ops.placeholder(Float32)
    with pytest.raises(InvalidArgumentError):
        run(ops, gradients(ops, -x, x, weight), {weight: [1, 2, 3]})


def test_bad_arguments(ops):
    x = ops.constant(1.0)
    for arguments, error, message in [
        ((x, 1.0), TypeError, "xs takes operands or variables, not 1.0"),
        (([x, x], x, [x]), ValueError, "grad_ys has 1 items, but ys has 2"),
        ((x, x, ops.constant(1)), TypeError, "gives int32 for 'Const:0'"),
        ((x, Ops(Graph()).constant(1.0)), ValueError, "belongs to"),
        ((ops.complex(x, x), x), TypeError, "is complex64, so it needs an item"),
    ]:
        with pytest.raises(error, match=rf"test_gradients.py:\d+: .*{message}"):
            gradients(ops, *arguments)
    with pytest.raises(TypeError, match="takes a scope first"):
        gradients(x, x, x)
    eager = Ops(Eager())
    with pytest.raises(ValueError, match="use a GradientTape"):
        gradients(eager, eager.constant(1.0), [])


def test_missing_rules_are_all_named_with_their_lines(ops):
    x, other = ops.constant([[1.0]]), ops.constant([[1.0]])
    line = inspect.currentframe().f_lineno
    factors = ops.lu(x, name="factors").lu
    noise = ops.random_shuffle(factors, name="noise")
    y = noise + ops.lu(other).lu + ops.stop_gradient(ops.random_shuffle(x))
    with pytest.raises(NoGradientError) as caught:
        gradients(ops, y, x)
    assert str(caught.value).splitlines()[1:-1] == [
        f"  test_gradients.py:{line + 1}: Lu 'factors'",
        f"  test_gradients.py:{line + 2}: RandomShuffle 'noise'",
    ]


def test_a_failure_adds_nothing(ops):
    x = ops.constant([2.0])
    y = ops.sin(ops.zeta(x, x, name="zeta")) * x
    before = ops.env.to_graph_def()
    with pytest.raises(
        NoGradientError, match="Zeta 'zeta': .* with respect to input 'x'"
    ):
        gradients(ops, y, x)
    assert ops.env.to_graph_def() == before


def test_names_and_devices(ops):
    x = ops.with_sub_scope("model").constant(1.0)
    y = ops.with_sub_scope("layer").with_device("/cpu:0").tan(x)
    before = len(ops.env.operations)
    gradients(ops, y, x)
    seed, *added = ops.env.operations[before:]
    assert seed.name == "gradients/OnesLike" and len(added) > 2
    assert all(op.name.startswith("gradients/layer/Tan_grad/") for op in added)
    assert {op.device for op in added} == {"/device:CPU:0"}
    (again,) = gradients(ops.with_device("/job:a"), y, x)
    assert (again.name[:12], again.op.device) == ("gradients_1/", "/job:a")
    assert (x + x).name == "model/AddV2:0"


def test_builds_only_what_is_needed(ops):
    x = ops.placeholder(Float32)
    w = ResourceVariable.create(ops, np.ones((2, 2), np.float32))
    b = ResourceVariable.create(ops, np.ones(2, np.float32))
    y = ops.relu(ops.bias_add(ops.mat_mul(x, w), b)) * 2
    before = len(ops.env.operations)
    gradients(ops, y, [w, b])
    added = [op.type for op in ops.env.operations[before:]]
    assert added == ["OnesLike", "Mul", "ReluGrad", "BiasAddGrad", "MatMul"]


def test_a_variable_sums_its_reads_and_gathers(ops):
    v = ResourceVariable.create(ops, [1.0, 2.0, 3.0])
    picked = ops.resource_gather(v.handle, [2, 2], Float32)
    (grad,) = gradients(ops, [v * v, picked, v], v)
    assert run(ops, grad).tolist() == [3, 5, 9]


def test_broadcasts_against_variables(ops):
    shapes = [(2, 3), (3,), (1, 3), (), (4, 1, 1)]
    variables = [ResourceVariable.create(ops, np.ones(shape)) for shape in shapes]
    for a in variables:
        for b in variables:
            size = np.prod(np.broadcast_shapes(a.shape, b.shape)) * (1 + (a is b))
            (grad,) = run(ops, gradients(ops, a + b, a))
            assert (grad.shape, grad.sum()) == (a.shape, size)


def test_hessian_of_a_dense_network(ops):
    random = np.random.default_rng(0)
    w = ops.placeholder(Float64)
    h = ops.constant(random.normal(size=(5, 3)))
    for activation in ops.tanh, ops.relu, ops.sigmoid, ops.elu, ops.softplus:
        h = activation(ops.bias_add(ops.mat_mul(h, w), w[0]) @ w + 0.5)
    loss = ops.mean(
        ops.sparse_softmax_cross_entropy_with_logits(h, [0, 1, 2, 0, 1])[0], 0
    )
    value, direction = random.normal(size=(2, 3, 3))
    (grad,) = gradients(ops, loss, w)
    (product,) = gradients(ops, grad, w, direction)
    up, down = (run(ops, grad, {w: value + step * direction}) for step in (1e-6, -1e-6))
    assert np.abs(up - down).max() > 1e-8
    np.testing.assert_allclose(run(ops, product, {w: value}), (up - down) / 2e-6, 1e-5)


def test_inside_a_function_through_its_captures(ops):
    x = ops.constant(3.0)
    v = ResourceVariable.create(ops, 5.0)
    outer = x * x

    def slopes(body, a):
        return gradients(body, a * outer * v, [a, x, v])

    traced = Function.trace(slopes, TensorSpec(Float32, ()), scope=ops)
    assert list(run(ops, traced(ops, 2.0))) == [45, 60, 18]


def test_a_chain_100_000_deep(ops):
    x = y = ops.placeholder(Float32)
    for _ in range(100_000):
        y = ops.neg(y)
    (grad,) = gradients(ops, y, x)
    assert grad.name == "gradients/Neg_grad/Neg:0"
    assert len(ops.env.operations) == 200_002


PROGRAM = """
    import hashlib, sys
    from opsmith import Float32, Graph, gradients
    from opsmith.ops import Ops
    ops = Ops(Graph())
    x = ops.placeholder(Float32, shape=(2, 3))
    gradients(ops, ops.mean(ops.relu(ops.mat_mul(x, x, transpose_b=True)) + 1, [0, 1]), x)
    assert "opsmith.autodiff.rules.linalg" not in sys.modules
    assert "opsmith.engine.library" not in sys.modules
    data = ops.env.to_graph_def().SerializeToString(deterministic=True)
    print(hashlib.sha256(data).hexdigest())
"""


def test_the_graph_is_the_same_without_tensorflow():
    assert run_python(PROGRAM, tensorflow=False).stdout == run_python(PROGRAM).stdout
