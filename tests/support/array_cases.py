"""Seeded calls of the array functions, and what NumPy gives for each.

A case draws arrays and gives them with `call(xp, *arrays)`, where `xp` is NumPy or
`opsmith.arrays`. A `reference` stands in where NumPy spells the call in another way.
"""

import functools
import random
import zlib
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from opsmith import arrays
from opsmith.values.dtypes import dtype_of_numpy

FLOATS = ["float64", "float32"]
INTS = ["int32", "int64", "int8", "int16", "uint8", "uint16", "uint32", "uint64"]
REALS = FLOATS * 4 + INTS
INEXACT = FLOATS * 2 + ["complex64", "complex128"]
NUMBERS = REALS + INEXACT
ANY = NUMBERS + ["bool"] * 2

CASES = {}
TAKE_A_SCOPE = [
    "arange",
    "asarray",
    "empty",
    "eye",
    "full",
    "linspace",
    "ones",
    "zeros",
]  # noqa: SIM905


class Call(NamedTuple):
    call: Callable
    inputs: list
    reference: Callable | None = None

    def expected(self, *inputs):
        inputs = inputs or self.inputs
        return self.reference(*inputs) if self.reference else self.call(np, *inputs)


class Library:
    """`opsmith.arrays`, with its scope given and with NumPy's dtypes."""

    def __init__(self, scope, module=arrays):
        self._scope, self._module = scope, module

    def conj(self, x):
        return self._scope.conj(x) if x.dtype.name.startswith("complex") else x

    def __getattr__(self, name):
        found = getattr(self._module, name)
        if name == "linalg":
            return Library(self._scope, found)
        if name in TAKE_A_SCOPE:
            found = functools.partial(found, self._scope)

        def ours(value):
            return dtype_of_numpy(value) if isinstance(value, np.dtype) else value

        return lambda *args, **kwargs: found(
            *map(ours, args), **{key: ours(value) for key, value in kwargs.items()}
        )


class Draw(random.Random):
    """Small shapes, often empty, and axes from either end."""

    def __init__(self, name, number, smooth=False):
        seed = zlib.crc32(f"{name} {number}".encode())
        super().__init__(seed)
        self.numpy, self.smooth = np.random.default_rng(seed), smooth

    def flag(self):
        return self.random() < 0.5

    def dtype(self, names):
        is_wide = self.smooth and "float64" in names
        return np.dtype("float64" if is_wide else self.choice(names))

    def size(self, least=0):
        return max(least, int(self.smooth), self.choice([0, 1, 1, 2, 2, 3, 3, 3, 4, 4]))

    def shape(self, low=0, high=3, least=0):
        return tuple(self.size(least) for _ in range(self.randint(low, high)))

    def narrowed(self, shape):
        """A shape that broadcasts to `shape`."""
        kept = shape[self.randint(0, len(shape)) :]
        return tuple(1 if self.random() < 0.3 else size for size in kept)

    def of(self, shape, dtype):
        """Unless they are to be smooth, the values have ties and zeros."""
        dtype = dtype if isinstance(dtype, np.dtype) else self.dtype(dtype)
        if dtype.kind == "b":
            return np.asarray(self.numpy.random(shape) < 0.6)
        if self.smooth and dtype.kind == "f":
            return np.asarray(self.numpy.normal(size=shape))
        values = self.numpy.integers(0 if dtype.kind == "u" else -3, 4, shape)
        if dtype.kind == "c":
            values = values + 1j * self.numpy.integers(-2, 3, shape)
        return np.asarray(values / 2 if dtype.kind in "fc" else values).astype(dtype)

    def array(self, dtypes=ANY, low=0, high=3, least=0):
        return self.of(self.shape(low, high, least), dtypes)

    def axis(self, rank):
        return self.randint(-rank, rank - 1)

    def some_axes(self, rank, count=None):
        count = self.randint(0, rank) if count is None else count
        return tuple(a - rank * self.flag() for a in self.sample(range(rank), count))

    def axes(self, rank):
        return self.choice(
            [None, self.some_axes(rank), self.axis(rank) if rank else ()]
        )

    def indices(self, size, shape):
        shape = shape if size else (*shape, 0)
        values = np.asarray(self.numpy.integers(-size, max(size, 1), shape))
        return values.astype(self.choice(["int32", "int64", "int8"]))


