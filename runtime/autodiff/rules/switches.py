"""TensorFlow 1's conditionals. A gradient exists only on the branch that ran."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Lazy, Tensor, scalar
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Resource


@rule(o.Merge)
def merge(
    ops: Ops, op: Op, grads: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Gradients:
    def if_taken(index: int) -> Lazy:
        return lambda: ops.switch(grads[0], ops.equal(op.op.outputs[1], index))[1]

    return [if_taken(index) for index in range(len(inputs))]


@rule(o.Switch, "RefSwitch")
def switch(ops: Ops, op: Op, grads: Grads, x: Tensor, pred: Tensor) -> Gradients:
    dtype = next(grad.dtype for grad in grads if grad is not None)

    def on_branch(index: int) -> Tensor:
        grad, output = grads[index], op.op.outputs[index]
        if grad is not None:
            return ops.switch(grad, pred)[index]
        if x.dtype is Resource:
            return ops.fill(ops.variable_shape(output), scalar(ops, 0, dtype))
        return ops.zeros_like(output)

    return ops.merge([on_branch(0), on_branch(1)]).output
