"""Reads `ops_registry/familiar_names.json`: the ops behind names such as `reduce_mean`."""

import functools
import json
import re
from collections.abc import Callable, Iterable

from opsmith.protos.bundled import bundled_file
from opsmith.wording import did_you_mean, letters_of

_LIBRARY = re.compile(r"^(tf|tensorflow|np|numpy)\.(compat\.v[12]\.)?")
# These modules and classes have ops of their own: `sparse.add` is not `add`.
_FAMILIES = {
    "rawops": "{}",
    "sparse": "sparse{}",
    "ragged": "ragged{}",
    "dataset": "{}dataset",
    "variable": "{}variableop",
}


@functools.cache
def familiar_names() -> dict[str, list[str]]:
    """Each name in TensorFlow's Python or in NumPy, with its ops, the likeliest first.

    Where no one op does the whole job, a function such as `arrays.std` is among them.
    """
    merged: dict[str, list[str]] = {}
    for names in json.loads(bundled_file("familiar_names.json")).values():
        for name, ops in names.items():
            merged[name] = list(dict.fromkeys([*merged.get(name, ()), *ops]))
    return merged


def ops_known_as(name: str, known: Iterable[str]) -> list[str]:
    """Those of the `known` ops that a familiar name stands for."""
    spellings = {letters_of(each): each for each in known}
    return [spellings[x] for x in map(letters_of, _meanings(name)) if x in spellings]


def functions_known_as(name: str) -> list[str]:
    """The array functions, such as `arrays.std`, that a familiar name stands for."""
    return [each for each in _meanings(name) if each.startswith("arrays.")]


def _meanings(name: str) -> list[str]:
    """`name` may lack its module, as `top_k` does, or have its library's too.

    The file need not list `tf.nn.relu`, whose last part is its op's name.
    """
    path = letters_of(_LIBRARY.sub("", name))
    family, last = _family_of(path), path.rpartition(".")[2]
    is_bare = "." not in name
    listed = [
        (letters_of(each), ops)
        for each, ops in familiar_names().items()
        if is_bare or _family_of(letters_of(each)) == family
    ]
    for ending in path, last:
        found = [ops for each, ops in listed if each == ending] or [
            ops for each, ops in listed if each.endswith(f".{ending}")
        ]
        if found:
            return list(dict.fromkeys(op for ops in found for op in ops))
    return [] if is_bare else [_FAMILIES.get(family, "{}").format(last)]


def _family_of(path: str) -> str:
    return next((part for part in path.split(".")[:-1] if part in _FAMILIES), "")


def did_you_mean_op(
    name: object, known: Iterable[str], spell: Callable[[str], str] = repr
) -> str:
    """`did_you_mean`, where `known` are names of ops or of their methods."""
    text = str(name)[:200]
    offered = [each for each in known if text[:1] == "_" or each[:1] != "_"]
    return did_you_mean(
        name, offered + functions_known_as(text), spell, _meanings(text)
    )
