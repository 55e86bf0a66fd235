"""Shapes, literals, tensors and attrs, to and from their messages."""

import copy

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import opsmith
from opsmith import (
    UNKNOWN_RANK,
    AttrPlaceholder,
    FunctionRef,
    Graph,
    OpsmithError,
    Shape,
)
from opsmith.ops import Ops
from opsmith.protos import messages
from opsmith.protos.data_types import DATA_TYPES
from opsmith.values import dtypes as dt
from opsmith.values.attrs import attr_from_proto, attr_to_proto
from opsmith.values.literals import natural_dtype, to_array
from opsmith.values.shapes import shape_from_proto, shape_to_proto
from opsmith.values.tensors import tensor_from_proto, tensor_to_proto

DTYPES = [getattr(opsmith, class_name) for _, class_name in DATA_TYPES.values()]
NUMBERS = [dtype for dtype in DTYPES if dtype._kind not in ("handle", "string")]


def test_dtypes_match_tensorflows():
    import tensorflow as tf
    from tensorflow.core.framework import types_pb2

    assert {d.number for d in DTYPES} == {
        n for n in types_pb2.DataType.values() if 0 < n < 100
    }
    assert all(tf.as_dtype(dtype.number).name == dtype.name for dtype in DTYPES)


@pytest.mark.parametrize("dtype", NUMBERS)
def test_tensors_agree_with_tensorflows(dtype):
    import tensorflow as tf

    tf_dtype = tf.as_dtype(dtype.number)
    for value in (1, [[0, 1], [1, 1]], [], [1]):
        array = to_array(value, dtype)
        constant = Ops(Graph()).constant(value, dtype).op.node_def.attr["value"].tensor
        ours = tensor_to_proto(array, dtype)
        assert constant == ours
        theirs = tf.make_tensor_proto(array.view(tf_dtype.as_numpy_dtype), tf_dtype)
        for proto in (
            ours,
            messages.TensorProto.FromString(theirs.SerializeToString()),
        ):
            back = tensor_from_proto(proto)
            assert (back.dtype, back.shape) == (array.dtype, array.shape)
            assert back.tobytes() == array.tobytes()
        parsed = tf.make_ndarray(type(theirs).FromString(ours.SerializeToString()))
        assert parsed.tobytes() == array.tobytes()


@given(
    arrays.arrays(
        arrays.integer_dtypes()
        | arrays.floating_dtypes()
        | arrays.complex_number_dtypes(),
        arrays.array_shapes(min_dims=0, min_side=0),
    )
)
def test_any_layout_and_byte_order_round_trips(array):
    back = Ops(Graph()).constant(array.T).op.get_attr("value")
    np.testing.assert_array_equal(back, array.T)
    assert back.dtype.name == array.dtype.name


def test_strings_stay_whole():
    import tensorflow as tf

    values = [b"\xff\xfe", b"a\0b", b"a\0", b"", "é"]
    array = to_array(values, dt.String)
    expected = [*values[:4], b"\xc3\xa9"]
    assert tensor_from_proto(tensor_to_proto(array, dt.String)).tolist() == expected
    packed = tensor_to_proto(array, dt.String)
    packed.ClearField("string_val")
    packed.tensor_content = bytes(map(len, expected)) + b"".join(expected)
    parsed = tf.io.parse_tensor(packed.SerializeToString(), tf.string)
    assert tensor_from_proto(packed).tolist() == parsed.numpy().tolist() == expected


def tensor(dtype, shape, **fields):
    shape = shape_to_proto(shape)
    return messages.TensorProto(dtype=dtype.number, tensor_shape=shape, **fields)


@pytest.mark.parametrize(
    "proto, expected",
    [
        (tensor(dt.Int32, [3], int_val=[1, 2]), [1, 2, 2]),
        (tensor(dt.Float32, [2]), [0, 0]),
        (tensor(dt.String, [2], string_val=[b"a\0"]), [b"a\0", b"a\0"]),
        (tensor(dt.String, [1]), [b""]),
        (tensor(dt.Complex64, [2], scomplex_val=[1, 2]), [1 + 2j, 1 + 2j]),
    ],
)
def test_a_short_tensor_repeats_its_last_value(proto, expected):
    assert tensor_from_proto(proto).tolist() == expected


@pytest.mark.parametrize(
    "proto, cause",
    [
        (tensor(dt.Float32, [2**20, 2**20], float_val=[1]), "limit of 2 GB"),
        (tensor(dt.Float32, [0, 2**62]), "limit of 2 GB"),
        (tensor(dt.Float32, [None]), "cannot have shape"),
        (tensor(dt.Float32, [1], float_val=[1, 2]), "holds 2 values"),
        (tensor(dt.Float32, [2], tensor_content=b"1234"), "holds 1 values"),
        (tensor(dt.Float32, [1], tensor_content=b"123"), "no whole float32"),
        (tensor(dt.String, [1], tensor_content=b"\x09a"), "lengths do not match"),
        (tensor(dt.Resource, []), "no NumPy value"),
        (messages.TensorProto(dtype=77), "77 is not"),
    ],
)
def test_bad_tensors(proto, cause):
    with pytest.raises(OpsmithError, match=cause):
        tensor_from_proto(proto)


