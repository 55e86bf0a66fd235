"""Where the channels of a dense layer or a convolution are, and which ops keep them apart."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from opsmith.core.op_classes import Op
from opsmith.core.operands import Operand
from opsmith.ops import (
    Add,
    AddV2,
    BatchMatMul,
    BatchMatMulV2,
    BatchToSpaceND,
    BiasAdd,
    ConcatV2,
    Conv2D,
    Conv2DBackpropInput,
    Conv3D,
    Conv3DBackpropInputV2,
    DepthwiseConv2dNative,
    FusedBatchNorm,
    FusedBatchNormV2,
    FusedBatchNormV3,
    Identity,
    MatMul,
    Mul,
    Pack,
    RealDiv,
    Reshape,
    Squeeze,
    Sub,
    Transpose,
)

Array: TypeAlias = NDArray[Any]
Values: TypeAlias = Callable[[Operand[Any]], Array | None]
"""Gives the value of a constant, and None for any other tensor."""


class Channels(NamedTuple):
    size: int
    axis: int
    """It counts from the end, since the rank may be unknown."""
    rank: int | None


def made_by(op: Op, value_of: Values) -> tuple[Array, slice, Channels] | None:
    """A layer's weights, their axes that run over its channels, and those channels."""
    axes, rank, is_first = slice(-1, None), None, False
    match op:
        case MatMul(transpose_b=flips):
            axes, rank = slice(-2, -1) if flips else axes, 2
        case BatchMatMul(adj_y=flips) | BatchMatMulV2(adj_y=flips):
            axes = slice(-2, -1) if flips else axes
        case Conv2D() | Conv3D():
            pass
        case DepthwiseConv2dNative():
            axes = slice(-2, None)
        case Conv2DBackpropInput() | Conv3DBackpropInputV2():
            axes = slice(-2, -1)
        case _:
            return None
    if (weights := value_of(op.op.inputs[1])) is None or weights.ndim < 2:
        return None
    if "Conv" in op.op.type:
        rank, layout = weights.ndim, getattr(op, "data_format", "")
        if len(layout) != rank:
            return None
        is_first = layout[1] == "C"
    axis = 1 - weights.ndim if is_first else -1
    return weights, axes, Channels(int(np.prod(weights.shape[axes])), axis, rank)


def moved_by(op: Op, channels: Channels, value_of: Values) -> Channels | None:
    """Where the channels are after an op that only moves the elements of its first input."""
    size, axis, rank = channels
    match op:
        case Identity():
            return channels
        case Squeeze(_) if rank and (given := op.op.get_attr("squeeze_dims")):
            gone = {x % rank - rank for x in given}
            if axis not in gone:
                later = sum(x > axis for x in gone)
                return Channels(size, axis + later, rank - len(gone))
        case Transpose(_, perm) if (order := value_of(perm)) is not None:
            if (place := order.size + axis) in (places := order.ravel().tolist()):
                return Channels(size, places.index(place) - order.size, order.size)
        case BatchToSpaceND(_, block_shape, crops) if rank and rank + axis > 0:
            blocks, cuts = value_of(block_shape), value_of(crops)
            if blocks is not None and cuts is not None and blocks.ndim and cuts.ndim:
                own = slice(rank + axis - 1, rank + axis)
                if (blocks[own] == 1).all() and not cuts[own].any():
                    return channels
        case Reshape(_, shape) if axis == -1:
            match shape:
                case ConcatV2(values=(*_, last)):
                    sizes, rank = value_of(last), None
                case Pack(values=(*rest, last)):
                    sizes, rank = value_of(last), len(rest) + 1
                case _:
                    sizes = value_of(shape)
                    rank = None if sizes is None else sizes.size
            if sizes is not None and sizes.ravel()[-1:].tolist() == [size]:
                return Channels(size, -1, rank)
    return None


def scaled_by(
    op: Op, channels: Channels, value_of: Values
) -> tuple[Array | float, Array | float] | None:
    """The factor and then the term for each channel, if that is all that the op does."""
    size, axis, rank = channels

    def vector(x: Operand[Any], place: int = -1) -> Array | None:
        value = value_of(x)
        if value is None or not -place <= value.ndim <= (rank or 1):
            return None
        fits = value.size == value.shape[place] == size
        return value.ravel().astype(np.float64) if fits else None

    def has_layout(layout: object) -> bool:
        is_first = str(layout).startswith("NC")
        return axis == (1 - (rank or 0) if is_first else -1)

    match op:
        case BiasAdd(_, bias, data_format=layout) if has_layout(layout):
            if (term := vector(bias)) is not None:
                return 1.0, term
        case Add(a, b) | AddV2(a, b) | Mul(a, b):
            for x in b, a:
                if (found := vector(x, axis)) is not None:
                    return (found, 0.0) if isinstance(op, Mul) else (1.0, found)
        case Sub(_, b) if (term := vector(b, axis)) is not None:
            return 1.0, -term
        case RealDiv(_, b) if (divisor := vector(b, axis)) is not None:
            return 1 / divisor, 0.0
        case FusedBatchNorm() | FusedBatchNormV2() | FusedBatchNormV3():
            found_all = [x for x in map(vector, op.op.inputs[1:]) if x is not None]
            if (
                len(found_all) == 4
                and has_layout(op.data_format)
                and not op.is_training
            ):
                gamma, beta, mean, variance = found_all
                factor = gamma / np.sqrt(variance + op.epsilon)
                return factor, beta - mean * factor
    return None
