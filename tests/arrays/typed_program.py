"""Read by the type checkers, never run. They must flag just the lines marked `error`."""

from typing import Any, TypeVar, assert_type

import numpy as np

from opsmith import (
    Bool,
    Complex64,
    Float32,
    Float64,
    Graph,
    Int32,
    Int64,
    Operand,
    Output,
    ResourceVariable,
    UInt8,
    arrays,
)
from opsmith.ops import Ops

ops = Ops(Graph())
x = ops.placeholder(Float32)
double = ops.placeholder(Float64)
ids = ops.placeholder(Int32)
flag = ops.placeholder(Bool)
n = ops.shape(x)[0]


def lists_are_packed() -> None:
    assert_type(ops.reshape(x, [n, 12, 64]).output, Output[Float32])
    assert_type(ops.reshape(x, (n, -1)).output, Output[Float32])
    assert_type(ops.pad(x, [[0, n], [1, 1]]).output, Output[Float32])
    assert_type(ops.neg([x, 1.0]).y, Output[Float32])
    assert_type(ops.concat_v2([[n, 1], ops.shape(x)], 0).output, Output[Int32])
    assert_type(ids * [n, 2], Output[Int32])
    assert_type([1.0, 2.0] - x, Output[Float32])
    ops.reshape(x, [x, 12])  # error
    ops.reshape(x, [n, None])  # error
    ops.add(x, [n, 1])  # error


def indices_gather(table: ResourceVariable[Float32], small: Operand[UInt8]) -> None:
    assert_type(table[ids], Output[Float32])
    assert_type(table[small, :2], Output[Float32])
    assert_type(x[np.arange(3)], Output[Float32])
    assert_type(x[[0, 2], [[n], [1]]], Output[Float32])
    assert_type(x[arrays.nonzero(flag)], Output[Float32])
    print(table[x])  # error
    print(table[flag])  # error


def eager_values() -> None:
    print(float(x), int(ids), complex(x), len(x), f"{x:.3f}", range(n), "abc"[n])
    for row in x:
        assert_type(row, Output[Float32])
    range(x)  # error
    first, second = ids
    assert_type(first + second, Output[Int32])


def creation() -> None:
    assert_type(arrays.zeros(ops, (n, 3)), Output[Float32])
    assert_type(arrays.ones(ops, 3, dtype=Bool), Output[Bool])
    assert_type(arrays.empty(ops, ops.shape(x), dtype=ids.dtype), Output[Int32])
    assert_type(arrays.full(ops, [n], 1), Output[Int32])
    assert_type(arrays.full(ops, [n], 1.5), Output[Float32])
    assert_type(arrays.full(ops, [n], True), Output[Bool])
    assert_type(arrays.full(ops, [n], double), Output[Float64])
    assert_type(arrays.zeros_like(ids), Output[Int32])
    assert_type(arrays.full_like(ids, 2, dtype=Float64), Output[Float64])
    assert_type(arrays.arange(ops, 5), Output[Int32])
    assert_type(arrays.arange(ops, 0, 1, 0.1), Output[Float32])
    assert_type(arrays.arange(ops, n, n + 2), Output[Int32])
    assert_type(arrays.arange(ops, 1, n), Output[Int32])
    assert_type(arrays.arange(ops, n, dtype=Int64), Output[Int64])
    assert_type(arrays.linspace(ops, 0, 1, n), Output[Float32])
    assert_type(arrays.linspace(ops, 0, double, 5), Output[Float64])
    assert_type(arrays.tril(arrays.eye(ops, n, dtype=Bool), k=n), Output[Bool])
    assert_type(arrays.asarray(ops, [[1, 2]]), Output[Int32])
    assert_type(arrays.asarray(ops, np.ones(2, np.float32)), Output[Float32])
    assert_type(arrays.asarray(ops, [double, 1]), Output[Float64])
    assert_type(arrays.astype(ids, Float32), Output[Float32])
    assert_type(arrays.meshgrid(x, x), list[Output[Float32]])
    arrays.zeros((2, 3))  # error
    arrays.zeros(ops, (x, 3))  # error
    arrays.astype(x, np.float32)  # error
    arrays.linspace(ops, 0, 1, 5, dtype=Int32)  # error
    arrays.full_like(x, ids)  # error


