"""Finds ops by what they compute, for `opsmith list --search`."""

import re
from collections.abc import Sequence

from opsmith.errors import OpsmithValueError
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import SourceOp
from opsmith.protos.familiar_names import familiar_names, ops_known_as
from opsmith.wording import letters_of

_WORD = re.compile(r"[^\W_]+")
_FILLERS = {"a", "an", "the", "of", "to", "in", "on", "for", "from", "with", "by"}
_ENDING = re.compile(r"(?<=...)(ication|ation|ition|ion|ing|ices|ix|ies|ed|es|e|s|y)$")
_DOUBLED = re.compile(r"(?<=..)([dgmnpt])\1$")


def search_ops(ops: Sequence[SourceOp], query: str) -> list[SourceOp]:
    """Each word of the query must start a word of the op's summary or of its names.

    First come the ops that the whole query names, and then the common ones, which have
    an example. Among those, the best has a short name and the query's words early in
    its summary.
    """
    words = _WORD.findall(query.lower())
    if not words:
        raise OpsmithValueError(f"--search {query!r} has no word to look for")
    stems = [_stem(x) for x in [x for x in words if x not in _FILLERS] or words]
    names = [op.op_def.name for op in ops]
    named = list(familiar_names().get(".".join(words), []))
    for whole in "".join(query.split()), "".join(stems):
        named += ops_known_as(whole, names)
        named += [name for name in names if letters_of(name) == letters_of(whole)]
    aliases = _familiar_words()
    ranked = []
    for op, name in zip(ops, names, strict=True):
        summary = _WORD.findall(op.op_def.summary.lower())
        in_names = [letters_of(name), *snake_case(name).split("_")]
        in_names += aliases.get(name, [])
        if name in named or all(_finds(stem, in_names + summary) for stem in stems):
            rank = (
                named.index(name) if name in named else len(named),
                not op.example,
                len(name) / 3 + sum(_place(x, summary, in_names) for x in stems),
            )
            ranked.append((rank, op))
    return [op for _, op in sorted(ranked, key=lambda each: each[0])]


def _familiar_words() -> dict[str, list[str]]:
    """For each op, the words of its familiar names, without their modules."""
    words: dict[str, list[str]] = {}
    for name, op_names in familiar_names().items():
        for op_name in op_names:
            own = _WORD.findall(name.rpartition(".")[2].lower())
            words.setdefault(op_name, []).extend(own)
    return words


def _stem(word: str) -> str:
    """So that "matrix" finds "matrices", and "multiplication" finds "multiplies"."""
    return _DOUBLED.sub(r"\1", _ENDING.sub("", word))


def _finds(stem: str, words: list[str]) -> bool:
    return any(word.startswith(stem) for word in words)


def _place(stem: str, summary: list[str], in_names: list[str]) -> int:
    """How many words of the summary precede the stem. One in a name counts as early."""
    places = (n for n, word in enumerate(summary) if word.startswith(stem))
    place = next(places, len(summary))
    return min(place, 4) if _finds(stem, in_names) else place
