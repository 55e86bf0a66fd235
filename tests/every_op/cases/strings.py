"""Text, parsing and summaries."""

import zlib

import numpy as np

from opsmith import Float32, Float64, Int16, Int32, Int64, String
from tests.every_op.programs import Table
from tests.every_op.values import IMAGES, WORDS, X, f32, i64, wave

table = t = Table()

t.each("StringStrip StringLength EncodeBase64", WORDS)
t.each("StringLower StringUpper", WORDS, encoding="utf-8")
t.each("StringToHashBucket StringToHashBucketFast", WORDS, num_buckets=1000)
t.each("StringSplit StringSplitV2", WORDS, " ")
t.each("UnicodeDecode UnicodeDecodeWithOffsets", WORDS, input_encoding="UTF-8")
t.AsString(X, precision=2, width=7, fill="0")
t.DecodeBase64(["AP8A", "cGVhcg=="])
t.ReduceJoin([["a", "b"], ["c", "d"]], 0, separator="→")
t.RegexFullMatch(WORDS, "p.*")
t.RegexReplace(WORDS, "[aeiou]", r"<\0>", replace_global=False)
t.StaticRegexFullMatch(WORDS, pattern=".*é")
t.StaticRegexReplace(WORDS, pattern=" +", rewrite="_")
t.StringFormat([X, 3], template="{} of {}", placeholder="{}")
t.StringJoin([WORDS, "!"], separator=b"\0")
t.StringNGrams(list("abcde"), i64([0, 3, 5]), "-", [1, 2], "<", ">", -1, False)
t.StringToHashBucketStrong(WORDS, num_buckets=1000, key=[2**62, 5])
t.StringToNumber(["1.5", "-2e3"], out_type=Float64)
t.Substr(WORDS[:2], 1, 3, unit="UTF8_CHAR")
t.UnicodeEncode([72, 233, 0x1F600], i64([0, 2, 3]), output_encoding="UTF-8")
t.UnicodeScript([65, 0x3B1, 0x4E2D])
t.UnicodeTranscode(WORDS, input_encoding="UTF-8", output_encoding="UTF-16-BE")
t.UnsortedSegmentJoin(WORDS, [1, 0, 1, 0], 2, separator="+")
t.ShardedFilename("part", 3, 12)
t.ShardedFilespec("part", 12)

t.DecodeCSV(["1;a;", "2;;0.5"], [i64([0]), ["none"], [9.0]], field_delim=";")
t.DecodeCompressed([zlib.compress(b"abc" * 9)], compression_type="ZLIB")
t.DecodePaddedRaw([b"\1\2\3", b"\4"], 4, out_type=Int16)
t.DecodeRaw([b"\1\2\3\0"], out_type=Int16, little_endian=False)


@t
def tensor_bytes(o):
    o.ParseTensor(o.SerializeTensor(X), out_type=Float32)


@t
def protos(o):
    fields = {"message_type": "tensorflow.VersionDef"}
    fields["field_names"] = ["producer", "bad_consumers"]
    encoded = o.EncodeProto([[1, 2]], [[[27]], [[3, 4]]], **fields)
    o.DecodeProtoV2(encoded, output_types=[Int32, Int32], **fields)


EXAMPLE = """{"features": {"feature": {
    "age": {"int64List": {"value": [41]}}, "tag": {"bytesList": {"value": ["YQ=="]}}}}}"""
NO_NAMES = np.array([], object)


@t
def examples(o):
    one, many = o.DecodeJSONExample(EXAMPLE), o.DecodeJSONExample([EXAMPLE, "{}"])
    defaults, kinds = [i64([0])], {"sparse_types": [String], "dense_shapes": [[1]]}
    o.ParseExample(many, NO_NAMES, ["tag"], ["age"], defaults, **kinds)
    o.ParseSingleExample(one, defaults, 1, ["tag"], ["age"], **kinds)
    ragged = {"ragged_value_types": [Int64], "ragged_split_types": [Int32]}
    keys = ["tag"], ["age"], ["age2"]
    o.ParseExampleV2(many, NO_NAMES, *keys, defaults, num_sparse=1, **kinds, **ragged)
    # An Example's bytes are those of a SequenceExample that has only a context.
    kinds = {"context_sparse_types": [String], "context_dense_shapes": [[1]]}
    o.ParseSingleSequenceExample(
        one, NO_NAMES, ["tag"], ["age"], [], [], defaults, "", **kinds
    )
    kinds["Ncontext_sparse"] = 1
    o.ParseSequenceExample(
        many,
        NO_NAMES,
        defaults,
        [],
        ["tag"],
        ["age"],
        [],
        [],
        Ncontext_dense=1,
        **kinds,
    )
    lists = *[NO_NAMES] * 4, np.array([], bool)
    o.ParseSequenceExampleV2(
        many, NO_NAMES, ["tag"], ["age"], *lists, defaults, **kinds
    )


@t
def summaries(o):
    scalars = o.ScalarSummary(["loss", "rate"], f32([0.5, 0.01]))
    o.MergeSummary([scalars, o.HistogramSummary("weights", X)])
    o.AudioSummaryV2("tone", wave(1, 8), 8000.0)
    o.ImageSummary("picture", IMAGES)
    o.TensorSummaryV2("weights", X, "")


t.TensorSummary(X, description="weights")
