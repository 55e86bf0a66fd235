"""Input for the type checkers. A line that ends in `# wrong` must be refused."""

from typing import Any, assert_type

from opsmith import (
    Bool,
    Float32,
    Function,
    Int32,
    Operand,
    OperandLike,
    Operation,
    Output,
    Resource,
    ResourceVariable,
    TensorSpec,
    Variant,
    cond,
    iterator_of,
    switch_case,
    while_loop,
)
from opsmith.ops import Neg, Ops

F = Output[Float32]
N = Output[Int32]


def negate(ops: Ops, x: Operand[Float32]) -> Neg[Float32]:
    return ops.neg(x)


def both(ops: Ops, x: Operand[Float32], n: Operand[Int32]) -> tuple[F, N]:
    return x * 2, n + 1


def functions(ops: Ops, x: F, n: N, v: ResourceVariable[Float32], data: bytes) -> None:
    floats, ints = TensorSpec(Float32, (None,)), TensorSpec(Int32)
    assert_type(TensorSpec.of(x), TensorSpec[Float32])
    one = Function.trace(negate, floats, jit_compile=True)
    assert_type(one(ops, x), F)
    assert_type(one(ops, [1.0]), F)
    assert_type(Function.trace(both, floats, ints)(ops, x, n), tuple[F, N])
    assert_type(Function.trace(lambda ops, a: a + 1, ints)(ops, n), N)
    assert_type(Function.trace(lambda ops, a: a > 1, ints)(ops, n), Output[Bool])
    assert_type(Function.trace(lambda ops: v.assign(ops, x))(ops), Operation)
    first: Output[Any] = Function.from_function_def(data)(ops, x)[0]
    stored: Function[[OperandLike[Float32]], Operand[Float32]] = one
    assert_type(stored(ops, first), F)
    one(ops, n)  # wrong
    one(ops)  # wrong
    Function.trace(negate, ints)  # wrong
    Function.trace(both, floats)  # wrong


def control_flow(
    ops: Ops, x: F, n: N, p: Output[Bool], v: ResourceVariable[Float32]
) -> None:
    assert_type(cond(ops, p, lambda ops: ops.neg(x), lambda ops: x + 1), F)
    assert_type(cond(ops, p, lambda ops: x, lambda ops: 0.0), F)
    assert_type(cond(ops, p, lambda ops: (x, n), lambda ops: (-x, n)), tuple[F, N])
    assert_type(cond(ops, p, lambda ops: v.assign(ops, x), lambda ops: None), Operation)
    assert_type(switch_case(ops, n, [lambda ops: x, lambda ops: -x]), F)
    assert_type(while_loop(ops, lambda _, a: a < 9, lambda _, a: a * 2, x), F)
    pair = while_loop(ops, lambda _, a, i: i < 9, both, (x, n))
    assert_type(pair, tuple[F, N])
    pair = while_loop(ops, lambda _, a, i: i < 9, lambda _, a, i: (a, i + 1), (x, 0))
    cond(ops, x, lambda ops: x, lambda ops: x)  # wrong
    cond(ops, p, lambda ops: x, lambda ops: n)  # wrong
    cond(ops, p, lambda ops: (x, x), lambda ops: (x, n))  # wrong
    switch_case(ops, x, [lambda ops: x])  # wrong
    while_loop(ops, lambda _, a: a < 9, lambda _, a: n, x)  # wrong
    while_loop(ops, negate, negate, x)  # wrong


def datasets(ops: Ops, dataset: Output[Variant]) -> None:
    function = Function.trace(negate, TensorSpec(Float32))
    mapped = ops.map_dataset(ops.map_dataset(dataset, [], function), [], negate)
    assert_type(iterator_of(ops, mapped), Output[Resource])
