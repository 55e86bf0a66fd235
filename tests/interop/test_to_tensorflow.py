"""`to_tensorflow`, against the same computation written with TensorFlow's own functions."""

import dataclasses
import inspect

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_allclose, assert_array_equal

import opsmith
from opsmith import (
    Float32,
    Function,
    OpsmithError,
    ResourceVariable,
    TensorSpec,
    arrays,
)
from opsmith.interop import to_tensorflow
from opsmith.ops import Ops
from opsmith.training import SGD

X = np.array([[0.5, -1.0, 2.0], [1.5, 0.25, -0.75]], np.float32)
W = np.linspace(-1, 1, 9, dtype=np.float32).reshape(3, 3)
BATCH = tf.TensorSpec([None, 3])

in_each_mode = pytest.mark.parametrize(
    "mode", [lambda f: f, tf.function], ids=["eager", "tf.function"]
)


def looped(ops, x, w):
    def turn(ops, i, y):
        return i + 1, ops.tanh(y @ w)

    return opsmith.while_loop(ops, lambda ops, i, y: i < 3, turn, (0, x))[1]


def branched(ops, x, w):
    y = opsmith.cond(ops, x[0, 0] > 0, lambda ops: x @ w * x, lambda ops: -x)
    return opsmith.switch_case(ops, 1, [lambda ops: y, lambda ops: y * y])


def called(ops, x, w, jit_compile=False):
    spec = TensorSpec(Float32, (None, 3))
    inner = Function.trace(lambda ops, y: ops.sin(y @ w), spec, jit_compile=jit_compile)
    return inner(ops, inner(ops, x))


def differentiated(ops, x, w):
    return opsmith.gradients(ops, ops.sin(x @ w), x)[0]


def differentiated_loop(ops, x, w):
    return opsmith.gradients(ops, looped(ops, x, w), x)[0]


def loop_slope(x, w):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = tf.tanh(tf.tanh(tf.tanh(x @ w) @ w) @ w)
    return tape.gradient(y, x)


CASES = {
    "operators": (
        lambda ops, x, w: ops.tanh(x @ w)[:, ::-1] * x**2 / 3,
        lambda x, w: tf.tanh(x @ w)[:, ::-1] * x**2 / 3,
    ),
    "loop": (looped, lambda x, w: tf.tanh(tf.tanh(tf.tanh(x @ w) @ w) @ w)),
    "branches": (branched, lambda x, w: (x @ w * x) ** 2),
    "calls": (called, lambda x, w: tf.sin(tf.sin(x @ w) @ w)),
    "gradients": (differentiated, lambda x, w: tf.cos(x @ w) @ tf.transpose(w)),
}


def two_orders(f, x, w):
    with tf.GradientTape() as outer:
        outer.watch(x)
        with tf.GradientTape() as inner:
            inner.watch(x)
            y = f(x, w)
        first = inner.gradient(y, [x, w])
        size = tf.reduce_sum(first[0] ** 2)
    return [y, *first, *outer.gradient(size, [x, w])]


def assert_all_close(found, wanted):
    for a, b in zip(found, wanted, strict=True):
        assert_allclose(a, b, rtol=1e-4, atol=1e-5)


@in_each_mode
@pytest.mark.parametrize("case", CASES)
def test_values_and_two_orders_of_gradients(case, mode):
    ours, theirs = CASES[case]
    x, w = tf.constant(X), tf.Variable(W)
    found = mode(lambda x, w: two_orders(to_tensorflow(ours), x, w))(x, w)
    assert_all_close(found, two_orders(theirs, x, w))


def test_a_tape_sees_through_the_gradient_of_a_loop():
    def value_and_slope(f):
        w = tf.Variable(W)
        with tf.GradientTape() as tape:
            y = f(tf.constant(X), w)
        return y, tape.gradient(y, w)

    found = tf.function(lambda x, w: to_tensorflow(differentiated_loop)(x, w))
    assert_all_close(value_and_slope(found), value_and_slope(loop_slope))


def test_a_compiled_function_stays_compiled():
    f = tf.function(to_tensorflow(lambda ops, x: called(ops, x, W, jit_compile=True)))
    concrete = f.get_concrete_function(BATCH)
    assert "_XlaMustCompile" in str(concrete.function_def)
    assert_allclose(concrete(tf.constant(X)), np.sin(np.sin(X @ W) @ W), atol=1e-6)


