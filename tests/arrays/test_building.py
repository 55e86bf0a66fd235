"""Where the functions build, what they refuse, and dtypes that NumPy's tests leave out."""

import inspect

import numpy as np
import pytest

from opsmith import (
    BFloat16,
    Bool,
    Complex64,
    EngineError,
    Float16,
    Float32,
    Float64,
    Int32,
    Int64,
    OpsmithError,
    ResourceVariable,
    Session,
    String,
    UInt8,
    arrays,
    gradients,
    while_loop,
)
from opsmith.arrays import linalg
from opsmith.graphs.known_values import without_inference
from tests.support.running import run


def test_ops_go_where_an_operators_would(ops):
    scope = ops.with_sub_scope("layer").with_device("/cpu:0")
    x = scope.with_control_dependencies([ops.no_op()]).constant([[1.0]], name="x")
    for y in (arrays.var(x), arrays.where(True, 0, x), arrays.softmax(x, 0), x[[0]]):
        assert (y.op.name, y.op.device) == (f"layer/{y.op.name[6:]}", "/device:CPU:0")
        assert y.op.name.count("/") == 1 and y.op.control_inputs == ()


def test_a_scope_gives_its_name_device_and_controls(ops):
    first = ops.no_op()
    scope = ops.with_sub_scope("s").with_control_dependencies([first])
    x = arrays.eye(scope.with_name("mask"), 2, device="/cpu:0")
    assert (x.name, x.op.device) == ("s/mask:0", "/device:CPU:0")
    assert x.op.control_inputs == (first.op,)


def test_an_initial_value(graph, ops):
    init = ops.with_init_scope()
    v = ResourceVariable.create(ops, arrays.tril(arrays.ones(init, (2, 2))))
    assert run(graph, v).tolist() == [[1, 0], [1, 1]]


def test_a_loop_whose_state_grows(either):
    ops, value = either

    def step(_, seen):
        count = ops.shape(seen)[0]
        newest = arrays.sum(
            arrays.tril(seen * arrays.ones(ops, (count, 1), dtype=Int32))
        )
        return arrays.concat([seen, [newest]])

    seen = while_loop(ops, lambda _, x: ops.size(x) < 4, step, ops.constant([1]))
    assert value(seen).tolist() == [1, 1, 3, 8]


def test_default_dtypes_are_those_of_literals(ops):
    made = [
        arrays.zeros(ops, 2),
        arrays.arange(ops, 2),
        arrays.arange(ops, 2**31, 2**31 + 1),
        arrays.arange(ops, 0, 1, 0.5),
        arrays.linspace(ops, 0, 1, 3),
        arrays.linspace(ops, 0, 1j, 3),
        arrays.full(ops, (), True),
    ]
    assert [x.dtype for x in made] == [
        Float32,
        Int32,
        Int64,
        Float32,
        Float32,
        Complex64,
        Bool,
    ]
    assert [x.shape for x in made] == [(2,), (2,), (1,), (2,), (3,), (3,), ()]


def test_sizes_may_mix_int32_and_int64(graph, ops):
    x = ops.placeholder(Float32, shape=(None, 6))
    y = arrays.reshape(x, (ops.shape(x)[0], ops.constant(2, Int64), np.int8(3)))
    assert y.shape == (None, 2, 3)
    assert run(graph, y, {x: np.ones((1, 6))}).shape == (1, 2, 3)


def test_known_sizes_survive_beside_unknown_ones(ops):
    x = ops.placeholder(Float32, shape=(None, 4, 4))
    for function in (
        arrays.tril,
        arrays.sort,
        arrays.argsort,
        arrays.zeros_like,
        arrays.flip,
        linalg.inv,
        linalg.pinv,
        lambda x: arrays.softmax(x, 0),
        lambda x: arrays.roll(x, 1),
        lambda x: arrays.repeat(x[:, :2], 2, axis=1),
        lambda x: arrays.tensordot(x, np.eye(4), axes=1),
        lambda x: arrays.take_along_axis(x, arrays.argsort(x)),
        lambda x: linalg.solve(x, x[0]),
        lambda x: linalg.matrix_power(x, 0),
    ):
        assert function(x).shape == (None, 4, 4), function
    assert arrays.sum(ops.placeholder(Float32)).shape == ()


