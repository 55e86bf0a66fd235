"""Ops on files, all in a temporary folder."""

from opsmith import Float32, Int64, String
from tests.every_op.programs import Table
from tests.every_op.values import IMAGES, X, Y, f32, i64, wave

table = t = Table()
LINES = "red\ngreen\nblue\npink\n"


def written(o, name, text):
    (o.folder / name).write_text(text)
    return o.path(name)


@t
def matching_files(o):
    for name in ("b.txt", "a.txt", "c.csv"):
        written(o, name, name)
    o.MatchingFiles(o.path("*.txt"))


@t
def vocabulary(o):
    files = written(o, "new", "blue\ngrey\nred\n"), written(o, "old", LINES)
    o.GenerateVocabRemapping(*files, 0, 3)


@t
def checkpoint(o):
    o.SaveV2(o.path("a"), ["x", "step"], ["", ""], [X, i64(7)])
    o.RestoreV2(o.path("a"), ["step"], [""], [Int64])
    o.SaveV2(o.path("b"), ["y"], [""], [Y])
    o.MergeV2Checkpoints([o.path("a"), o.path("b")], o.path("all"))
    o.RestoreV2(o.path("all"), ["x", "y"], ["", "2 3 1,1:-"], [Float32, Float32])
    o.LoadAndRemapMatrix(o.path("all"), "x", [1, -1], i64([]), f32([1, 2, 3]), 2, 3)


@t
def first_checkpoint_format(o):
    o.Save(o.path("a"), ["x"], [X])
    o.Restore(o.path("a"), "x", Float32)
    o.SaveSlices(o.path("b"), ["x"], ["4 3 2,2:-"], [X])
    o.RestoreSlice(o.path("b"), "x", "4 3 3,1:-", Float32)


def work(o, *items, v="V2"):
    """A closed queue, so that no reader can wait on it."""
    queue = getattr(o, f"FIFOQueue{v}")([String], shapes=[[]])
    getattr(o, f"QueueEnqueueMany{v}")(queue, [list(items)])
    getattr(o, f"QueueClose{v}")(queue)
    return queue


@t
def record_readers(o):
    path = written(o, "lines", LINES)
    o.ReaderReadUpToV2(o.TextLineReaderV2(skip_header_lines=1), work(o, path), 2)
    o.ReaderReadV2(o.FixedLengthRecordReaderV2(5, header_bytes=4), work(o, path))
    o.ReaderReadV2(o.WholeFileReaderV2(), work(o, path))


def reader_state(reader_name, v):
    def program(o):
        def op(name):
            return getattr(o, f"Reader{name}{v}")

        reader = getattr(o, reader_name)()
        queue = work(o, *(written(o, name, name) for name in "abc"), v=v)
        op("Read")(reader, queue)
        op("ReadUpTo")(reader, queue, 1)
        op("NumWorkUnitsCompleted")(reader)
        state = op("SerializeState")(reader)
        op("Reset")(reader)
        op("NumRecordsProduced")(reader)
        op("RestoreState")(reader, state)
        op("NumRecordsProduced")(reader)

    t(program, reader_name)


reader_state("WholeFileReader", "")
reader_state("IdentityReaderV2", "V2")


def writes_event(op_names, *inputs):
    @t.family(op_names)
    def _(o, op):
        writer = o.SummaryWriter()
        o.CreateSummaryFileWriter(writer, o.path("log"), 10, 10**6, ".events")
        op(writer, 5, *inputs)
        o.FlushSummaryWriter(writer)
        # File names and whole events hold the time, so only two fields are compared.
        files = o.MatchingFiles(o.path("log/*"), compare=[])
        kinds = {"output_types": [String], "output_shapes": [[]]}
        events = o.SkipDataset(o.TFRecordDataset(files, "", 0), 1, **kinds)
        (event,) = o.DatasetToSingleElement(events, **kinds, compare=[])
        o.DecodeProtoV2(event, "tensorflow.Event", ["step", "summary"], [Int64, String])


writes_event("WriteScalarSummary", "loss", 0.5)
writes_event("WriteHistogramSummary", "weights", X)
writes_event("WriteAudioSummary", "tone", wave(1, 8), 8000.0)
writes_event("WriteImageSummary", "picture", IMAGES, [255, 0, 0, 255])
writes_event("WriteSummary", X, "weights", "")
