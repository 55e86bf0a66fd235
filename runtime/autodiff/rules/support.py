"""Helpers for the rules. They build ops that find shapes when the graph runs."""

from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradient
from opsmith.autodiff.shared_work import shared
from opsmith.core.bindings import Op
from opsmith.core.operands import Operand
from opsmith.errors import NoGradientError
from opsmith.graphs.known_values import evident_shape
from opsmith.ops import Ops
from opsmith.values.dtypes import (
    Bool,
    Complex64,
    DType,
    Float32,
    Float64,
    Int32,
    Int64,
    kind_of,
)

Tensor: TypeAlias = Operand[Any]
Lazy: TypeAlias = Callable[[], Tensor]
Grads: TypeAlias = Sequence[Tensor | None]
"""The gradients of an op's outputs."""


def refuse(case: str) -> NoReturn:
    raise NoGradientError(f"there is no gradient {case}")


def unavailable(input_name: str) -> Gradient:
    """A gradient that raises, but only if that input's gradient is needed."""
    return lambda: refuse(f"with respect to input {input_name!r}")


def adjoints(*op_classes: Any) -> None:
    """Registers two ops that are each other's gradient, or one that is its own.

    They must be linear in their first input, and agree in their other inputs and attrs.
    """
    partners = dict(zip(op_classes, reversed(op_classes), strict=True))

    @rule(*op_classes)
    def adjoint(ops: Ops, op: Op, grad: Tensor, **attrs: Any) -> Tensor:
        dx: Tensor = partners[type(op)].create(ops, grad, *op.op.inputs[1:], **attrs)
        return dx


