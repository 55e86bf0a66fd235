"""Eager values that are computed only if something uses them."""

import threading
from collections.abc import Callable
from typing import Any, cast

from opsmith.core.forms import settle_form
from opsmith.core.operands import D, Output
from opsmith.core.operation import form_of
from opsmith.core.scope import Scope
from opsmith.engine.eager_values import EagerOperation, EagerOutput
from opsmith.engine.library import Pointer
from opsmith.values.shapes import Shape


class DeferredOperation(EagerOperation):
    """Stands for the one tensor that `compute` gives. `note` is for its maker."""

    __slots__ = ("note", "_shape", "_compute", "_lock", "_value")

    def __init__(
        self,
        scope: Scope,
        name: str,
        dtype: type[D],
        shape: Shape,
        compute: Callable[[], Output[D]],
        note: object,
    ) -> None:
        form = settle_form(scope.env.registry["Identity"], [dtype], [])
        fields = form, name, (), (), scope.device_string, b"", scope, None
        super().__init__(scope.env, fields, -1)
        self.note = note
        self._shape = shape
        self._compute: Callable[[], Output[Any]] = compute
        self._lock = threading.Lock()
        self._value: EagerOutput[Any] | None = None

    def force(self) -> EagerOutput[Any]:
        with self._lock:
            if self._value is None:
                self._value = cast(EagerOutput[Any], self._compute())
            return self._value

    @property
    def outputs(self) -> tuple[Output[Any], ...]:  # type: ignore[override]
        return (_DeferredOutput(self),)


class _DeferredOutput(EagerOutput[Any]):
    __slots__ = ()
    op: DeferredOperation

    def __init__(self, op: DeferredOperation) -> None:
        self.op = op  # pyright: ignore[reportIncompatibleVariableOverride]
        self.index = 0
        (self.dtype,) = form_of(op).output_dtypes

    @property
    def _handle(self) -> Pointer:
        return self.op.force()._handle

    @property
    def shape(self) -> Shape:
        return self.op._shape
