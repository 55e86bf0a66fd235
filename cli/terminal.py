"""Prints for people and for programs. Text from a file is never markup or escapes."""

import contextlib
import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Annotated

import typer

_WIDEST_COLUMN = 36  # a longer cell pushes only its own row out

JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON instead.")]


def printable(text: str) -> str:
    """`text` with all that a terminal would act on spelt out, but for line ends."""
    return "".join(
        char if char.isprintable() or char in "\n\t" else ascii(char)[1:-1]
        for char in text
    )


def say(text: str = "") -> None:
    print(printable(text))


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def print_table(rows: Iterable[Sequence[str]], indent: str = "") -> None:
    """Aligns the columns, and cuts nothing, so that each row can be searched for."""
    cells = [[printable(" ".join(cell.split())) for cell in row] for row in rows]
    widths = [
        min(max(map(len, column)), _WIDEST_COLUMN)
        for column in zip(*cells, strict=True)
    ]
    for row in cells:
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[int, int], None]]:
    if not sys.stderr.isatty():
        yield lambda done, total: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task("Generating", total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