@pytest.mark.parametrize("dtype", [Float16, BFloat16])
def test_narrow_floats(either, dtype):
    ops, value = either
    array = np.tile([-256.0, 256.0, 0.0, 0.0], 20_000)
    x = ops.constant(array, dtype)
    for ours, theirs in [
        (arrays.mean(abs(x)), 128),
        (arrays.std(x), array.std()),
        (linalg.vector_norm(x), np.linalg.norm(array)),
        (arrays.sort(x[:4]), [-256, 0, 0, 256]),
        (arrays.softmax(x[:2]), [0, 1]),
        (arrays.tril(arrays.eye(ops, 2, dtype=dtype)), np.eye(2)),
        (arrays.arange(ops, 3, dtype=dtype), [0, 1, 2]),
    ]:
        assert ours.dtype is dtype
        np.testing.assert_allclose(np.float64(value(ours)), theirs, 0.01)
    assert value(arrays.argmax(x)) == 1


def test_strings_move(either):
    ops, value = either
    x = arrays.concat(
        [arrays.full(ops, 1, "a"), ["b"], arrays.zeros(ops, 1, dtype=String)]
    )
    assert value(arrays.repeat(arrays.flip(x), [1, 2, 0])).tolist() == [b"", b"b", b"b"]


def test_the_ends_of_an_integers_range_sort(either):
    ops, value = either
    for dtype in (np.int8, np.int64, np.uint64):
        array = np.array([np.iinfo(dtype).max, 1, np.iinfo(dtype).min], dtype)
        assert value(arrays.argsort(ops.constant(array))).tolist() == [2, 1, 0]


def test_long_sorts_are_stable(either):
    ops, value = either
    array = np.random.default_rng(0).integers(0, 5, (2, 5000)).astype(np.float32)
    found = value(arrays.argsort(ops.constant(array)))
    np.testing.assert_array_equal(found, np.argsort(array, kind="stable"))


def test_tile_of_a_dtype_that_its_kernel_lacks(either):
    ops, value = either
    found = value(arrays.tile(ops.constant(np.uint16([65535])), (2,)))
    np.testing.assert_array_equal(found, np.uint16([65535] * 2), strict=True)


def test_softmax_of_large_numbers_and_the_norm_of_zero(graph, ops):
    x, zero = ops.constant([[1e4], [0.0]]), ops.constant([0.0, 0.0])
    assert run(graph, arrays.log_softmax(x, 0)).tolist() == [[0], [-1e4]]
    assert run(graph, gradients(ops, linalg.vector_norm(zero), [zero]))[0].tolist() == [
        0,
        0,
    ]


def test_the_gradient_of_std_is_zero_where_nothing_varies(graph, ops):
    x = ops.constant([2.0, 2.0])
    assert run(graph, gradients(ops, arrays.std(x), [x]))[0].tolist() == [0, 0]


def test_cholesky_of_a_matrix_that_is_not_positive(either):
    ops, value = either
    found = value(linalg.cholesky(-arrays.eye(ops, 2)))
    np.testing.assert_array_equal(found, [[np.nan, 0], [np.nan, np.nan]])


def test_a_negative_count_fails_when_it_runs(either):
    ops, value = either
    with pytest.raises(EngineError, match="repeat_counts"):
        value(arrays.repeat(ops.constant([1, 2]), ops.identity([3, -1])))


@pytest.mark.parametrize("k", [-(2**40), 1 - 2**31, 2**31 - 1, 2**32])
def test_a_diagonal_far_outside_the_matrix(either, k):
    ops, value = either
    x = arrays.ones(ops, (2, 3))
    for offset in k, ops.constant(k, Int64):
        assert (value(arrays.tril(x, k=offset)) == (k > 0)).all()
        assert (value(arrays.triu(x, k=offset)) == (k < 0)).all()
    assert not value(arrays.eye(ops, 2, k=k)).any()


