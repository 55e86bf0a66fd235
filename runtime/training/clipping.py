"""Clipping gradients by their global norm."""

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any, overload

from opsmith.autodiff.differentiate import refusal
from opsmith.autodiff.rows import distinct, rows_of, spread
from opsmith.core.operands import D, Operand, Output, read
from opsmith.core.scope import Scope, innermost
from opsmith.errors import OpsmithTypeError
from opsmith.graphs.backend import transaction
from opsmith.ops import Ops
from opsmith.training.arguments import as_list
from opsmith.values.dtypes import Complex128, DType, Float16, Float32, Float64, kind_of

_KINDS = ("float", "complex")


@overload
def clip_by_global_norm(
    scope: Scope, gradients: Iterable[Operand[D] | None], max_norm: float | Operand[Any]
) -> tuple[list[Output[D] | None], Output[Any]]: ...
@overload
def clip_by_global_norm(
    scope: Scope,
    gradients: Iterable[Operand[Any] | None],
    max_norm: float | Operand[Any],
) -> tuple[list[Output[Any] | None], Output[Any]]: ...
def clip_by_global_norm(
    scope: Scope,
    gradients: Iterable[Operand[Any] | None],
    max_norm: float | Operand[Any],
) -> tuple[list[Output[Any] | None], Output[Any]]:
    """Scales all gradients alike, so that their joint norm is at most `max_norm`.

    Gives them, and the norm that they had. `None` stays `None`, and the gradient of a
    gather stays sparse. If the norm is not finite, they are all NaN.
    """
    ops = Ops(innermost(scope)).with_name_as_sub_scope("clip")
    given = as_list(gradients, "gradients")
    _check(given, max_norm)
    present = [each for each in given if each is not None]
    is_wide = any(each.dtype in (Float64, Complex128) for each in present)
    dtype: type[Any] = Float64 if is_wide else Float32
    with transaction(ops):
        # Values for one row must be added before they are squared.
        rows = [distinct(ops, x) if x else None for x in map(rows_of, present)]
        values = [
            read(each.values if each else gradient, ops)
            for gradient, each in zip(present, rows, strict=True)
        ]
        halves = [ops.l2_loss(_magnitude(ops, each, dtype)) for each in values]
        norm = ops.sqrt(ops.add_n([ops.constant(0, dtype), *halves]) * 2).y
        if isinstance(max_norm, Operand):
            limit = _cast(ops, max_norm, dtype)
        else:
            limit = ops.constant(max_norm, dtype)
        # The last term turns an infinite norm into NaN, which would else scale by 0.
        scale = limit / ops.maximum(norm, limit) + (norm - norm)
        products = (_scaled(ops, each, scale) for each in values)
        clipped = iter(
            [
                spread(ops, each._replace(values=product)) if each else product
                for product, each in zip(products, rows, strict=True)
            ]
        )
        return [None if each is None else next(clipped) for each in given], norm


def _check(gradients: list[Any], max_norm: object) -> None:
    for each in (x for x in gradients if x is not None):
        if not isinstance(each, Operand) or kind_of(each.dtype) not in _KINDS:
            raise refusal(
                f"a gradient is a float or complex operand, or None, not {each!r:.60}",
                OpsmithTypeError,
            )
    is_number = isinstance(max_norm, Real) and 0 < float(max_norm) < math.inf
    if not (is_number or isinstance(max_norm, Operand)):
        raise refusal(
            f"max_norm is a finite number above 0, or an operand, not {max_norm!r:.60}"
        )


def _magnitude(ops: Ops, x: Operand[Any], dtype: type[DType]) -> Operand[Any]:
    """Real values of `dtype` with the same norm. In float16, squares would overflow."""
    if kind_of(x.dtype) == "complex":
        x = ops.complex_abs(x, Tout=Float64 if x.dtype is Complex128 else Float32)
    return _cast(ops, x, dtype)


def _scaled(ops: Ops, x: Operand[Any], scale: Operand[Any]) -> Output[Any]:
    if x.dtype is Float16:  # It would keep few digits of a small scale, or none.
        return ops.cast(ops.mul(ops.cast(x, scale.dtype), scale), Float16).y
    return ops.mul(x, _cast(ops, scale, x.dtype)).z


def _cast(ops: Ops, x: Operand[Any], dtype: type[DType]) -> Operand[Any]:
    return x if x.dtype is dtype else ops.cast(x, dtype)