USES = {
    "right": lambda ops, x, w: x @ w,
    "left": lambda ops, x, w: ops.transpose(
        tf.transpose(w) @ ops.transpose(x, [1, 0]), [1, 0]
    ),
    "input": lambda ops, x, w: ops.mat_mul(x, w),
    "arrays": lambda ops, x, w: arrays.matmul(x, arrays.asarray(ops, w)),
    "packed list": lambda ops, x, w: x @ ops.sum([w, ops.zeros_like(w)], 0),
    "list input": lambda ops, x, w: x @ (ops.add_n([w, w]) / 2),
    "result of a branch": lambda ops, x, w: x
    @ opsmith.cond(ops, x[0, 0] > 0, lambda ops: w, lambda ops: ops.neg(w)),
}


@in_each_mode
@pytest.mark.parametrize("kind", [tf.Variable, keras.Variable])
@pytest.mark.parametrize("use", USES)
def test_a_variable_that_is_closed_over_is_live(use, kind, mode):
    w = kind(W)
    f = to_tensorflow(lambda ops, x: USES[use](ops, x, w))

    @mode
    def step(x):
        with tf.GradientTape() as tape:
            y = f(x)
        return y, tape.gradient(y, w)

    assert_all_close(step(X), [X @ W, X.T @ np.ones((2, 3))])
    w.assign(2 * W)
    assert_allclose(step(X)[0], 2 * X @ W, atol=1e-6)


def test_a_variable_on_the_left():
    w, layers = tf.Variable(2.0), keras.Variable(2.0)
    with tf.GradientTape() as tape:
        y = to_tensorflow(lambda ops, x: w * x)(X)
    assert_allclose(tape.gradient(y, w), X.sum())
    for fn in (lambda ops, x: layers * x), (lambda ops, x: w < x):
        with pytest.raises(TypeError, match="put the operand on the left"):
            to_tensorflow(fn)(X)


def test_a_comparison_with_a_variable_is_live():
    limit = tf.Variable(0.5)
    f = to_tensorflow(lambda ops, x: (x == limit, x > limit))
    assert_array_equal(f(X), [X == 0.5, X > 0.5])
    limit.assign(2.0)
    assert_array_equal(f(X), [X == 2, X > 2])


@in_each_mode
def test_a_tape_follows_a_tensor_that_is_closed_over(mode):
    @mode
    def slope(c):
        with tf.GradientTape() as tape:
            tape.watch(c)
            y = to_tensorflow(lambda ops, x: x * c)(tf.constant(X))
        return tape.gradient(y, c)

    assert_allclose(slope(tf.constant(2.0)), X.sum())


def test_a_variable_is_never_frozen():
    w = tf.Variable(W, name="weights")
    with pytest.raises(OpsmithError, match="weights.* would be frozen"):
        to_tensorflow(lambda ops, x: x @ ops.constant(w))(X)


@in_each_mode
def test_writes_keep_their_order_in_branches_and_loops(mode):
    def count(ops, v):
        assert isinstance(v, ResourceVariable)
        before = v + 0

        def turn(ops, i):
            opsmith.cond(
                ops, i > 0, lambda ops: v.assign_add(ops, 10), lambda ops: None
            )
            return i + 1

        opsmith.while_loop(ops, lambda ops, i: i < 3, turn, 0)
        v.assign_add(ops, 1)
        return before, v

    v, f = tf.Variable(0), mode(to_tensorflow(count))
    assert_array_equal([f(v), f(v)], [[0, 21], [21, 42]])
    assert mode(to_tensorflow(lambda ops, v: v.assign(ops, 5)))(v) is None
    assert v.numpy() == 5


def test_random_ops_draw_anew_and_follow_the_global_seed():
    def draws():
        tf.random.set_seed(7)
        f = to_tensorflow(lambda ops: ops.random_uniform([4], Float32))
        return f().numpy(), f().numpy()

    try:
        first, second = draws()
        assert (first != second).all()
        assert_array_equal(draws(), [first, second])
    finally:
        tf.random.set_seed(None)


def test_shapes_are_known_as_far_as_tensorflow_knows_them():
    seen = []

    def flatten(ops, x, sizes):
        y = ops.reshape(x, sizes)
        seen.append((x.shape, y.shape))
        return y

    f = tf.function(lambda x: to_tensorflow(flatten)(x, tf.constant([-1, 1])))
    concrete = f.get_concrete_function(BATCH)
    assert seen == [((None, 3), (None, 1))]
    assert concrete.structured_outputs.shape.as_list() == [None, 1]
    assert concrete(tf.ones([5, 3])).shape == (15, 1)


