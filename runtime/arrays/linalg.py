"""The linear algebra extension of the Python array API standard."""

from opsmith.arrays.factorisations import (
    cholesky,
    det,
    eigh,
    eigvalsh,
    inv,
    matrix_rank,
    pinv,
    qr,
    slogdet,
    solve,
    svd,
    svdvals,
)
from opsmith.arrays.matrices import (
    diagonal,
    matrix_norm,
    matrix_power,
    trace,
    vector_norm,
)
from opsmith.arrays.products import (
    cross,
    matmul,
    matrix_transpose,
    outer,
    tensordot,
    vecdot,
)

__all__ = [
    "cholesky",
    "cross",
    "det",
    "diagonal",
    "eigh",
    "eigvalsh",
    "inv",
    "matmul",
    "matrix_norm",
    "matrix_power",
    "matrix_rank",
    "matrix_transpose",
    "outer",
    "pinv",
    "qr",
    "slogdet",
    "solve",
    "svd",
    "svdvals",
    "tensordot",
    "trace",
    "vecdot",
    "vector_norm",
]
