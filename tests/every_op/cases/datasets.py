from opsmith import Float32, Int32, Int64, String, Variant
from tests.every_op.cases.files import LINES, work, written
from tests.every_op.programs import Body, Table
from tests.every_op.values import X, Y, i64

table = t = Table()


def elements(*specs):
    specs = [spec if isinstance(spec, tuple) else (spec, []) for spec in specs]
    return {
        "output_types": [dtype for dtype, _ in specs],
        "output_shapes": [shape for _, shape in specs],
    }


NUMBERS, BATCHES, TEXTS = elements(Int64), elements((Int64, [None])), elements(String)


def numbers(o, stop=6, start=0):
    return o.RangeDataset(start, stop, 1, **NUMBERS)


def drain(o, dataset, count, kinds=NUMBERS):
    """Takes `count` elements, and then whether there is another."""
    iterator = o.AnonymousIteratorV3(**kinds)
    o.MakeIterator(dataset, iterator)
    for _ in range(count):
        o.IteratorGetNext(iterator, **kinds)
    o.OptionalHasValue(o.IteratorGetNextAsOptional(iterator, **kinds))


def last(o, dataset, count, kinds=NUMBERS):
    """For datasets that TensorFlow cannot serialise, as it must to make an iterator."""
    o.DatasetToSingleElement(o.SkipDataset(dataset, count - 1, **kinds), **kinds)


def transforms(op_names, count, /, *inputs, kinds=NUMBERS, **attrs):
    @t.family(op_names)
    def _(o, op):
        drain(o, op(numbers(o), *inputs, **kinds, **attrs), count, kinds)


SQUARE = Body(lambda o, x: o.Square(x), Int64)
IS_ODD = Body(lambda o, x: o.Equal(o.FloorMod(x, 2), 1), Int64)
IS_SMALL = Body(lambda o, x: o.Less(x, 3), Int64)
UP_TO = Body(lambda o, x: numbers(o, x), Int64)
ADD = Body(lambda o, a, b: o.AddV2(a, b), Int64, Int64)
RUNNING_SUM = Body(lambda o, a, b: (o.AddV2(a, b), a), Int64, Int64)

transforms("TakeDataset SkipDataset", 3, 3)
transforms("RepeatDataset", 12, 2)
transforms("ShardDataset", 2, 3, 1)
transforms("PrefetchDataset PrivateThreadPoolDataset SleepDataset", 6, 2)
transforms("MaxIntraOpParallelismDataset", 6, 1)
transforms("AssertCardinalityDataset", 6, 6)
transforms("NonSerializableDataset IgnoreErrorsDataset UniqueDataset ModelDataset", 6)
transforms("FinalizeDataset", 6)
transforms("OptionsDataset", 6, serialized_options="")
transforms("CacheDataset", 6, "")
transforms("ShuffleDataset", 6, 4, 7, 11)
transforms("ShuffleAndRepeatDataset", 12, 4, 7, 11, 2)
transforms("SamplingDataset", 1, 0.7, 7, 11)
transforms("BatchDatasetV2", 1, 4, True, kinds=BATCHES)
transforms("ParallelBatchDataset", 2, 4, 2, False, kinds=BATCHES)
transforms("SlidingWindowDataset", 2, 3, 2, 1, kinds=BATCHES)
transforms("MapDataset", 6, [], f=SQUARE)
transforms("MapDataset", 6, [i64(10)], f=ADD)
transforms("ParallelMapDataset ParallelMapDatasetV2", 6, [], 2, f=SQUARE)
transforms("MapAndBatchDataset", 2, [], 4, 2, False, f=SQUARE, kinds=BATCHES)
transforms("FilterDataset", 3, [], predicate=IS_ODD)
transforms("TakeWhileDataset", 3, [], predicate=IS_SMALL)
transforms("ScanDataset", 6, [i64(10)], [], f=RUNNING_SUM)
transforms("FlatMapDataset", 15, [], f=UP_TO)
transforms("InterleaveDataset", 15, [], 2, 1, f=UP_TO)
for version in ("V2", "V3"):
    transforms(f"ParallelInterleaveDataset{version}", 15, [], 2, 1, 2, f=UP_TO)
transforms("ParallelInterleaveDatasetV4", 15, [], 2, 1, 2, 1, 2, f=UP_TO)
transforms("ParallelInterleaveDataset", 15, [], 2, 1, False, 2, 1, f=UP_TO)
transforms("LegacyParallelInterleaveDatasetV2", 15, [], 2, 1, 2, 1, f=UP_TO)


@t
def sources(o):
    rows = elements((Float32, [3]), String)
    drain(o, o.TensorSliceDataset([X, ["a", "b"]], rows["output_shapes"]), 2, rows)
    drain(o, o.TensorDataset([X[0], "a"], rows["output_shapes"]), 1, rows)
    drain(o, o.ListDataset([X[0], "a", Y[0], "b"], **rows), 2, rows)
    drain(o, o.RandomDataset(7, 11, **NUMBERS), 3)
    parts = elements((Int64, [None, 1]), (Int32, [None]), (Int64, [1]))
    drain(o, o.SparseTensorSliceDataset([[0, 1], [1, 0]], [5, 6], [2, 2]), 2, parts)


