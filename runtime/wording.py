"""The parts that error messages have in common."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from types import UnionType
from typing import TypeVar

from opsmith.errors import OpsmithError, OpsmithTypeError

E = TypeVar("E", bound=OpsmithError)


def relabelled(error: E, label: str) -> E:
    """An error of the same class, whose message starts by saying where it arose."""
    return type(error)(f"{label}: {error}")


@contextlib.contextmanager
def labelled(label: str) -> Iterator[None]:
    """Starts the message of any of our errors in the block with `label`."""
    try:
        yield
    except OpsmithError as error:
        raise relabelled(error, label) from None


def expect(value: object, kind: type | UnionType, rule: str) -> None:
    """Refuses a value of another type. `rule` is as in "a prefix is a str"."""
    if not isinstance(value, kind):
        raise OpsmithTypeError(f"{rule}, not {value!r:.60}")


def letters_of(name: str) -> str:
    """A name without its case and its underscores, which are the usual slips."""
    return name.replace("_", "").lower()


def did_you_mean(
    name: object,
    known: Iterable[str],
    spell: Callable[[str], str] = repr,
    meant: Iterable[str] = (),
) -> str:
    """The end of a message about a misspelt name, or "" if no known one is close.

    `meant` are the names that this one stands for. If any is known, spelling is ignored.
    """
    import difflib

    alike: dict[str, list[str]] = {}
    for each in known:
        alike.setdefault(letters_of(each), []).append(each)
    matches = [each for each in map(letters_of, meant) if each in alike]
    matches = matches or difflib.get_close_matches(letters_of(str(name)[:200]), alike)
    near = [spell(each) for match in matches for each in alike[match]][:3]
    return f"; did you mean {' or '.join(near)}?" if near else ""


def listing(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    ordered = sorted(names)
    more = f" and {len(ordered) - 10} more" if len(ordered) > 10 else ""
    return ", ".join(f"{name!r:.200}" for name in ordered[:10]) + more or "none"


def node_label(name: str, op_type: str) -> str:
    """How messages name a node of a file, whose text may be of any length."""
    return f"node {name!r:.200} ({op_type:.100})"
