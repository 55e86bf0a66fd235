"""Runs a program through a `Session`, through `Eager`, and through `tf.raw_ops`."""

import contextlib
import shutil

import numpy as np

import opsmith
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto
from tests.every_op.naming import method_name, tensorflow_builder
from tests.every_op.programs import Recorder, Stop

TIMEOUT_SECONDS = 60


def unoptimised():
    """Nothing is folded or pruned away, so that each op's own kernel runs."""
    config = ConfigProto(operation_timeout_in_ms=TIMEOUT_SECONDS * 1000)
    config.graph_options.optimizer_options.opt_level = -1
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    return config


class Opsmith:
    def __init__(self, ops):
        self.ops = ops

    def build(self, op_name, given, controls):
        ops = self.ops.with_control_dependencies(controls)
        result = getattr(ops, method_name(op_name))(**given)
        return result.op, result

    def constant(self, value, dtype):
        return self.ops.constant(value, dtype)

    def function(self, body):
        def traced(ops, *arguments):
            return body.python(Recorder(Opsmith(ops)), *arguments)

        specs = [opsmith.TensorSpec(dtype, shape) for dtype, shape in body.specs]
        return opsmith.Function.trace(traced, *specs)


class TensorFlow:
    def build(self, op_name, given, controls):
        import tensorflow as tf

        given = {name: self._convert(value) for name, value in given.items()}
        if op_name == "Const":
            given["value"] = tf.make_tensor_proto(given["value"])
        with tf.control_dependencies(controls):
            result = tensorflow_builder(op_name)(**given)
        return tf.compat.v1.get_default_graph().get_operations()[-1], result

    def _convert(self, value):
        import tensorflow as tf

        if isinstance(value, list):
            return list(map(self._convert, value))
        return tf.as_dtype(value.name) if isinstance(value, type) else value

    def constant(self, value, dtype):
        import tensorflow as tf

        dtype = self._convert(dtype)
        return tf.constant(
            np.array(value, np.dtype(dtype.as_numpy_dtype)[0]).view(
                dtype.as_numpy_dtype
            )
        )

    def function(self, body):
        import tensorflow as tf

        def traced(*arguments):
            return body.python(Recorder(self), *arguments)

        specs = [tf.TensorSpec(shape, dtype.name) for dtype, shape in body.specs]
        return tf.function(traced, autograph=False).get_concrete_function(*specs)


def record(case, backend, folder, omit=None):
    """Every run has the same folder, since values may hold its path."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    recorder = Recorder(backend, folder, omit)
    with contextlib.suppress(Stop):
        case.program(recorder)
    return recorder.steps


def _run(session, steps):
    fetches = [step.compared for step in steps]
    values, _ = session.run([fetches, [step.op for step in steps if not step.compared]])
    return _results(steps, values)


def _results(steps, values):
    """The op, dtype and value of each compared output."""
    return [
        (step.op_name, output.dtype.name, _array(value))
        for step, group in zip(steps, values, strict=True)
        for output, value in zip(step.compared, group, strict=True)
    ]


def _array(value):
    array = np.array(value, object) if isinstance(value, bytes) else np.asarray(value)
    # TensorFlow's Python wraps quantized values in a field.
    return array[array.dtype.names[0]] if array.dtype.names else array


def in_session(case, folder, omit=None):
    graph = opsmith.Graph()
    steps = record(case, Opsmith(Ops(graph)), folder, omit)
    with opsmith.Session(graph, config=unoptimised()) as session:
        return _run(session, steps)


def eagerly(case, folder):
    steps = record(case, Opsmith(Ops(opsmith.Eager())), folder)
    return _results(steps, [[x.numpy() for x in step.compared] for step in steps])


def in_tensorflow(case, folder):
    import tensorflow as tf

    config = tf.compat.v1.ConfigProto.FromString(unoptimised().SerializeToString())
    with tf.Graph().as_default() as graph:
        steps = record(case, TensorFlow(), folder)
    with tf.compat.v1.Session(graph=graph, config=config) as session:
        return _run(session, steps)
