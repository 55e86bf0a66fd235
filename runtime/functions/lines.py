"""Remembers which of the user's lines made each node of a traced function."""

from collections.abc import Iterable, Iterator, Mapping

from opsmith.core.locations import Location, format_location
from opsmith.core.operation import Operation
from opsmith.engine.diagnosis import function_lines


class _Lines(Mapping[str, str | None]):
    """Works out a line's number only when a message needs it."""

    def __init__(self, ops: Iterable[Operation]) -> None:
        self.locations = {op.name: op._location for op in ops}

    def __getitem__(self, node: str) -> str | None:
        return format_location(self.locations[node])

    def __iter__(self) -> Iterator[str]:
        return iter(self.locations)

    def __len__(self) -> int:
        return len(self.locations)


def note_lines(function: str, ops: Iterable[Operation]) -> None:
    function_lines[function] = _Lines(ops)


def copy_lines(original: str, copy: str) -> None:
    if original in function_lines:
        function_lines[copy] = function_lines[original]


def locations_in(function: str) -> Mapping[str, Location | None]:
    lines = function_lines.get(function)
    return lines.locations if isinstance(lines, _Lines) else {}
