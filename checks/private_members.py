"""Finds each use of a private member that another package owns.

Importing it, reading it, naming it in a string, overriding it and reaching it through
`self` in a subclass all count. There are no types here, so ownership goes by name. Where
a name is private both in the package that uses it and in a lower one, the use counts.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from checks.sources import Finding, Source

_SETTERS = {"setattr", "delattr", "__setattr__", "__delattr__"}
_MUTATORS = {
    *["append", "extend", "insert", "remove", "pop", "sort", "reverse", "clear"],
    *["add", "discard", "update", "setdefault", "popitem", "set"],
}


class Use(NamedTuple):
    finding: Finding
    is_write: bool


def private_uses(sources: Sequence[Source], levels: Mapping[str, int]) -> list[Use]:
    owners = _Owners(sources, levels)
    uses = []
    for source in sources:
        written = set(_written(source.tree))
        for node, name in owners.crossings(source):
            is_write = node in written
            text = f"{'writes' if is_write else 'uses'} {name}"
            uses.append(Use(Finding(source.path, node.lineno, text), is_write))
    return sorted(uses)


class _Owners:
    def __init__(self, sources: Sequence[Source], levels: Mapping[str, int]) -> None:
        self._levels = levels
        self._classes: dict[str, list[tuple[str, ast.ClassDef]]] = defaultdict(list)
        self._members: dict[ast.ClassDef, set[str]] = {}
        self._packages: dict[str, set[str]] = defaultdict(set)
        for source in sources:
            for node in ast.walk(source.tree):
                if isinstance(node, ast.ClassDef):
                    self._classes[node.name].append((source.package, node))
                    self._members[node] = {name for _, name in _definitions(node)}
                    for name in self._members[node]:
                        self._packages[name].add(source.package)

    def crossings(self, source: Source) -> Iterator[tuple[ast.stmt | ast.expr, str]]:
        package = source.package
        modules = set()
        for node in ast.walk(source.tree):
            match node:
                case ast.ImportFrom(module=str(module)) if module.startswith("opsmith"):
                    for alias in node.names:
                        if f"{module}.{alias.name}".split(".")[1] != package:
                            modules.add(alias.asname or alias.name)
                            if _is_private(alias.name):
                                yield node, alias.name
                case ast.ClassDef():
                    inherited = self._inherited(node, package)
                    inner = (x for x in ast.walk(node) if isinstance(x, ast.Attribute))
                    own = [(x, x.attr) for x in inner if _is_self(x.value)]
                    overrides = [x for x in _definitions(node) if x not in own]
                    yield from (x for x in (*own, *overrides) if x[1] in inherited)
                case ast.Attribute(value=value, attr=name) if not _is_self(value):
                    is_imported = isinstance(value, ast.Name) and value.id in modules
                    if _is_private(name) and (
                        is_imported or self._is_foreign(name, package)
                    ):
                        yield node, name
                case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
                    if "attr" in name or name == "methodcaller":
                        yield from self._spelt(node, node.args, package)
                case ast.Subscript(slice=key):
                    yield from self._spelt(node, [key], package)

    def _spelt(
        self, node: ast.expr, arguments: Sequence[ast.expr], package: str
    ) -> Iterator[tuple[ast.expr, str]]:
        """Members named in strings, as for `getattr`, `attrgetter` or `vars(x)[...]`."""
        for argument in arguments:
            if isinstance(argument, ast.Constant):
                for name in str(argument.value).split("."):
                    if self._is_foreign(name, package):
                        yield node, name

    def _is_foreign(self, name: str, package: str) -> bool:
        owners = self._packages.get(name, set())
        if package not in owners:
            return bool(owners)
        return any(self._levels[each] < self._levels[package] for each in owners)

    def _inherited(self, node: ast.ClassDef, package: str) -> set[str]:
        """The private members that the class has from bases in other packages."""
        names: set[str] = set()
        for base in node.bases:
            base = base.value if isinstance(base, ast.Subscript) else base
            name = getattr(base, "id", None) or getattr(base, "attr", "")
            for owner, parent in self._classes.get(name, ()):
                if parent is not node:
                    names |= self._members[parent] if owner != package else set()
                    names |= self._inherited(parent, package)
        return names


def _definitions(node: ast.ClassDef) -> Iterator[tuple[ast.stmt | ast.expr, str]]:
    """Its private methods, class attributes, and attributes that it sets on `self`."""
    for statement in node.body:
        match statement:
            case (
                ast.FunctionDef(name=name)
                | ast.Assign(targets=[ast.Name(id=name)])
                | ast.AnnAssign(target=ast.Name(id=name))
            ) if _is_private(name):
                yield statement, name
    for inner in ast.walk(node):
        match inner:
            case ast.Attribute(ctx=ast.Store(), attr=name) if _is_private(name):
                if _is_self(inner.value):
                    yield inner, name


def _written(tree: ast.Module) -> Iterator[ast.AST]:
    """The expressions that are assigned to, or whose contents are changed."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(
                ctx=ast.Store() | ast.Del()
            ):
                yield from _holders(node)
            case ast.Call(func=ast.Attribute(value=value, attr=name)) if (
                name in _MUTATORS
            ):
                yield from _holders(value)
            case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if (
                name in _SETTERS
            ):
                yield node


def _holders(node: ast.expr) -> Iterator[ast.expr]:
    """`a.b[c]`, `a.b` and `a`: changing the first changes what the others hold."""
    yield node
    while isinstance(node, ast.Attribute | ast.Subscript):
        yield (node := node.value)


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.endswith("_")


def _is_self(node: ast.expr) -> bool:
    match node:
        case ast.Name(id="self" | "cls") | ast.Call(func=ast.Name(id="super")):
            return True
    return False
