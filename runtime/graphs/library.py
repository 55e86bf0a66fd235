"""The functions that an environment's ops can call."""

import functools
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from opsmith.core.forms import OpForm
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithValueError
from opsmith.graphs.walking import walk
from opsmith.locations import Location
from opsmith.protos.function_names import names_used, rename_functions
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.parsing import copy_of

Locations: TypeAlias = Mapping[str, Location | None]


class Definition:
    """A FunctionDef that knows the functions it calls, which may call it in turn."""

    def __init__(
        self,
        proto: FunctionDef,
        callees: "list[Definition] | Mapping[str, Definition]",
        locations: Locations | None = None,
    ) -> None:
        """`callees` lists them, or has them by name among other functions."""
        self.proto = proto
        self.name = proto.signature.name
        self.locations = locations or {}
        """The user's line for each node, if the function was traced."""
        self._callees = callees

    @property
    def callees(self) -> "list[Definition]":
        if not isinstance(found := self._callees, list):
            names = dict.fromkeys(names_used(self.proto.node_def))
            found = self._callees = [found[name] for name in names if name in found]
        return found

    @functools.cached_property
    def schema(self) -> OpSchema:
        return OpSchema(self.proto.signature)

    def closure(self) -> "list[Definition]":
        """This and all that it calls, callees first."""
        return walk([self], lambda each: each.callees)


def link(protos: Iterable[FunctionDef]) -> dict[str, Definition]:
    """Definitions, by name, of functions that call each other."""
    linked: dict[str, Definition] = {}
    linked.update((each.signature.name, Definition(each, linked)) for each in protos)
    return linked


class Library(dict[str, FunctionDef]):
    """FunctionDefs by name. Change it only through `add`, `truncate` and `retain`.

    An inner library is a function body's. It holds only what the body itself calls, or
    a chain of calls would cost its square, and finds other names in the `outer` one.
    """

    def __init__(
        self,
        outer: "Library | None" = None,
        on_add: Callable[[FunctionDef], None] | None = None,
    ) -> None:
        self.definitions: dict[str, Definition] = {}
        self._outer = outer
        self._on_add = on_add

    def find(self, name: str) -> Definition | None:
        library: Library | None = self
        while library is not None and name not in library:
            library = library._outer
        return None if library is None else library.definitions[name]

    def add(self, definition: Definition) -> None:
        """Adds a function and, unless this is an inner library, all that it calls."""
        self.add_all(self._lacking(definition) if self._outer is None else [definition])

    def add_all(self, definitions: Iterable[Definition]) -> None:
        """Adds just these, in this order."""
        for each in definitions:
            if each.name not in self:
                if self._on_add:
                    self._on_add(each.proto)
                self[each.name], self.definitions[each.name] = each.proto, each
            elif not self._has(each):
                raise OpsmithValueError(f"another function is named {each.name!r}")

    def has_room_for(self, definition: Definition) -> bool:
        """Whether `add` would meet no other function under one of the same names."""
        lacking = self._lacking(definition)
        return all(each.name not in self or self._has(each) for each in lacking)

    def truncate(self, count: int) -> None:
        """Keeps the first `count` functions."""
        while len(self) > count:
            del self.definitions[self.popitem()[0]]

    def retain(self, names: Iterable[str]) -> None:
        """Keeps only these functions, in this order."""
        kept = [self.definitions[name] for name in names]
        self.truncate(0)
        self.add_all(kept)

    def called_by(self, nodes: Iterable[NodeDef]) -> list[FunctionDef]:
        """The functions here that running these nodes can reach."""

        def callees(nodes: Iterable[NodeDef]) -> list[str]:
            return [name for name in names_used(nodes) if name in self]

        names = walk(callees(nodes), lambda name: callees(self[name].node_def))
        return [self[name] for name in names]

    def called_by_forms(self, forms: Iterable[OpForm]) -> list[FunctionDef]:
        calls = [f for f in forms if f.schema.function_attrs or f.schema.name in self]
        return self.called_by(form.node for form in calls) if calls else []

    def op_types(self, forms: Iterable[OpForm]) -> set[str]:
        """The types of these ops, and of all those in the functions that they reach."""
        forms = set(forms)
        inner = {x.op for each in self.called_by_forms(forms) for x in each.node_def}
        return inner | {form.schema.name for form in forms}

    def _has(self, definition: Definition) -> bool:
        present = self.get(definition.name)
        return present is definition.proto or present == definition.proto

    def _lacking(self, definition: Definition) -> list[Definition]:
        if self.get(definition.name) is definition.proto:
            return []
        return walk([definition], lambda x: [c for c in x.callees if not self._has(c)])


def digest_of(protos: Iterable[FunctionDef]) -> str:
    import hashlib  # Here, since it is slow to load and most graphs have no functions.

    encoded = (proto.SerializeToString(deterministic=True) for proto in protos)
    return hashlib.sha256(b"".join(encoded)).hexdigest()[:16]


def name_by_content(proto: FunctionDef, stem: str) -> None:
    """Equal bodies then share a name in every graph and process, and no others do."""
    proto.signature.name = stem
    proto.signature.name = f"{stem}_{digest_of([proto])}"


def with_unique_names(definition: Definition) -> Definition:
    """A copy of a function and its callees, under names that no other body has."""
    originals = definition.closure()
    copies = [copy_of(each.proto) for each in originals]
    digest = digest_of(copies)
    names = {each.name: f"{each.name}_{digest}" for each in originals}
    rename_functions(copies, names)
    linked = link(copies)
    for each in originals:
        linked[names[each.name]].locations = each.locations
    return linked[names[definition.name]]