@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: [x], np.array])
@pytest.mark.parametrize(
    "value, dtype",
    [
        (1.5, dt.Int32),
        (300, dt.UInt8),
        (-1, dt.UInt64),
        (2**63, dt.Int64),
        (2.0**63, dt.Int64),
        (float("nan"), dt.Int32),
        (float("inf"), dt.Int64),
        (1e39, dt.Float32),
        (70000, dt.Float16),
        (1j, dt.Float32),
        (2, dt.Bool),
        (8, dt.Int4),
        (128, dt.QInt8),
        (1000.0, dt.Float8E4M3FN),
        (float("nan"), dt.Float4E2M1FN),
        ("1", dt.Int32),
        (1, dt.String),
    ],
)
def test_a_value_never_changes(wrap, value, dtype):
    with pytest.raises(OpsmithError, match=dtype.name):
        to_array(wrap(value), dtype)


def test_exact_conversions():
    big = [2**64 - 1, 2**53 + 1]
    assert to_array(big, dt.UInt64).tolist() == big
    assert to_array([1.0, 2**53 + 1], dt.Int64).tolist() == [1, 2**53 + 1]
    assert to_array([np.ones(2), (3, np.int8(4))], dt.Int8).tolist() == [[1, 1], [3, 4]]
    assert to_array(range(3), dt.Float64).tolist() == [0, 1, 2]
    assert to_array(float("-inf"), dt.BFloat16) == -np.inf
    assert to_array([[], []], dt.String).shape == (2, 0)
    assert to_array(np.array([["é"]]), dt.String).tolist() == [["é".encode()]]


def test_what_is_no_tensor():
    endless = []
    endless.append(endless)
    for value, cause in [
        ([[1], [1, 2]], "differ in length along axis 1"),
        ([1, [2]], "differ in length"),
        ([1, "a"], "strings and numbers"),
        ({1: 2}, "tensor of dict"),
        (endless, "more than 32 deep"),
        ("\ud800", "no UTF-8"),
        (np.array(["2020"], "datetime64[Y]"), "no dtype for"),
    ]:
        with pytest.raises(OpsmithError, match=cause):
            to_array(value, natural_dtype([value]))


@given(st.none() | st.lists(st.none() | st.integers(0, 1000), max_size=5).map(tuple))
def test_shapes_round_trip(shape):
    back = shape_from_proto(shape_to_proto(shape))
    assert back is UNKNOWN_RANK if shape is None else back == shape


def test_unknown_rank_is_not_a_scalar():
    assert (
        UNKNOWN_RANK != () and UNKNOWN_RANK != () and Shape() != UNKNOWN_RANK
    )  # noqa: SIM300
    assert copy.deepcopy(UNKNOWN_RANK) is UNKNOWN_RANK
    assert (UNKNOWN_RANK.rank, Shape().rank) == (None, 0)
    assert Shape((None, 2)).is_compatible_with((3, 2))
    assert not Shape((None, 2)).is_compatible_with((3,))
    with pytest.raises(ValueError, match="rank is unknown"):
        len(UNKNOWN_RANK)


ATTR_VALUES = [
    ("string", b"\xff\0"),
    ("int", -(2**63)),
    ("float", 0.5),
    ("bool", False),
    ("type", dt.BFloat16),
    ("shape", Shape((None, 2))),
    ("shape", Shape()),
    ("shape", UNKNOWN_RANK),
    ("tensor", np.array([[1, 2]], np.uint8)),
    ("func", FunctionRef("f", {"T": AttrPlaceholder("U"), "g": FunctionRef("Neg")})),
]


@pytest.mark.parametrize("kind, value", ATTR_VALUES)
def test_every_attr_kind_round_trips(kind, value):
    for kind_name, given_value in [(kind, value), (f"list({kind})", [value, value])]:
        proto = attr_to_proto(given_value, kind_name)
        assert attr_to_proto(given_value) == attr_to_proto(proto, kind_name) == proto
        assert repr(attr_from_proto(proto)) == repr(given_value)
    assert attr_from_proto(attr_to_proto([], f"list({kind})")) == []


def test_tensorflows_own_messages_serve_as_attrs(ops):
    import tensorflow as tf

    x = ops.placeholder(dt.Int32, shape=tf.TensorShape([None, 2]).as_proto())
    assert x.op.get_attr("shape") == (None, 2)
    value = ops.const(tf.make_tensor_proto([1, 2]), dt.Int32).op.get_attr("value")
    assert value.tolist() == [1, 2]
