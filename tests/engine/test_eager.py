import copy
import gc
import threading
import weakref

import numpy as np
import pytest

from opsmith import Bool, Eager, Float32, Graph, Int32, Int64, OpsmithError, Session
from opsmith.engine.eager import recorders
from opsmith.errors import InvalidArgumentError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.ops import MatMul, Ops
from opsmith.protos.messages import ConfigProto
from tests.support.text_functions import (
    IS_FINITE,
    NEGATE,
    SQUARE_MATRIX,
    one_op_function,
)


@pytest.fixture
def ops():
    return Ops(Eager())


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


def test_an_operand_has_a_value_at_once(ops):
    y = ops.mat_mul([[1.0, 2.0]], [[1.0, 0.0], [1.0, 1.0]], transpose_b=True) + 1
    assert (y.dtype, y.shape, y.numpy().tolist()) == (Float32, (1, 2), [[2, 4]])
    assert np.asarray(y, np.int8).tolist() == [[2, 4]]
    assert repr(y) == "<Output 'AddV2:0' float32 (1, 2) = [[2.0, 4.0]]>"
    assert repr(ops.fill([5, 5], 1)) == "<Fill 'Fill:0' int32 (5, 5)>"


def test_truth(ops):
    assert ops.constant(2) > 1 and not ops.constant([2]) < 1
    with pytest.raises(OpsmithValueError, match=r"shape \(2,\) is neither"):
        bool(ops.constant([True, True]))


PROGRAMS = {
    "list input": lambda ops: ops.concat_v2([[1, 2], [3]], np.int64(0)),
    "list output": lambda ops: ops.split(0, [1.0, 2.0], 2)[1],
    "type list": lambda ops: ops.identity_n([1, "a"])[1],
    "several outputs": lambda ops: ops.unique([5, 5, 6], out_idx=Int64).idx,
    "list attrs": lambda ops: ops.max_pool(
        np.arange(16.0).reshape(1, 4, 4, 1), [1, 2, 2, 1], [1, 2, 2, 1], "VALID"
    ),
    "shape attr": lambda ops: ops.ensure_shape([1, 2], (None,)),
    "Const": lambda ops: ops.const(np.array([1, 2]), Int64),
    "seed": lambda ops: ops.random_uniform([3], Float32, seed=1, seed2=2),
    "indexing": lambda ops: ops.constant([[1, 2], [3, 4]])[::-1, 0] // 2,
    "call": lambda ops: ops.partitioned_call([[[2.0]]], [Float32], SQUARE_MATRIX)[0],
    "If": lambda ops: ops.if_(False, [[[3.0]]], [Float32], NEGATE, SQUARE_MATRIX)[0],
    "While": lambda ops: ops.while_(
        [2.0], IS_FINITE, one_op_function("square", "Square", "y")
    )[0],
}


@pytest.mark.parametrize("program", PROGRAMS.values(), ids=PROGRAMS)
def test_values_equal_those_of_a_session(ops, program):
    graph = Graph()
    expected = np.asarray(Session(graph).run([program(Ops(graph))])[0])
    assert program(ops).numpy().tolist() == expected.tolist()


def test_a_function_can_be_called_by_name_and_compiled(ops):
    backend_of(ops.env).library.add(SQUARE_MATRIX._definition)
    for compiled in False, True:
        builder = ops.op_builder("square_matrix", "call").add_input([[3.0]])
        op = builder.set_attr("_XlaMustCompile", compiled).build()
        assert op.outputs[0].numpy().tolist() == [[9]]
    other = one_op_function("square_matrix", "Neg", "y")
    with pytest.raises(OpsmithValueError, match="another function is named"):
        ops.partitioned_call([1.0], [Float32], other)


def test_each_environment_has_its_own_state(ops):
    handle = ops.with_init_scope().var_handle_op(Int32, (), shared_name="v")
    first = ops.assign_variable_op(handle, 1)
    before = ops.read_variable_op(handle, Int32)
    ops.with_control_dependencies([first]).assign_add_variable_op(handle, 1)
    assert [before.numpy(), ops.read_variable_op(handle, Int32).numpy()] == [1, 2]
    assert repr(handle) == "<VarHandleOp 'VarHandleOp:0' resource ()>"
    with pytest.raises(OpsmithTypeError, match="resource tensor has no NumPy value"):
        handle.numpy()
    other = Ops(Eager())
    assert not other.var_is_initialized_op(
        other.var_handle_op(Int32, (), shared_name="v")
    )


