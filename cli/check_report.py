"""The text that `opsmith check` prints: each cause once, with where its nodes are."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from operator import attrgetter

from opsmith.cli.terminal import count, say
from opsmith.compat.problems import Problem

_MOST_PLACES = 3
_MOST_NAMES = 3


def print_problems(problems: Sequence[Problem], prefix: str) -> None:
    for group in _grouped(problems, attrgetter("cause")):
        if len(group) == 1:
            say(prefix + _line(group[0]))
            continue
        say(prefix + _heading(group))
        for line in _places(group):
            say(f"  {line}")


def summary_of(problems: Sequence[Problem], ignored: int, release: str) -> str:
    text = (
        f"{count(len(problems), 'problem') if problems else 'no problems'} on {release}"
    )
    if strippable := sum(problem.strippable for problem in problems):
        text += f"; stripping default attrs removes {strippable:,}"
    return text + (f"; {ignored:,} ignored" if ignored else "")


def _grouped(
    problems: Iterable[Problem], key: Callable[[Problem], Hashable]
) -> list[list[Problem]]:
    """The largest group first."""
    groups: dict[Hashable, list[Problem]] = {}
    for problem in problems:
        groups.setdefault(key(problem), []).append(problem)
    return sorted(groups.values(), key=len, reverse=True)


def _line(problem: Problem) -> str:
    place = [] if problem.node is None else [f"{problem.op} {problem.node!r}"]
    if problem.function is not None:
        place.append(f"function {problem.function!r}")
    start = f"{' in '.join(place)}: " if place else ""
    return start + problem.message + _stripping([problem])


def _heading(group: Sequence[Problem]) -> str:
    first = group[0]
    nodes = {(each.function, each.node) for each in group}
    if first.node is None:
        subject = count(
            len(nodes), "function" if first.function is not None else "graph"
        )
    else:
        is_one_op = all(each.op == first.op for each in group)
        subject = count(len(nodes), f"{first.op} node" if is_one_op else "node")
    is_alike = all(each.message == first.message for each in group)
    message = first.message + ("" if is_alike else ", or the like")
    return f"{subject}: {message}{_stripping(group)} [{first.kind}]"


def _stripping(group: Sequence[Problem]) -> str:
    strippable = sum(each.strippable for each in group)
    if strippable == len(group):
        return " (a default: stripping removes it)"
    return f" (a default in {strippable:,}: stripping removes those)" * bool(strippable)


def _places(group: Sequence[Problem]) -> list[str]:
    if group[0].node is None:
        functions = [each.function for each in group if each.function is not None]
        return [_some(functions)] if functions else []
    lines, places = [], _grouped(group, attrgetter("function"))
    for place in places[:_MOST_PLACES]:
        function, names = place[0].function, {each.node: None for each in place}
        where = "the graph" if function is None else f"function {function!r}"
        lines.append(f"{len(names):,} in {where}: {_some(names)}")
    if rest := places[_MOST_PLACES:]:
        nodes = {(each.function, each.node) for place in rest for each in place}
        lines.append(f"{len(nodes):,} in {count(len(rest), 'other place')}")
    return lines


def _some(names: Iterable[str | None]) -> str:
    listed = list(dict.fromkeys(names))
    more = len(listed) - _MOST_NAMES
    shown = ", ".join(map(repr, listed[:_MOST_NAMES]))
    return f"{shown} and {more:,} more" if more > 0 else shown
