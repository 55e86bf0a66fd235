import inspect

import numpy as np
import pytest

from opsmith import (
    AttrPlaceholder,
    Bool,
    Float32,
    Float64,
    Graph,
    Int16,
    Int32,
    Int64,
    OpsmithError,
    QInt8,
    String,
    UInt8,
)
from opsmith.ops import Ops


def refusal(graph, call, kind=OpsmithError):
    """The message of a call that must fail and add nothing, without its place."""
    before = graph.to_graph_def()
    with pytest.raises(kind) as caught:
        call()
    assert isinstance(caught.value, OpsmithError)
    assert graph.to_graph_def() == before
    return str(caught.value).split(": ", 1)[1]


def test_the_error_names_the_users_line(ops):
    a, b = ops.constant([[1.0]]), ops.constant([[1]])
    with pytest.raises(TypeError) as caught:
        line = inspect.currentframe().f_lineno + 1
        ops.with_sub_scope("linear").mat_mul(a, b)
    assert str(caught.value) == (
        f"test_builder.py:{line}: MatMul 'linear/MatMul': input 'b' is int32, but 'a' "
        "is float32; cast one of them"
    )


def test_an_op_remembers_its_line(ops):
    x, line = ops.constant(1.0) + 1, inspect.currentframe().f_lineno
    assert x.op.location == x.op.inputs[1].op.location == f"test_builder.py:{line}"


def builder(ops, op_type, *inputs, **attrs):
    made = ops.op_builder(op_type, "n")
    for value in inputs:
        made.add_input(value)
    for name, value in attrs.items():
        made.set_attr(name, value)
    return made


# fmt: off
REFUSALS = [
    (lambda o, x: builder(o, "Neg", x, x).build(), ValueError, "takes 1 inputs (x), but got 2"),
    (lambda o, x: builder(o, "AddN", x).build(), TypeError, "'inputs' takes a list"),
    (lambda o, x: builder(o, "Neg").add_input_list([x]).build(), TypeError, "not a list"),
    (lambda o, x: o.add_n(x), TypeError, "'inputs' takes a list"),
    (lambda o, x: o.add_n([]), ValueError, "length of input 'inputs' is 0, but must be at least 1"),
    (lambda o, x: o.add_n([x, np.ones(2), o.env.output("i")]), TypeError, "'inputs[2]' is int32, but 'inputs[0]' is float32"),
    (lambda o, x: o.dynamic_stitch([0, 1], [x]), ValueError, "'data' has length 1, but 'indices' has 2"),
    (lambda o, x: o.logical_not(x), TypeError, "'x' is float32, but must be bool"),
    (lambda o, x: o.sqrt(4), TypeError, "'x' is int32, but must be one of"),
    (lambda o, x: builder(o, "Neg", x, T=Int32).build(), TypeError, "attr 'T' is int32, but input 'x' makes it float32"),
    (lambda o, x: builder(o, "Sum", x, 0, keepdims=True).build(), ValueError, "no attr 'keepdims'; did you mean 'keep_dims'?"),
    (lambda o, x: o.sum(x, 0, keep_dims=1), TypeError, "attr 'keep_dims': expected a bool, not 1"),
    (lambda o, x: o.squeeze(x, squeeze_dims=[True]), TypeError, "expected an int, not True"),
    (lambda o, x: o.squeeze(x, squeeze_dims=0), TypeError, "expected a list(int)"),
    (lambda o, x: o.pack([x], axis=2**63), ValueError, "does not fit int64"),
    (lambda o, x: o.mirror_pad(x, [[0, 0]], "WRAP"), ValueError, "is 'WRAP', but must be one of 'REFLECT', 'SYMMETRIC'"),
    (lambda o, x: o.shape(x, out_type=Float32), TypeError, "is float32, but must be one of int32, int64"),
    (lambda o, x: o.cast(x, np.floating), TypeError, "expected a dtype such as"),
    (lambda o, x: o.split(0, x, 0), ValueError, "'num_split' is 0, but must be at least 1"),
    (lambda o, x: o.split(0, x, 10**9), ValueError, "over the limit"),
    (lambda o, x: builder(o, "Split", 0, x).build(), TypeError, "attr 'num_split' (int) is required"),
    (lambda o, x: builder(o, "Const", dtype=Int32).build(), TypeError, "attr 'value' (tensor) is required"),
    (lambda o, x: o.placeholder(Float32, shape=(-2,)), ValueError, "a size cannot be -2"),
    (lambda o, x: o.placeholder(Float32, shape=(2**40, 2**40)), ValueError, "2**63 elements"),
    (lambda o, x: o.placeholder(Float32, shape=[1] * 300), ValueError, "rank of 300"),
    (lambda o, x: o.placeholder(AttrPlaceholder("T").dtype), ValueError, "only inside a function"),
    (lambda o, x: o.assign(x, 1.0), TypeError, "'ref' must be a reference"),
    (lambda o, x: o.neg(o.env.output("h")), TypeError, "read the handle with ReadVariableOp"),
    (lambda o, x: x + o.env.output("h"), TypeError, "read the handle with ReadVariableOp"),
    (lambda o, x: builder(o, "BatchFFT", 1j).build(), ValueError, "removed in GraphDef version 15; use FFT"),
    (lambda o, x: o.constant([o.env.output("i"), 1]), TypeError, "join operands with Pack"),
    (lambda o, x: o.add_v2(x, None), TypeError, "input 'y': cannot make a tensor of NoneType"),
    (lambda o, x: o.select_v2(True, x, "a"), TypeError, "input 'e': cannot make float32 of 'a'"),
    (lambda o, x: o.add_v2(np.ones(1), np.ones(1, "int8")), TypeError, "'y' is int8, but 'x' is float64"),
    (lambda o, x: o.add_v2(1, Ops(Graph()).constant(1)), ValueError, "belongs to <Graph"),
    (lambda o, x: builder(o, "NoOp").add_control_input(Ops(Graph()).no_op()).build(), ValueError, "in another graph"),
    (lambda o, x: o.env.op_builder("Neg", "x").add_input(1).build(), ValueError, "has an op of this name"),
]
# fmt: on


