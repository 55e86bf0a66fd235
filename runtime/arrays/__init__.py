"""Everyday functions on operands, as the Python array API standard (2024.12) has them."""

from typing import TYPE_CHECKING

from opsmith.arrays import linalg
from opsmith.arrays.activations import log_softmax, softmax
from opsmith.arrays.building import no_function
from opsmith.arrays.creation import (
    asarray,
    astype,
    empty,
    empty_like,
    full,
    full_like,
    ones,
    ones_like,
    zeros,
    zeros_like,
)
from opsmith.arrays.indexing import take, take_along_axis
from opsmith.arrays.manipulation import (
    broadcast_arrays,
    broadcast_to,
    concat,
    expand_dims,
    flip,
    moveaxis,
    permute_dims,
    repeat,
    reshape,
    roll,
    squeeze,
    stack,
    tile,
    unstack,
)
from opsmith.arrays.products import matmul, matrix_transpose, tensordot, vecdot
from opsmith.arrays.ranges import arange, eye, linspace, meshgrid, tril, triu
from opsmith.arrays.reductions import (
    all,
    any,
    cumulative_prod,
    cumulative_sum,
    diff,
    max,
    mean,
    min,
    prod,
    std,
    sum,
    var,
)
from opsmith.arrays.searching import (
    argmax,
    argmin,
    count_nonzero,
    nonzero,
    searchsorted,
    where,
)
from opsmith.arrays.sorting import argsort, sort

__all__ = [
    "all",
    "any",
    "arange",
    "argmax",
    "argmin",
    "argsort",
    "asarray",
    "astype",
    "broadcast_arrays",
    "broadcast_to",
    "concat",
    "count_nonzero",
    "cumulative_prod",
    "cumulative_sum",
    "diff",
    "empty",
    "empty_like",
    "expand_dims",
    "eye",
    "flip",
    "full",
    "full_like",
    "linalg",
    "linspace",
    "log_softmax",
    "matmul",
    "matrix_transpose",
    "max",
    "mean",
    "meshgrid",
    "min",
    "moveaxis",
    "nonzero",
    "ones",
    "ones_like",
    "permute_dims",
    "prod",
    "repeat",
    "reshape",
    "roll",
    "searchsorted",
    "softmax",
    "sort",
    "squeeze",
    "stack",
    "std",
    "sum",
    "take",
    "take_along_axis",
    "tensordot",
    "tile",
    "tril",
    "triu",
    "unstack",
    "var",
    "vecdot",
    "where",
    "zeros",
    "zeros_like",
]

if not TYPE_CHECKING:  # A checker would take every misspelling for a function.

    def __getattr__(name):
        raise no_function(name, __all__)
