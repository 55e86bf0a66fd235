"""The fused LSTM ops, which run over a whole sequence."""

from collections.abc import Sequence
from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import (
    Grads,
    Tensor,
    count_to,
    or_zeros,
    shape_of,
    where,
)
from opsmith.core.bindings import Op
from opsmith.ops import Ops
from opsmith.values.dtypes import Int64

_TIME_AND_BATCH = [0, 1]


@rule(o.BlockLSTM, o.BlockLSTMV2)
def block_lstm(
    ops: Ops, op: Op, grads: Grads, *, cell_clip: float, use_peephole: bool
) -> Gradients:
    length, x, *_ = inputs = op.op.inputs
    outputs: list[Tensor] = list(op.op.outputs)
    i, cs, f, _, _, co, h = outputs
    # Past the sequence's length, only cs and h are written.
    steps = count_to(ops, ops.shape(x, out_type=Int64)[0])
    is_run = (steps < length)[:, None, None]
    of_cs, of_h = or_zeros(ops, [grads[1], grads[6]], [cs, h])
    if grads[5] is not None:
        of_cs += where(ops, is_run, grads[5] * (1 - co * co))
    direct = None
    if any(grads[place] is not None for place in (0, 2, 3, 4)):
        direct, to_cs, to_h = _through_gates(ops, op, grads, is_run, use_peephole)
        of_cs, of_h = of_cs + to_cs, of_h + to_h
    if cell_clip > 0:
        # The kernel knows nothing of clipping. But all that it passes back from a cell
        # has that cell's input gate or forget gate as a factor.
        is_free = ops.abs(cs) < cell_clip
        outputs[0], outputs[2] = where(ops, is_free, i), where(ops, is_free, f)
    kernel: Any = o.BlockLSTMGrad if isinstance(op, o.BlockLSTM) else o.BlockLSTMGradV2
    found = kernel.create(ops, *inputs, *outputs, of_cs, of_h, use_peephole)
    if direct is None:
        return [None, *found]
    return [None, *map(ops.add_v2, found, direct)]


def _through_gates(
    ops: Ops, op: Op, grads: Grads, is_run: Tensor, use_peephole: bool
) -> tuple[Sequence[Tensor], Tensor, Tensor]:
    """The kernel takes no gradients for the gates, so they are carried back one step.

    Gives what that adds to the gradients of the inputs, of `cs` and of `h`.
    """
    _, x, first_cs, first_h, w, wci, wcf, wco, _ = op.op.inputs
    i, cs, f, out, ci, _, h = op.op.outputs

    def before_activation(place: int, slope: Tensor) -> Tensor:
        grad = grads[place]
        return ops.zeros_like(cs) if grad is None else where(ops, is_run, grad * slope)

    di, df = before_activation(0, i * (1 - i)), before_activation(2, f * (1 - f))
    do, dc = before_activation(3, out * (1 - out)), before_activation(4, 1 - ci * ci)
    order = [di, dc, df, do] if isinstance(op, o.BlockLSTM) else [di, df, dc, do]
    gates = ops.concat_v2(order, -1)
    earlier_cs = ops.concat_v2([first_cs[None], cs], 0)[:-1]
    earlier_h = ops.concat_v2([first_h[None], h], 0)[:-1]
    taken = where(ops, is_run, ops.concat_v2([x, earlier_h], -1))
    d_taken, width = ops.einsum([gates, w], "tbg,ig->tbi"), shape_of(ops, x)[-1]
    if not use_peephole:
        di = df = do = ops.zeros_like(cs)

    def one_step_back(grad: Tensor, first: Tensor) -> tuple[Tensor, Tensor]:
        padded = ops.concat_v2([grad, ops.zeros_like(first)[None]], 0)
        return padded[0], padded[1:]

    d_first_cs, to_cs = one_step_back(di * wci + df * wcf, first_cs)
    d_first_h, to_h = one_step_back(d_taken[..., width:], first_h)
    sums = di * earlier_cs, df * earlier_cs, do * cs, gates
    direct = [
        d_taken[..., :width],
        d_first_cs,
        d_first_h,
        ops.einsum([taken, gates], "tbi,tbg->ig"),
        *(ops.sum(each, _TIME_AND_BATCH) for each in sums),
    ]
    return direct, to_cs + do * wco, to_h