def case(*names, needs=None):
    """`needs` is "rank" or "sizes" if the function refuses an input that lacks them."""

    def register(make):
        for name in names or [make.__name__]:
            CASES[name] = (functools.partial(make, name) if names else make), needs

    return register


def called(name, inputs, *args, reference=None, **kwargs):
    def call(xp, *values):
        return functools.reduce(getattr, name.split("."), xp)(*values, *args, **kwargs)

    return Call(call, inputs, reference)


# Creation


@case("zeros", "ones", "empty")
def _(name, d):
    shape, dtype, size = d.shape(), d.dtype(ANY), np.int32(d.size())
    return Call(
        lambda xp, n: getattr(xp, name)((n, *shape), dtype=dtype),
        [size],
        lambda n: np.full((n, *shape), name == "ones", dtype),
    )


@case("zeros_like", "ones_like", "empty_like")
def _(name, d):
    dtype = d.choice([None, d.dtype(ANY)])
    reference = lambda x: np.full_like(x, name == "ones_like", dtype)  # noqa: E731
    return called(name, [d.array()], dtype=dtype, reference=reference)


@case()
def full(d):
    return called("full", [np.array(d.shape(), np.int64), d.of((), ANY)])


@case()
def full_like(d):
    x = d.array()
    return called("full_like", [x, d.of((), x.dtype)])


@case()
def asarray(d):
    return Call(lambda xp, x: xp.asarray([x, x]), [d.array()])


@case()
def astype(d):
    x = d.array(ANY)
    targets = ["bool", "complex64"] + ["float64", "int32"] * (x.dtype.kind != "c")
    return called("astype", [x], d.dtype(targets))


@case()
def arange(d):
    dtype = d.dtype(["int32", "int64", "int8", *FLOATS])
    bounds = [d.of((), dtype), d.of((), dtype), dtype.type(d.choice([-2, -1, 1, 2]))]
    if d.flag() and not d.smooth:
        return called("arange", [], *(x.item() for x in bounds), dtype=dtype)
    return called("arange", bounds, dtype=dtype)


@case()
def linspace(d):
    dtype = d.dtype(INEXACT)
    inputs = [d.of((), dtype), d.of((), dtype), np.int64(d.size())]
    return called("linspace", inputs, endpoint=d.flag(), dtype=dtype)


@case()
def eye(d):
    sizes = [np.int32(size) for size in d.shape(1, 2)]
    return called("eye", sizes, k=d.randint(-5, 5), dtype=d.dtype(ANY))


@case("tril", "triu")
def _(name, d):
    return called(name, [d.array(low=2, high=4)], k=d.randint(-5, 5))


@case()
def meshgrid(d):
    dtype = d.dtype(NUMBERS)
    lines = [d.of((size,), dtype) for size in d.shape(1, 3)]
    return called("meshgrid", lines, indexing=d.choice(["xy", "ij"]))


# Manipulation


@case()
def reshape(d):
    x = d.array(low=1)
    rest = (-1,) if x.size else x.shape[:-1]
    return Call(
        lambda xp, x, n: xp.reshape(x, (n, 1, *rest)), [x, np.int32(x.shape[-1])]
    )


@case()
def permute_dims(d):
    x = d.array(high=4)
    return called("permute_dims", [x], d.some_axes(x.ndim, x.ndim))


@case(needs="rank")
def moveaxis(d):
    x = d.array(high=4)
    source = d.some_axes(x.ndim)
    return called("moveaxis", [x], source, d.some_axes(x.ndim, len(source)))


@case()
def expand_dims(d):
    x = d.array()
    return called("expand_dims", [x], axis=d.axis(x.ndim + 1))


@case()
def squeeze(d):
    x = d.array()
    axes = d.some_axes(x.ndim + 2, d.randint(0, 2))
    return called(
        "squeeze",
        [np.expand_dims(x, axes) if len(axes) == 2 else x],
        axes * (len(axes) == 2),
    )


@case()
def concat(d):
    x = d.array(low=1)
    axis = d.axis(x.ndim)
    parts = [np.repeat(x, d.size(), axis) for _ in range(d.randint(1, 3))]
    axis = d.choice([axis, axis, None])
    return Call(lambda xp, *parts: xp.concat(parts, axis=axis), parts)


