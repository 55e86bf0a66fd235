"""Collects the names that a generated module uses, and writes its imports."""

import re
from collections.abc import Container

BINDINGS = "opsmith.core.bindings"

_BUILTINS = "bool bytes float int list object property staticmethod str tuple type"
_STANDARD = {
    **dict.fromkeys(_BUILTINS.split(), "builtins"),
    **dict.fromkeys(["Callable", "Sequence"], "collections.abc"),
    **dict.fromkeys(["inf", "nan"], "math"),
    **dict.fromkeys(["Any", "Literal", "NamedTuple"], "typing"),
}


class Imports:
    """`imports["Any"]` notes the use and gives the spelling.

    That is `_Any` if the module defines an `Any` of its own. No name from an OpDef
    starts with an underscore, so the second spelling is always free.
    """

    home = BINDINGS
    """The module of each name that is not the standard library's."""

    def __init__(self, defined: Container[str] = ()) -> None:
        self._defined = defined
        self._used: dict[str, dict[str, str]] = {}
        self._modules: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        return self.take(_STANDARD.get(name, self.home), name)

    def take(self, module: str, name: str) -> str:
        spelling = self.own(name)
        if module != "builtins" or spelling != name:
            self._used.setdefault(module, {})[name] = ""
            if spelling != name:
                self._used[module][name] = spelling
        return spelling

    def module(self, module: str, alias: str) -> str:
        """Imports a whole module that is not the standard library's."""
        return self._modules.setdefault(module, self.own(alias))

    def export(self, module: str, name: str) -> None:
        """Imports `name as name`, which is how a stub makes it public."""
        self._used.setdefault(module, {})[name] = name

    def own(self, name: str) -> str:
        """The spelling for something that the generated code defines for itself."""
        return f"_{name}" if name in self._defined else name

    def sections(self) -> list[list[str]]:
        """The import statements, grouped and ordered as isort would have them."""
        sections: dict[int, list[str]] = {0: [], 1: [], 2: []}
        sections[1] += (f"import {m} as {alias}" for m, alias in self._modules.items())
        for module in sorted(self._used, key=_natural):
            section = 2 if module.startswith(".") else int(module == BINDINGS)
            sections[section] += _statements(module, self._used[module])
        return [section for section in sections.values() if section]


def _statements(module: str, aliases: dict[str, str]) -> list[str]:
    names = sorted(aliases, key=_member_order)
    plain = [name for name in names if not aliases[name]]
    return [
        f"from {module} import "
        + (f"{name} as {aliases[name]}" if aliases[name] else ", ".join(plain))
        for name in names
        if aliases[name] or name == plain[0]
    ]


def _member_order(name: str) -> tuple[int, str, str]:
    rank = 0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2
    return rank, _natural(name.lower()), name


def _natural(text: str) -> str:
    return re.sub(r"[0-9]+", lambda number: number[0].zfill(12), text)