@pytest.mark.parametrize("call, kind, message", REFUSALS)
def test_refusals(graph, ops, call, kind, message):
    x = ops.constant([1.0, 2.0], name="x")
    ops.constant(1, name="i")
    ops.var_handle_op(Float32, (), name="h")
    # Right values that equal the wrong ones must not be remembered for them.
    ops.sum(x, 0, keep_dims=True)
    ops.squeeze(x, squeeze_dims=[1])
    assert message in refusal(graph, lambda: call(ops, x), kind)


def test_an_unknown_op_suggests_near_ones(ops):
    with pytest.raises(ValueError, match="no op 'Matmul'; did you mean 'MatMul'"):
        ops.op_builder("Matmul", "n")


def test_a_builder_builds_once(graph, ops):
    made = ops.op_builder("NoOp", "n")
    made.build()
    assert "has built its op" in refusal(graph, made.build)


def test_attrs_are_inferred_and_defaulted(ops):
    op = builder(ops, "Pack", _note="free").add_input_list([1, 2.5]).build()
    names = ("N", "T", "axis", "_note")
    assert [op.get_attr(name) for name in names] == [2, Float32, 0, b"free"]
    assert op.input_list("values") == op.inputs
    with pytest.raises(ValueError, match="no attr 'axes'; did you mean 'axis'"):
        op.get_attr("axes")


@pytest.mark.parametrize(
    "make, dtypes",
    [
        (lambda o: o.mul(2, 1.5), [Float32, Float32]),
        (lambda o: o.mul(2, 3), [Int32, Int32]),
        (lambda o: o.mul(2, 2**31), [Int64, Int64]),
        (lambda o: o.mul(2, o.constant(1, UInt8)), [UInt8, UInt8]),
        (lambda o: o.mul(np.ones(2), o.constant(1, UInt8)), [UInt8, UInt8]),
        (lambda o: o.mul(2, np.float64(1)), [Float64, Float64]),
        (lambda o: o.equal("a", b"b"), [String, String]),
        (lambda o: o.equal(True, False), [Bool, Bool]),
        (lambda o: o.split(np.int64(0), [1], 1), [Int32, Int32]),
        (lambda o: o.range(0, 5, 1), [Int32] * 3),
        (lambda o: o.range(0, 1, 0.25), [Float32] * 3),
        (lambda o: o.range(0, 2**40, 2**39), [Int64] * 3),
        (lambda o: o.bincount([1], 2, []), [Int32, Int32, Float32]),
        (lambda o: o.gather_v2([1.0], [], 0), [Float32, Int16, Int32]),
        (lambda o: o.ragged_range(0, 1, 1), [Int32] * 3),
        (lambda o: o.identity_n([1, 2.0, "c"]), [Int32, Float32, String]),
        (lambda o: builder(o, "Identity", 1, T=QInt8).build().outputs[0], [QInt8]),
    ],
)
def test_the_dtype_of_literals(ops, make, dtypes):
    assert [x.dtype for x in make(ops).op.inputs] == dtypes


def test_literals_take_the_consumers_name_and_device(ops):
    op = ops.with_sub_scope("s").with_device("/cpu:0").mul(1, 2).op
    assert [x.op.name for x in op.inputs] == ["s/Mul/x", "s/Mul/y"]
    assert {x.op.device for x in op.inputs} == {"/device:CPU:0"}


def test_a_const_converts_its_value_to_its_dtype(ops):
    op = builder(ops, "Const", dtype=Float64, value=[1, 2]).build()
    assert op.get_attr("value").dtype == np.float64


def test_a_constant_keeps_its_own_copy(ops):
    array = np.zeros(2)
    constant = ops.constant(array)
    array += 1
    assert constant.op.get_attr("value").tolist() == [0, 0]
