"""Valid and unique names for ops and sub-scopes."""

import re

from opsmith.errors import OpsmithValueError
from opsmith.protos.tensor_names import is_node_name

_PART = r"[A-Za-z0-9.][A-Za-z0-9_.\-]*"
is_name = re.compile(_PART).fullmatch

_MAX_VALID_NAMES = 2048
valid_names: set[str] = set()
"""Names that passed `check_name` lately. A few, such as `Const`, name most ops."""


def check_name(name: object) -> str:
    if not (isinstance(name, str) and is_name(name)):
        raise OpsmithValueError(
            f"{name!r:.100} is not a valid name: it must match {_PART}"
        )
    return name


def note_valid(name: str) -> None:
    """Raises, or adds the name to `valid_names`."""
    if len(valid_names) >= _MAX_VALID_NAMES:
        valid_names.clear()
    valid_names.add(check_name(name))


def check_path(path: object) -> str:
    """Checks a full name, with its prefix."""
    return path if isinstance(path, str) and is_node_name(path) else check_name(path)


class NameTable:
    """The names that a graph's ops and sub-scopes have taken."""

    __slots__ = ("_next_suffix", "latest")

    def __init__(self) -> None:
        self._next_suffix: dict[str, int] = {}
        self.latest = "."
        """The newest name from `claim`. `op_builder` need not check that one again."""

    def __contains__(self, path: str) -> bool:
        return path in self._next_suffix

    def claim(self, prefix: str, name: str) -> str:
        """Takes `prefix + name`, with the lowest suffix that makes it new."""
        taken = self._next_suffix
        try:
            unique = path = prefix + name
        except TypeError:
            check_name(name)
            raise
        suffix = taken.get(path)
        # A name that was accepted before needs no check, unless it came as a whole path.
        if name not in valid_names and (suffix is None or "/" in name):
            note_valid(name)
        if suffix is not None:
            while (unique := f"{path}_{suffix}") in taken:
                suffix += 1
            taken[path] = suffix + 1
        taken[unique] = 1
        self.latest = unique
        return unique

    def claim_exactly(self, path: str) -> str:
        """Takes a name from a file, which need be neither new nor valid."""
        self.reserve(path)
        self.latest = path
        return path

    def reserve(self, path: str) -> None:
        """Takes a name as it is, and its sub-scopes."""
        taken = self._next_suffix
        taken.setdefault(path, 1)
        path = path[:1024]  # keeps the work linear in a name's length
        while (path := path.rpartition("/")[0]) and path not in taken:
            taken[path] = 1
