"""`fold_batch_norms`: a rule that moves a factor for each channel into a layer's weights."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from opsmith.api.graph import Graph
from opsmith.api.reading import typed
from opsmith.core.op_classes import Op
from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import Operation
from opsmith.graphs.backend import graph_of
from opsmith.graphs.copying import copy_op
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import constant_value
from opsmith.ops import Ops
from opsmith.transforms.belongings import names_in_use
from opsmith.transforms.channels import Array, Channels, made_by, moved_by, scaled_by
from opsmith.transforms.constant_folding import fed_names, fold_constants
from opsmith.transforms.rewriting import rewrite, source_of
from opsmith.transforms.sinking import sink_constants
from opsmith.transforms.uses import consumers
from opsmith.values.dtypes import kind_of

_MOST_MOVES = 8


def fold_batch_norms(graph: Graph) -> Graph:
    """A copy in which dense layers and convolutions do the batch norms that follow them.

    It folds constants first. Weights and statistics must be constants, as after `freeze`.
    A layer stays as it is if anything but its batch norm uses its result.
    """
    folded = fold_constants(sink_constants(graph))
    with np.errstate(all="ignore"):  # A result that is not finite is never used.
        return rewrite(folded, _Folder(source_of(folded)))


class _Layer(NamedTuple):
    """A tensor that is the result of `ops`, times `factor`, plus `term`."""

    weights: Array
    axes: slice
    channels: Channels
    ops: tuple[Operation, ...]
    """The op that takes the weights, and those that then move its result's elements."""
    factor: Array | float = 1.0
    term: Array | float = 0.0


class _Folder:
    def __init__(self, source: OpGraph) -> None:
        self._named, self._fed = names_in_use(source), fed_names(source)
        self._layers: dict[Output[Any], _Layer] = {}
        """By the tensors that have one consumer, which the rule has yet to see."""

    def __call__(self, ops: Ops, reader: Op) -> Sequence[Operand[Any] | None] | None:
        op = reader.op
        if (layer := self._layer_of(reader)) is None:
            return None
        result, *others = op.outputs
        if any(map(consumers, others)):
            return None
        users = consumers(result)
        is_open = len(users) == 1 and op.name not in self._named
        has_factor = isinstance(layer.factor, np.ndarray)
        if is_open and (not has_factor or self._goes_on(layer, users[0])):
            self._layers[result] = layer
        elif has_factor and (new := _build(ops, layer)) is not None:
            # A function may return the statistics, which `consumers` does not tell.
            return [
                new,
                *[x if graph_of(ops.env).is_function else None for x in others],
            ]
        return None

    def _layer_of(self, reader: Op) -> _Layer | None:
        op = reader.op
        earlier = {
            i: self._layers.pop(x) for i, x in enumerate(op.inputs) if x in self._layers
        }
        if not op.outputs or kind_of(op.outputs[0].dtype) != "float":
            return None
        if made := made_by(reader, self._value_of):
            return _Layer(*made, (op,))
        for index, layer in earlier.items():
            if step := scaled_by(reader, layer.channels, self._value_of):
                factor, term = step
                return layer._replace(
                    factor=layer.factor * factor, term=layer.term * factor + term
                )
            channels = moved_by(reader, layer.channels, self._value_of)
            if channels and index == 0 and len(layer.ops) <= _MOST_MOVES:
                return layer._replace(channels=channels, ops=(*layer.ops, op))
        return None

    def _goes_on(self, layer: _Layer, user: Operation) -> bool:
        """Whether the next op is more of the same arithmetic, to be folded at one go."""
        step = scaled_by(typed(user), layer.channels, self._value_of)
        return step is not None and len(user.outputs) == 1

    def _value_of(self, x: Operand[Any]) -> Array | None:
        return None if x.op.name in self._fed else constant_value(x)


def _build(ops: Ops, layer: _Layer) -> Operand[Any] | None:
    weights, axes, (_, axis, rank), (first, *moves), factor, term = layer
    dtype, shape = first.outputs[0].dtype, [1] * weights.ndim
    shape[axes] = weights.shape[axes]
    weights = (weights * np.reshape(factor, shape)).astype(weights.dtype)
    bias = np.asarray(term).astype(weights.dtype)
    if not (np.isfinite(weights).all() and np.isfinite(bias).all()):
        return None

    def again(op: Operation, index: int, x: Operand[Any]) -> Output[Any]:
        """The op with one new input. Its values differ, so it needs a new name."""
        inputs = [*op.inputs[:index], output_of(x), *op.inputs[index + 1 :]]
        name = graph_of(ops.env).names.claim(
            op.name[: op.name.rfind("/") + 1], "folded"
        )
        return copy_op(ops, op, name, inputs).outputs[0]

    y = again(first, 1, ops.constant(weights, dtype, name="weights"))
    for op in moves:
        y = again(op, 0, y)
    if not bias.ndim:
        return y
    # TensorFlow and TFLite fuse a BiasAdd with the layer before it.
    if rank and rank > 1 and (axis == -1 or (not moves and rank == 4)):
        layout: Literal["NHWC", "NCHW"] = "NHWC" if axis == -1 else "NCHW"
        return ops.bias_add(
            y, ops.constant(bias, dtype, name="bias"), data_format=layout
        )
    bias = bias.reshape(-1, *[1] * (-1 - axis))
    return ops.add_v2(y, ops.constant(bias, dtype, name="bias"))