@case()
def stack(d):
    x = d.array()
    parts, axis = [d.of(x.shape, x.dtype) for _ in range(d.size(1))], d.axis(x.ndim + 1)
    return Call(lambda xp, *parts: xp.stack(parts, axis=axis), parts)


@case(needs="sizes")
def unstack(d):
    x = d.array(low=1)
    return called("unstack", [x], axis=d.axis(x.ndim))


@case()
def broadcast_to(d):
    shape = d.shape()
    return called("broadcast_to", [d.of(d.narrowed(shape), ANY)], shape)


@case()
def broadcast_arrays(d):
    shape = d.shape()
    return called("broadcast_arrays", [d.of(d.narrowed(shape), ANY) for _ in range(3)])


@case()
def flip(d):
    x = d.array()
    return called("flip", [x], axis=d.axes(x.ndim))


@case()
def roll(d):
    x = d.array(low=1)
    axis, shift = d.axes(x.ndim), d.randint(-6, 6)
    if axis and isinstance(axis, tuple) and d.flag():
        shift = tuple(d.randint(-6, 6) for _ in axis)
    return called("roll", [x], shift, axis=axis)


@case(needs="rank")
def tile(d):
    return called("tile", [d.array()], d.shape())


@case()
def repeat(d):
    x = d.array(low=1)
    axis = d.choice([None, d.axis(x.ndim)])
    count = x.size if axis is None else x.shape[axis]
    counts = d.numpy.integers(0, 3, d.choice([(), (1,), (count,)]))
    if d.flag():
        return called("repeat", [x], counts.tolist(), axis=axis)
    return called("repeat", [x, counts], axis=axis)


@case()
def take(d):
    x = d.array(low=1)
    axis = d.axis(x.ndim)
    return called("take", [x, d.indices(x.shape[axis], d.shape(0, 2))], axis=axis)


@case(needs="rank")
def take_along_axis(d):
    shape = d.shape(1)
    axis = d.axis(len(shape))
    own, other = ([1 if d.random() < 0.2 else n for n in shape] for _ in range(2))
    own[axis], other[axis] = d.size(1), d.size()
    inputs = [d.of(own, ANY), d.indices(own[axis], other)]
    return called("take_along_axis", inputs, axis=axis)


# Reductions


@case("sum", "prod")
def _(name, d):
    x = d.array(NUMBERS)
    options = {"axis": d.axes(x.ndim), "keepdims": d.flag()}
    if d.flag() and x.dtype.kind != "c":
        return called(name, [x], dtype=np.dtype("float64"), **options)
    reference = functools.partial(getattr(np, name), dtype=x.dtype, **options)
    return called(name, [x], reference=reference, **options)


def _reduction(name, dtypes, least=0, **options):
    @case(name)
    def _(name, d):
        x = d.array(dtypes, least=least)
        drawn = {key: d.choice(values) for key, values in options.items()}
        return called(name, [x], axis=d.axes(x.ndim), keepdims=d.flag(), **drawn)


_reduction("mean", INEXACT)
_reduction("var", FLOATS, correction=[0, 1, 0.5])
_reduction("std", FLOATS, correction=[0, 1])
_reduction("max", REALS, least=1)
_reduction("min", REALS, least=1)
_reduction("all", ANY)
_reduction("any", ANY)
_reduction("count_nonzero", ANY)


@case("cumulative_sum", "cumulative_prod")
def _(name, d):
    x = d.array(NUMBERS, low=1)
    return called(
        name, [x], axis=d.axis(x.ndim), dtype=x.dtype, include_initial=d.flag()
    )


@case(needs="rank")
def diff(d):
    x = d.array(NUMBERS, low=1)
    axis, n = d.axis(x.ndim), d.randint(1, 3)
    end = d.choice(["prepend", "append"])
    if d.flag():
        return called("diff", [x], axis=axis, n=n)
    return Call(
        lambda xp, x, y: xp.diff(x, axis=axis, n=n, **{end: y}),
        [x, d.of(d.choice([x.shape, ()]), x.dtype)],
    )


@case("softmax", "log_softmax")
def _(name, d):
    x = d.array(FLOATS, low=1, high=4)
    axis = d.axis(x.ndim)

    def reference(x):
        shares = np.exp(x) / np.exp(x).sum(axis, keepdims=True)
        return shares if name == "softmax" else np.log(shares)

    return called(name, [x], axis=axis, reference=reference)


