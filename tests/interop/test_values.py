"""TensorFlow's tensors, variables, shapes and dtypes, outside `to_tensorflow`."""

import operator

import keras
import numpy as np
import pytest
import tensorflow as tf
from numpy.testing import assert_array_equal

import opsmith
from opsmith import (
    UNKNOWN_RANK,
    Eager,
    Float32,
    Float64,
    Function,
    Int64,
    Operand,
    OpsmithError,
    ResourceVariable,
    Session,
    TensorSpec,
    arrays,
)
from opsmith.ops import Ops
from opsmith.protos.data_types import DATA_TYPES
from opsmith.values.dtypes import as_dtype

X = np.array([1.0, 2.0], np.float64)
each_kind = pytest.mark.parametrize(
    "kind", [tf.constant, tf.Variable, lambda x: keras.Variable(x, dtype=x.dtype.name)]
)


def uses_of(value):
    """The GraphDef of all that takes an array, and the values that it gives."""
    graph = opsmith.Graph()
    ops = Ops(graph)
    fed, spec = ops.placeholder(Float64), TensorSpec(Float64, (2,))
    variable = ResourceVariable.create(ops, value)
    fetches = [
        ops.neg(value),
        ops.neg([value, value]),
        ops.add_n([value, value]),
        ops.constant(value),
        ops.constant(value, Float32),
        ops.const(value, Float64),
        fed * value,
        arrays.asarray(ops, value),
        arrays.where(fed > 1, value, fed),
        ops.neg([fed, value]),
        fed == value,
        variable,
        Function.trace(lambda ops, x: x + value, spec)(ops, value),
        opsmith.cond(ops, True, lambda ops: value, lambda ops: fed),
        opsmith.while_loop(ops, lambda ops, x: x[0] < 3, lambda ops, x: 2 * x, value),
        opsmith.gradients(ops, fed * fed, fed, value)[0],
    ]
    write = variable.assign_add(ops, value)
    with Session(graph) as session:
        session.run(write)
        found = session.run(fetches, {fed: value})
        session.assign({variable: value})
        found.append(session.run(variable))
    return graph.to_graph_def(), [(x.dtype, x.tolist()) for x in found]


@each_kind
def test_it_serves_as_an_array(kind):
    assert uses_of(kind(X)) == uses_of(X)


@pytest.mark.parametrize(
    "dtype", [tf.string, tf.bool, tf.bfloat16, tf.uint64, tf.complex64, tf.qint8]
)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_tensor_keeps_its_dtype(dtype, shape):
    tensor = (
        tf.constant("a\0", shape=shape)
        if dtype == tf.string
        else tf.zeros(shape, dtype)
    )
    found = Ops(Eager()).constant(tensor)
    assert (found.dtype.name, found.shape) == (dtype.name, shape)
    assert dtype != tf.string or found.numpy().flat[0] == b"a\0"


@pytest.mark.parametrize("env", [opsmith.Graph, Eager])
@pytest.mark.parametrize("kind", [tf.constant, tf.Variable])
@pytest.mark.parametrize(
    "name", ["add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul"]
)
def test_arithmetic_from_either_side(name, kind, env):
    apply, a, b = getattr(operator, name), X[None] + X[:, None], np.full((2, 2), 2.0)
    ops = Ops(env())
    results = [apply(kind(a), ops.constant(b)), apply(ops.constant(a), kind(b))]
    assert isinstance(results[0], tf.Tensor if env is Eager else Operand)
    assert isinstance(results[1], Operand)
    if env is not Eager:
        with Session(ops.env) as session:
            results = session.run(results)
    assert_array_equal(results, [apply(a, b)] * 2)


def test_where_tensorflow_never_hands_over_an_operator_the_error_says_what_to_do(ops):
    for apply in (lambda x: tf.constant(X) < x), (lambda x: keras.Variable(X) * x):
        with pytest.raises(TypeError, match="operand on the left"):
            apply(ops.constant(X))


def test_tensorflow_still_takes_an_eager_operand_as_an_array():
    x = Ops(Eager()).constant(X)
    assert_array_equal(tf.add(tf.constant(X), x), 2 * X)
    assert_array_equal(tf.constant(X) <= x, [True, True])


