"""Cases for every gradient rule, by op group."""

from tests.support.gradient_cases import (
    arrays,
    elementwise,
    matrices,
    networks,
    sequences,
    solvers,
    sparse,
    warps,
)
from tests.support.gradient_cases.making import CASES

__all__ = [
    "CASES",
    "arrays",
    "elementwise",
    "matrices",
    "networks",
    "sequences",
    "solvers",
    "sparse",
    "warps",
]
