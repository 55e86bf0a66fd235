"""Python names for a model's ops, scopes and functions, and the module's imports."""

import builtins
import keyword
import re
from collections import Counter
from collections.abc import Container, Sequence

from opsmith import rebuild
from opsmith.generator.naming import snake_case
from opsmith.protos.data_types import DATA_TYPES

_MAX_LENGTH = 40
_MAX_PARTS = 3

_IMPORTABLE = {
    "pathlib": ["Path"],
    "typing": ["Any", "NamedTuple"],
    "opsmith": [
        *[name for _, name in DATA_TYPES.values()],
        *[
            "AttrPlaceholder",
            "Constant",
            "FunctionRef",
            "Operand",
            "Operation",
            "Scope",
        ],
        "UNKNOWN_RANK",
    ],
    "opsmith.rebuild": rebuild.__all__,
}
_HOMES = {name: module for module, names in _IMPORTABLE.items() for name in names}
_RESERVED = frozenset(
    [
        *keyword.kwlist,
        *_HOMES,
        *["ARRAYS", "FUNCTION_DETAILS", "OUTPUT_SHAPES", "SIGNATURES", "StaticShape"],
        *["build", "np", "scope"],
    ]
)
# What TensorFlow and opsmith add to a traced function's own name.
_DECORATION = re.compile(r"\A__inference_|(?:_[0-9a-f]{16}){1,8}\Z")


class Namespace:
    """Hands out each name once, and none that an outer namespace has."""

    def __init__(self, outer: Container[str] = _RESERVED) -> None:
        self._outer = outer
        self._tries: dict[str, int] = {}

    def __contains__(self, name: object) -> bool:
        return name in self._tries or name in self._outer

    def claim(self, *choices: str) -> str:
        """The first choice that is free, or else the last with a number."""
        stem = choices[-1]
        name = next((choice for choice in choices if choice not in self), stem)
        while name in self:
            self._tries[stem] = self._tries.get(stem, 1) + 1
            name = f"{stem.rstrip('_')}_{self._tries[stem]}"
        self._tries[name] = 1
        return name

    def claim_all(self, paths: Sequence[str]) -> list[str]:
        """Names each path by the fewest of its last parts that tell it from the rest."""
        parts = [path.rsplit("/", _MAX_PARTS)[-_MAX_PARTS:] for path in paths]
        choices = [
            [variable("/".join(each[start:])) for start in reversed(range(len(each)))]
            for each in parts
        ]
        uses = Counter(name for names in choices for name in set(names))
        return [
            self.claim(next((name for name in names if uses[name] == 1), names[-1]))
            for names in choices
        ]


def variable(text: str) -> str:
    """A lower-case identifier that recalls `text`, whatever that holds."""
    words = re.findall("[a-z0-9]+", snake_case(text[-4 * _MAX_LENGTH :]))
    while len(words) > 1 and len("_".join(words)) > _MAX_LENGTH:
        del words[0]
    name = "_".join(words)[:_MAX_LENGTH] or "node"
    if name[0].isdigit():
        return f"n{name}"
    return f"{name}_" if name in _RESERVED or hasattr(builtins, name) else name


def function_variable(name: str) -> str:
    return variable(_DECORATION.sub("", name))


class Imports:
    """`imports["Float32"]` notes the use and gives the spelling."""

    def __init__(self, namespace: Namespace) -> None:
        self._namespace = namespace
        self._members: dict[str, dict[str, str]] = {}
        self._modules: dict[str, str] = {}

    def __getitem__(self, name: str) -> str:
        if name == "np":
            self._modules["numpy"] = name
        elif name == "StaticShape":  # The name `Shape` is kept for the op's class.
            self._members.setdefault("opsmith", {})["Shape"] = name
        else:
            self.add(name)
        return name

    def add(self, *names: str) -> None:
        for name in names:
            self._members.setdefault(_HOMES[name], {})[name] = name

    def op_class(self, package: str, name: str) -> str:
        members = self._members.setdefault(package, {})
        if name not in members:
            members[name] = self._namespace.claim(name, f"{name}Op")
        return members[name]

    def package(self, name: str) -> str:
        if name not in self._modules:
            # No variable is in upper case, so none can hide this.
            alias = name.replace(".", "_").upper()
            self._modules[name] = self._namespace.claim(alias)
        return self._modules[name]

    def sections(self) -> list[list[str]]:
        """The statements: the standard library's, NumPy's, and then the rest."""
        sections: list[list[str]] = [[], [], []]
        for module, alias in sorted(self._modules.items()):
            section = sections[1 if module == "numpy" else 2]
            section.append(f"import {module} as {alias}")
        for module, members in sorted(self._members.items()):
            names = ", ".join(
                name if name == alias else f"{name} as {alias}"
                for name, alias in sorted(members.items())
            )
            section = sections[0 if module in ("pathlib", "typing") else 2]
            section.append(f"from {module} import {names}")
        return [section for section in sections if section]
