"""Each reader as a function of bytes, with valid inputs for the fuzzer to start from."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from google.protobuf import text_format

import opsmith
from opsmith import DeviceSpec, Float32, Function, Graph, ResourceVariable, TensorSpec
from opsmith.compat.check import check_meta_graph
from opsmith.compat.problems import Target
from opsmith.core.registry import bundled_registry
from opsmith.generator.pipeline import unformatted_texts
from opsmith.generator.sources import read_sources
from opsmith.ops import Ops
from opsmith.protos import messages
from opsmith.protos.parsing import as_message
from opsmith.values.attrs import attr_to_proto
from opsmith.values.tensors import tensor_from_proto

INPUT, OPS = Path("input"), Path("ops.pb")  # in the folder that the fuzzer runs in

API_DEF = b"""op {
  graph_op_name: "Sum"
  endpoint { name: "math.ReduceSum" }
  in_arg {
    name: "reduction_indices"
    rename_to: "axis"
    description: <<END
Which "axes".
END
  }
  attr { name: "keep_dims" rename_to: "keep" default_value { b: true } }
  arg_order: ["reduction_indices", "input"]
  description: <<DOC
Adds up \\ things.
DOC
}
"""


class Reader(NamedTuple):
    read: Callable[[bytes], object]
    seeds: Callable[[], list]
    """Messages or bytes."""


def _op_list():
    names = ("Sum", "Split", "If", "Const", "MaxPool", "BatchFFT", "Placeholder")
    return messages.OpList(op=[bundled_registry().op_defs[name] for name in names])


def _generate(**sources):
    for name, text in unformatted_texts(read_sources(**sources)).items():
        compile(text, name, "exec")


def _read_op_list(data):
    INPUT.write_bytes(data)
    _generate(paths=[INPUT])


def _read_api_def(data):
    INPUT.write_bytes(data)
    if not OPS.exists():
        OPS.write_bytes(messages.OpList(op=_op_list().op[:1]).SerializeToString())
    _generate(paths=[OPS], api_defs=[INPUT])


def _read_device(data):
    spec = DeviceSpec.from_string(data.decode(errors="replace"))
    assert DeviceSpec.from_string(str(spec)) == spec


def _function():
    def body(ops, x):
        halves = ops.split(0, x, 2)
        return opsmith.cond(
            ops,
            ops.constant(True),
            lambda o: o.neg(halves[0]),
            lambda o: o.abs(halves[1]),
        )

    return Function.trace(body, TensorSpec(Float32, (2,)))


def _graph():
    ops = Ops(Graph())
    weight = ResourceVariable.create(ops.with_device("/cpu:0"), [1.0, 2.0], name="w")
    x = ops.placeholder(Float32, shape=(None,))
    _function()(ops.with_control_dependencies([x]), weight * x)
    for key, value in enumerate([x, 1, 0.5, b"text", messages.VersionDef(producer=1)]):
        ops.env.add_to_collection(f"key{key}", value)
    return ops.env


@functools.cache
def _library():
    return _graph().functions


def _use(graph):
    for op in graph.operations:
        repr(op.outputs)
        for name in op.node_def.attr:
            op.get_attr(name)
    graph.to_graph_def(strip_default_attrs=True)


def _read_graph_def(data):
    graph = Graph()
    graph.import_graph_def(data)
    graph.import_graph_def(data, prefix="again")
    _use(graph)


def _read_model(data):
    INPUT.write_bytes(data)
    graph = Graph.load(INPUT)
    meta_graph = graph.to_meta_graph_def()
    graph.import_meta_graph_def(meta_graph, prefix="again")
    for key in meta_graph.collection_def:
        graph.get_collection(key)
    _use(graph)


def _check(data):
    ops = bundled_registry().op_defs
    check_meta_graph(as_message(data, messages.MetaGraphDef), Target(ops, 2000), ops)


def _read_function(data):
    function = Function.from_function_def(data, _library())
    function.to_function_def()
    ops = Ops(Graph())
    function(ops, ops.placeholder(Float32))


def _tensors():
    values = [
        np.arange(3),
        np.float16([[1]]),
        np.complex64(1j),
        np.array([b"a", b"bc"]),
    ]
    listed = messages.TensorProto(dtype=Float32.number, float_val=[1, 2])
    listed.tensor_shape.dim.add(size=3)
    return [attr_to_proto(value, "tensor").tensor for value in values] + [listed]


def _with_text(message):
    return [message, text_format.MessageToBytes(message)]


READERS = {
    "op_list": Reader(_read_op_list, lambda: _with_text(_op_list())),
    "api_def": Reader(_read_api_def, lambda: [API_DEF]),
    "device": Reader(_read_device, lambda: [b"/job:a/replica:1/task:*/device:GPU:0"]),
    "graph_def": Reader(_read_graph_def, lambda: [_graph().to_graph_def()]),
    "function_def": Reader(_read_function, lambda: [_function().to_function_def()]),
    "meta_graph_def": Reader(
        _read_model, lambda: _with_text(_graph().to_meta_graph_def())
    ),
    "check": Reader(_check, lambda: [_graph().to_meta_graph_def()]),
    "tensor": Reader(
        lambda data: tensor_from_proto(as_message(data, messages.TensorProto)), _tensors
    ),
}
