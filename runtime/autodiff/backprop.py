"""Carries gradients from targets back to sources, one rule at a time."""

from collections.abc import Iterable, Sequence
from typing import Any

from opsmith.autodiff.paths import Step, is_differentiable
from opsmith.autodiff.rows import add_up
from opsmith.autodiff.rule import Gradient, Gradients
from opsmith.core.operands import Operand, Output, read
from opsmith.core.operation import Operation, label_of, location_of
from opsmith.core.operators import preferred_scope
from opsmith.core.scope import Scope, altered, beside, prefix_of
from opsmith.errors import NoGradientError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.locations import forward_op, origin_of
from opsmith.ops import Ops
from opsmith.values.dtypes import kind_of


def run_steps(
    scope: Scope,
    steps: Sequence[Step],
    seeds: Iterable[tuple[Output[Any], Output[Any]]],
    sources: Sequence[Output[Any]],
) -> list[Output[Any] | None]:
    """The gradient of each source, given pairs of a target and its gradient.

    A resource handle's gradient is that of its variable's value.
    """
    root = beside(Ops(scope))
    prefix, device = prefix_of(root), root.device_string
    terms: dict[Output[Any], list[Output[Any]]] = {}
    for target, grad in seeds:
        terms.setdefault(target, []).append(grad)
    kept = set(sources)

    def total(ops: Ops, tensor: Output[Any]) -> Output[Any] | None:
        # Gradients that are no longer needed are dropped, so that eager ones are freed.
        parts = terms.get(tensor) if tensor in kept else terms.pop(tensor, None)
        if parts is not None and len(parts) > 1:
            parts[:] = [add_up(ops, tensor, parts)]
        return None if parts is None else parts[0]

    token, outer = preferred_scope.set(root), forward_op.get()
    try:
        for op, rule, needed in reversed(steps):
            ops = altered(
                root, prefix=f"{prefix}{op.name}_grad/", device=device or op.device
            )
            forward_op.set((location_of(op), op.type, op.name))
            grads = [total(ops, output) for output in op.outputs]
            if grads.count(None) == len(grads):
                continue
            preferred_scope.set(ops)
            try:
                results = _one_per_input(op, rule(ops, op, grads, needed))
                for index, result in enumerate(results):
                    if result is not None and needed[index]:
                        settled = _settle(ops, op, index, result)
                        if settled is not None:
                            terms.setdefault(op.inputs[index], []).append(settled)
            except NoGradientError as error:
                raise NoGradientError(
                    f"{label_of(op)}: {error}{origin_of(location_of(op))}"
                ) from None
            except Exception as error:
                error.add_note(f"in the gradient of {label_of(op)}")
                raise
        forward_op.set(outer)
        return [total(root, source) for source in sources]
    finally:
        preferred_scope.reset(token)
        forward_op.set(outer)


def _one_per_input(op: Operation, results: Gradients) -> Sequence[Gradient]:
    """A rule may leave out the last inputs if they cannot have a gradient."""
    if isinstance(results, Operand) or not isinstance(results, tuple | list | Sequence):
        results = (results,)
    count, inputs = len(results), op.inputs
    if count != len(inputs) and (
        count > len(inputs) or any(map(is_differentiable, inputs[count:]))
    ):
        raise OpsmithValueError(
            f"{label_of(op)}: its rule gave {count} gradients for {len(inputs)} inputs"
        )
    return results


def _settle(
    ops: Ops, op: Operation, index: int, result: Gradient
) -> Output[Any] | None:
    value = result() if callable(result) else result
    if value is None:
        return None
    if not isinstance(value, Operand):
        raise OpsmithTypeError(
            f"{label_of(op)}: its rule gave {value!r:.60} for input {index}, not an operand"
        )
    grad, dtype = read(value, ops), op.inputs[index].dtype
    if grad.dtype is not dtype and kind_of(dtype) != "handle":
        raise OpsmithTypeError(
            f"{label_of(op)}: its rule gave a {grad.dtype.name} gradient for input "
            f"{index}, which is {dtype.name}"
        )
    if grad.op.env is not ops.env and not backend_of(ops.env).can_use(grad.op.env):
        raise OpsmithValueError(
            f"{label_of(op)}: its rule gave an operand of {grad.op.env!r} for input {index}"
        )
    return grad
