"""Read by the type checkers, never run. They must flag just the lines marked `error`."""

from typing import Any, TypeVar, assert_type

import numpy as np

from opsmith import (
    AttrPlaceholder,
    Bool,
    Complex64,
    Constant,
    DType,
    Float32,
    Float64,
    Graph,
    Int32,
    Int64,
    Ones,
    Op,
    Operand,
    Output,
    ResourceVariable,
    Scope,
    Session,
    String,
    UInt8,
    Zeros,
    arrays,
    typed,
)
from opsmith.ops import (
    AddN,
    BiasAdd,
    Cast,
    ConcatV2,
    Const,
    Conv2D,
    MatMul,
    Ops,
    Placeholder,
    Relu,
    Reshape,
    Shape,
    TopKV2,
)

ops = Ops(Graph())
x = ops.placeholder(Float32, shape=(None, 3))
i = ops.placeholder(Int32)
text = ops.placeholder(String)
flag = ops.placeholder(Bool)


def the_readme_program(scope: Scope) -> None:
    assert_type(x, Placeholder[Float32])
    assert_type(ops.with_sub_scope("linear").with_device("/cpu:0"), Ops)
    w = Constant.create(scope, np.ones((3, 2), np.float32))
    y = MatMul.create(scope, x, w)
    assert_type(y, MatMul[Float32])
    assert_type(y.product, Output[Float32])
    assert_type(y.dtype, type[Float32])
    assert_type(Ops(scope).mat_mul(x, w, name="y"), MatMul[Float32])


def constants() -> None:
    assert_type(ops.constant(np.zeros(3, np.uint8)).dtype, type[UInt8])
    assert_type(ops.constant(np.zeros(3)).dtype, type[Float64])
    assert_type(ops.constant(np.array([1, 2], dtype=np.int64)).dtype, type[Int64])
    assert_type(ops.constant(1, Int64).dtype, type[Int64])
    ops.add(x, ops.constant(np.zeros(3, np.int32)))  # error


def an_array_of_unknown_dtype_is_not_taken_for_float32(ids: Operand[Int64]) -> None:
    ops.add(ids, ops.constant(np.array([1, 2])))
    ops.add(ids, arrays.asarray(ops, np.array([1, 2])))
    ops.add(ids, ResourceVariable.create(ops, np.array([1, 2])))


def literals_stand_for_operands() -> None:
    assert_type(ops.add(x, 1).z, Output[Float32])
    assert_type(ops.add([[1, 2.5]], x).z, Output[Float32])
    assert_type(ops.add(np.ones(3), x).z, Output[Float32])
    assert_type(ops.add(1, 2).z, Output[Any])
    assert_type(ops.sum(x, [0, 1]).output, Output[Float32])
    assert_type(ops.add_n([x, 1.0, x]), AddN[Float32])
    assert_type(ops.string_join([text, "a", b"b"]).output, Output[String])
    ops.add(x, None)  # error
    ops.read_variable_op(1, Float32)  # error


def calls_nest() -> None:
    assert_type(ops.add(ops.cast(i, Float32), ops.relu(x)).z, Output[Float32])
    assert_type(ops.reshape(x, ops.shape(x)).output, Output[Float32])
    assert_type(ops.gather_v2(x, ops.arg_max(x, 0), 0).output, Output[Float32])
    assert_type(ops.concat_v2([x, ops.abs(x), x + 1], 0).output, Output[Float32])
    ops.add(ops.cast(x, Int32), ops.relu(x))  # error
    ops.add(x, ops.shape(x))  # error
    ops.add(ops.arg_max(x, 0), i)  # error
    ops.concat_v2([x, ops.abs(i)], 0)  # error
    ops.sin(ops.shape(x))  # error
    ops.logical_not(ops.abs(x))  # error


def lists_in_variables() -> None:
    parts = [ops.abs(x), ops.neg(x), x]
    assert_type(ops.add_n(parts).sum, Output[Float32])
    assert_type(ops.pack([x * k for k in range(3)]).output, Output[Float32])
    ops.add_n(x)  # error


def type_attrs() -> None:
    assert_type(ops.cast(x, Int64), Cast[Int64])
    assert_type(ops.shape(x), Shape[Int32])
    assert_type(ops.shape(x, out_type=Int32), Shape[Int32])
    assert_type(ops.shape(x, out_type=Int64), Shape[Int64])
    assert_type(ops.cast(i, x.dtype), Cast[Float32])
    ops.shape(x, out_type=Float32)  # error
    ops.cast(x, np.float32)  # error


def a_dtype_known_only_at_run_time(dtype: type[DType], anything: Operand[Any]) -> None:
    ops.identity(ops.placeholder(dtype))
    assert_type(ops.cast(ops.sin(anything), Int32), Cast[Int32])


Real = TypeVar("Real", bound=Float32 | Float64)


def a_generic_function(a: Operand[Real], b: Operand[Real]) -> Operand[Real]:
    assert_type(a_generic_function(x, x), Operand[Float32])
    a_generic_function(i, i)  # error
    ops.logical_not(a)  # error
    return ops.relu(ops.mat_mul(a, b))


