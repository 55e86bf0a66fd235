import numpy as np

from opsmith import Float32, Int64, UInt8
from tests.every_op.programs import Table
from tests.every_op.values import IMAGES, WORDS, X, Y, count, f32, i64, wave, waves

table = t = Table()
M, CUBE, BLOCKS = count(3, 4), count(2, 3, 4), count(1, 4, 4, 1, dtype="f4")
NONE, PADS = [[0, 0], [0, 0]], [[1, 0], [2, 1]]

t.each("Identity DeepCopy Snapshot StopGradient PreventGradient GuaranteeConst", X)
t.each("DebugGradientIdentity OnesLike ZerosLike Rank Size Shape", X)
t.each("CheckNumerics CheckNumericsV2", X, message="finite")
t.each("EnsureShape PlaceholderWithDefault", X, shape=[None, 3])
t.Identity([b"a\0", b"\xff\xfe", b""])
t.Const(X, Float32)
t.IdentityN([X, WORDS, True])
t.ShapeN([X, wave(4)], out_type=Int64)
t.Bitcast(X, type=UInt8)
t.Empty([2, 2], dtype=Float32, init=True)
t.Fill([2, 3], "ab")
t.Fingerprint(M, "farmhash64")
t.OneHot([0, 2, -1], 3, 5.0, -1.0, axis=0)

t.each("BroadcastArgs BroadcastGradientArgs", [2, 1, 3], [4, 1])
t.BroadcastTo([1, 2, 3], [2, 3])
t.Concat(1, [X, Y])
t.ConcatV2([X, Y], -2)
t.ConcatOffset(1, [[2, 3], [2, 5], [2, 1]])
t.Pack([X, Y], axis=1)
t.Unpack(X, num=3, axis=1)
t.Split(1, M, num_split=2)
t.SplitV(M, i64([1, -1]), 1, num_split=2)
t.ExpandDims(X, -1)
t.Squeeze(count(1, 2, 1), squeeze_dims=[2])
t.Reshape(M, [2, -1])
t.Tile(X, [2, 1])
t.Transpose(CUBE, [2, 0, 1])
t.ConjugateTranspose(waves(2, 3), [1, 0])
t.InvertPermutation([2, 0, 3, 1])
t.Reverse(M, [False, True])
t.ReverseV2(M, [0])
t.ReverseSequence(M, i64([2, 4, 3]), seq_dim=1)
t.Roll(M, [1, -1], [0, 1])
t.Pad(M, PADS)
t.PadV2(M, PADS, 9)
t.MirrorPad(M, PADS, mode="REFLECT")
t.MirrorPadGrad(wave(4, 7), PADS, mode="SYMMETRIC")

t.BatchToSpace(count(4, 1, 2, 1), NONE, block_size=2)
t.BatchToSpaceND(count(4, 1, 2, 1), [2, 2], [[0, 0], [1, 0]])
t.SpaceToBatch(BLOCKS, NONE, block_size=2)
t.SpaceToBatchND(BLOCKS, [2, 1], [[1, 1], [0, 0]])
t.SpaceToDepth(BLOCKS, block_size=2)
t.DepthToSpace(wave(1, 2, 2, 4), block_size=2)
WINDOW = [1, 2, 2, 1]
t.ExtractImagePatches(IMAGES, WINDOW, WINDOW, [1, 1, 1, 1], "VALID")
t.ExtractVolumePatches(wave(1, 2, 3, 3, 1), [1, 2, 2, 2, 1], [1] * 5, "VALID")

t.each("Diag MatrixDiag", [1, 2, 3])
t.each("DiagPart MatrixDiagPart", count(3, 3))
t.each("MatrixDiagPartV2 MatrixDiagPartV3", M, [-1, 1], 99)
t.each("MatrixDiagV2 MatrixDiagV3", count(2, 3), [0, 1], 3, 3, 99)
t.each("MatrixSetDiagV2 MatrixSetDiagV3", M, [-1, -2, -3], 1)
t.MatrixSetDiag(M, [-1, -2, -3])
t.MatrixBandPart(M, 0, 1)

t.Gather(WORDS, [3, 1])
t.GatherV2(M, [[3, 0], [1, 1], [2, 0]], 1, batch_dims=1)
t.GatherNd(CUBE, [[1, 2], [0, 1]])
t.Slice(M, [1, 1], [2, -1])
t.StridedSlice(CUBE, [1, 0, 3], [2, 0, 0], [1, 2, -1], end_mask=2, shrink_axis_mask=1)
t.StridedSliceGrad([3, 4], [0, 1], [2, 4], [1, 1], X)
t.TensorStridedSliceUpdate(M, [0, 1], [2, 4], [1, 1], -count(2, 3))
t.ScatterNd([[2], [0]], X, [4, 3])
for change in ("Add", "Max", "Min", "Sub", "Update"):
    t.each(f"TensorScatter{change}", M, [[0, 1], [2, 3]], [7, 8])
t.ScatterNdNonAliasingAdd(M, [[0, 1], [2, 3]], [7, 8])
t.DynamicPartition([10, 20, 30, 40], [1, 0, 1, 2], num_partitions=3)
t.each("DynamicStitch ParallelDynamicStitch", [[0, 3], [2, 1]], [X, Y])


@t.family("InplaceAdd InplaceSub InplaceUpdate")
def _(o, op):
    op(o.DeepCopy(X, compare=[]), [1], Y[:1])


REPEATS = [4, 1, 4, 2, 1, 4]
t.each("Unique UniqueWithCounts", REPEATS, out_idx=Int64)
t.each("UniqueV2 UniqueWithCountsV2", [[1, 2], [3, 4], [1, 2]], [0])
t.each("LowerBound UpperBound", f32([[0, 3, 3, 9]]), f32([[3, 5]]))
t.ListDiff(REPEATS, [4])
t.UnravelIndex([5, 7], [3, 4])
t.Where(X > 0)
t.EditDistance(
    [[0, 0], [0, 1]], ["a", "b"], [1, 2], [[0, 0], [0, 1], [0, 2]], list("acb"), [1, 3]
)
t.each("Copy CopyHost DebugIdentity DebugNumericSummary", X, tensor_name="x:0")
t.DebugNanCount([1.0, np.nan, np.nan], tensor_name="x:0")
t.DebugNumericSummaryV2(X, tensor_debug_mode=3, tensor_id=5)
