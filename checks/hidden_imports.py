"""Finds the upward imports that `lint-imports` cannot see.

It sees every import statement, in a function too. It does not see a module that is named
in a string, nor a name that comes through the lazy exports of `opsmith` itself.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping

from checks.sources import Finding, Source

_IMPORTERS = {"import_module", "__import__", "run_module", "resolve_name"}
_MODULE_NAME = re.compile(r"opsmith\.(\w+)[\w.:]*")


def hidden_imports(
    sources: Iterable[Source], levels: Mapping[str, int]
) -> list[Finding]:
    return [
        Finding(source.path, node.lineno, problem)
        for source in sources
        if source.package != "__init__"
        for node in ast.walk(source.tree)
        if isinstance(node, ast.stmt | ast.expr)
        for problem in _problems(node, source.package, levels)
    ]


def _problems(node: ast.AST, package: str, levels: Mapping[str, int]) -> Iterator[str]:
    match node:
        case ast.Constant(value=str(text)) if found := _MODULE_NAME.fullmatch(text):
            if found[1] != package and levels.get(found[1], -1) >= levels[package]:
                yield f"the string {text!r} names a module that is not below {package}"
        case ast.Subscript(value=ast.Attribute(attr="modules"), slice=key):
            if _is_text(key, "opsmith"):
                yield "the name `opsmith` reaches every layer; import from the one needed"
        case ast.ImportFrom(names=names) if any(
            x.asname and x.name in _IMPORTERS for x in names
        ):
            yield "an importing function must keep its name, so that its calls are checked"
        case ast.Import(names=names):
            if any(
                (x.name if x.asname else x.name[:8]).strip(".") == "opsmith"
                for x in names
            ):
                yield "the name `opsmith` reaches every layer; import from the one needed"
        case ast.ImportFrom(module="opsmith", names=names) | ast.ImportFrom(
            module=None, names=names, level=2
        ):
            for name in (x.name for x in names if x.name not in levels):
                yield f"{name} comes through the top of `opsmith`; import it from its module"
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)):
            given = [*node.args, *[keyword.value for keyword in node.keywords]]
            if name in _IMPORTERS and (
                not (given and _stays_inside(given[0]))
                or any(_is_text(each, "opsmith") for each in given)
            ):
                yield f"{name} may take only a name inside its package, such as '.x'"


def _is_text(node: ast.expr, text: str) -> bool:
    return isinstance(node, ast.Constant) and node.value == text


def _stays_inside(name: ast.expr) -> bool:
    """Whether a module's name, which may be an f-string, starts with exactly one dot."""
    if isinstance(name, ast.JoinedStr):
        name = name.values[0]
    text = name.value if isinstance(name, ast.Constant) else None
    return isinstance(text, str) and text.startswith(".") and not text.startswith("..")