def test_an_imaginary_number_is_true(either):
    ops, value = either
    found = arrays.asarray(ops, ops.constant([1j, 0j]), dtype=Bool)
    assert value(found).tolist() == [True, False]


def test_roll_takes_its_shifts_as_an_array(either):
    ops, value = either
    array, shifts = np.arange(6).reshape(2, 3), np.array([1, 2])
    found = value(arrays.roll(ops.constant(array), shifts, axis=(0, 1)))
    np.testing.assert_array_equal(found, np.roll(array, shifts, (0, 1)))


REFUSALS = [
    (lambda o, x: arrays.sum([1, 2]), "sum: expected an operand, not [1, 2]"),
    (lambda o, x: arrays.zeros((2, 3), 1), "zeros: expected a scope first"),
    (lambda o, x: arrays.zeros(o, x.shape), "zeros: a size is None"),
    (lambda o, x: arrays.arange(o, x.shape[0]), "arange: a size is None"),
    (lambda o, x: arrays.ones(o, -1), "ones: a size cannot be -1"),
    (lambda o, x: arrays.ones(o, 2.0), "ones: a size is an int, not 2.0"),
    (lambda o, x: arrays.ones(o, 2, dtype="f"), "ones: Const 'Const': expected a dtype"),
    (lambda o, x: arrays.full(o, 2, 300, dtype=UInt8), "300 does not fit uint8"),
    (lambda o, x: arrays.reshape(x, [x]), "reshape: a size is int32 or int64, not float32"),
    (lambda o, x: arrays.arange(o, 0, 5, 0), "arange: the step cannot be zero"),
    (lambda o, x: arrays.arange(o, "a"), "arange: "),
    (lambda o, x: arrays.linspace(o, 0, 1, 2, dtype=Int32), "kind float or complex, not int32"),
    (lambda o, x: arrays.astype(x, String), "astype: convert strings with AsString"),
    (lambda o, x: arrays.astype(x, None), "astype: expected a dtype"),
    (lambda o, x: arrays.astype(o.complex(x, x), Float32), "drop the imaginary part"),
    (lambda o, x: arrays.asarray(o, o.complex(x, x), dtype=Int32), "drop the imaginary"),
    (lambda o, x: arrays.sum(o.complex(x, x), dtype=Float32), "drop the imaginary part"),
    (lambda o, x: arrays.eye(o, 2, dtype=String), "eye: convert strings with AsString"),
    (lambda o, x: arrays.linspace(o, 0, x[0], 3), "an end is a scalar, not of shape (3,)"),
    (lambda o, x: arrays.linspace(o, [0, 1], 2, 2), "linspace: an end is a scalar"),
    (lambda o, x: arrays.arange(o, x[0]), "arange: a bound or a step is a scalar"),
    (lambda o, x: arrays.arange(o, np.nan), "arange: the bounds and the step must be"),
    (lambda o, x: arrays.tril(x, k=o.constant([0, 1, 2])), "tril: k is a scalar"),
    (lambda o, x: arrays.triu(x, k=x[0, 0]), "kind int, not float32"),
    (lambda o, x: arrays.sum(x, axis=2), "sum: axis 2 is out of range for rank 2"),
    (lambda o, x: arrays.sum(x, axis=(0, -2)), "name one axis twice"),
    (lambda o, x: arrays.mean(x, axis=1.0), "mean: an axis is an int, not 1.0"),
    (lambda o, x: arrays.mean(o.shape(x)), "kind float or complex, not int32"),
    (lambda o, x: arrays.max(x[:, :0], axis=1), "max: shape (None, 0) has no elements"),
    (lambda o, x: arrays.cumulative_sum(x), "axis is required"),
    (lambda o, x: arrays.concat([x, o.cast(x, Float64)]), "float32 and float64 differ"),
    (lambda o, x: arrays.concat([]), "concat: expected a list of operands"),
    (lambda o, x: arrays.stack(x), "stack: expected a list of operands"),
    (lambda o, x: arrays.squeeze(x, 1), "axis 1 of shape (None, 3) does not have size 1"),
    (lambda o, x: arrays.permute_dims(x, (0,)), "rank 2 takes 2 axes"),
    (lambda o, x: arrays.unstack(x), "the size of axis 0 of 'x:0' must be known"),
    (lambda o, x: arrays.tile(o.placeholder(Float32), (2,)), "tile: the rank of"),
    (lambda o, x: arrays.tile(x, o.shape(x)), "repetitions is a sequence of sizes"),
    (lambda o, x: arrays.repeat(x, -1), "a count cannot be negative"),
    (lambda o, x: arrays.where(x, x, x), "where: SelectV2 'SelectV2': input 'condition'"),
    (lambda o, x: arrays.matmul(x, np.ones((2, 2))), "differ in size"),
    (lambda o, x: arrays.searchsorted(x[0], 1, side="up"), 'side is "left" or "right"'),
    (lambda o, x: arrays.tril(x[0]), "tril: expected matrices"),
    (lambda o, x: linalg.inv(o.constant([[1.0, 2.0]])), "linalg.inv: expected square"),
    (lambda o, x: linalg.pinv(o.cast(x, Float16)), "linalg.pinv: float16 has no kernel"),
    (lambda o, x: linalg.matrix_norm(x, ord=3), 'matrix_norm: ord is "fro"'),
    (lambda o, x: linalg.cross(x[:, :2], x), "the vectors have 2 elements, not 3"),
]  # fmt: skip