def static_sizes_and_numpys_integers_pass() -> None:
    assert_type(arrays.arange(ops, x.shape[0]), Output[Int32])
    assert_type(arrays.eye(ops, x.shape[0]), Output[Float32])
    assert_type(arrays.tile(x, (x.shape[0], 1)), Output[Float32])
    assert_type(arrays.reshape(x, np.array([2, 3])), Output[Float32])
    assert_type(arrays.permute_dims(x, np.argsort([1, 0])), Output[Float32])
    assert_type(arrays.sum(x, axis=np.int64(0)), Output[Float32])


def manipulation() -> None:
    assert_type(arrays.broadcast_arrays(x, x), list[Output[Float32]])
    assert_type(arrays.broadcast_arrays(x, x > 0), list[Output[Any]])
    assert_type(arrays.reshape(x, (n, 12, -1)), Output[Float32])
    assert_type(arrays.reshape(x, (x.shape[0], -1)), Output[Float32])
    assert_type(arrays.permute_dims(ops.relu(x), (1, 0)), Output[Float32])
    assert_type(arrays.concat([x, x + 1], axis=1), Output[Float32])
    assert_type(arrays.stack((ids, 0)), Output[Int32])
    assert_type(arrays.unstack(x), tuple[Output[Float32], ...])
    assert_type(arrays.repeat(x, ids), Output[Float32])
    assert_type(arrays.take(x, arrays.argsort(x), axis=0), Output[Float32])
    assert_type(arrays.take(x, [0, 1], axis=0), Output[Float32])
    arrays.concat([x, ids])  # error
    arrays.stack([x, double])  # error
    arrays.concat(x)  # error
    arrays.take(x, x)  # error
    arrays.repeat(x, x)  # error


def reductions_and_searches() -> None:
    assert_type(arrays.sum(ids, axis=(0, 1)), Output[Int32])
    assert_type(arrays.sum(flag, dtype=Int64), Output[Int64])
    assert_type(arrays.mean(x, axis=-1, keepdims=True), Output[Float32])
    assert_type(arrays.var(double, correction=1), Output[Float64])
    assert_type(arrays.any(x), Output[Bool])
    assert_type(arrays.argmax(x, axis=-1), Output[Int64])
    assert_type(arrays.where(ids == 0, x, -1e9), Output[Float32])
    assert_type(arrays.where(flag, 0, ids), Output[Int32])
    assert_type(arrays.where(flag, 0, 1), Output[Any])
    assert_type(arrays.log_softmax(x, axis=0), Output[Float32])
    arrays.sum(flag)  # error
    arrays.mean(ids)  # error
    arrays.softmax(ids)  # error
    arrays.where(x, x, x)  # error
    arrays.where(flag, x, ids)  # error
    arrays.searchsorted(x, ids)  # error
    arrays.sort(flag)  # error
    print(arrays.argmax(x) + ids)  # error


def products() -> None:
    assert_type(arrays.matmul(x, arrays.matrix_transpose(x)), Output[Float32])
    assert_type(arrays.tensordot(x, np.ones(3), axes=1), Output[Float32])
    arrays.matmul(x, double)  # error
    arrays.vecdot(flag, flag)  # error


def linear_algebra(z: Operand[Complex64]) -> None:
    assert_type(arrays.linalg.solve(x, [1.0, 2.0]), Output[Float32])
    assert_type(arrays.linalg.svd(double).S, Output[Float64])
    u, s, _ = arrays.linalg.svd(z)
    assert_type((u, s), tuple[Output[Complex64], Output[Float32]])
    assert_type(arrays.linalg.eigh(z).eigenvalues, Output[Float32])
    assert_type(arrays.linalg.slogdet(z).sign, Output[Complex64])
    assert_type(arrays.linalg.qr(x).Q, Output[Float32])
    assert_type(arrays.linalg.vector_norm(z, ord=1), Output[Float32])
    assert_type(arrays.linalg.matrix_rank(x, rtol=1e-3), Output[Int64])
    arrays.linalg.inv(ids)  # error
    arrays.linalg.svdvals(ids)  # error
    arrays.linalg.solve(x, double)  # error
    arrays.linalg.matrix_norm(x, ord="max")  # error


Real = TypeVar("Real", bound=Float32 | Float64)


def a_generic_function(h: Operand[Real]) -> Operand[Real]:
    centred = h - arrays.mean(h, axis=-1, keepdims=True)
    return arrays.softmax(centred / arrays.std(h) + arrays.sum(h))
