"""The source files of `opsmith`, each with the layer that it is in."""

import ast
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

# The top-level folders that install as packages beside those of `runtime/`.
_OTHER_PACKAGES = {"cli": "cli", "generator": "generator", "generated": "ops"}


class Source(NamedTuple):
    path: str
    package: str
    """The part of its module's name after `opsmith`, such as `core` or `errors`."""
    tree: ast.Module


class Finding(NamedTuple):
    path: str
    line: int
    text: str

    def __str__(self) -> str:
        return f"{self.path}:{self.line}: {self.text}"


def read_sources(root: Path) -> list[Source]:
    sources = []
    for folder in ("runtime", *_OTHER_PACKAGES):
        for file in sorted((root / folder).rglob("*.py")):
            path = file.relative_to(root)
            package = _OTHER_PACKAGES.get(folder) or path.parts[1].removesuffix(".py")
            sources.append(Source(str(path), package, ast.parse(file.read_bytes())))
    return sources


def read_levels(root: Path) -> Mapping[str, int]:
    """Each package's height, from the contract that `lint-imports` checks."""
    settings = tomllib.loads((root / "pyproject.toml").read_text())
    contracts = settings["tool"]["importlinter"]["contracts"]
    (layers,) = (each["layers"] for each in contracts if each["type"] == "layers")
    levels = {
        package.strip(): level
        for level, layer in enumerate(reversed(layers))
        for package in layer.split("|")
    }
    # `opsmith/__init__.py` exports names from every layer.
    return levels | {"__init__": len(layers)}
