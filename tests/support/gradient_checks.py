"""Checks one case's gradients against finite differences, TensorFlow and a tape."""

import functools
import zlib
from unittest import mock

import numpy as np

from opsmith import (
    Complex64,
    Complex128,
    Eager,
    Float32,
    Float64,
    GradientTape,
    Graph,
    Operand,
    ResourceVariable,
    Session,
    gradients,
)
from opsmith.errors import NoGradientError
from opsmith.ops import Ops
from opsmith.protos.messages import ConfigProto, GraphDef
from opsmith.values.dtypes import dtype_of_numpy
from tests.support.gradient_cases.making import Fixed, Held

MOST_DIRECTIONS = 12


def plain_config():
    """No Grappler, which is slow and could hide a fault by pruning it."""
    config = ConfigProto(inter_op_parallelism_threads=-1)
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    config.graph_options.optimizer_options.opt_level = -1
    return config


@functools.cache
def eager_ops():
    return Ops(Eager())


def graph_for(case):
    graph = Graph()
    if case.producer:
        old = GraphDef(versions={"producer": case.producer})
        graph = Graph.load(old)
    return graph


def is_inexact(value):
    return isinstance(value, np.ndarray) and value.dtype.kind in "fc"


class Model:
    """A case's op, and a real loss that weighs each element of its outputs."""

    def __init__(self, ops, case, make_operand):
        self.ops, self.xs, self.sources, self.values = ops, [], [], []
        self._make_operand = make_operand
        result = case.build(ops, *map(self._operand, case.inputs))
        outputs = [result] if isinstance(result, Operand) else list(result)
        if case.outputs is not None:
            outputs = [outputs[index] for index in case.outputs]
        self.ys = [y for y in outputs if y.dtype._kind in ("float", "complex")]

    def _operand(self, value):
        if isinstance(value, list):
            return [self._operand(item) for item in value]
        if isinstance(value, Fixed):
            return self.ops.constant(value.array)
        array = value.array if isinstance(value, Held) else value
        operand = source = given = self._make_operand(array)
        if isinstance(value, Held):
            source, operand = self._variable(value, given)
        if is_inexact(array):
            self.xs.append(given)
            self.sources.append(source)
            self.values.append(array)
        return operand

    def _variable(self, held, value):
        """A variable, and its handle or reference once it has been given `value`."""
        ops = self.ops
        if held.by_reference:
            variable = ops.variable_v2(held.array.shape, value.dtype)
            after = ops.with_control_dependencies([ops.assign(variable, value)])
            return variable, after.ref_identity(variable)
        handle = ResourceVariable.create(ops, held.array, shape=value.shape).handle
        after = ops.with_control_dependencies([ops.assign_variable_op(handle, value)])
        return handle, after.identity(handle)


def weighted_sum(ops, tensors, weights):
    terms = []
    for tensor, weight in zip(tensors, weights, strict=True):
        if tensor.dtype in (Complex64, Complex128):
            real = Float32 if tensor.dtype is Complex64 else Float64
            product = ops.real(tensor * ops.conj(weight), Tout=real)
        else:
            product = tensor * weight
        terms.append(ops.sum(ops.reshape(ops.cast(product, Float64), [-1]), 0))
    return ops.add_n(terms)


def random_like(random, array):
    values = random.uniform(0.5, 1.5, np.shape(array))
    values = values * random.choice([-1, 1], np.shape(array))
    if array.dtype.kind == "c":
        values = values + 1j * random.uniform(-1, 1, np.shape(array))
    return np.asarray(values, array.dtype)