# Searching and sorting


def _with_odd_floats(d, x):
    if x.dtype.kind == "f" and not d.smooth:
        odd = d.numpy.choice([np.nan, -np.nan, np.inf, -np.inf, -0.0], x.shape)
        return np.where(d.numpy.random(x.shape) < 0.3, odd, x).astype(x.dtype)
    return x


@case("argmax", "argmin")
def _(name, d):
    x = _with_odd_floats(d, d.array([*REALS, "bool"], low=1, least=1))
    axis = d.choice([None, d.axis(x.ndim), d.axis(x.ndim)])
    return called(name, [x], axis=axis, keepdims=d.flag())


@case(needs="rank")
def nonzero(d):
    return called("nonzero", [d.array(low=1)])


@case()
def where(d):
    shape, dtype = d.shape(), d.dtype(ANY)
    dtypes = [np.dtype(bool), dtype, dtype]
    return called("where", [d.of(d.narrowed(shape), each) for each in dtypes])


@case()
def searchsorted(d):
    line = _with_odd_floats(d, d.array(REALS, low=1, high=1))
    values = _with_odd_floats(d, d.of(d.shape(), line.dtype))
    side = d.choice(["left", "right"])
    if d.flag():
        return called(
            "searchsorted", [line, values], side=side, sorter=np.argsort(line)
        )
    return called("searchsorted", [np.sort(line), values], side=side)


@case("sort", "argsort")
def _(name, d):
    x = _with_odd_floats(d, d.array(REALS, low=1))
    axis, descending = d.axis(x.ndim), d.flag()

    def reference(x):
        order = np.argsort(x, axis, stable=True)
        if descending:  # Ties keep their order in this direction too.
            backwards = np.argsort(np.flip(x, axis), axis, stable=True)
            order = x.shape[axis] - 1 - np.flip(backwards, axis)
        return order if name == "argsort" else np.take_along_axis(x, order, axis)

    return called(name, [x], axis=axis, descending=descending, reference=reference)


# Products


@case(needs="rank")
def matmul(d):
    batch, inner, dtype = d.shape(0, 2), d.size(), d.dtype(NUMBERS)
    left = d.choice([(inner,), *[(*d.narrowed(batch), d.size(), inner)] * 2])
    right = d.choice([(inner,), *[(*d.narrowed(batch), inner, d.size())] * 2])
    return called("matmul", [d.of(left, dtype), d.of(right, dtype)])


@case()
def matrix_transpose(d):
    return called("matrix_transpose", [d.array(low=2, high=4)])


def _vectors(name, d, size, dtypes):
    batch, dtype = d.shape(0, 2), d.dtype(dtypes)
    pair = [d.of((*d.narrowed(batch), size), dtype) for _ in range(2)]
    axis = d.randint(-min(x.ndim for x in pair), -1)
    return called(name, [np.moveaxis(x, -1, axis) for x in pair], axis=axis)


@case(needs="rank")
def vecdot(d):
    return _vectors("vecdot", d, d.size(), NUMBERS)


@case(needs="rank")
def tensordot(d):
    summed, dtype = d.shape(0, 2), d.dtype(NUMBERS)
    a = d.of((*d.shape(0, 2), *summed), dtype)
    b = d.of((*summed, *d.shape(0, 2)), dtype)
    count = len(summed)
    if d.flag():
        return called("tensordot", [a, b], axes=count)
    axes = d.some_axes(a.ndim, count), d.some_axes(b.ndim, count)
    a, b = np.moveaxis(a, range(-count, 0), axes[0]), np.moveaxis(
        b, range(count), axes[1]
    )
    return called("tensordot", [a, b], axes=axes)


# The linear algebra extension


def _matrices(d, rows=None, columns=None, dtype=None, least=0):
    """Well conditioned, and with no two singular values alike."""
    rows = d.size(least) if rows is None else rows
    shape = (*d.shape(0, 2), rows, d.size(least) if columns is None else columns)
    dtype = dtype or d.dtype(INEXACT)
    values = d.numpy.normal(size=shape) + 1j * d.numpy.normal(size=shape)
    values = 0.2 * values + np.eye(*shape[-2:]) * np.arange(2, 2 + shape[-1])
    return (values if dtype.kind == "c" else values.real).astype(dtype)


