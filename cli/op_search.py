"""Finds ops by what they compute, for `opsmith list --search`."""

import re
from collections.abc import Sequence

from opsmith.errors import OpsmithValueError
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import SourceOp
from opsmith.protos.familiar_names import ops_known_as
from opsmith.wording import letters_of

_WORD = re.compile(r"[^\W_]+")


def search_ops(ops: Sequence[SourceOp], query: str) -> list[SourceOp]:
    """Each word of the query must start a word of the op's summary or of its name.

    First come the ops for which the query is a familiar name, then those whose
    summary opens with one of its words, then those that have more of it in their names.
    Of equals the shortest name is the likeliest.
    """
    stems = [_stem(word) for word in _WORD.findall(query.lower())]
    if not stems:
        raise OpsmithValueError(f"--search {query!r} has no word to look for")
    familiar = ops_known_as("".join(query.split()))
    ranked = []
    for op in ops:
        name = op.op_def.name
        in_name = [letters_of(name), *snake_case(name).split("_")]
        in_summary = _WORD.findall(op.op_def.summary.lower())
        if name in familiar or _found(stems, in_name + in_summary) == len(stems):
            place = familiar.index(name) if name in familiar else len(familiar)
            counts = (-_found(stems, words) for words in (in_summary[:1], in_name))
            ranked.append(((place, *counts, len(name)), op))
    return [op for _, op in sorted(ranked, key=lambda each: each[0])]


def _stem(word: str) -> str:
    """So that "images" finds "image", and "sorting" finds "sorts"."""
    return re.sub(r"(?<=...)(ing|ed|es|e|s)$", "", word)


def _found(stems: list[str], words: list[str]) -> int:
    return sum(any(word.startswith(stem) for word in words) for stem in stems)
