"""Ops that hand a value on: identities, casts and reads of variables."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Tensor, cast, is_complex, real, refuse
from opsmith.core.bindings import Op
from opsmith.ops import Ops


@rule(o.Identity, o.Snapshot, o.DeepCopy, o.EnsureShape, o.PlaceholderWithDefault)
@rule(o.ReadVariableOp, "RefIdentity")
def identity(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    return grad


@rule(o.IdentityN)
def identity_n(ops: Ops, op: Op, grads: Grads) -> Gradients:
    return grads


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