def grad_op(ops: Ops, op: Op | Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Builds TensorFlow's own op for the gradient of `op`, as `ReluGrad` for `Relu`."""
    result: Tensor = getattr(o, f"{op.op.type}Grad").create(ops, *inputs, **attrs)
    return result


def same_op(ops: Ops, op: Op | Tensor, *inputs: Tensor, **attrs: Any) -> Tensor:
    """Builds another op of the type of `op`."""
    result: Tensor = getattr(o, op.op.type).create(ops, *inputs, **attrs)
    return result


def is_complex(x: Tensor) -> bool:
    if kind_of(x.dtype) == "placeholder":
        refuse(f"until the dtype {x.dtype.name} is bound")
    return bool(kind_of(x.dtype) == "complex")


def conj(ops: Ops, x: Tensor) -> Tensor:
    return ops.conj(x) if is_complex(x) else x


def real_dtype(z: Tensor) -> type[Any]:
    return Float32 if z.dtype is Complex64 else Float64


def real(ops: Ops, z: Tensor) -> Tensor:
    return ops.real(z, Tout=real_dtype(z)) if is_complex(z) else z


def imag(ops: Ops, z: Tensor) -> Tensor:
    return ops.imag(z, Tout=real_dtype(z))


def cast(ops: Ops, x: Tensor, dtype: type[DType]) -> Tensor:
    return x if x.dtype is dtype else ops.cast(x, dtype)


@shared
def scalar(ops: Ops, value: float, dtype: type[DType]) -> Tensor:
    return ops.constant(value, dtype)


@shared
def shape_of(ops: Ops, x: Tensor) -> Tensor:
    return ops.shape(x)


def flatten(ops: Ops, x: Tensor) -> Tensor:
    return ops.reshape(x, [-1])


def count_to(ops: Ops, limit: Tensor) -> Tensor:
    return ops.range(scalar(ops, 0, limit.dtype), limit, scalar(ops, 1, limit.dtype))


def positions_in(ops: Ops, shape: Tensor) -> Tensor:
    """A tensor of that shape that holds 0, 1, 2 and so on."""
    return ops.reshape(count_to(ops, ops.prod(shape, 0)), shape)


def reshape_like(ops: Ops, grad: Tensor, x: Tensor) -> Tensor:
    return ops.reshape(grad, shape_of(ops, x))


def sum_all(ops: Ops, x: Tensor) -> Tensor:
    return ops.sum(flatten(ops, x), scalar(ops, 0, Int32))


def where(ops: Ops, mask: Tensor, x: Tensor) -> Tensor:
    """`x` under the mask and zero elsewhere, even where `x` is not finite."""
    return ops.select_v2(mask, x, scalar(ops, 0, x.dtype))


def where_rows(ops: Ops, mask: Tensor, x: Tensor) -> Tensor:
    """`where`, for a mask over the leading dimensions of `x`."""
    ones = ops.ones_like(shape_of(ops, x)[ops.rank(mask) :])
    return where(ops, ops.reshape(mask, ops.concat_v2([ops.shape(mask), ones], 0)), x)


def rows_or_zeros(ops: Ops, x: Tensor, places: Tensor) -> Tensor:
    """The rows of `x` at `places`, and a row of zeros for each place that is negative."""
    shape = ops.concat_v2([[1], shape_of(ops, x)[1:]], 0)
    padded = ops.concat_v2([ops.fill(shape, scalar(ops, 0, x.dtype)), x], 0)
    return ops.gather(padded, ops.maximum(cast(ops, places, Int64) + 1, 0))


def serials_like(ops: Ops, x: Tensor) -> Tensor:
    """Numbers the elements of `x`. An op that moves values shows on these where they go."""
    return positions_in(ops, ops.shape(x, out_type=Int64))


def sent_back(ops: Ops, grad: Tensor, origins: Tensor, x: Tensor) -> Tensor:
    """Adds each element of `grad` to the element of `x` with that number, if any."""
    total = ops.unsorted_segment_sum(grad, origins, ops.size(x, out_type=Int64))
    return reshape_like(ops, total, x)


def unless_empty(ops: Ops, grad: Tensor, result: Tensor) -> Tensor:
    """`result`, or zeros if `grad` is empty: some kernels then write no output."""
    return ops.mul_no_nan(result, ops.cast(_has_elements(ops, grad), result.dtype))


@shared
def _has_elements(ops: Ops, x: Tensor) -> Tensor:
    return ops.cast(ops.size(x, out_type=Int64), Bool)


def or_zeros(ops: Ops, grads: Grads, outputs: Sequence[Tensor]) -> list[Tensor]:
    return [
        ops.zeros_like(output) if grad is None else grad
        for grad, output in zip(grads, outputs, strict=True)
    ]


@shared
def _broadcast_axes(ops: Ops, x: Tensor, y: Tensor) -> Sequence[Tensor]:
    return ops.broadcast_gradient_args(shape_of(ops, x), shape_of(ops, y))


def sum_like(ops: Ops, grad: Tensor, x: Tensor) -> Tensor:
    """Sums over the axes along which `x` was broadcast to the shape of `grad`."""
    return reshape_like(ops, ops.sum(grad, _broadcast_axes(ops, x, grad)[0]), x)


def unbroadcast(
    ops: Ops, x: Tensor, y: Tensor, dx: Lazy, dy: Lazy
) -> tuple[Lazy, Lazy]:
    """The gradients of two inputs that broadcast, from those at the result's shape."""
    if x == y:
        return dx, dy

    def summed(index: int, grad: Tensor, own: Tensor, other: Tensor) -> Tensor:
        if _fits_within(other, own):
            return grad
        return reshape_like(ops, ops.sum(grad, _broadcast_axes(ops, x, y)[index]), own)

    return lambda: summed(0, dx(), x, y), lambda: summed(1, dy(), y, x)


def _fits_within(small: Tensor, large: Tensor) -> bool:
    """Whether it is evident that `small` does not make `large` broadcast."""
    shape = evident_shape(small)
    if not shape.is_fully_defined:
        return False
    if shape.rank == 0:
        return True
    room = evident_shape(large)
    return room.rank is not None and room[-len(shape) :] == shape
