"""Losses. The cross-entropies give their own slope as a second output."""

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.activations import sum_last, through_softmax
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    refuse,
    scalar,
    shape_of,
    sum_like,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int32


def _column(ops: Ops, vector: Tensor) -> Tensor:
    return ops.expand_dims(vector, scalar(ops, -1, Int32))


@rule(o.SparseSoftmaxCrossEntropyWithLogits)
def sparse_cross_entropy(ops: Ops, op: Op, grads: Grads, logits: Tensor) -> Gradients:
    of_loss, of_slope = grads
    terms: list[Tensor] = []
    if of_loss is not None:
        terms.append(_column(ops, of_loss) * op.op.outputs[1])
    if of_slope is not None:
        terms.append(through_softmax(ops, ops.softmax(logits), of_slope))
    return ops.add_n(terms) if len(terms) > 1 else terms[0]


@rule(o.SoftmaxCrossEntropyWithLogits)
def cross_entropy(
    ops: Ops, op: Op, grads: Grads, logits: Tensor, labels: Tensor
) -> Gradients:
    of_loss, of_slope = grads
    slope = op.op.outputs[1]

    def d_logits() -> Tensor:
        softmax = slope + labels
        terms: list[Tensor] = []
        if of_loss is not None:
            # The op's slope is right only for labels that sum to 1.
            mass = sum_last(ops, ops.broadcast_to(labels, shape_of(ops, slope)))
            terms.append(_column(ops, of_loss) * (slope + (mass - 1) * softmax))
        if of_slope is not None:
            terms.append(through_softmax(ops, softmax, of_slope))
        return sum_like(ops, ops.add_n(terms), logits)

    def d_labels() -> Tensor:
        terms = [] if of_slope is None else [of_slope]
        if of_loss is not None:
            spread = ops.broadcast_to(logits, shape_of(ops, slope))
            terms.append(_column(ops, of_loss) * ops.log_softmax(spread))
        return -sum_like(ops, ops.add_n(terms), labels)

    return d_logits, d_labels


@rule(o.L2Loss)
def l2_loss(ops: Ops, op: Op, grad: Tensor, x: Tensor) -> Gradients:
    return grad * x


@rule("CTCLoss")
def ctc_loss(ops: Ops, op: Op, grads: Grads) -> Gradients:
    of_loss, of_slope = grads
    if of_loss is None or of_slope is not None:
        refuse("of its output 'gradient', so no second derivative")
    return _column(ops, of_loss) * op.op.outputs[1]
