"""Plans the `with_*` calls that ops are built under. One that is shared gets a variable."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from opsmith.decompiler.names import Namespace, variable
from opsmith.decompiler.values import quote

SUB_SCOPE = "with_sub_scope"
_MAX_DEPTH = 32  # Deeper parts stay in the op's name.


class ScopeCall(NamedTuple):
    method: str
    argument: str
    """Python source; for a sub-scope, its bare name."""
    hint: str
    """What to call the variable."""


def split_name(name: str) -> tuple[list[ScopeCall], str]:
    """The sub-scopes of a node's name, and the rest of it, which is never empty."""
    *parts, last = name.split("/", _MAX_DEPTH)
    if not last:
        last = f"{parts.pop()}/"
    return [ScopeCall(SUB_SCOPE, part, part) for part in parts], last


@dataclass(eq=False)
class Place:
    """A scope: the root, or one step from another."""

    step: ScopeCall
    parent: "Place | None"
    children: "dict[ScopeCall, Place]" = field(default_factory=dict)
    uses: int = 0
    name: str = ""


class ScopePlan:
    def __init__(self, namespace: Namespace, lines: list[str]) -> None:
        self._namespace = namespace
        self._lines = lines
        self._root = Place(ScopeCall("", "", ""), None, name="scope")

    def add(self, steps: Iterable[ScopeCall]) -> Place:
        """Notes one op's scope. Add them all before `spell`, which counts their uses."""
        place = self._root
        for step in steps:
            if step not in place.children:
                place.children[step] = Place(step, place)
                place.uses += 1
            place = place.children[step]
        place.uses += 1
        return place

    def spell(self, place: Place) -> str:
        """An expression for the scope, after any lines that it needs."""
        if place.name or place.parent is None:
            return place.name
        (method, argument, hint), parent = place.step, place.parent
        if method == SUB_SCOPE:
            while parent.parent and parent.uses == 1 and parent.step.method == method:
                argument, parent = f"{parent.step.argument}/{argument}", parent.parent
            argument = quote(argument)
        outer = self.spell(parent)
        call = f"{outer}.{method}({argument})"
        if place.uses == 1:
            return call
        own = variable(hint)
        choices = [own, f"{own.rstrip('_')}_scope"]
        if parent.step.hint:
            nested = variable(f"{parent.step.hint}_{hint}")
            choices = [own, nested, f"{nested}_scope"]
        place.name = self._namespace.claim(*choices)
        self._lines.append(f"{place.name} = {call}")
        return place.name