@pytest.mark.parametrize("call, message", REFUSALS)
def test_a_refusal_names_the_line_and_the_function_once(ops, call, message):
    with pytest.raises(OpsmithError) as caught:
        call(ops, ops.placeholder(Float32, shape=(None, 3), name="x"))
    text = str(caught.value)
    assert text.startswith(f"test_building.py:{call.__code__.co_firstlineno}: arrays.")
    assert message in text and text.count(": arrays.") == text.count(".py:") == 1


@pytest.mark.parametrize(
    "name, hint",
    [
        ("exp", "use ops.exp"),
        ("clip", "use ops.clip_by_value"),
        ("isnan", "use ops.is_nan"),
        ("concatenate", "did you mean concat"),
    ],
)
def test_a_missing_function_leads_to_an_op_or_to_its_standard_name(name, hint):
    with pytest.raises(AttributeError, match=hint):
        getattr(arrays, name)


def test_a_refusal_adds_nothing(graph, ops):
    x = ops.constant([[1.0]])
    with pytest.raises(ValueError):
        arrays.tensordot(x, np.ones((2, 2)), axes=1)
    assert len(graph.operations) == 1 and (x + 1).op.name == "AddV2"


def test_a_failure_in_a_run_points_at_the_call(graph, ops):
    x = ops.placeholder(Float32)
    y, line = linalg.inv(x), inspect.currentframe().f_lineno
    with pytest.raises(EngineError, match=f"^test_building.py:{line}: MatrixInverse"):
        run(graph, y, {x: np.zeros((2, 2))})


def test_a_model_builds_without_shape_inference(graph, ops):
    with without_inference():
        h = arrays.reshape(ops.constant(np.eye(4))[ops.constant([0, 2]) + 1], (1, 2, 4))
        scores = arrays.tril(arrays.matmul(h, arrays.matrix_transpose(h)))
        best = arrays.argmax(arrays.softmax(scores - arrays.mean(scores), 1), axis=-1)
    assert run(graph, best).tolist() == [[0, 1]]


@pytest.mark.parametrize("function", [arrays.var, arrays.std])
def test_a_spread_over_an_unknown_size_passes_the_check_for_nans(graph, ops, function):
    x = ops.placeholder(Float32, shape=(None,))
    with Session(graph, check_numerics=True) as session:
        assert session.run(function(x), {x: [1, 3]}) == pytest.approx(1)
