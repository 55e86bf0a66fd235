"""Traces a callable on TensorFlow's values, so that its ops can be built there."""

import contextvars
from collections.abc import Callable
from typing import Any, TypeAlias

import tensorflow as tf

from opsmith.api.graph import LAYERS
from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import label_of
from opsmith.core.scope import FixedScope
from opsmith.datasets.specs import HandleSpec, TensorSpec
from opsmith.errors import OpsmithValueError
from opsmith.functions.body import UnknownGraph
from opsmith.functions.tracing import Trace
from opsmith.graphs.backend import backend_of
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.state.resource_variable import ResourceVariable
from opsmith.values.dtypes import Resource, as_dtype
from opsmith.values.foreign import adopter, is_foreign_tensor

Tensors: TypeAlias = list[Any]


class Stage:
    """Holds an operand for each of TensorFlow's values that one trace uses.

    They are in a graph around the traced body, which captures them as it needs them.
    Use a stage while the TensorFlow graph that the ops will go to is the default one.
    """

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.closed_over: set[int] = set()
        """The ids of the variables that the traced code used from outside."""
        self._graph = UnknownGraph(subject.name, LAYERS)
        self._tensors: dict[Output[Any], Any] = {}
        self._variables: dict[int, Operand[Any]] = {}

    def operand(self, value: Any) -> Operand[Any]:
        """What stands for a tensor or a variable. A variable keeps its operand."""
        # In the caller's context, the body that is being traced would take the stand-in.
        outside = contextvars.Context().run
        if not isinstance(value, tf.Variable):
            return outside(self._tensor, tf.convert_to_tensor(value))
        if id(value) not in self._variables:
            self._variables[id(value)] = outside(self._variable, value)
        return self._variables[id(value)]

    def trace(self, fn: Callable[[Ops], object]) -> Trace:
        scope = FixedScope(self._graph.env)
        token = adopter.set(self._adopt)
        try:
            trace = Trace(
                lambda ops: self._adopt(fn(ops)), (), scope, self.subject, "it"
            )
            trace.settle()
        finally:
            adopter.reset(token)
        made = [op for op in self._graph.ops if not self._tensors.keys() & op.outputs]
        if made:
            raise OpsmithValueError(
                f"{label_of(made[-1])}: to_tensorflow has no place for an init op; make "
                "the variable or table with TensorFlow, and pass it, or its handle, as "
                "an argument"
            )
        return trace

    def tensor(self, output: Output[Any]) -> Any:
        """TensorFlow's value for a tensor that the traced body has captured."""
        if output in self._tensors:
            return self._tensors[output]
        if output.dtype is not Resource and backend_of(output.op.env).is_eager:
            return tf.constant(output.numpy(), tf.as_dtype(output.dtype.number))
        raise OpsmithValueError(
            f"{self.subject.label()}: it uses {output.name!r} of {output.op.env!r}, "
            "which TensorFlow cannot reach; pass a tf.Tensor or a tf.Variable instead"
        )

    def _adopt(self, value: Any) -> Any:
        if isinstance(value, list) or type(value) is tuple:
            return type(value)(map(self._adopt, value))
        if not is_foreign_tensor(type(value)):
            return value
        value = unwrapped(value)
        if isinstance(value, tf.Variable):
            self.closed_over.add(id(value))
            if id(value) in self._variables:
                return self.operand(value)
            # Each use is a read, as it is in TensorFlow's own code around it.
            return self.operand(tf.convert_to_tensor(value))
        # Shape inference needs the values of sizes and axes, and no tape follows those.
        is_literal = value.dtype.is_integer and not tf.is_symbolic_tensor(value)
        return value if is_literal else self.operand(value)

    def _tensor(self, tensor: Any) -> Operand[Any]:
        dtype, known = as_dtype(tensor.dtype), static_sizes(tensor)
        if known is None:
            output = self._graph.add_stand_in("tensor", TensorSpec(dtype, tensor.shape))
        else:
            output = output_of(Ops(self._graph.env).constant(known, dtype))
        self._tensors[output] = tensor
        return output

    def _variable(self, variable: Any) -> Operand[Any]:
        held = TensorSpec(as_dtype(variable.dtype), variable.shape)
        handle = self._graph.add_stand_in("variable", HandleSpec((), held))
        # A read makes the open tapes watch the variable. Nothing uses it, so it never runs.
        tf.convert_to_tensor(variable)
        self._tensors[handle] = variable.handle
        return ResourceVariable(handle, held.dtype, held.shape, variable.trainable)


def static_sizes(tensor: Any) -> Any:
    """The value of a tensor that could be an axis or a shape, or None if it is unknown."""
    could_be = tensor.dtype.is_integer and tensor.shape.rank in (0, 1)
    return tf.get_static_value(tensor) if could_be else None


def unwrapped(value: Any) -> Any:
    """A `tf.Tensor` or a `tf.Variable`, also for the variable of a Keras layer."""
    if isinstance(value, tf.Tensor | tf.Variable):
        return value
    if hasattr(value, "assign"):
        return value.value
    return tf.convert_to_tensor(value)
