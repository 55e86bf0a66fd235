"""Reads `ops_registry/familiar_names.json`: the ops behind names such as `reduce_mean`."""

import functools
import json
import re
from collections.abc import Callable, Iterable
from pathlib import Path

from opsmith.wording import did_you_mean, letters_of

# Not resolved: in an editable install the package is a tree of links.
_PATH = Path(__file__).parents[1] / "ops_registry" / "familiar_names.json"
_LIBRARY = re.compile(r"^(tf|tensorflow|np|numpy)\.")


@functools.cache
def familiar_names() -> dict[str, list[str]]:
    """Each name in TensorFlow's Python or in NumPy, with its ops, the likeliest first."""
    merged: dict[str, list[str]] = {}
    for names in json.loads(_PATH.read_bytes()).values():
        for name, ops in names.items():
            merged[name] = list(dict.fromkeys([*merged.get(name, ()), *ops]))
    return merged


def ops_known_as(name: str) -> list[str]:
    """`name` may lack its module, as `softplus` does, or have its library's too."""
    wanted = letters_of(_LIBRARY.sub("", name))
    known = [(letters_of(each), ops) for each, ops in familiar_names().items()]
    for ending in wanted, wanted.rpartition(".")[2]:
        found = [ops for each, ops in known if each == ending] or [
            ops for each, ops in known if each.endswith(f".{ending}")
        ]
        if found:
            return list(dict.fromkeys(op for ops in found for op in ops))
    return []


def did_you_mean_op(
    name: object, known: Iterable[str], spell: Callable[[str], str] = repr
) -> str:
    """`did_you_mean`, where `known` are names of ops or of their methods."""
    return did_you_mean(name, known, spell, ops_known_as(str(name)[:200]))
