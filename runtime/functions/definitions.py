"""FunctionDefs linked to those that they call, so that each is stored only once."""

import hashlib
from collections.abc import Iterable, Mapping

from opsmith.functions.lines import copy_lines
from opsmith.protos.function_names import functions_in, names_used
from opsmith.protos.messages import FunctionDef
from opsmith.protos.parsing import as_message, copy_of


class Definition:
    """Never changes once it is made. Imported functions may call in a cycle."""

    __slots__ = ("proto", "name", "callees")

    def __init__(
        self, proto: FunctionDef, callees: Iterable["Definition"] = ()
    ) -> None:
        self.proto = proto
        self.name = proto.signature.name
        self.callees = list(callees)

    def closure(self, present: Mapping[str, FunctionDef]) -> list[FunctionDef]:
        """This and all that it calls, callees first, but for what is already there."""
        ordered = []
        seen = {self}
        stack = [(self, iter(self.callees))]
        if present.get(self.name) is self.proto:
            return []
        while stack:
            callee = next(stack[-1][1], None)
            if callee is None:
                ordered.append(stack.pop()[0].proto)
            elif callee not in seen and not callee._is_in(present):
                seen.add(callee)
                stack.append((callee, iter(callee.callees)))
        return ordered

    def _is_in(self, library: Mapping[str, FunctionDef]) -> bool:
        other = library.get(self.name)
        return other is self.proto or other == self.proto


def digest_of(protos: Iterable[FunctionDef]) -> str:
    digest = hashlib.sha256()
    for proto in protos:
        digest.update(proto.SerializeToString(deterministic=True))
    return digest.hexdigest()[:16]


def name_by_content(proto: FunctionDef, stem: str) -> None:
    """Equal bodies then share a name in every graph and process, and no others do."""
    proto.signature.name = stem
    proto.signature.name = f"{stem}_{digest_of([proto])}"


def link(proto: FunctionDef, library: Mapping[str, FunctionDef]) -> Definition:
    """Finds a function's callees, at any depth, in `library`."""
    root = Definition(proto)
    linked = {root.name: root}
    pending = [root]
    while pending:
        caller = pending.pop()
        for name in dict.fromkeys(names_used(caller.proto.node_def)):
            if name not in linked and name in library:
                linked[name] = Definition(
                    copy_of(as_message(library[name], FunctionDef))
                )
                pending.append(linked[name])
            if name in linked:
                caller.callees.append(linked[name])
    return root


def with_unique_names(definition: Definition) -> Definition:
    """A copy of a function and its callees, under names that no other body has."""
    protos = definition.closure({})
    digest = digest_of(protos)
    names = {p.signature.name: f"{p.signature.name}_{digest}" for p in protos}
    copies = {names[proto.signature.name]: copy_of(proto) for proto in protos}
    for name, copy in copies.items():
        copy_lines(copy.signature.name, name)
        copy.signature.name = name
        for node in copy.node_def:
            node.op = names.get(node.op, node.op)
            for function in functions_in(node.attr):
                function.name = names.get(function.name, function.name)
    return link(copies[names[definition.name]], copies)