def test_a_symbolic_size_that_is_closed_over():
    @tf.function(input_signature=[BATCH])
    def f(x):
        n = tf.shape(x)[0]

        def uses(ops, x):
            sizes = ops.reshape(x, [3, n]), arrays.zeros(ops, (n, 1)), x[n - 1], x[:n]
            return [ops.shape(each) for each in sizes], ops.constant(1) / n

        return to_tensorflow(uses)(x)

    shapes, share = f(X)
    assert [each.numpy().tolist() for each in shapes] == [[3, 2], [2, 1], [3], [2, 3]]
    assert share == 0.5


def test_a_loop_may_change_a_shape():
    def grow(ops, x):
        def turn(ops, y):
            return ops.concat_v2([y, x], 0)

        return opsmith.while_loop(ops, lambda ops, y: ops.shape(y)[0] < 5, turn, x)

    assert_array_equal(to_tensorflow(grow)(X), np.tile(X, (3, 1)))


def test_structures_and_python_values_pass_through():
    def f(ops, pair, *, scale):
        assert type(scale) is int
        return {"sum": (pair[0] + pair[1]["b"]) * scale, "text": "a"}

    found = to_tensorflow(f)((X, {"b": tf.constant(X)}), scale=2)
    assert_array_equal(found["sum"], 4 * X)
    assert found["text"].numpy() == b"a"


@in_each_mode
def test_a_dataclass_passes_through(mode):
    @dataclasses.dataclass
    class State:
        value: object
        total: object

    step = to_tensorflow(lambda ops, s: State(s.value, s.total + s.value))
    assert_array_equal(mode(lambda x: step(step(State(x, x))).total)(X), 3 * X)


def test_eager_calls_share_a_trace_only_if_they_may():
    traces = []

    def add(ops, a, b, step):
        traces.append(step)
        a.assign_add(ops, step)
        return b

    f, a, b = to_tensorflow(add), tf.Variable(0.0), tf.Variable(10.0)
    found = [f(a, b, 1), f(b, a, 1), f(a, a, 1), f(a, a, 2)]
    assert_array_equal(found, [10, 1, 2, 4])
    assert traces == [1, 1, 2]


def test_an_op_with_a_function_attr():
    def total(ops, n):
        numbers = ops.range_dataset(0, n, 1)
        squares = ops.map_dataset(numbers, [], f=lambda ops, i: i * i)
        zero = ops.constant(0, opsmith.Int64)
        return ops.reduce_dataset(squares, [zero], [], f=lambda ops, a, b: a + b)[0]

    assert to_tensorflow(total)(np.int64(4)).numpy() == 14


def test_it_works_wherever_tensorflow_traces():
    f, wanted = to_tensorflow(lambda ops, x: ops.square(x)), X**2
    assert_array_equal(tf.function(f, jit_compile=True)(X), wanted)
    assert_array_equal(tf.vectorized_map(f, X), wanted)
    assert_array_equal(list(tf.data.Dataset.from_tensor_slices(X).map(f)), wanted)
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        assert_array_equal(session.run(f(tf.constant(X))), wanted)
    tf.config.run_functions_eagerly(True)
    try:
        assert_array_equal(f(X[0]), wanted[0])
    finally:
        tf.config.run_functions_eagerly(False)


def test_a_functional_keras_model_trains_and_exports(tmp_path):
    dense = to_tensorflow(lambda ops, x, w: ops.mat_mul(x, w))

    class Dense(keras.layers.Layer):
        def build(self, shape):
            self.w = self.add_weight(shape=(shape[-1], 3), initializer="zeros")

        def call(self, x):
            return dense(x, self.w)

    inputs = keras.Input((3,))
    double = keras.layers.Lambda(to_tensorflow(lambda ops, x: 2 * x))
    model = keras.Model(inputs, double(Dense()(inputs)))
    assert model.output_shape == (None, 3)
    model.compile(keras.optimizers.SGD(0.3), "mse")
    x = np.random.default_rng(0).normal(size=(640, 3)).astype(np.float32)
    model.fit(x, x @ W, verbose=0)
    assert_allclose(model.weights[0].numpy(), W / 2, atol=1e-3)
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    assert_allclose(loaded.serve(X), X @ W, atol=1e-2)


