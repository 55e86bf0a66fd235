"""What TensorFlow builds from a set of arguments. Importing this imports TensorFlow."""

from typing import NamedTuple

import numpy as np
import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef
from tensorflow.python.client import pywrap_tf_session as c_api

from opsmith.values.dtypes import DTypeMeta
from tests.every_op.arguments import FunctionName
from tests.every_op.naming import tensorflow_builder

TWIN = "Twin"
NO_INFERENCE = "_disable_call_shape_inference"


class Built(NamedTuple):
    node: tf.compat.v1.NodeDef
    dtypes: list
    outputs: list
    """For each output of the OpDef, a tensor's name or a tuple of names."""
    shapes_refused: bool


class ReferenceGraph(tf.Graph):
    """Where an op's shape function refuses the inputs, builds the op's twin instead.

    The twin is a function whose signature is the op's OpDef. TensorFlow checks a node
    against it and derives the outputs as for the op, but has no shape function to run.
    """

    def __init__(self, op_def, producer=None):
        super().__init__()
        self.subject = op_def
        self.producer = producer
        self.has_twin = False

    @property
    def graph_def_versions(self):
        versions = super().graph_def_versions
        versions.producer = self.producer or versions.producer
        return versions

    def add_twin(self):
        twin = FunctionDef(signature=self.subject)
        twin.signature.name = TWIN
        twin.signature.ClearField("deprecation")
        function = c_api.TF_FunctionImportFunctionDef(twin.SerializeToString())
        with self._c_graph.get() as c_graph:
            c_api.TF_GraphCopyFunction(c_graph, function, None)
        c_api.TF_DeleteFunction(function)
        self.has_twin = True

    def _create_op_internal(self, op_type, inputs, **options):
        try:
            return super()._create_op_internal(op_type, inputs, **options)
        except (ValueError, tf.errors.OpError):
            if op_type != self.subject.name:
                raise
        self.add_twin()
        options["attrs"][NO_INFERENCE] = tf.compat.v1.AttrValue(b=True)
        return super()._create_op_internal(TWIN, inputs, **options)


def attr_for_tensorflow(value):
    if isinstance(value, list):
        return list(map(attr_for_tensorflow, value))
    if isinstance(value, DTypeMeta):
        return tf.as_dtype(value.name)
    if isinstance(value, np.ndarray):
        return tf.make_tensor_proto(value)
    if isinstance(value, FunctionName):
        return value.name
    return value


def _tensor(given):
    if isinstance(given, list):
        return list(map(_tensor, given))
    make = tf.raw_ops.VariableV2 if given.is_ref else tf.raw_ops.Placeholder
    return make(dtype=given.dtype.name, shape=tf.TensorShape(None), name=given.name)


def build(op_def, arguments, name=None, producer=None, builder=tensorflow_builder):
    graph = ReferenceGraph(op_def, producer)
    with graph.as_default():
        given = {arg: _tensor(each) for arg, each in arguments.inputs.items()}
        for attr, value in (arguments.required | arguments.optional).items():
            given[attr] = attr_for_tensorflow(value)
        result = builder(op_def.name)(**given, name=name)
    op = graph.get_operation_by_name(name or op_def.name)
    node = op.node_def
    node.op = op_def.name
    node.attr.pop(NO_INFERENCE, None)
    # The runtime works out both again for any graph that it is given.
    node.ClearField("experimental_type")
    node.attr.pop("_class", None)
    count = len(op_def.output_arg)
    outputs = [
        each.name if tf.is_tensor(each) else tuple(tensor.name for tensor in each)
        for each in (result if count > 1 else [result][:count])
    ]
    return Built(node, _dtypes(op), outputs, graph.has_twin)


def imported_dtypes(op_def, graph_def, name, *, as_twin):
    """Has TensorFlow's importer check a GraphDef, and gives one op's output dtypes."""
    graph = ReferenceGraph(op_def)
    graph_def = tf.compat.v1.GraphDef.FromString(graph_def.SerializeToString())
    if as_twin:
        graph.add_twin()
        graph_def.node[-1].op = TWIN
        graph_def.node[-1].attr[NO_INFERENCE].b = True
    with graph.as_default():
        tf.graph_util.import_graph_def(graph_def, name="")
    return _dtypes(graph.get_operation_by_name(name))


def _dtypes(op):
    return [output.dtype.base_dtype.name for output in op.outputs]
