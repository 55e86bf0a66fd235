"""Fourier transforms. Each one's adjoint is its inverse, but for a factor."""

from typing import Any

from opsmith import ops as o
from opsmith.autodiff.registry import rule
from opsmith.autodiff.rule import Gradients
from opsmith.autodiff.rules.support import Tensor, count_to, real, scalar, shape_of
from opsmith.core.bindings import Op
from opsmith.ops import Ops

_FORWARD: dict[int, Any] = {1: o.FFT, 2: o.FFT2D, 3: o.FFT3D}
_INVERSE: dict[int, Any] = {1: o.IFFT, 2: o.IFFT2D, 3: o.IFFT3D}
_REAL: dict[int, Any] = {1: o.RFFT, 2: o.RFFT2D}


def _axes_of(op: Op) -> int:
    name = op.op.type
    return int(name[-2]) if name.endswith("D") else 1


def _points(ops: Ops, op: Op, x: Tensor) -> Tensor:
    """How many values each transform of `x` takes in."""
    return ops.cast(ops.prod(shape_of(ops, x)[-_axes_of(op) :], 0), x.dtype)


def _padded(ops: Ops, x: Tensor, shape: Tensor) -> Tensor:
    """Pads `x` with zeros up to `shape`, to undo a transform's cropping of its input."""
    missing = shape - shape_of(ops, x)
    return ops.pad(x, ops.pack([ops.zeros_like(missing), missing], axis=1))


@rule(*_FORWARD.values())
def fft(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    inverse: Tensor = _INVERSE[_axes_of(op)].create(ops, grad)
    return inverse * _points(ops, op, grad)


@rule(*_INVERSE.values())
def ifft(ops: Ops, op: Op, grad: Tensor) -> Gradients:
    forward: Tensor = _FORWARD[_axes_of(op)].create(ops, grad)
    return ops.div(forward, _points(ops, op, grad))


@rule(*_REAL.values())
def rfft(ops: Ops, op: Op, grad: Tensor, x: Tensor, lengths: Tensor) -> Gradients:
    axes = _axes_of(op)
    full = _padded(ops, grad, ops.concat_v2([shape_of(ops, grad)[:-axes], lengths], 0))
    dx = real(ops, _INVERSE[axes].create(ops, full) * _points(ops, op, full))
    return _padded(ops, dx, shape_of(ops, x))


@rule(o.IRFFT, o.IRFFT2D)
def irfft(ops: Ops, op: Op, grad: Tensor, x: Tensor, lengths: Tensor) -> Gradients:
    spectrum = _REAL[_axes_of(op)].create(ops, grad, lengths, Tcomplex=x.dtype)
    # Each frequency counts twice, for its mirror image, unless it is its own mirror.
    length = lengths[-1]
    is_single = ops.equal(2 * count_to(ops, length // 2 + 1) % length, 0)
    weights = ops.select_v2(is_single, scalar(ops, 1, grad.dtype), 2)
    scaled = spectrum * ops.cast(weights / _points(ops, op, grad), x.dtype)
    return _padded(ops, scaled, shape_of(ops, x))
