"""Lists, maps, tables, queues and stacks. Nothing is taken that was not put in."""

from opsmith import Float32, Int32, Int64, String
from tests.every_op.programs import Table
from tests.every_op.values import X, Y, f32, i64

table = t = Table()
ROW = [3]


def stack(o, items):
    return o.TensorListStack(items, ROW, Float32)


@t
def list_as_stack(o):
    items = o.TensorListPushBack(o.EmptyTensorList(ROW, -1, Float32), X[0])
    o.TensorListLength(items)
    o.TensorListElementShape(items, Int64)
    o.TensorListPopBack(items, ROW, Float32)
    batch = o.TensorListPushBackBatch(o.Pack([items, items]), Y)
    stack(o, o.Unpack(batch, num=2)[1])


@t
def list_as_array(o):
    items = o.TensorListSetItem(o.TensorListReserve(ROW, 3, Float32), 1, X[0])
    items = o.TensorListScatterIntoExistingList(items, Y, [2, 0])
    o.TensorListGetItem(items, 1, ROW, Float32)
    o.TensorListGather(items, [2, 1], ROW, Float32)
    stack(o, o.TensorListResize(items, 2))
    stack(o, o.TensorListScatterV2(X, [2, 0], ROW, 3))
    both = o.TensorListFromTensor(X, ROW), o.TensorListScatter(Y, [1, 0], ROW)
    stack(o, o.TensorListConcatLists(*both, Float32))
    pieces = o.TensorListSplit(X.reshape(6), [-1], [2, 4])
    o.TensorListConcat(pieces, Float32)
    o.TensorListConcatV2(pieces, [-1], i64([]), Float32)


@t
def tensor_map(o):
    items = o.TensorMapInsert(o.TensorMapInsert(o.EmptyTensorMap(), 1, X), 2, Y)
    o.TensorMapLookup(items, 2, Float32)
    items = o.TensorMapErase(items, 2, Float32)
    o.TensorMapHasKey(items, 2)
    o.TensorMapSize(items)
    o.TensorMapStackKeys(items, Int32)


@t
def tensor_array(o):
    array, flow = o.TensorArrayV3(3, Float32, clear_after_read=False, compare=[])
    flow = o.TensorArrayWriteV3(array, 0, X[0], flow, compare=[])
    flow = o.TensorArrayScatterV3(array, [2, 1], Y, flow, compare=[])
    o.TensorArraySizeV3(array, flow)
    o.TensorArrayReadV3(array, 2, flow, Float32)
    o.TensorArrayGatherV3(array, [1, 0], flow, Float32)
    grads, flow = o.TensorArrayGradV3(array, flow, "gradients", compare=[])
    o.TensorArrayReadV3(grads, 1, flow, Float32)
    array, flow = o.TensorArrayV3(2, Float32, compare=[])
    flow = o.TensorArraySplitV3(array, X.reshape(6), [2, 4], flow, compare=[])
    o.TensorArrayConcatV3(array, flow, Float32)


KEYS, VALUES, KINDS = ["red", "green"], i64([7, 11]), (String, Int64)


def versioned(o, name, suffix):
    return getattr(o, name + suffix)


def fixed_table(op_name, v):
    def program(o):
        handle = getattr(o, op_name)(*KINDS)
        versioned(o, "InitializeTable", v)(handle, KEYS, VALUES)
        versioned(o, "LookupTableSize", v)(handle)
        versioned(o, "LookupTableFind", v)(handle, ["green", "blue"], i64(-1))

    t(program, op_name)


def mutable_table(op_name, v, *inputs, values=VALUES, **attrs):
    def program(o):
        handle = getattr(o, op_name)(*inputs, **attrs)
        versioned(o, "LookupTableInsert", v)(handle, KEYS, values)
        versioned(o, "LookupTableFind", v)(handle, ["green", "blue"], values[0] * 0)
        if v:
            o.LookupTableRemoveV2(handle, ["red"])
            o.LookupTableSizeV2(handle)
        if "Dense" not in op_name:
            versioned(o, "LookupTableImport", v)(handle, ["blue"], values[:1])
            versioned(o, "LookupTableExport", v)(handle, *KINDS)

    t(program, op_name)


PAIRS = {"values": i64([[1, 2], [3, 4]]), "value_shape": [2]}
for name, v in {"{}": "", "{}V2": "V2", "Anonymous{}": "V2"}.items():
    fixed_table(name.format("HashTable"), v)
    mutable_table(name.format("MutableHashTable"), v, *KINDS)
    mutable_table(name.format("MutableHashTableOfTensors"), v, *KINDS, **PAIRS)
    if v:
        mutable_table(name.format("MutableDenseHashTable"), v, "", "gone", Int64)


