"""Ops that hand a value on: identities, casts, reads, `Switch` and `Merge`."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Lazy,
    Tensor,
    cast,
    is_complex,
    real,
    refuse,
    scalar,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Resource


@rule(o.Identity, o.Snapshot, o.DeepCopy, o.EnsureShape, o.PlaceholderWithDefault)
@rule(o.ReadVariableOp, "RefIdentity")
def identity(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    return grad


@rule(o.IdentityN)
def identity_n(ops: Ops, op: Op, grads: Grads) -> Gradients:
    return grads


@rule(o.XlaSharding)
def sharding(
    ops: Ops, op: Op, grad: Tensor, *, sharding: bytes, unspecified_dims: Sequence[int]
) -> Gradients:
    return ops.xla_sharding(grad, sharding=sharding, unspecified_dims=unspecified_dims)


@rule("Print")
def print_(ops: Ops, op: Op, grad: Tensor, x: Tensor, data: Grads) -> Gradients:
    return [grad, *[None] * len(data)]


@rule(o.CheckNumerics, o.CheckNumericsV2)
def check_numerics(ops: Ops, op: Op, grad: Tensor, *, message: str) -> Gradients:
    return ops.check_numerics(grad, f"the gradient of: {message}")


@rule(o.PreventGradient)
def prevent_gradient(ops: Ops, op: Op, grad: Tensor, *, message: str) -> Gradients:
    refuse(f"by design: {message}" if message else "by design")


@rule(o.Cast)
def cast_(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return cast(ops, grad if is_complex(x) else real(ops, grad), x.dtype)


# In a TensorFlow 1 conditional, a gradient exists only on the branch that ran.
@rule(o.Merge, "RefMerge")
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
