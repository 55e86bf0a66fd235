"""Shapes and values that are known while a graph is built, with or without TensorFlow."""

import contextlib
import functools
import importlib.util
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.forms import OpForm
from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import attr_of, form_of
from opsmith.errors import NotFoundError, TensorFlowMissingError
from opsmith.graphs.backend import backend_of
from opsmith.protos.messages import AttrValue
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.op_rules import op_rules
from opsmith.values.attr_specs import CACHE_SIZE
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


def evident_shape(operand: Operand[Any]) -> Shape:
    """What is sure with no inference: of eager values, constants and variables' reads."""
    op = operand.op
    if backend_of(op.env).graph is None:
        return operand.shape
    if op.type == "Const" and (value := attr_of(op, "value")).HasField("tensor"):
        return shape_from_proto(value.tensor.tensor_shape)
    if op.type == "ReadVariableOp" and op.inputs[0].op.type == "VarHandleOp":
        return declared_shape(form_of(op.inputs[0].op))
    return UNKNOWN_RANK


def stated_shape(output: Output[Any]) -> Shape:
    """`evident_shape`, or else what the op's attrs claim, which nothing has checked."""
    op, form = output.op, form_of(output.op)
    if (shape := evident_shape(output)).rank is not None:
        return shape
    if op.type == "Placeholder":
        return declared_shape(form)
    shapes, rule = form.attrs.get(SHAPES_ATTR), op_rules().get(op.type)
    if shapes is None and rule and not rule.stacks and form.schema.outputs[0].is_list:
        shapes = form.attrs.get("output_shapes")
    if shapes is None or len(shapes.list.shape) != len(op.outputs):
        return UNKNOWN_RANK
    return shape_from_proto(shapes.list.shape[output.index])


def known_shape(operand: Operand[Any]) -> Shape:
    """TensorFlow's inference or, where it lacks the op or is absent, `stated_shape`."""
    if is_lazy(operand):
        return operand.shape
    with contextlib.suppress(TensorFlowMissingError, NotFoundError):
        if infers_shapes():
            return operand.shape
    return stated_shape(output_of(operand))


@functools.lru_cache(maxsize=CACHE_SIZE)
def declared_shape(form: OpForm) -> Shape:
    """The attr `shape` of a placeholder or a variable."""
    value = form.attrs.get("shape", AttrValue())
    return shape_from_proto(value.shape) if value.HasField("shape") else UNKNOWN_RANK


def constant_value(operand: Operand[Any]) -> NDArray[Any] | None:
    value = operand.op.get_attr("value") if operand.op.type == "Const" else None
    return value if isinstance(value, np.ndarray) else None


def known_sizes(operand: Operand[Any]) -> NDArray[Any] | None:
    """The value of a constant or an eager tensor that could be a flag, a size or a shape."""
    if is_lazy(operand) or operand.dtype not in (Bool, Int32, Int64):
        return None
    shape = evident_shape(operand)
    if shape.rank not in (0, 1) or (shape.rank and (shape[0] or 0) > MAX_RANK):
        return None
    is_eager = backend_of(operand.op.env).is_eager
    return operand.numpy() if is_eager else constant_value(operand)
