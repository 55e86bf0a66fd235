"""Tells whether a function, or any that it calls, has a node of some kind."""

from collections.abc import Callable
from weakref import WeakKeyDictionary

from opsmith.graphs.library import Definition
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.messages import NodeDef


class Trait:
    """Remembers its answers, or a chain of calls would cost its square."""

    def __init__(self, test: Callable[[NodeDef], object]) -> None:
        self._test = test
        self._answers = WeakKeyDictionary[Definition, bool]()

    def __call__(self, definition: Definition) -> bool:
        answers = self._answers
        if definition not in answers:
            new = walk([definition], lambda each: each.callees, answers)
            direct = [
                each
                for each in new
                if any(map(answers.get, each.callees))
                or any(map(self._test, each.proto.node_def))
            ]
            callers = consumers(new, lambda each: each.callees)
            found = set(walk(direct, callers.__getitem__))
            answers.update({each: each in found for each in new})
        return answers[definition]
