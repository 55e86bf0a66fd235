"""Tensor arrays, joined lists, variants of several tensors, and fused LSTMs."""

from opsmith import Float64, Int32
from tests.support.gradient_cases.making import (
    FAILS,
    OMITS,
    Fixed,
    built,
    case,
    i64,
    r,
    single,
    z,
)


def new_array(ops, size, dtype=Float64, **attrs):
    return ops.tensor_array_v3(size, dtype, clear_after_read=False, **attrs)


def written(ops, items, size=None, **attrs):
    size = len(items) if size is None else size
    array, flow = new_array(ops, size, items[0].dtype, **attrs)
    for index, item in enumerate(items):
        flow = ops.tensor_array_write_v3(array, index, item, flow)
    return array, flow


def reading(*indices, **attrs):
    def build(ops, *items):
        array, flow = written(ops, items, **attrs)
        reads = [
            ops.tensor_array_read_v3(array, i, flow, items[0].dtype) for i in indices
        ]
        return [x * x for x in reads]

    return build


def gathering(ops, rows, sent, taken):
    array, flow = new_array(ops, 4)
    flow = ops.tensor_array_scatter_v3(array, sent, rows, flow)
    return ops.square(ops.tensor_array_gather_v3(array, taken, flow, Float64))


def joined(ops, *items):
    return ops.tensor_array_concat_v3(*written(ops, items), Float64).value


def last_piece(ops, x, lengths):
    array, flow = new_array(ops, 0, dynamic_size=True)
    flow = ops.tensor_array_split_v3(array, x, lengths, flow)
    return ops.square(ops.tensor_array_read_v3(array, 2, flow, Float64))


def from_gradients(ops, x, y):
    """Uses an array of gradients as TensorFlow's own backward pass does."""
    array, flow = written(ops, [x])
    sums, flow = ops.tensor_array_grad_v3(array, flow, "theirs")
    flow = ops.tensor_array_write_v3(sums, 0, y * x, flow)
    return ops.tensor_array_read_v3(sums, 0, flow, Float64)


built("TensorArrayWriteV3", reading(0, 2), r(2), r(3), r())
built("TensorArrayWriteV3", reading(1, size=0, dynamic_size=True), z(2), z(2))
built("TensorArrayReadV3", reading(1, 0), r(0), r(2, 2))
built("TensorArrayReadV3", reading(1, 1, 0), r(2), r(2)).but(twice=False)
built("TensorArrayScatterV3", gathering, r(3, 2), [3, 0, 1], [0, 3])
built("TensorArrayGatherV3", gathering, r(3), [3, 0, 1], [1, 3, 1, 1])
built("TensorArrayConcatV3", joined, r(2, 2), r(0, 2), r(1, 2))
built("TensorArraySplitV3", last_piece, r(4, 2), i64([1, 0, 3]))
built("TensorArrayGradV3", from_gradients, r(2), r(2)).unlike(FAILS)


def pieces(ops, x):
    return ops.tensor_list_split(x, [-1, 2], i64([1, 0, 3]))


def with_unset(ops, x):
    items = ops.tensor_list_set_item(ops.tensor_list_reserve([-1, 2], 2, Float64), 1, x)
    return ops.tensor_list_concat_v2(items, [-1, 2], i64([1, 3]), Float64)


built(
    "TensorListSplit",
    lambda ops, x: ops.tensor_list_get_item(pieces(ops, x), 2, [-1, 2], Float64),
    r(4, 2),
)
built(
    "TensorListConcat",
    lambda ops, x: ops.tensor_list_concat(pieces(ops, x), Float64),
    r(4, 2),
)
built("TensorListConcatV2", with_unset, r(3, 2))


def optional(*places):
    def build(ops, *components):
        held = ops.optional_from_value(components)
        kinds = [x.dtype for x in components], [None] * len(components)
        return [ops.square(ops.optional_get_value(held, *kinds)[i]) for i in places]

    return build


def composite(ops, values, splits):
    # The metadata is a message that holds the type spec of a ragged tensor.
    metadata = b"\n\x02\x08\x03"
    held = ops.composite_tensor_variant_from_components([values, splits], metadata)
    return ops.composite_tensor_variant_to_components(held, metadata, [Float64, Int32])


built("OptionalFromValue", optional(0, 1), r(2), z(3))
built("OptionalGetValue", optional(0, 0), r(2), r(3), [1, 2]).unlike(FAILS)
built("OptionalGetValue", optional(1, 1), r(2), r(3))
for name in "From", "To":
    built(f"CompositeTensorVariant{name}Components", composite, r(3), [0, 1, 3])


def lstm(name, length, outputs, **attrs):
    states = single(2, 2), single(2, 2) / 2
    weights = single(5, 8) / 2, single(2), single(2), single(2), single(8) / 2
    inputs = Fixed(i64(length)), single(3, 2, 3) / 2, *states, *weights
    return case(name, *inputs, **attrs).but(outputs=outputs)


SWAPS = "it takes the gates in the first version's order"
for peephole in False, True:
    both = {"use_peephole": peephole}
    lstm("BlockLSTM", 2 + peephole, [1, 6], cell_clip=-1.0, forget_bias=0.3, **both)
    lstm("BlockLSTMV2", 3 - peephole, [1, 6], **both).unlike(SWAPS)
    lstm("BlockLSTM", 3, None, cell_clip=-1.0, **both).unlike(OMITS)
lstm("BlockLSTM", 3, [1, 6], cell_clip=0.1).unlike("it ignores the clipping")
