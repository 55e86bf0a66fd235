"""Runs decompiled modules, and compares graphs by TensorFlow's own reading of them."""

import runpy

import tensorflow as tf
from google.protobuf import text_format
from tensorflow.python.framework import op_def_registry

from opsmith import Graph, Scope
from opsmith.protos.messages import GraphDef
from tests.support.cli import opsmith


def graph_def_of(text):
    return text_format.Parse(text, GraphDef())


def decompile(source, out, *options):
    """`source` is a path or a GraphDef. Gives the module's text."""
    if isinstance(source, GraphDef):
        out.with_suffix(".pb").write_bytes(source.SerializeToString())
        source = out.with_suffix(".pb")
    opsmith("decompile", source, "--out", out, *options)
    return out.read_text()


def rebuild(module):
    graph = Graph()
    runpy.run_path(str(module))["build"](Scope(graph))
    return graph


def assert_same_graph(rebuilt, original):
    actual, expected = _contents(rebuilt.to_graph_def()), _contents(original)
    assert actual.keys() == expected.keys()
    for key in expected:
        assert actual[key] == expected[key], key


def _contents(graph_def):
    graph_def = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    library, is_old = graph_def.library, graph_def.versions.producer <= 21
    contents = {node.name: _node(node, is_old) for node in graph_def.node}
    for function in library.function:
        name = function.signature.name
        for node in function.node_def:
            contents[name, node.name] = _node(node, False, in_function=True)
        function.ClearField("node_def")
        contents[(name,)] = function
    contents[()] = list(library.gradient), list(library.registered_gradients)
    return contents


def _node(node, is_old, in_function=False):
    op_def = op_def_registry.get(node.op)
    for attr in op_def.attr if op_def else ():
        if attr.name not in node.attr and attr.HasField("default_value"):
            node.attr[attr.name].CopyFrom(attr.default_value)
    if is_old and node.op == "Placeholder" and not node.attr["shape"].shape.dim:
        node.attr["shape"].shape.unknown_rank = True
    inputs = [name if in_function else name.removesuffix(":0") for name in node.input]
    attrs = {name: _attr(value) for name, value in node.attr.items()}
    return node.op, inputs, node.device, attrs


def _attr(value):
    """A tensor has several encodings. All else must be the same bytes."""
    if value.HasField("tensor"):
        tensor = value.tensor
        shape = [dim.size for dim in tensor.tensor_shape.dim]
        is_small = tf.TensorShape(shape).num_elements() < 10**7
        if is_small and tensor.dtype not in (tf.variant, tf.resource):
            array = tf.io.parse_tensor(tensor.SerializeToString(), tensor.dtype).numpy()
            if tensor.dtype == tf.string:
                return tensor.dtype, shape, array.tolist() if shape else array
            return tensor.dtype, shape, array.tobytes()
    return value.SerializeToString(deterministic=True)