def several_outputs() -> None:
    values, indices = TopKV2.create(ops, x, 2)
    assert_type(values, Output[Float32])
    assert_type(indices, Output[Int32])
    unique = ops.unique_with_counts(text, out_idx=Int64)
    assert_type(unique.count, Output[Int64])
    assert_type(unique[0], Output[String])
    assert_type(ops.where(flag).index, Output[Int64])
    ops.with_control_dependencies([unique, x, ops.no_op(), x.op])
    a, b, c = ops.top_k_v2(x, 2)  # error
    ops.abs(unique)  # error
    ops.abs(ops.no_op())  # error


def list_outputs() -> None:
    pieces = ops.split(0, x, 3)
    first, *rest = pieces
    assert_type(first, Output[Float32])
    assert_type(pieces[1], Output[Float32])
    assert_type(ops.add_n(pieces).sum, Output[Float32])
    assert_type(ops.add_n(rest).sum, Output[Float32])
    ops.string_join(pieces)  # error


def attrs_and_names() -> None:
    ops.conv2d(x, x, [1, 1, 1, 1], "SAME")
    ops.conv2d(x, x, [1, 1, 1, 1], "same")  # error
    ops.conv2d(x, x, [1, 1, 1, 1])  # error
    ops.split(0, x)  # error
    ops.mat_mul(x, x, transpose=True)  # error
    ops.mat_mul(x, x, True)  # error
    ops.mat_mul(x, x, transpose_a="yes")  # error
    print(ops.mat_mul(x, x).output)  # error
    print(ops.top_k_v2(x, 1).index_)  # error
    ops.matmul(x, x)  # error
    MatMul.create(x, x)  # error


def placeholders_stand_for_attrs(attr: AttrPlaceholder) -> None:
    assert_type(ops.leaky_relu(x, alpha=attr.value).activations, Output[Float32])
    ops.conv2d(x, x, attr.value, attr.value, use_cudnn_on_gpu=attr.value)
    ops.cast(x, attr.dtype)


def an_annotated_variable_can_be_reassigned() -> None:
    h: Operand[Float32] = ops.mat_mul(x, x)
    h = ops.relu(h)
    h += 1
    layers: list[Operand[Float32]] = [x]
    layers.append(h)
    h = ops.cast(h, Int32)  # error


def functions_are_callables() -> None:
    dataset = ops.range_dataset(0, 5, 1)
    ops.filter_dataset(dataset, [], lambda ops, n: ops.equal(n % 2, 0))
    ops.filter_dataset(dataset, [], "is_even")  # error


def feeds_may_mix_arrays_and_lists(session: Session) -> None:
    feeds = {x: np.ones(3), i: [0, 1]}
    session.run(x, feeds)


def operators(z: Operand[Complex64]) -> None:
    assert_type(-x @ x + 1, Output[Float32])
    assert_type(i / 2, Output[Float64])
    assert_type(abs(z), Output[Float32])
    assert_type((x < 1) & ~flag, Output[Bool])
    assert_type(np.ones(3, np.float32) + x, Output[Float32])
    assert_type(x[0, ..., None, i], Output[Float32])
    print(x + i)  # error
    print(text * 2)  # error
    print(~x)  # error


Integer = TypeVar("Integer", bound=Int32 | Int64)


def operators_on_a_type_variable(a: Operand[Real], n: Operand[Integer]) -> None:
    assert_type(a + a - a * a / a // a % a**a @ a, Output[Real])
    assert_type(1 + (2 - 3 * (4 / (5 // (6 % 7**a)))), Output[Real])
    assert_type(abs(-a), Output[Real])
    assert_type((a < a) & (a <= 1) & (a > a) & (a >= 1), Output[Bool])
    assert_type(~n & n | n ^ 1, Output[Integer])
    assert_type(n / n, Output[Float64])
    print(a & a)  # error
    print(a + n)  # error


def composites_keep_their_dtype() -> None:
    assert_type(Ones.create(ops, [2], Float32), Ones[Float32])
    assert_type(Zeros.create(ops, [2], Int64), Zeros[Int64])


def equality_gives_an_operand() -> None:
    assert_type(i != 0, Operand[Bool])
    assert_type(ops.cast(i == i, Float32) * x, Output[Float32])
    print(x + (i == 0))  # error


def members_have_types() -> None:
    product = ops.mat_mul(x, x)
    assert_type(product.a, Operand[Float32])
    assert_type(product.transpose_a, bool)
    assert_type(ops.concat_v2([x, x], 0).values, tuple[Operand[Float32], ...])
    assert_type(ops.cast(x, Int64).DstT, type[Int64])
    assert_type(ops.conv2d(x, x, [1], "SAME").strides, tuple[int, ...])
    print(product.c)  # error
    product.transpose_a = True  # error


def a_rule_builds_from_its_captures(ops: Ops, op: Op) -> Operand[Any] | None:
    match op:
        case Relu(BiasAdd(MatMul(a, Const() as w, transpose_a=False), b)):
            return ops.relu(ops.mat_mul(a, w.value * 2) + b)
        case Conv2D(image, kernel, strides=strides, padding=padding):
            return ops.conv2d(image, -kernel, strides, padding)
        case Reshape(ConcatV2((first, *rest), axis), shape_=sizes):
            return ops.reshape(ops.concat_v2([*rest, first], axis), sizes)
        case Cast(source, DstT=dtype):
            return ops.cast(ops.sin(source), dtype)
        case TopKV2(values, k) | MatMul(values, k):
            return ops.top_k_v2(values, k).values
    return a_rule_builds_from_its_captures(ops, typed(op.op))
