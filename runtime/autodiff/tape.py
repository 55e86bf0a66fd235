"""Records eager ops, so that they can be differentiated."""

# A NamedTuple is also a sequence. The first overload that matches is right.
# mypy: disable-error-code="overload-overlap"
# pyright: reportOverlappingOverload=false

import contextlib
from collections.abc import Container, Mapping, Sequence
from typing import Any, Self, overload

from opsmith.autodiff.differentiate import (
    K,
    Operands,
    Seeds,
    Targets,
    differentiate,
    gathering_point,
    like_xs,
    one_per_y,
    operands_in,
    refusal,
)
from opsmith.autodiff.paths import is_differentiable, override_of
from opsmith.autodiff.registry import is_flat
from opsmith.core.operands import D, Operand, Output, read
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.engine.eager import recorders
from opsmith.functions.results import AnyNested
from opsmith.graphs.backend import backend_of
from opsmith.values.dtypes import Resource
from opsmith.values.structures import AnyRecord, Structure


class GradientTape:
    """Inside `with`, records this thread's ops on variables and on watched operands.

    `gradient` frees the record, unless the tape is `persistent`.
    """

    def __init__(self, *, persistent: bool = False) -> None:
        self._is_persistent = persistent
        self._is_spent = False
        self._is_recording = False
        self._producers: dict[Output[Any], Operation | None] = {}
        """Each tensor that is followed, and its op if that was recorded."""

    def __enter__(self) -> Self:
        self._check_unspent()
        if self._is_recording:
            raise refusal("this tape is already recording")
        self._is_recording = True
        recorders.set((*recorders.get(), self._record))
        return self

    def __exit__(self, *exception: object) -> None:
        self._is_recording = False
        others = [each for each in recorders.get() if each != self._record]
        recorders.set(tuple(others))

    def watch(self, operands: Targets) -> None:
        """Records what is computed from these from now on. Variables need no watching."""
        self._check_unspent()
        for operand in _eager_operands(operands, "watch")[0]:
            self._producers.setdefault(gathering_point(operand), None)

    @overload
    def gradient(
        self, ys: Targets, xs: AnyRecord, grad_ys: Seeds = None
    ) -> AnyRecord: ...
    @overload
    def gradient(
        self, ys: Targets, xs: Operand[D] | Sequence[Operand[D]], grad_ys: Seeds = None
    ) -> list[Output[D] | None]: ...
    @overload
    def gradient(
        self, ys: Targets, xs: Operands, grad_ys: Seeds = None
    ) -> list[Output[Any] | None]: ...
    @overload
    def gradient(
        self, ys: Targets, xs: Mapping[K, Operand[D]], grad_ys: Seeds = None
    ) -> dict[K, Output[D] | None]: ...
    @overload
    def gradient(
        self, ys: Targets, xs: AnyNested, grad_ys: Seeds = None
    ) -> AnyNested: ...
    def gradient(self, ys: Targets, xs: Targets, grad_ys: Seeds = None) -> Any:
        """As `gradients`. An x that the tape did not follow gets None."""
        self._check_unspent()
        x_list, x_structure = _eager_operands(xs, "xs")
        if not x_list:
            return like_xs(x_structure, [])
        y_list, y_structure = _eager_operands(ys, "ys")
        weights = one_per_y(y_structure, grad_ys)
        scope = Scope(x_list[0].op.env)
        # A variable among the ys is read now, and the tape must record that read.
        with contextlib.nullcontext() if self._is_recording else self:
            y_list = [read(y, scope) for y in y_list]
        producers = self._producers
        is_followed = [_is_followed(gathering_point(x), producers) for x in x_list]
        followed = [x for x, wanted in zip(x_list, is_followed, strict=True) if wanted]
        if not self._is_persistent:
            self._is_spent, self._producers = True, {}
        try:
            found = iter(differentiate(scope, y_list, followed, weights, producers.get))
        except BaseException:
            self._is_spent, self._producers = False, producers
            raise
        grads = [next(found) if wanted else None for wanted in is_followed]
        return like_xs(x_structure, grads)

    def _record(self, op: Operation) -> None:
        if self._is_spent or not self._is_recording:
            return
        if is_flat(op.type) and not override_of(op):
            return
        producers = self._producers
        if any(_is_followed(x, producers) for x in op.inputs):
            for output in filter(is_differentiable, op.outputs):
                producers[output] = op

    def _check_unspent(self) -> None:
        if self._is_spent:
            raise refusal(
                "this tape has given its gradient and freed its record; to ask twice, "
                "use GradientTape(persistent=True)"
            )


def _is_followed(tensor: Output[Any], watched: Container[Output[Any]]) -> bool:
    return tensor.dtype is Resource or tensor in watched


def _eager_operands(
    values: object, argument: str
) -> tuple[list[Operand[Any]], Structure]:
    operands, structure = operands_in(values, argument)
    for operand in operands:
        if not backend_of(operand.op.env).is_eager:
            raise refusal(
                f"{operand.op.name!r} is in a graph, and a tape records only eager ops; "
                "use gradients"
            )
    return operands, structure