@t
def combinations(o):
    a, b, pairs = numbers(o, 3), numbers(o, 9, 7), elements(Int64, Int64)
    drain(o, o.ConcatenateDataset(a, b, **NUMBERS), 5)
    drain(o, o.ZipDataset([a, b], **pairs), 2, pairs)
    choices = o.TensorSliceDataset([i64([1, 0, 0, 1])], [[]])
    drain(o, o.DirectedInterleaveDataset(choices, [a, b], **NUMBERS), 4)
    drain(o, o.UnwrapDatasetVariant(o.WrapDatasetVariant(b)), 2)


@t
def with_resources(o):
    seeds = o.DummySeedGenerator()
    drain(o, o.ShuffleDatasetV3(numbers(o), 4, 7, 11, seeds, **NUMBERS), 6)
    drain(o, o.ShuffleAndRepeatDatasetV2(numbers(o), 4, 7, 11, 1, seeds, **NUMBERS), 6)
    drain(o, o.RandomDatasetV2(7, 11, seeds, **NUMBERS), 3)
    drain(o, o.CacheDatasetV2(numbers(o), "", o.DummyMemoryCache(), **NUMBERS), 6)


@t
def batches(o):
    uneven = o.BatchDatasetV2(numbers(o, 5), 3, False, **BATCHES)
    drain(o, o.UnbatchDataset(uneven, **NUMBERS), 5)
    drain(o, o.RebatchDatasetV2(uneven, [2], False, **BATCHES), 3, BATCHES)
    padded, padding = elements((Int64, [None, 4])), ([[4]], [i64(-1)])
    shapes = padded["output_shapes"]
    last(o, o.PaddedBatchDataset(uneven, 2, *padding, shapes), 1, padded)
    last(o, o.BatchDataset(numbers(o), 4, **BATCHES), 2, BATCHES)
    drain(o, o.PaddedBatchDatasetV2(uneven, 2, *padding, False, shapes), 1, padded)
    windows = o.WindowDataset(numbers(o), 2, 3, 1, False, **elements(Variant))
    (window,) = o.DatasetToSingleElement(
        o.SkipDataset(windows, 1, **elements(Variant)), **elements(Variant)
    )
    drain(o, window, 2)


@t
def whole_datasets(o):
    last(o, o.ParallelFilterDataset(numbers(o), [], 2, IS_ODD, **NUMBERS), 3)
    o.DatasetCardinality(numbers(o))
    o.GetElementAtIndex(numbers(o, 9, 5), 2, **NUMBERS)
    o.ReduceDataset(numbers(o), [i64(100)], [], ADD, **NUMBERS)
    drain(o, o.DatasetFromGraph(o.DatasetToGraphV2(numbers(o, 2), compare=[])), 2)


@t
def iterator_state(o):
    iterator = o.IteratorV2(container="", **NUMBERS)
    o.MakeIterator(numbers(o), iterator)
    o.IteratorGetNextSync(iterator, **NUMBERS)
    state = o.SerializeIterator(iterator)
    o.IteratorGetNext(iterator, **NUMBERS)
    o.DeserializeIterator(iterator, state)
    name = o.IteratorToStringHandle(iterator, compare=[])
    o.IteratorGetNext(o.IteratorFromStringHandleV2(name, **NUMBERS), **NUMBERS)


@t
def optionals(o):
    kinds = elements((Float32, [2, 3]), String)
    o.OptionalGetValue(o.OptionalFromValue([X, "a"]), **kinds)
    o.OptionalHasValue(o.OptionalNone())
    o.UncompressElement(o.CompressElement([X, "a"]), **kinds)


@t
def text_files(o):
    path = written(o, "lines", LINES)
    drain(o, o.TextLineDataset(path, "", 0), 4, TEXTS)
    last(o, o.FixedLengthRecordDataset(path, 4, 5, 1, 0), 3, TEXTS)
    drain(o, o.FixedLengthRecordDatasetV2(path, 4, 5, 1, 0, ""), 3, TEXTS)
    drain(o, o.MatchingFilesDataset(o.path("li*")), 1, TEXTS)
    columns, path = elements(Int64, String), written(o, "table", "n,s\n1,a\n,b\n")
    csv = path, "", 64, True, ",", True, "", i64([]), [i64([9]), ["none"]]
    drain(o, o.CSVDataset(*csv, [[], []]), 2, columns)
    drain(o, o.CSVDatasetV2(*csv, i64([]), [[], []]), 2, columns)


@t
def record_files(o):
    path = o.path("records")
    o.DatasetToTFRecord(o.TensorSliceDataset([[b"a\0", b"\xff"]], [[]]), path, "")
    drain(o, o.TFRecordDataset(path, "", 0), 2, TEXTS)
    last(o, o.TFRecordDatasetV2([path], "", 0, [0]), 2, TEXTS)
    o.ReaderReadV2(o.TFRecordReaderV2(), work(o, path))


@t
def table_from_dataset(o):
    handle = o.HashTableV2(String, Int64)
    pairs = o.TensorSliceDataset([["a", "b"], i64([7, 11])], [[], []])
    o.InitializeTableFromDataset(handle, pairs)
    o.LookupTableSizeV2(handle)
