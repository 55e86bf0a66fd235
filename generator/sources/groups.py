"""Sorts a wheel's ops into groups. Each group becomes a module."""

import re

from opsmith.generator.sources.wrappers import Wrapper

# An op's group is the module of its Python wrapper, but for modules that are tiny,
# or whose name would hide a builtin.
_MERGED = {
    "array": "manip",
    "collective": "nccl",
    "control_flow": "sendrecv sync check_preemption",
    "dataset": "optional",
    "functional": "batch script composite_tensor mlir_passthrough",
    "io": "filesystem checkpoint",
    "misc": "user",
    "parsing": "decode_proto encode_proto",
    "quantization": "uniform_quant",
    "ragged": "ragged_array ragged_conversion ragged_math",
    "rnn": "cudnn_rnn ctc",
    "sparse": "count set",
    "stateless_random": "random_index_shuffle",
    "strings": "string",
    "tensor_list": "list",
    "tensor_map": "map",
    "tpu": "tpu_partition",
    "training": "sdca",
}
_GROUP_OF_MODULE = {
    module: group for group, modules in _MERGED.items() for module in modules.split()
}

# For ops with no wrapper. The first pattern that is found in the name decides.
_GROUP_OF_NAME = {
    "^Risc": "risc",
    "^DTensor": "dtensor",
    "TPU|Tpu|Dedup|GlobalCore|Unique|KthOrder": "tpu",
    "^Xla": "xla",
    "Quantiz|Calibration|Aggregator|StochasticCast": "quantization",
    "Dump": "debug",
    "Const$": "array",
    "Skipgram|NegTrain": "training",
    "Dataset": "dataset",
}


def group_of(op_name: str, wrapper: Wrapper | None) -> str | None:
    """The group of an op, or None for an internal one."""
    if op_name.startswith("_"):
        return None
    if wrapper:
        return _GROUP_OF_MODULE.get(wrapper.module, wrapper.module)
    found = (g for pattern, g in _GROUP_OF_NAME.items() if re.search(pattern, op_name))
    return next(found, "misc")