def test_a_saved_model_keeps_variables_loops_and_gradients(tmp_path):
    module = tf.Module()
    module.w = tf.Variable(W)
    f = to_tensorflow(lambda ops, x: looped(ops, x, module.w))
    module.f = tf.function(f, input_signature=[BATCH])
    tf.saved_model.save(module, tmp_path)
    loaded = tf.saved_model.load(tmp_path)
    loaded.w.assign(W / 2)
    x = tf.constant(X)
    found = two_orders(lambda x, w: loaded.f(x), x, loaded.w)
    assert_all_close(found, two_orders(CASES["loop"][1], x, loaded.w))


def line_of(function, offset):
    return inspect.getsourcelines(function)[1] + offset


def test_errors_name_the_users_line():
    def product(ops, x, w):
        return ops.mat_mul(x, w)

    f, line = to_tensorflow(product), line_of(product, 1)
    with pytest.raises(OpsmithError, match=f"test_to_tensorflow.py:{line}: MatMul"):
        f(X, W.astype(np.float64))
    with pytest.raises(OpsmithError, match=f"test_to_tensorflow.py:{line}: MatMul"):
        f(X, X)
    unknown = tf.function(f, input_signature=[tf.TensorSpec(None)] * 2)
    with pytest.raises(
        tf.errors.InvalidArgumentError, match=f"line {line}, in product"
    ):
        unknown(X, X)


def test_a_table_of_tensorflows_serves_by_its_handle():
    table = tf.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer([1], [2]), 0)
    find = to_tensorflow(lambda ops, t, key: ops.lookup_table_find_v2(t, key, 0))
    assert find(table.resource_handle, tf.constant(1)) == 2


def test_what_tensorflow_cannot_hold_is_refused():
    def refused(fn, message, *args):
        with pytest.raises(OpsmithError, match=message):
            to_tensorflow(fn)(*args)

    eager = Ops(opsmith.Eager())
    variable = ResourceVariable.create(eager, 1.0)
    fed = Ops(opsmith.Graph()).placeholder(Float32)
    refused(lambda ops: ResourceVariable.create(ops, 1.0), r"\.py:\d+: .* init op")
    refused(lambda ops: ops.neg(variable), "TensorFlow cannot reach")
    refused(lambda ops: ops.neg(fed), "TensorFlow cannot reach")
    refused(lambda ops: ops.placeholder(Float32), "needs a Graph")
    refused(lambda ops, x: x, "takes TensorFlow's tensors", fed)
    refused(lambda ops, x: x, "RaggedTensor", tf.ragged.constant([[1], []]))
    refused(lambda ops, x: x, "must take `ops` and then", X, X)
    refused(3, "takes a callable")
    two = eager.constant(2.0)
    assert_array_equal(to_tensorflow(lambda ops, x: x * two)(X), 2 * X)


def test_a_variable_that_is_both_passed_and_closed_over():
    shared, other = tf.Variable(2.0), tf.Variable(10.0)
    for order in [shared, other], [other, shared]:
        f = to_tensorflow(lambda ops, v: v * shared)
        assert [f(v).numpy() for v in order] == [2 * v.numpy() for v in order]


def test_the_two_zeros_do_not_share_a_trace():
    f = to_tensorflow(lambda ops, x, zero: x / zero)
    assert_array_equal([f(X[0, 0], 0.0), f(X[0, 0], -0.0)], [np.inf, -np.inf])


def test_a_seed_that_is_set_after_the_first_call_counts():
    def draw(seed):
        tf.random.set_seed(seed)
        return f().numpy()

    f = to_tensorflow(lambda ops: ops.random_uniform([], Float32))
    try:
        assert draw(None) != draw(1) == draw(1) != draw(2)
    finally:
        tf.random.set_seed(None)


def test_xla_differentiates_a_loop_that_has_a_limit():
    @to_tensorflow
    def power(ops, x):
        return opsmith.while_loop(
            ops, lambda ops, y: y < 99, lambda ops, y: y * x, x, maximum_iterations=3
        )

    @tf.function(jit_compile=True)
    def value_and_slope(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = power(x)
        return y, tape.gradient(y, x)

    assert_array_equal(value_and_slope(tf.constant(2.0)), [16, 32])


def test_xla_compiles_a_sparse_update():
    def step(ops, table):
        SGD(1).minimize(ops, ops.sum(ops.gather(table, [1, 1]), 0), [table])

    table = tf.Variable([1.0, 2.0])
    tf.function(to_tensorflow(step), jit_compile=True)(table)
    assert_array_equal(table, [1, 0])
