"""What `check` reports, and the release that it checks against."""

from collections.abc import Container, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from opsmith.protos.messages import OpDef

ProblemKind = Literal[
    "version",
    "unknown_op",
    "removed_op",
    "unknown_attr",
    "missing_attr",
    "disallowed_dtype",
    "disallowed_value",
    "input_count",
    "input_dtype",
    "reference",
    "cycle",
    "colocation",
    "device",
    "malformed_graph",
    "malformed_function",
]


@dataclass(frozen=True)
class Target:
    """The release on which a model is to load."""

    ops: "Mapping[str, OpDef]"
    graph_def_version: int | None = None
    dtypes: Container[int] | None = None
    """The numbers in its `DataType` enum, where they are known."""


@dataclass(frozen=True)
class Problem:
    kind: ProblemKind
    message: str
    node: str | None = None
    op: str | None = None
    attr: str | None = None
    function: str | None = None
    strippable: bool = False
    """Whether it goes away when attrs that have their default value are stripped."""
    pattern: str = ""
    """For a problem that any op can have, the message with `{}` for what it quotes."""

    @property
    def cause(self) -> tuple[str | None, ...]:
        """What it shares with the problems that one change would mend along with it."""
        if self.pattern:
            return self.kind, self.pattern
        return self.kind, self.op, self.message


def filled(pattern: str, name: object) -> str:
    """A message. A name from a file may be of any length."""
    return pattern.format(f"{name!r:.200}")