def test_unnamed_resources_are_distinct_as_in_a_graph(ops):
    first, second = (ops.mutable_hash_table_v2(Int64, Int64) for _ in range(2))
    ops.lookup_table_insert_v2(first, np.int64(1), np.int64(2))
    assert [ops.lookup_table_size_v2(each).numpy() for each in (first, second)] == [
        1,
        0,
    ]


def test_devices():
    ops = Ops(Eager(config=ConfigProto(device_count={"CPU": 2})))
    y = ops.with_device("/cpu:1").neg(1)
    assert (y + 1).op.device == "/device:CPU:1" and (y + 1).numpy() == 0
    with pytest.raises(InvalidArgumentError, match="Neg 'Neg': .*CPU:2"):
        ops.with_device("/cpu:2").neg(1)


def test_an_attr_set_twice_takes_its_last_value(ops):
    builder = ops.op_builder("Cast", "cast").add_input(1)
    op = builder.set_attr("DstT", Bool).set_attr("DstT", Float32).build()
    assert op.outputs[0].numpy().dtype == np.float32


@pytest.mark.parametrize(
    "build",
    [
        lambda ops: ops.placeholder(Float32),
        lambda ops: ops.variable_v2((), Float32),
        lambda ops: ops.switch(1, True),
        lambda ops: ops.merge([1, 2]),
        lambda ops: ops.enter(1, "frame"),
        lambda ops: ops.get_session_handle_v2(1),
    ],
)
def test_graph_only_ops_are_refused(ops, build):
    with pytest.raises(OpsmithValueError, match=r"test_eager.py:\d+: .* needs a Graph"):
        build(ops)


def test_operands_of_another_environment_are_refused(ops):
    x = ops.constant(1)
    for other in Ops(Graph()), Ops(Eager()):
        with pytest.raises(OpsmithValueError, match="belongs to"):
            ops.add_v2(x, other.constant(1))
        with pytest.raises(OpsmithValueError, match="belongs to <Eager"):
            other.neg(x)


def test_wrong_declarations_are_errors(ops):
    for dtypes in [Int32], [Float32, Float32]:
        with pytest.raises(OpsmithError):
            ops.partitioned_call([1.0], dtypes, NEGATE)[0].numpy()
    with pytest.raises(OpsmithError, match="copy or pickle"):
        copy.deepcopy(ops.constant(1))


def test_a_handle_goes_with_its_operand(ops, no_collector):
    x = ops.constant(1.0)
    handles = []
    for _ in range(3):
        x = ops.with_control_dependencies([x]).top_k_v2(ops.pack([x, x]), 1).values[0]
        x = ops.with_control_dependencies([x]).neg(x)
        handles.append(weakref.ref(x._output._handle))
    assert [handle() is None for handle in handles] == [True, True, False]
    del x
    assert handles[-1]() is None


def test_a_value_outlives_its_environment():
    y = Ops(Eager()).neg([1])
    gc.collect()
    assert (y + y).numpy().tolist() == [-2]


def test_recorders_see_the_ops_of_their_own_thread(ops):
    seen, x = [], ops.constant([[2.0]])
    token = recorders.set((seen.append,))
    y = ops.mat_mul(x, x, transpose_a=True)
    thread = threading.Thread(target=ops.neg, args=[x])
    thread.start()
    thread.join()
    recorders.reset(token)
    ops.neg(y)
    (op,) = seen
    assert op.inputs == (x.output, x.output) and y.op.inputs == ()
    assert {y.product: "found"}[MatMul(op).product] == "found"
    assert op.get_attr("transpose_a") and op.location.startswith("test_eager.py:")
    assert x.op.get_attr("value").tolist() == [[2]]


def test_a_value_that_numpy_cannot_hold_has_a_repr():
    assert repr(Ops(Eager()).fill([1] * 100, 0.0)).endswith("1, 1)>")
