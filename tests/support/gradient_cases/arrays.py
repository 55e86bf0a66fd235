"""Ops that move elements."""

import itertools

import numpy as np

from opsmith import Float64, Int64
from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    REPEATS,
    Fixed,
    Held,
    built,
    case,
    i32,
    i64,
    r,
    z,
)

case("Reshape", r(2, 3), i64([-1, 2]))
case("Reshape", r(0, 3), [3, 0])
case("ExpandDims", r(2, 3), -1)
case("Squeeze", r(1, 3, 1), squeeze_dims=[-1])
case("Transpose", r(2, 3, 2), [1, 2, 0])
case("Transpose", r(2, 3), i64([-1, 0])).unlike(FAILS)
case("Transpose", r(), [])
case("ConjugateTranspose", z(2, 3, 2), [2, 0, 1])
case("BroadcastTo", r(3, 1), [2, 3, 2])
case("BroadcastTo", r(1), i64([0]))
case("Fill", [2, 3], r())
case("Tile", r(2, 1, 2), i64([2, 3, 1]))
case("Tile", r(2), [0])
case("Tile", r(), [])
case("Pack", [r(2, 3), r(2, 3)], axis=-2)
case("Pack", [r()])
case("Unpack", r(2, 3), num=3, axis=-1).but(outputs=[0, 2])
case("ConcatV2", [r(2, 1), r(2, 0), r(2, 3)], -1)
case("ConcatV2", [r(1, 2), r(2, 2)], i64(0)).unlike(FAILS)
case("Concat", 1, [r(2, 1), r(2, 2)])
case("Split", -1, r(2, 6), num_split=3).but(outputs=[1])
case("Split", 0, r(2), num_split=1)
case("SplitV", r(5, 2), [1, -1, 2], -2, num_split=3).but(outputs=[0, 1])
case("Reverse", r(2, 3), [False, True])
case("ReverseV2", r(2, 3, 2), [-1, 0])
case("ReverseSequence", r(4, 2), [3, 2], seq_dim=0, batch_dim=1)
case("Roll", r(3, 4), [1, -2, 1], [0, -1, 1])
case("SpaceToDepth", r(1, 4, 2, 2), block_size=2)
case("DepthToSpace", r(1, 2, 1, 8), block_size=2)
case("SpaceToBatch", r(1, 3, 2, 1), [[1, 0], [0, 2]], block_size=2)
case("BatchToSpace", r(4, 2, 2, 1), [[1, 0], [0, 2]], block_size=2)
case("SpaceToBatchND", r(1, 5, 2), Fixed(i32([3])), [[1, 0]])
case("BatchToSpaceND", r(3, 2, 2), Fixed(i64([3])), [[1, 1]])

case("Slice", r(3, 4), [1, 1], [2, -1])
case("Slice", r(3), i64([3]), i64([0]))
case("StridedSlice", r(4, 5), i64([3, 1]), i64([0, 5]), i64([-2, 2]))
for index in np.s_[..., None, -1], np.s_[1:, ::-1], np.s_[0, 1, 1], np.s_[2:1]:
    built("StridedSlice", lambda ops, x, index=index: x[index], r(2, 3, 2))
case("StridedSliceGrad", [5], [0], [0], [2], r(3), end_mask=1)
case("TensorStridedSliceUpdate", r(4, 2), [0], [4], [2], r(2, 2))
case("TensorStridedSliceUpdate", r(4, 2), [1], [2], [1], r(2), shrink_axis_mask=1)
case("TensorStridedSliceUpdate", r(4, 2), [0], [4], [2], r())
case("Pad", r(2, 3), i64([[1, 0], [2, 1]]))
case("PadV2", r(2, 2), [[1, 0], [0, 1]], r()).unlike(OMITS)
case("PadV2", r(2, 2), [[1, 0], [0, 1]], Fixed(r()))
for mode in "REFLECT", "SYMMETRIC":
    case("MirrorPad", r(3, 3), [[2, 1], [0, 2]], mode=mode)
    case("MirrorPadGrad", r(6), [[2, 1]], mode=mode)

case("Gather", r(4, 2), [[3, 0], [3, 1]])
case("GatherV2", r(4, 2), i64(2), 0)
case("GatherV2", r(2, 4), [[3, 0], [3, 1]], -1)
case("GatherV2", r(2, 3, 2), 1, i64(1))
case("GatherV2", r(2, 3), [], 1)
case("GatherV2", r(2, 3, 2), [[2, 2], [0, 1]], 1, batch_dims=1)
case("GatherV2", r(2, 2, 3), [[2, 2], [0, 1]], -1, batch_dims=1)
case("GatherV2", r(2, 2, 3), [[[2], [1]], [[0], [1]]], 2, batch_dims=-1)
case("GatherV2", r(2, 3), [2, 0], 1, batch_dims=1)
case("GatherNd", r(3, 2, 2), [[2, 1], [0, 0], [2, 1]])
case("GatherNd", r(3, 2), i64([[[1]], [[2]]]))
case("GatherNd", r(3, 2), [1, 0]).unlike(FAILS)
case("GatherNd", r(3, 2), [[1], [7]], bad_indices_policy="IGNORE").unlike(FAILS)
case("ScatterNd", [[2], [0], [2]], r(3, 2), [4, 2])
for name in [
    "TensorScatterAdd",
    "TensorScatterSub",
    "TensorScatterMax",
    "TensorScatterMin",
    "ScatterNdNonAliasingAdd",
]:
    case(name, r(4, 2), [[2], [0], [2]], r(3, 2))
