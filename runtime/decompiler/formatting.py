"""Applies black to a decompiled module, in time that grows linearly with it.

The template writes each statement and table entry on one line, in black's style. So
only the lines that are too long need black, each apart from the rest.
"""

from opsmith.generator.formatting import Progress, format_files

_WIDTH = 88
_BATCH = 20_000  # characters
_DIVIDER = "\n# next\n"


def format_lines(text: str, progress: Progress) -> str:
    lines = text.split("\n")
    batches: list[list[int]] = []
    size = _BATCH
    for index, line in enumerate(lines):
        if len(line) > _WIDTH and not line.endswith(("[", "{")):
            if size >= _BATCH:
                batches.append([])
                size = 0
            batches[-1].append(index)
            size += len(line)
    programs = {
        str(number): _DIVIDER.join(_as_program(lines[index]) for index in batch)
        for number, batch in enumerate(batches)
    }
    for number, formatted in format_files(programs, progress).items():
        pieces = formatted.split(_DIVIDER)
        for index, piece in zip(batches[int(number)], pieces, strict=True):
            before, after = _context(lines[index])
            rows = piece.strip("\n").split("\n")
            lines[index] = "\n".join(rows[len(before) : len(rows) - len(after)])
    return "\n".join(lines)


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
