import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from opsmith import Eager, Float32, Graph, Int8, Session, String
from opsmith.ops import Ops
from opsmith.protos.data_types import DATA_TYPES
from opsmith.values.dtypes import dtype_of_number

DTYPES = [
    dtype
    for dtype in map(dtype_of_number, DATA_TYPES)
    if dtype.name not in ("resource", "variant")
]
SMALL, LARGE = 4, 100_000  # elements; large tensors take another path


def sample(dtype, shape):
    count = np.prod(shape, dtype=int)
    if dtype is String:
        values = [b"\0\xff" * 20 * (i % 2) for i in range(count)]
        return np.array(values, object).reshape(shape)
    return (np.arange(count) % 2).astype(dtype.numpy_dtype).reshape(shape)


@pytest.mark.parametrize("dtype", DTYPES, ids=lambda dtype: dtype.name)
def test_every_dtype_goes_in_and_comes_out(ops, session, dtype):
    x = ops.placeholder(dtype)
    same, eager = ops.identity(x), Ops(Eager())
    for shape in (2, 3), (0, 2), (1,):
        array = sample(dtype, shape)
        results = [
            session.run(same, {x: array}),
            session.run(ops.constant(array, dtype)),
            eager.identity(eager.constant(array, dtype)).numpy(),
        ]
        for result in results:
            assert (result.dtype, result.shape) == (array.dtype, array.shape)
            assert result.tolist() == array.tolist()
    assert session.run(same, {x: sample(dtype, ())}) == sample(dtype, ())[()]


def test_strings_are_bytes(ops, session):
    x = ops.placeholder(String, shape=(None,))
    fetches = [ops.identity(x), ops.string_length(x)]

    @given(st.lists(st.binary(max_size=60), max_size=5))
    def check(strings):
        same, lengths = session.run(fetches, {x: strings})
        assert same.tolist() == strings
        assert lengths.tolist() == list(map(len, strings))

    check()


@pytest.mark.parametrize("size", [SMALL, LARGE, 6 * LARGE])
def test_any_memory_layout_can_be_fed(ops, session, size):
    x = ops.placeholder(Float32)
    array = np.arange(size * 2, dtype=np.float32).reshape(2, size)
    unaligned = np.frombuffer(b"?" + array.tobytes(), np.float32, offset=1)
    for value in (
        array.T,
        array[::-1, ::2],
        array.astype(">f4"),
        np.broadcast_to(array, (2, 2, size)),
        unaligned,
    ):
        np.testing.assert_array_equal(session.run(-x, {x: value}), -value)


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_writing_to_an_array_changes_nothing_in_tensorflow(ops, session, size):
    constant = ops.constant(np.ones(size, np.float32))
    x, handle = ops.placeholder(Float32), ops.var_handle_op(Float32, (size,))
    read, fed = ops.read_variable_op(handle, Float32), np.ones(size, np.float32)
    session.run(ops.assign_variable_op(handle, x), {x: fed})
    eager = Ops(Eager()).constant(fed)
    session.run(x, {x: fed})[:] = 4
    assert (fed == 1).all()
    fed[:] = 2
    for _ in range(2):
        results = [*session.run([constant, read]), eager.numpy()]
        for result in results:
            assert (result == 1).all()
            result[:] = 3


def test_a_large_result_outlives_its_session():
    graph = Graph()
    x = Ops(graph).placeholder(Int8)
    result = Session(graph).run(-x, {x: np.ones(LARGE, np.int8)})[5:]
    del graph, x
    clutter = [Ops(Eager()).fill([LARGE], np.int8(7)) for _ in range(3)]
    assert (result == -1).all() and clutter[0].numpy()[0] == 7
