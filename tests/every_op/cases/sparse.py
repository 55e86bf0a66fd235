"""Sparse and ragged tensors."""

from opsmith import Float32, Int32, Int64, String
from tests.every_op.programs import Table
from tests.every_op.values import P, X, f32, i64, wave

table = t = Table()
SHAPE = i64([2, 3])
A = i64([[0, 0], [0, 2], [1, 1]]), f32([1.5, -2, 3]), SHAPE
B = i64([[0, 2], [1, 0]]), f32([4, 5]), SHAPE
IDS, OTHER_IDS = (A[0], [1, 3, 3], SHAPE), (B[0], [3, 4], SHAPE)
TAGS = [A[0]], [["a", "b", "c"]], [SHAPE], [[["x"], ["y"]]]

t.each("SparseDenseCwiseAdd SparseDenseCwiseDiv SparseDenseCwiseMul", *A, P)
t.each("SparseReduceMax SparseReduceMaxSparse", *A, [1])
t.each("SparseReduceSum SparseReduceSumSparse", *A, [0], keep_dims=True)
t.each("SparseSparseMaximum SparseSparseMinimum", *A, *B)
t.SparseConcat(*map(list, zip(A, B, strict=True)), concat_dim=1)
t.SparseReorder(A[0][::-1], *A[1:])
t.SparseReshape(A[0], SHAPE, [3, -1])
t.SparseSoftmax(*A)
t.SparseSplit(1, *A, num_split=2)
t.SparseTensorDenseAdd(*A, X)
t.SparseTensorDenseMatMul(*A, X, adjoint_b=True)
t.SparseToDense(A[0], SHAPE, A[1], -1.0)
t.SparseCross(*TAGS, False, 0, 0, String, String)
t.SparseCrossHashed(*TAGS, 100, True, [7, 11])
t.SparseCrossV2(*TAGS, "+")
t.SetSize(*IDS)
t.DenseToDenseSetOperation([[1, 2], [3, 4]], [[2, 5], [6, 7]], "union")
t.DenseToSparseSetOperation([[1, 2], [3, 4]], *IDS, "intersection")
t.SparseToSparseSetOperation(*IDS, *OTHER_IDS, "a-b")
t.DenseCountSparseOutput([1, 3, 3], A[1], binary_output=False)
t.RaggedCountSparseOutput([0, 2, 3], [1, 3, 3], A[1], binary_output=False)
t.SparseCountSparseOutput(*IDS, A[1], binary_output=False)


@t
def sparse_gradients(o):
    indices, values, _ = o.SparseAdd(*A, *B, 0.0)
    o.SparseAddGrad(values, A[0], B[0], indices)
    indices, values, _ = o.SparseSlice(*A, [0, 1], [2, 2])
    o.SparseSliceGrad(values, A[0], [0, 1], indices)
    _, values, _, places = o.SparseFillEmptyRows(*A[:2], [4, 3], 9.0)
    o.SparseFillEmptyRowsGrad(places, values)


@t
def sparse_bytes(o):
    o.DeserializeSparse(o.SerializeSparse(*A), dtype=Float32)
    o.DeserializeManySparse(o.SerializeManySparse(*A), dtype=Float32)


@t
def sparse_store(o):
    o.AddSparseToTensorsMap(*B, shared_name="store")
    handles = o.AddManySparseToTensorsMap(*A, shared_name="store")
    o.TakeManySparseFromTensorsMap(handles, dtype=Float32, shared_name="store")


@t
def csr_matrix(o):
    a = o.SparseTensorToCSRSparseMatrix(*A)
    o.CSRSparseMatrixComponents(a, 0, type=Float32)
    o.SparseMatrixNNZ(a)
    o.SparseMatrixMatMul(a, wave(3, 2))
    b = o.SparseMatrixTranspose(o.DenseToCSRSparseMatrix(X, A[0]), type=Float32)
    o.CSRSparseMatrixToSparseTensor(b, type=Float32)
    gram = o.SparseMatrixSparseMatMul(a, a, type=Float32, transpose_b=True)
    order = o.SparseMatrixOrderingAMD(gram)
    factor = o.SparseMatrixSparseCholesky(gram, order, type=Float32)
    o.CSRSparseMatrixToDense(factor, type=Float32)


SPLITS, ITEMS = i64([0, 2, 2, 5]), wave(5)
t.RaggedGather([SPLITS], ITEMS, [2, 0], OUTPUT_RAGGED_RANK=1)
t.RaggedRange([0, 5], [3, 9], [1, 2], Tsplits=Int32)
t.RaggedTensorToSparse([SPLITS], ITEMS)
t.RaggedTensorToTensor(i64([3, 3]), ITEMS, -1.0, [SPLITS], ["ROW_SPLITS"])
t.RaggedCross(
    [["a", "b", "c"]],
    [i64([0, 2, 3])],
    [],
    [],
    [],
    TAGS[3],
    "RD",
    False,
    0,
    0,
    String,
    Int64,
)


@t
def ragged(o):
    _, values, _, places = o.RaggedFillEmptyRows([0, 0, 2, 2, 2], ITEMS, 3, 9.0)
    o.RaggedFillEmptyRowsGrad(places, values)
    rows = o.RaggedTensorToVariant([SPLITS], ITEMS, batched_input=True)
    o.RaggedTensorFromVariant(rows, 0, 1, Tvalues=Float32)
    o.RaggedTensorToVariantGradient(rows, SPLITS, [5], Tvalues=Float32)
