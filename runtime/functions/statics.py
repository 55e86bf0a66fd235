"""Shapes and values that are known while a graph is built, with or without TensorFlow."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

from numpy.typing import NDArray

from opsmith.core.graph import Graph
from opsmith.core.importing import ImportedOperation
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.errors import NotFoundError, TensorFlowMissingError
from opsmith.protos.messages import AttrValue
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.op_rules import op_rules
from opsmith.values.attrs import attr_from_proto
from opsmith.values.dtypes import Bool, Int32, Int64
from opsmith.values.shapes import MAX_RANK, UNKNOWN_RANK, Shape, shape_from_proto

_is_inference_off = ContextVar("no shape inference", default=False)


@functools.cache
def _has_tensorflow() -> bool:
    return importlib.util.find_spec("tensorflow") is not None


def infers_shapes() -> bool:
    return not _is_inference_off.get() and _has_tensorflow()


@contextlib.contextmanager
def without_inference() -> Iterator[None]:
    """Builds functions as if TensorFlow were absent, so that it is handed no op."""
    token = _is_inference_off.set(True)
    try:
        yield
    finally:
        _is_inference_off.reset(token)


def known_shape(operand: Operand[Any]) -> Shape:
    """TensorFlow's inference or, where it lacks the op or is absent, what is stated."""
    if operand._is_lazy or infers_shapes() or not isinstance(operand.op.env, Graph):
        with contextlib.suppress(TensorFlowMissingError, NotFoundError):
            return operand.shape
    if operand._is_lazy:
        return _stated(operand.op, "shape")
    return stated_shape(operand._output)


def stated_shape(output: Output[Any]) -> Shape:
    """The shape that an op's own attrs give."""
    op = output.op
    if op.type == "Const":
        return shape_from_proto(op._attr("value").tensor.tensor_shape)
    if op.type == "Placeholder":
        return _stated(op, "shape")
    shapes = find_attr(op, SHAPES_ATTR)
    rule = op_rules().get(op.type)
    if shapes is None and rule and not rule.stacks and op._schema.outputs[0].is_list:
        shapes = find_attr(op, "output_shapes")
    if shapes is None or len(shapes.list.shape) != len(op.outputs):
        return UNKNOWN_RANK
    return shape_from_proto(shapes.list.shape[output.index])


def _stated(op: Operation, attr_name: str) -> Shape:
    value = find_attr(op, attr_name)
    if value is None or not value.HasField("shape"):
        return UNKNOWN_RANK
    return shape_from_proto(value.shape)


def known_sizes(operand: Operand[Any]) -> NDArray[Any] | None:
    """The value of a constant that could be a flag, a size or a shape."""
    if operand._is_lazy or operand.dtype not in (Bool, Int32, Int64):
        return None
    output = operand._output
    is_eager = not isinstance(output._env, Graph)
    if not is_eager and output.op.type != "Const":
        return None
    shape = output.shape if is_eager else stated_shape(output)
    if shape.rank not in (0, 1) or (shape.rank and (shape[0] or 0) > MAX_RANK):
        return None
    value: NDArray[Any] = (
        output.numpy() if is_eager else attr_from_proto(output.op._attr("value"))
    )
    return value


def find_attr(op: Operation, name: str) -> AttrValue | None:
    """An attr that is set on the op, other than a tensor."""
    attrs = (
        op.node_def.attr if isinstance(op, ImportedOperation) else op._form.node.attr
    )
    return attrs.get(name)
