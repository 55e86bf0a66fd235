"""The functions of an eager context, each kept only while something can still call it."""

import collections
import threading
import weakref
from collections.abc import Iterable

from opsmith.engine.eager_context import EagerContext
from opsmith.graphs.library import Definition, Library

_RECENT_OPS = 16


class _Recent(threading.local):
    """The functions that this thread added for its next op, and for the last few.

    A traced callable has no other owner. Tracing it again also finds it ready to run.
    """

    def __init__(self) -> None:
        self.batches = collections.deque[dict[str, Definition]]([{}], _RECENT_OPS)


class EagerLibrary(Library):
    """Holds its definitions weakly. Adding one removes those that have been dropped."""

    def __init__(self, context: EagerContext) -> None:
        super().__init__(on_add=context.add_function)
        self._context = context
        self.definitions = weakref.WeakValueDictionary()  # type: ignore[assignment]
        self._equals = weakref.WeakKeyDictionary[Definition, Definition | None]()
        """For each definition that was added, any equal one that stands for it here."""
        self._recent = _Recent()
        self._lock = threading.RLock()

    def find(self, name: str) -> Definition | None:
        return self.definitions.get(name)

    def add(self, definition: Definition) -> None:
        if definition not in self._equals:
            self.add_all(definition.closure())

    def add_all(self, definitions: Iterable[Definition]) -> None:
        with self._lock:
            if len(self.definitions) < len(self):
                for name in list(self):
                    self._find_or_remove(name)
            for each in definitions:
                ours = self._find_or_remove(each.name) or each
                super().add_all([each])
                self._recent.batches[-1][each.name] = ours
                self._equals[each] = None if ours is each else ours

    def _find_or_remove(self, name: str) -> Definition | None:
        if (definition := self.find(name)) is None and name in self:
            del self[name]
            self._context.remove_function(name)
        return definition

    def note_new_op(self) -> None:
        """Call for each new form of op that runs functions."""
        self._recent.batches.append({})