class Check:
    def __init__(self, case):
        self.case = case
        self.random = np.random.default_rng(zlib.crc32(case.name.encode()))
        self.graph = graph_for(case)
        self.ops = ops = Ops(self.graph)
        self.feeds = {}
        # Nothing is known of the first model's inputs, not even the axes that it takes.
        self.unknown = Model(ops, case, lambda value: self._fed(value, None))
        self.known = Model(ops, case, self._with_shape)
        # A kernel may write over an input that has no other user, but never over a feed.
        self.unshared = Model(ops, case, self._copied)
        self.weights = [ops.placeholder(y.dtype) for y in self.known.ys]
        self.loss = weighted_sum(ops, self.unknown.ys, self.weights)
        self.forward = self.graph.to_graph_def().SerializeToString()
        self.grads = gradients(ops, self.loss, self.unknown.sources)
        self.known_grads = gradients(
            ops, self.known.ys, self.known.sources, self.weights
        )
        self.unshared_grads = gradients(
            ops,
            self.unshared.ys,
            self.unshared.sources,
            list(map(ops.deep_copy, self.weights)),
        )
        self.is_single = any(
            tensor.dtype not in (Float64, Complex128)
            for tensor in (*self.known.xs, *self.known.ys)
        )

    def _fed(self, value, shape):
        value = np.asarray(value)
        operand = self.ops.placeholder(dtype_of_numpy(value.dtype), shape=shape)
        self.feeds[operand] = value
        return operand

    def _with_shape(self, value):
        if is_inexact(value):
            return self._fed(value, value.shape)
        return self.ops.constant(value)

    def _copied(self, value):
        operand = self._with_shape(value)
        return self.ops.deep_copy(operand) if is_inexact(value) else operand

    def run(self):
        case = self.case
        second = self._build_second()
        with Session(self.graph, config=plain_config()) as self.session:
            outputs = self.session.run(self.known.ys, self.feeds)
            for weight, y in zip(self.weights, outputs, strict=True):
                self.feeds[weight] = random_like(self.random, np.asarray(y))
            found = self._fetch(self.grads, self.unknown.xs)
            self._agree(self._fetch(self.known_grads, self.known.xs), found, "known")
            self._agree(
                self._fetch(self.unshared_grads, self.known.xs), found, "unshared"
            )
            if case.smooth:
                self._differences(self.loss, self.unknown.xs, found, "first")
            if second and case.smooth:
                loss, xs, grads = second
                self._differences(loss, xs, self._fetch(grads, xs), "second")
        if case.eager:
            self._agree(self._by_tape(), found, "tape")
        try:
            self._agree(self._by_tensorflow(), found, "TensorFlow")
        except Exception:
            if not case.unlike_tensorflow:
                raise
        else:
            assert (
                not case.unlike_tensorflow
            ), "TensorFlow agrees, so drop the exemption"

    def _build_second(self):
        """Any second derivative that can be built has to be right."""
        pairs = zip(self.grads, self.unknown.values, strict=True)
        pairs = [(g, random_like(self.random, x)) for g, x in pairs if g is not None]
        if not pairs or not self.case.twice:
            return None
        grads, weights = zip(*pairs, strict=True)
        loss = weighted_sum(self.ops, grads, map(self.ops.constant, weights))
        xs = [*self.unknown.xs, *self.weights]
        try:
            return (
                loss,
                xs,
                gradients(self.ops, loss, [*self.unknown.sources, *self.weights]),
            )
        except NoGradientError:
            return None

    def _fetch(self, grads, xs):
        values = iter(self.session.run([g for g in grads if g is not None], self.feeds))
        results = []
        for grad, x in zip(grads, xs, strict=True):
            fed = self.feeds[x]
            value = np.zeros_like(fed) if grad is None else np.asarray(next(values))
            assert (value.shape, value.dtype) == (fed.shape, fed.dtype)
            assert np.isfinite(value).all()
            results.append(value)
        return results

    def _directions(self, x):
        if x.size > MOST_DIRECTIONS or x.dtype.kind == "c":
            return [random_like(self.random, x) for _ in range(4)]
        return np.eye(x.size, dtype=x.dtype).reshape(x.size, *x.shape)

    def _differences(self, loss, xs, grads, which):
        step, tolerance = (2e-3, 2e-2) if self.is_single else (1e-6, 2e-6)
        step = self.case.step or step
        for index, (x, grad) in enumerate(zip(xs, grads, strict=True)):
            value = self.feeds[x]
            for direction in self._directions(value):
                up, down = (
                    self.session.run(loss, {**self.feeds, x: np.asarray(value + shift)})
                    for shift in (step * direction, -step * direction)
                )
                np.testing.assert_allclose(
                    np.vdot(grad, direction).real,
                    (up - down) / (2 * step),
                    rtol=tolerance,
                    atol=tolerance,
                    err_msg=f"{which} derivative, input {index}",
                )

    def _agree(self, others, found, source):
        tolerance = 1e-4 if self.is_single else 1e-7
        for index, (other, grad) in enumerate(zip(others, found, strict=True)):
            np.testing.assert_allclose(
                grad,
                np.zeros_like(grad) if other is None else other,
                rtol=tolerance,
                atol=tolerance,
                err_msg=f"{source}, input {index}",
            )

    def _by_tape(self):
        ops = eager_ops()

        def watched(value):
            operand = ops.constant(value)
            tape.watch(operand)
            return operand

        with GradientTape() as tape:
            model = Model(ops, self.case, watched)
        weights = [self.feeds[weight] for weight in self.weights]
        grads = tape.gradient(model.ys, model.sources, weights)
        return [None if grad is None else grad.numpy() for grad in grads]

    def _by_tensorflow(self):
        import tensorflow as tf
        from tensorflow.python.ops import control_flow_util

        v1 = tf.compat.v1
        # TensorFlow's rules for tensor arrays work only in its first version's mode.
        old_mode = mock.patch.object(control_flow_util, "ENABLE_CONTROL_FLOW_V2", False)
        with old_mode, tf.Graph().as_default() as graph:
            tf.import_graph_def(v1.GraphDef.FromString(self.forward), name="")
            ys, xs, weights = (
                [graph.get_tensor_by_name(operand.name) for operand in operands]
                for operands in (self.known.ys, self.known.sources, self.weights)
            )
            for weight, ours in zip(weights, self.weights, strict=True):
                weight.set_shape(self.feeds[ours].shape)
            grads = tf.gradients(ys, xs, weights, unconnected_gradients="zero")
            grads = [tf.convert_to_tensor(grad) for grad in grads]
            config = v1.ConfigProto.FromString(plain_config().SerializeToString())
            with v1.Session(config=config) as session:
                return session.run(grads, {x.name: v for x, v in self.feeds.items()})
