"""Tensor arrays, which are changed in place.

The gradients of an array's items are kept in a second array, which adds up what is
written to one index. A read's gradient writes there, and a write's gradient reads. The
gradient of a flow carries no value, but makes those writes come before those reads.
"""

import itertools
import uuid
from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.paths import Producer, Step, graph_producer
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Tensor, refuse, reshape_like
from opsmith.autodiff.shared_work import PATH, once
from opsmith.core.bindings import Op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.graphs.backend import backend_of
from opsmith.graphs.walking import before_identities, consumers, walk
from opsmith.ops import Ops


def _path() -> tuple[Sequence[Step], Producer]:
    return once(PATH, lambda: ((), graph_producer))


def _maker_if_gradients(handle: Output[Any]) -> Operation | None:
    """The op that made the array, if it is one of gradients."""
    handle = before_identities(handle)
    if handle.op.type != "TensorArrayGradV3":
        return None
    # An eager op keeps its inputs only on a tape.
    maker = handle.op if handle.op.inputs else _path()[1](handle)
    if maker is None:
        refuse("for an array of gradients that was made before the tape began")
    return maker


def _users_on_path(ops: Ops, handle: Output[Any]) -> Sequence[Operation]:
    path = (step.op for step in _path()[0])
    users = once("users", lambda: consumers(path, lambda op: op.inputs))
    return [op for op in users.get(handle, ()) if op.env is ops.env]


def _new_source(ops: Ops) -> str:
    """A name for this pass's arrays of gradients, which is the same on every build.

    Two passes with one name would add up, also if one came with a loaded graph.
    """
    backend = backend_of(ops.env)
    if backend.is_eager:
        return uuid.uuid4().hex
    taken: set[bytes] = set()
    for graph in filter(None, (each.graph for each in backend.enclosing())):
        functions = walk(graph.library.definitions.values(), lambda each: each.callees)
        nodes = [node for each in functions for node in each.proto.node_def]
        nodes += {form: form.node for form in map(form_of, graph.ops)}.values()
        taken |= {
            x.attr["source"].s.split(b"/")[0] for x in nodes if "source" in x.attr
        }
    names = (f"pass_{number}" for number in itertools.count())
    return next(name for name in names if name.encode() not in taken)


def _gradients_of(ops: Ops, op: Op, grad: Tensor) -> Tensor:
    """The handle of the array of gradients for the array that `op` uses."""
    handle, flow = op.op.inputs[0], op.op.inputs[-1]

    def find() -> Tensor:
        array, source = handle, once("source", lambda: _new_source(ops))
        if maker := _maker_if_gradients(handle):
            # An array of gradients cannot have its own, so the first array gets another.
            array = maker.inputs[0]
            source += f"/{maker.get_attr('source').decode(errors='replace')}"
        # The first use fixes the array's size and its items' shapes, so it has to wait.
        later = ops.with_control_dependencies([grad, *_users_on_path(ops, handle)])
        return later.tensor_array_grad_v3(array, flow, source).grad_handle

    return once(("gradients of", ops.env, handle), find)


@rule(o.TensorArrayGradV3)
def gradient_array(ops: Ops, op: Op, grads: Grads) -> Gradients:
    return None, grads[1]


@rule(o.TensorArrayReadV3)
def read(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    _, index, flow = op.op.inputs
    array = _gradients_of(ops, op, grad)
    return None, None, lambda: ops.tensor_array_write_v3(array, index, grad, flow)


@rule(o.TensorArrayWriteV3)
def write(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    _, index, x, _ = op.op.inputs

    def dx() -> Tensor:
        array = _gradients_of(ops, op, grad)
        return ops.tensor_array_read_v3(array, index, grad, x.dtype)

    return None, None, dx, grad


@rule(o.TensorArrayGatherV3)
def gather(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    _, indices, flow = op.op.inputs

    def d_flow() -> Tensor:
        # A second derivative reads what is written here, and can read an index only once.
        places, segments = ops.unique(indices)
        rows = ops.unsorted_segment_sum(grad, segments, ops.size(places))
        array = _gradients_of(ops, op, grad)
        return ops.tensor_array_scatter_v3(array, places, rows, flow)

    return None, None, d_flow


@rule(o.TensorArrayScatterV3)
def scatter(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    _, indices, x, _ = op.op.inputs

    def dx() -> Tensor:
        array = _gradients_of(ops, op, grad)
        return ops.tensor_array_gather_v3(array, indices, grad, x.dtype)

    return None, None, dx, grad


@rule(o.TensorArrayConcatV3)
def concat(
    ops: Ops, op: Op, grads: Sequence[Tensor], handle: Tensor, flow: Tensor
) -> Gradients:
    def d_flow() -> Tensor:
        array = _gradients_of(ops, op, grads[0])
        return ops.tensor_array_split_v3(array, grads[0], op.op.outputs[1], flow)

    return None, d_flow


@rule(o.TensorArraySplitV3)
def split(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    handle, x, _, _ = op.op.inputs

    def dx() -> Tensor:
        # The kernel can join an array of gradients only if the first array was split.
        if _maker_if_gradients(handle):
            refuse("of the gradient of TensorArrayConcatV3, so no second derivative")
        array = _gradients_of(ops, op, grad)
        return reshape_like(ops, ops.tensor_array_concat_v3(array, grad, x.dtype)[0], x)

    return None, dx, None, grad