def test_an_index_and_an_attr():
    ops, one = Ops(Eager()), tf.constant(1)
    x = ops.constant([4, 5, 6])
    found = x[one], x[one:], x[tf.constant([2, 0])], ops.pack([x, x], axis=one)[0]
    assert [each.numpy().tolist() for each in found] == [5, [5, 6], [6, 4], [4, 4]]


def test_shapes(ops):
    for sizes in [None, 3], [], None:
        wanted = UNKNOWN_RANK if sizes is None else tuple(sizes)
        shape = tf.TensorShape(sizes)
        assert ops.placeholder(Float32, shape=shape).shape == wanted
        assert TensorSpec(Float32, shape).shape == wanted
    shape = tf.TensorShape([2, 1])
    assert ResourceVariable.declare(ops, Float32, shape).shape == (2, 1)
    assert ops.reshape(X, shape).shape == (2, 1)
    assert arrays.reshape(ops.constant(X), shape).shape == (2, 1)
    assert arrays.zeros(ops, tf.constant([2, 1])).shape == (2, 1)
    assert opsmith.Zeros.create(ops, shape, Float32).shape == (2, 1)
    assert ops.constant(X).shape.is_compatible_with(tf.TensorShape([None]))
    assert ops.placeholder(Float32, shape=tf.shape(X)).shape == (2,)
    with pytest.raises(OpsmithError, match="not fully known"):
        ops.reshape(X, tf.TensorShape([None]))


def test_every_dtype_of_tensorflow():
    for number, (name, *_) in DATA_TYPES.items():
        assert as_dtype(tf.as_dtype(number)).name == name


def uses_of_dtype(dtype):
    graph = opsmith.Graph()
    ops = Ops(graph)
    generic = Function.trace(
        lambda ops, x: x, TensorSpec(opsmith.AttrPlaceholder("T").dtype)
    )
    operands = [
        ops.constant(1, dtype),
        ops.const(1, dtype),
        ops.cast(1.0, dtype),
        ops.placeholder(dtype),
        ops.shape(X, out_type=dtype),
        ops.op_builder("Neg", "n").add_input(1).set_attr("T", dtype).build().outputs[0],
        ops.decode_csv("1", [ops.constant([0], dtype)])[0],
        ops.restore_v2("f", ["a"], [""], [dtype])[0],
        opsmith.Zeros.create(ops, [2], dtype),
        opsmith.Ones.create(ops, [2], dtype),
        arrays.astype(ops.constant(1.0), dtype),
        arrays.asarray(ops, [1], dtype=dtype),
        arrays.zeros(ops, 2, dtype=dtype),
        arrays.zeros_like(ops.constant(1.0), dtype=dtype),
        arrays.arange(ops, 3, dtype=dtype),
        arrays.arange(ops, ops.constant(3), dtype=dtype),
        arrays.eye(ops, 2, dtype=dtype),
        arrays.sum(ops.constant([1]), dtype=dtype),
        ResourceVariable.create(ops, 1, dtype),
        ResourceVariable.create(ops, ops.constant(1, Int64), dtype),
        ResourceVariable.declare(ops, dtype, (2,)),
        Function.trace(lambda ops, x: x, TensorSpec(dtype))(ops, 1),
        generic.instantiate(T=dtype)(ops, 1),
    ]
    assert all(x.dtype is Int64 for x in operands)
    return graph.to_graph_def()


@pytest.mark.parametrize("dtype", [tf.int64, np.int64, np.dtype("int64")])
def test_a_dtype_serves_wherever_one_is_taken(dtype):
    assert uses_of_dtype(dtype) == uses_of_dtype(Int64)


@pytest.mark.parametrize("wrong", [np.floating, np.datetime64, float, "float32", 1])
def test_what_names_no_one_dtype_is_refused(ops, wrong):
    with pytest.raises(OpsmithError, match="dtype"):
        ops.placeholder(wrong)


def test_a_symbolic_tensor_is_sent_to_to_tensorflow(ops):
    x, v = ops.placeholder(Float32), tf.Variable(1.0)
    uses = [ops.neg, ops.constant, lambda t: x + t, lambda t: ops.neg([t])]
    uses.append(lambda t: ResourceVariable.create(ops, t))

    def refuse(value):
        for use in [*uses, lambda t: ops.logical_not(x == t)]:
            with pytest.raises(OpsmithError, match="to_tensorflow"):
                use(value)

    refuse(keras.Input((3,)))
    tf.function(refuse, autograph=False)(tf.constant(1.0))
    tf.function(refuse, autograph=False)(v)
