"""Variants that hold several tensors. The gradient of one holds their gradients."""

from collections.abc import Sequence

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Grads, Tensor, or_zeros, refuse
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import DType, Resource


def _dtypes(components: Sequence[Tensor]) -> list[type[DType]]:
    if any(x.dtype is Resource for x in components):
        refuse("for a variant that holds a resource")
    return [x.dtype for x in components]


def _filled(ops: Ops, op: Op, grads: Grads) -> list[Tensor]:
    _dtypes(op.op.outputs)
    return or_zeros(ops, grads, op.op.outputs)


@rule(o.OptionalFromValue)
def to_optional(
    ops: Ops, op: Op, grad: Tensor, components: Sequence[Tensor]
) -> Gradients:
    return list(
        ops.optional_get_value(grad, _dtypes(components), [None] * len(components))
    )


@rule(o.OptionalGetValue)
def from_optional(ops: Ops, op: Op, grads: Grads) -> Gradients:
    return ops.optional_from_value(_filled(ops, op, grads))


@rule(o.CompositeTensorVariantFromComponents)
def to_composite(
    ops: Ops, op: Op, grad: Tensor, components: Sequence[Tensor], *, metadata: bytes
) -> Gradients:
    return list(
        ops.composite_tensor_variant_to_components(grad, metadata, _dtypes(components))
    )


@rule(o.CompositeTensorVariantToComponents)
def from_composite(ops: Ops, op: Op, grads: Grads, *, metadata: bytes) -> Gradients:
    return ops.composite_tensor_variant_from_components(
        _filled(ops, op, grads), metadata
    )
