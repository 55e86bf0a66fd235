"""Applies black to a decompiled module, in time that grows linearly with it.

The template writes each statement and table entry on one line, in black's style. So
only the lines that are too long need black, each apart from the rest.
"""

import itertools
import re
from collections.abc import Iterable

from opsmith.generator.formatting import Progress, format_files

_WIDTH = 88
_BATCH = 20_000  # characters
_DIGIT = re.compile("[0-9]")
_DIVIDER = "\n# next\n"


def format_lines(text: str, progress: Progress) -> str:
    lines = text.split("\n")
    # Many lines differ only in their digits, which never change the layout. With each
    # digit masked as 1, black formats them just once, which is several times quicker.
    patterns = {
        index: _DIGIT.sub("1", line)
        for index, line in enumerate(lines)
        if len(line) > _WIDTH and not line.endswith(("[", "{"))
    }
    layouts = _layouts(dict.fromkeys(patterns.values()), progress)
    for index, pattern in patterns.items():
        digits = [*_DIGIT.findall(lines[index]), ""]
        pieces = zip(layouts[pattern].split("1"), digits, strict=True)
        lines[index] = "".join(itertools.chain.from_iterable(pieces))
    return "\n".join(lines)


def _layouts(lines: Iterable[str], progress: Progress) -> dict[str, str]:
    batches: list[list[str]] = []
    size = _BATCH
    for line in lines:
        if size >= _BATCH:
            batches.append([])
            size = 0
        batches[-1].append(line)
        size += len(line)
    programs = {
        str(number): _DIVIDER.join(map(_as_program, batch))
        for number, batch in enumerate(batches)
    }
    layouts = {}
    for number, formatted in format_files(programs, progress).items():
        pieces = formatted.split(_DIVIDER)
        for line, piece in zip(batches[int(number)], pieces, strict=True):
            before, after = _context(line)
            rows = piece.strip("\n").split("\n")
            layouts[line] = "\n".join(rows[len(before) : len(rows) - len(after)])
    return layouts


def _as_program(line: str) -> str:
    before, after = _context(line)
    return "\n".join([*before, line, *after])


def _context(line: str) -> tuple[list[str], list[str]]:
    """The lines before and after that put this one where it is in the module."""
    if line.startswith("@"):
        return [], ["def f():", "    pass"]
    if line.startswith("def "):
        return [], ["    pass"]
    if line.startswith(" " * 8):
        return ["table = {", "    0: {"], ["    },", "}"]
    return (["def f():"] if line.startswith(" ") else []), []