def both_versions(program):
    """The first version's handles are references, and the second's are resources."""
    for v in ("", "V2"):

        def run(o, v=v):
            program(o, lambda name: versioned(o, name, v))

        t(run, program.__name__ + v)


@both_versions
def table_from_file(o, op):
    o.WriteFile(o.path("words"), "red\ngreen\n")
    o.ReadFile(o.path("words"))
    handle = op("HashTable")(*KINDS)
    op("InitializeTableFromTextFile")(handle, o.path("words"), -2, -1)
    op("LookupTableFind")(handle, ["green", "blue"], i64(-1))


@both_versions
def fifo_queue(o, op):
    queue = op("FIFOQueue")([Float32], shapes=[ROW])
    op("QueueEnqueue")(queue, [Y[0]])
    op("QueueSize")(queue)
    op("QueueEnqueueMany")(queue, [f32([*X, *Y])])
    op("QueueSize")(queue)
    op("QueueClose")(queue)
    op("QueueIsClosed")(queue)
    op("QueueDequeue")(queue, [Float32])
    op("QueueDequeueMany")(queue, 3, [Float32])
    op("QueueDequeueUpTo")(queue, 5, [Float32])


@both_versions
def other_queues(o, op):
    keys, kinds = i64([5, 1, 3, 4]), [Int64, String]
    for queue in (
        op("PriorityQueue")(component_types=[String], shapes=[[]]),
        op("RandomShuffleQueue")(kinds, shapes=[[], []], seed=7),
        op("PaddingFIFOQueue")(kinds, shapes=[[], []]),
    ):
        op("QueueEnqueueMany")(queue, [keys, list("abcd")])
        op("QueueDequeueMany")(queue, 4, kinds)


@t
def stack_of_references(o):
    handle = o.Stack(Float32)
    o.StackPush(handle, X)
    o.StackPop(handle, Float32)


@t
def stack_resource(o):
    handle = o.StackV2(4, Float32)
    o.StackPushV2(handle, X)
    o.StackPushV2(handle, Y)
    o.StackPopV2(handle, Float32)


@t
def barrier(o):
    handle = o.Barrier([Float32], shapes=[ROW])
    o.BarrierInsertMany(handle, KEYS, X, 0)
    o.BarrierReadySize(handle)
    o.BarrierIncompleteSize(handle)
    o.BarrierTakeMany(handle, 2, [Float32])


def accumulator(prefix):
    def program(o):
        def op(name):
            return getattr(o, prefix + name)

        handle = op("ConditionalAccumulator")(Float32, [2, 3])
        op("AccumulatorApplyGradient")(handle, 0, X)
        op("AccumulatorNumAccumulated")(handle)
        op("AccumulatorSetGlobalStep")(handle, 5)
        # The first of these is now stale, and is dropped.
        op("AccumulatorApplyGradient")(handle, 1, X)
        op("AccumulatorApplyGradient")(handle, 5, Y)
        op("AccumulatorNumAccumulated")(handle)
        op("AccumulatorTakeGradient")(handle, 1, Float32)

    t(program, f"{prefix}ConditionalAccumulator")


accumulator("")
accumulator("Resource")


@t
def sparse_accumulator(o):
    handle = o.SparseConditionalAccumulator(Float32, [4, 3])
    o.SparseAccumulatorApplyGradient(handle, 0, [0, 2], X, [4, 3], True)
    o.AccumulatorNumAccumulated(handle)
    o.SparseAccumulatorTakeGradient(handle, 1, Float32)


AREA = {"dtypes": [Float32], "shared_name": "area"}


@t
def staging_area(o):
    for value in (X, Y):
        o.Stage([value], shared_name="area")
        o.StageSize(**AREA)
    o.StagePeek(1, **AREA)
    o.Unstage(**AREA)
    o.StageClear(**AREA)
    o.StageSize(**AREA)


def staging_map(prefix):
    def program(o):
        def op(name, *inputs):
            getattr(o, prefix + name)(*inputs, **AREA)

        for key, value in enumerate((X, Y)):
            op("Stage", key, [0], [value])
            op("Size")
        op("IncompleteSize")
        op("Peek", 1, [0])
        op("Unstage", 0, [0])
        op("UnstageNoKey", [0])
        op("Stage", 5, [0], [X])
        op("Clear")
        op("Size")

    t(program, f"{prefix}Stage")


staging_map("Map")
staging_map("OrderedMap")
