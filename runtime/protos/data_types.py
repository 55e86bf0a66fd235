"""Reads dtypes and shapes from messages, which may be damaged or too new."""

from opsmith.protos.messages import TensorShapeProto

REF_OFFSET = 100  # DT_FLOAT_REF is DT_FLOAT + 100

# Enum number: (name in messages and NumPy, name of the class in `opsmith`).
DATA_TYPES = {
    1: ("float32", "Float32"),
    2: ("float64", "Float64"),
    3: ("int32", "Int32"),
    4: ("uint8", "UInt8"),
    5: ("int16", "Int16"),
    6: ("int8", "Int8"),
    7: ("string", "String"),
    8: ("complex64", "Complex64"),
    9: ("int64", "Int64"),
    10: ("bool", "Bool"),
    11: ("qint8", "QInt8"),
    12: ("quint8", "QUInt8"),
    13: ("qint32", "QInt32"),
    14: ("bfloat16", "BFloat16"),
    15: ("qint16", "QInt16"),
    16: ("quint16", "QUInt16"),
    17: ("uint16", "UInt16"),
    18: ("complex128", "Complex128"),
    19: ("float16", "Float16"),
    20: ("resource", "Resource"),
    21: ("variant", "Variant"),
    22: ("uint32", "UInt32"),
    23: ("uint64", "UInt64"),
    24: ("float8_e5m2", "Float8E5M2"),
    25: ("float8_e4m3fn", "Float8E4M3FN"),
    26: ("float8_e4m3fnuz", "Float8E4M3FNUZ"),
    27: ("float8_e4m3b11fnuz", "Float8E4M3B11FNUZ"),
    28: ("float8_e5m2fnuz", "Float8E5M2FNUZ"),
    29: ("int4", "Int4"),
    30: ("uint4", "UInt4"),
    31: ("int2", "Int2"),
    32: ("uint2", "UInt2"),
    33: ("float4_e2m1fn", "Float4E2M1FN"),
}


def dtype_name(number: int) -> str:
    if number - REF_OFFSET in DATA_TYPES:
        return f"{dtype_name(number - REF_OFFSET)}_ref"
    return DATA_TYPES[number][0] if number in DATA_TYPES else f"dtype {number}"


def known_dtype(number: int) -> str | None:
    known = DATA_TYPES.get(number % REF_OFFSET)
    return known[0] if known else None


def sizes_of(shape: TensorShapeProto) -> list[int | None] | None:
    if shape.unknown_rank:
        return None
    return [dim.size if dim.size >= 0 else None for dim in shape.dim]