case("TensorScatterMax", [1.0, 2.0], [[0], [0]], [1.0, 1.0]).but(smooth=False)
case("TensorScatterUpdate", r(3, 2), [[2, 1], [0, 0]], r(2))
case("TensorScatterUpdate", r(4, 2), i64([[2], [0], [2]]), r(3, 2)).unlike(REPEATS)
case("DynamicPartition", r(2, 2, 2), [[0, 2], [2, 0]], num_partitions=3)
case("DynamicPartition", r(3), [1, 0, 1], num_partitions=2).but(outputs=[1])
case("DynamicPartition", r(0, 2), [], num_partitions=2)
for name in "DynamicStitch", "ParallelDynamicStitch":
    case(name, [i32([[2], [0]]), i32(1)], [r(2, 1, 2), r(2)])
case("DynamicStitch", [i32([0, 1, 2]), i32([1])], [r(3), r(1)])
case("TopKV2", r(2, 2, 4), 2)
case("TopKV2", r(5), 3, sorted=False, index_type=Int64).unlike(FAILS)
case("TopKV2", r(2, 3), 0)
case("TopKV2", r(5), 3, sorted=False)
case("NthElement", r(2, 4), 1, reverse=True)

case("ReadVariableOp", Held(r(2, 3)), dtype=Float64)
case("ResourceGather", Held(r(4, 2)), [[3, 0], [3, 1]], dtype=Float64)
case("ResourceGather", Held(r(4)), i64(2), dtype=Float64)
case(
    "ResourceGather", Held(r(2, 3, 2)), [[2, 2], [0, 1]], dtype=Float64, batch_dims=1
).unlike(FAILS)
case("ResourceGatherNd", Held(r(3, 2)), [[2, 1], [2, 1], [0, 0]], dtype=Float64)
built("RefIdentity", lambda ops, x: x * x, Held(r(3), True)).but(eager=False)

INDICES = i64([[0, 1], [1, 0], [1, 2]])
case("SparseTensorDenseAdd", INDICES, r(3), i64([2, 3]), r(2, 3))
for a, b in itertools.product([False, True], repeat=2):
    for make in r, z:
        inner = 2 if a else 3
        dense = make(4, inner) if b else make(inner, 4)
        case(
            "SparseTensorDenseMatMul",
            *(INDICES, make(3), i64([2, 3]), dense),
            adjoint_a=a,
            adjoint_b=b,
        )
case("SparseReorder", INDICES[[1, 2, 0]], r(3), i64([2, 3]))
case("SparseToDense", INDICES, i64([2, 3]), r(3), r())
case("SparseToDense", [0, 2], [4], r(), r()).unlike(FAILS)
case("SparseToDense", [2, 2, 0], [4], r(3), r(), validate_indices=False).unlike(FAILS)


def list_case(op_type, change, *inputs):
    """`change(ops, list, *rest)` gives a list of pairs, or a tensor."""

    def build(ops, rows, *rest):
        result = change(ops, ops.tensor_list_from_tensor(rows, [2]), *rest)
        if result.dtype is Float64:
            return result
        return ops.tensor_list_stack(result, [2], Float64)

    return built(op_type, build, r(3, 2), *inputs)


list_case("TensorListFromTensor", lambda ops, items: items)
list_case("TensorListStack", lambda ops, items: items)
list_case(
    "TensorListGetItem",
    lambda ops, items: ops.tensor_list_get_item(items, 0, [2], Float64)
    * ops.tensor_list_get_item(items, 2, [2], Float64),
)
list_case(
    "TensorListSetItem",
    lambda ops, items, x: ops.tensor_list_set_item(items, 1, x),
    r(2),
)
list_case(
    "TensorListSetItem",
    lambda ops, items, x: ops.tensor_list_set_item(
        items, 4, x, resize_if_index_out_of_bounds=True
    ),
    r(2),
)
list_case(
    "TensorListPushBack",
    lambda ops, items, x: ops.tensor_list_push_back(items, x),
    r(2),
)
for output in 0, 1:
    list_case(
        "TensorListPopBack",
        lambda ops, items, i=output: ops.tensor_list_pop_back(items, [2], Float64)[i],
    )
for size in 2, 4:
    list_case(
        "TensorListResize", lambda ops, items, n: ops.tensor_list_resize(items, n), size
    )
for places, reason in ([2, 0], ""), ([1, 1], REPEATS):
    list_case(
        "TensorListGather",
        lambda ops, items, at: ops.tensor_list_gather(items, at, [2], Float64),
        places,
    ).unlike(reason)
    list_case(
        "TensorListScatterIntoExistingList",
        lambda ops, items, x, at: ops.tensor_list_scatter_into_existing_list(
            items, x, at
        ),
        r(2, 2),
        places,
    ).unlike(reason)
list_case(
    "TensorListScatter",
    lambda ops, items, x: ops.tensor_list_scatter(x, [2, 0], [2]),
    r(2, 2),
)
list_case(
    "TensorListScatterV2",
    lambda ops, items, x: ops.tensor_list_scatter_v2(x, [2, 0], [2], 4),
    r(2, 2),
)