def _squares(d):
    size = d.size()
    return _matrices(d, size, size)


def _adjoint(xp, x):
    return np.conj(x.mT) if xp is np else xp.conj(xp.matrix_transpose(x))


@case("linalg.cross", needs="rank")
def _(name, d):
    return _vectors(name, d, 3, [*INEXACT, "int32", "int64"])


@case("linalg.outer")
def _(name, d):
    dtype = d.dtype(NUMBERS)
    return called(name, [d.of((d.size(),), dtype) for _ in range(2)])


@case("linalg.diagonal")
def _(name, d):
    return called(name, [d.array(low=2, high=4)], offset=d.randint(-4, 4))


@case("linalg.trace")
def _(name, d):
    x = d.array(NUMBERS, low=2, high=4)
    return called(name, [x], offset=d.randint(-3, 3), dtype=x.dtype)


@case("linalg.det", "linalg.slogdet", "linalg.inv", "linalg.eigvalsh")
def _(name, d):
    return called(name, [_squares(d)])


@case("linalg.svdvals")
def _(name, d):
    return called(name, [_matrices(d)])


@case("linalg.matrix_power")
def _(name, d):
    if d.flag():
        return called(name, [_squares(d) / 3], d.randint(-3, 6))
    return called(name, [d.of((2, 3, 3), NUMBERS)], d.randint(0, 5))


@case("linalg.cholesky")
def _(name, d):
    upper = d.flag()
    return Call(
        lambda xp, x: xp.linalg.cholesky(x + _adjoint(xp, x), upper=upper),
        [_squares(d)],
    )


@case("linalg.solve", needs="rank")
def _(name, d):
    x = _squares(d)
    matrices = (
        *d.shape(0, 1) * (x.ndim == 2),
        *d.narrowed(x.shape[:-2]),
        x.shape[-1],
        d.size(),
    )
    return called(name, [x, d.of(d.choice([x.shape[-1:], matrices]), x.dtype)])


@case("linalg.pinv", "linalg.matrix_rank")
def _(name, d):
    x = _matrices(d, least=1)
    if d.flag() and not d.smooth:
        x[..., 0] = 0
    rtol = d.choice([None, 0.55, np.full(x.shape[:-2], 0.55)])
    return called(name, [x], rtol=rtol)


# The signs of their vectors are free, so these compare what does not depend on them.


@case("linalg.eigh")
def _(name, d):
    def call(xp, x):
        found = xp.linalg.eigh(x)
        vectors = found.eigenvectors
        return found.eigenvalues, abs(vectors), _adjoint(xp, vectors) @ vectors

    return Call(call, [_squares(d)])


@case("linalg.qr")
def _(name, d):
    x, mode = _matrices(d), "reduced" if d.smooth else d.choice(["reduced", "complete"])

    def call(xp, x):
        found = xp.linalg.qr(x, mode=mode)
        return abs(found.R), found.Q @ found.R, _adjoint(xp, found.Q) @ found.Q

    return Call(call, [x.mT if d.smooth and x.shape[-2] < x.shape[-1] else x])


@case("linalg.svd")
def _(name, d):
    x, full = _matrices(d), d.flag() and not d.smooth
    count = min(x.shape[-2:])

    def call(xp, x):
        u, s, vh = xp.linalg.svd(x, full_matrices=full)
        rotation = u[..., :count] @ vh[..., :count, :]
        return s, rotation, u @ _adjoint(xp, u), _adjoint(xp, vh) @ vh

    return Call(call, [x])


@case("linalg.vector_norm")
def _(name, d):
    order = d.choice([2, 2, 1, 0, 3, 0.5, -1, np.inf, -np.inf])
    x = d.array(INEXACT, low=1, least=int(order < 0))
    return called(name, [x], axis=d.axes(x.ndim), keepdims=d.flag(), ord=order)


@case("linalg.matrix_norm")
def _(name, d):
    order = d.choice(["fro", "nuc", 1, 2, np.inf, -1, -2, -np.inf])
    x = _matrices(d, least=int(order in (-1, -2, -np.inf)))
    return called(name, [x], keepdims=d.flag(), ord=order)
