"""The ops that TensorFlow has not been given yet, and those that it has refused."""

import contextlib
import copy
from collections import ChainMap
from collections.abc import Callable, MutableMapping, Sequence
from typing import Any

from opsmith.core.operation import Operation
from opsmith.errors import EngineError, OpsmithError
from opsmith.graphs.walking import ancestors, sources_of


class PendingOps:
    """Hands ops over in batches, since each import costs as much as the whole graph.

    A batch that fails is halved, and each later request tries one more part of it, until
    the ops at fault are found. Those, and all that needs them, then fail at once.
    """

    def __init__(
        self,
        present: MutableMapping[Operation, Any],
        add: Callable[[list[Operation]], None],
    ) -> None:
        """`add` gets ops with all that they lack, and puts them in `present` or raises."""
        self.refusals: dict[Operation, EngineError] = {}
        """Errors go in and out as copies, or their tracebacks would grow with each use."""
        self._present = present
        self._add = add
        self._batches: list[list[Operation]] = []

    def clear(self) -> None:
        self.refusals.clear()
        self._batches.clear()

    def offer(self, ops: Sequence[Operation]) -> None:
        """Tries a new batch at once."""
        with contextlib.suppress(OpsmithError):
            return self.require(ops)
        self._halve(ancestors(ops, self._present))

    def advance(self) -> None:
        """Tries the next part of a batch that failed."""
        while self._batches:
            batch = [
                op
                for op in self._batches.pop()
                if op not in self._present and not self._refusal_of(op)
            ]
            if batch:
                with contextlib.suppress(OpsmithError):
                    return self.require(batch)
                return self._halve(batch)

    def require(self, ops: Sequence[Operation]) -> None:
        """Adds these ops and all that they need, or raises."""
        try:
            if missing := self._missing(ops):
                self._add(missing)
        except EngineError as error:
            if len(ops) == 1:
                self.refusals[ops[0]] = copy.copy(error)
            raise

    def _halve(self, batch: list[Operation]) -> None:
        if half := len(batch) // 2:
            self._batches += batch[half:], batch[:half]

    def _missing(self, ops: Sequence[Operation]) -> list[Operation]:
        if not self.refusals:
            return ancestors(ops, self._present)
        missing = ancestors(ops, ChainMap(self._present, self.refusals))
        for op in (*ops, *missing):
            if error := self._refusal_of(op):
                raise copy.copy(error)
        return missing

    def _refusal_of(self, op: Operation) -> EngineError | None:
        """The op's own error, or else that of one of its inputs or control inputs."""
        if self.refusals and op not in self._present:
            for each in (op, *sources_of(op)):
                if each in self.refusals:
                    return self.refusals.setdefault(op, self.refusals[each])
        return None
