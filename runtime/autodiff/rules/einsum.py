"""Einsum. An operand's gradient is an einsum of `grad` and the other operand."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Lazy, Tensor, conj, refuse, sum_like
from opsmith.core.bindings import Op
from opsmith.ops import Ops

_DOTS = "..."


@rule(o.Einsum, o.XlaEinsum)
def einsum(ops: Ops, op: Op, grad: Tensor, *, equation: str) -> Gradients:
    inputs = op.op.inputs
    if _DOTS not in equation.partition("->")[2]:
        # If the result has no ellipsis, one in an operand can only stand for no axes.
        equation = equation.replace(_DOTS, "")
    left, arrow, result = equation.partition("->")
    subscripts = left.split(",")
    if not arrow or len(subscripts) != len(inputs) or len(inputs) > 2:
        refuse(f"for the equation {equation!r}, which the op cannot run")

    def for_input(index: int) -> Lazy:
        others = [i for i in range(len(inputs)) if i != index]
        return lambda: _contract(
            ops,
            [grad, *[conj(ops, inputs[i]) for i in others]],
            [result, *[subscripts[i] for i in others]],
            inputs[index],
            subscripts[index],
        )

    return [for_input(index) for index in range(len(inputs))]


def _contract(
    ops: Ops, factors: list[Tensor], subscripts: list[str], x: Tensor, own: str
) -> Tensor:
    given = ",".join(subscripts)
    dots = _DOTS if _DOTS in given else ""
    labels = dict.fromkeys(own.replace(_DOTS, ""))
    shared = "".join(label for label in labels if label in given)
    summed = "".join(label for label in labels if label not in given)
    product: Tensor = ops.einsum(factors, f"{given}->{dots}{shared}")
    if own in (shared, dots + shared):
        return sum_like(ops, product, x) if dots else product
    # In general, the gradient is first found for a rearranged x: batch axes first,
    # repeated labels as diagonals, and the axes that only x has last.
    plain = f"{_DOTS if _DOTS in own else ''}{shared}{summed}"
    model = ops.einsum([x], f"{own}->{plain}")
    for _ in summed:
        product = ops.expand_dims(product, -1)
    spread = sum_like(ops, product + ops.zeros_like(model), model)
    return ops.einsum([spread], f"{plain}->{own}")
