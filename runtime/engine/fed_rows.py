"""An optimizer takes the rows behind a gather's gradient, so its feed must replace those."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.core.operands import Output
from opsmith.graphs.row_marks import feedable_rows


class FedRows:
    """The further feeds of one kind of run."""

    def __init__(self, fed: Sequence[Output[Any]]) -> None:
        given = set(fed)
        self._gradients = [
            (place, pairs)
            for place, pairs in enumerate(map(feedable_rows, fed))
            if pairs and all(map(given.isdisjoint, pairs))
        ]
        self.tensors = [x for _, pairs in self._gradients for p in pairs for x in p]

    def arrays(self, fed: Sequence[NDArray[Any]]) -> list[NDArray[Any]]:
        """A value for each of `tensors`. The first part of a sum gets all the rows."""
        arrays: list[NDArray[Any]] = []
        for place, pairs in self._gradients:
            rows = np.atleast_1d(fed[place])
            for _, ids in pairs:
                arrays += rows, np.arange(len(rows), dtype=ids.dtype.numpy_dtype)
                rows = rows[:0]
        return arrays
