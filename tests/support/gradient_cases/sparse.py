"""Arithmetic on sparse tensors, and ragged tensors."""

import numpy as np

from opsmith import Float64, Int32, Int64
from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    built,
    case,
    i32,
    i64,
    positive,
    r,
    z,
)

SHAPE = i64([3, 4])
A = i64([[0, 1], [0, 3], [2, 0], [2, 3]])
B = i64([[0, 0], [0, 3], [2, 3]])
NONE = i64([]).reshape(0, 2)
SHUFFLED = A[[2, 0, 3, 1]]
CUBE, IN_CUBE = i64([2, 3, 2]), i64(
    [[0, 0, 0], [0, 0, 1], [0, 2, 1], [1, 0, 0], [1, 0, 1]]
)

for make in r, z:
    case("SparseAdd", A, make(4), SHAPE, B, make(3), SHAPE, 0.0)
    case("SparseSlice", A, make(4), SHAPE, i64([0, 1]), i64([3, 3]))
    case("SparseFillEmptyRows", A, make(4), i64([5, 4]), make())
    case("RaggedFillEmptyRows", i64([0, 0, 2]), make(3), i64(5), make())
CANCELLING = np.array([1.0, 2, 0.1, 3]), np.array([-1.5, -2.1, 1])
case("SparseAdd", A, CANCELLING[0], SHAPE, B, CANCELLING[1], SHAPE, 0.5)
case("SparseAdd", A, r(4), SHAPE, NONE, r(0), SHAPE, 0.0)
case("SparseAdd", A, r(4), SHAPE, B, r(3), SHAPE, 9.0)
case("SparseSlice", A, r(4), SHAPE, i64([1, 0]), i64([1, 4]))
case("SparseSlice", SHUFFLED, r(4), SHAPE, i64([0, 1]), i64([3, 3]))
case("SparseFillEmptyRows", SHUFFLED, r(4), SHAPE, r())
case("SparseFillEmptyRows", NONE, r(0), SHAPE, r())
case("SparseFillEmptyRows", A[:2], r(2), i64([1, 4]), r())
case("RaggedFillEmptyRows", i64([2, 0, 2]), r(3), i64(4), r())

for name in "Maximum", "Minimum":
    case(f"SparseSparse{name}", A, r(4), SHAPE, B, r(3), SHAPE).unlike(OMITS)
    case(f"SparseSparse{name}", NONE, r(0), SHAPE, B, r(3), SHAPE).unlike(OMITS)
for name in "Add", "Mul", "Div":
    for shape in (3, 4), (4,), (3, 1), (1,):
        case(f"SparseDenseCwise{name}", A, r(4), SHAPE, positive(*shape)).unlike(
            FAILS if name == "Add" else ""
        )
case("SparseDenseCwiseMul", NONE, r(0), SHAPE, r(4))
for axes in [0], [-1], [2, 0], [0, 1, 2], [], 1:
    case("SparseReduceSum", IN_CUBE, r(5), CUBE, axes)
case("SparseReduceSum", SHUFFLED, z(4), SHAPE, [1], keep_dims=True)
case("SparseSoftmax", A, r(4), SHAPE)
case("SparseSoftmax", IN_CUBE, r(5), CUBE)
case("SparseSoftmax", SHUFFLED, r(4), SHAPE).unlike("it takes the indices to be sorted")
case("SparseSoftmax", NONE, r(0), SHAPE)

ROWS = i64([0, 2, 2, 5])
NESTED = [i64([0, 2, 3]), ROWS]

case("RaggedGather", [ROWS], r(5, 2), [2, 0, 2, 1], OUTPUT_RAGGED_RANK=1).but(
    outputs=[1]
)
case("RaggedGather", [i32(ROWS)], z(5), [[2], [0]], OUTPUT_RAGGED_RANK=2).but(
    outputs=[1]
)
case("RaggedGather", NESTED, r(5), [1, 1, 0], OUTPUT_RAGGED_RANK=2).but(outputs=[1])
case("RaggedGather", [ROWS], r(5), 2, OUTPUT_RAGGED_RANK=0).but(outputs=[1])
case("RaggedGather", [ROWS], r(5), [1], OUTPUT_RAGGED_RANK=1).but(outputs=[1])
case("RaggedTensorToSparse", [ROWS], r(5))
case("RaggedTensorToSparse", NESTED, r(5, 2))

BY_SPLITS = {"row_partition_types": ["ROW_SPLITS"]}
for shape in -1, [2, 1], [4, 4]:
    case("RaggedTensorToTensor", i64(shape), r(5), r(), [ROWS], **BY_SPLITS)
for default, reason in (r(), ""), (r(2, 2), ""), (r(2), ""), (r(2, 1), FAILS):
    case(
        "RaggedTensorToTensor", i64(-1), r(5, 2, 2), default, [ROWS], **BY_SPLITS
    ).unlike(reason)
case(
    "RaggedTensorToTensor",
    *(i64([2, 1, 4]), r(5), r(), NESTED),
    row_partition_types=["ROW_SPLITS"] * 2,
)
case(
    "RaggedTensorToTensor",
    *(i64(-1), z(3), z(), [i64(4), i64([0, 0, 2])]),
    row_partition_types=["FIRST_DIM_SIZE", "VALUE_ROWIDS"],
)


def encoded(op_type, splits, values, batched, ranks, change=lambda ops, x: x):
    """Puts a ragged tensor into variants, changes those, and takes it out again."""

    def build(ops, x):
        variants = change(ops, ops.ragged_tensor_to_variant(splits, x, batched))
        kind = Int32 if splits and splits[0].dtype == np.int32 else Int64
        return ops.ragged_tensor_from_variant(variants, *ranks, Float64, Tsplits=kind)[
            1
        ]

    return built(op_type, build, values)


TO, FROM = "RaggedTensorToVariant", "RaggedTensorFromVariant"
encoded(TO, [ROWS], r(5, 2), True, (0, 1))
encoded(TO, [i32(ROWS)], r(5), False, (1, 1))
encoded(TO, NESTED, r(5), True, (1, 2))
encoded(TO, NESTED, r(5), True, (1, 2), lambda ops, x: x[1:])
encoded(TO, [], r(3, 2), True, (-1, 0), lambda ops, x: x[:2]).unlike(FAILS)
encoded(TO, [], r(1, 2), True, (-1, 0)).unlike(FAILS)
encoded(TO, [ROWS], r(5, 2), True, (0, 0), lambda ops, x: x[2])
encoded(TO, [i64([0])], r(0, 2), True, (0, 1))
encoded(FROM, [], r(3, 2), False, (0, 0))
encoded(FROM, [ROWS], r(5), True, (-1, 1), lambda ops, x: ops.reshape(x, [3]))
encoded(FROM, [ROWS], r(5), True, (0, 2), lambda ops, x: ops.reshape(x, [3, 1])).unlike(
    FAILS
)
