"""The names of nodes, and those by which a node refers to its inputs."""

import itertools
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import TensorInfo

T = TypeVar("T")

_PART = r"[A-Za-z0-9.][A-Za-z0-9_./-]*"
is_node_name = re.compile(rf"{_PART}(?:>{_PART})*").fullmatch
"""What TensorFlow's importer takes as the whole name of a node."""


class TensorName(NamedTuple):
    """`node`, `node:1` or `^node` in a graph.

    A function has `argument` and `node:output` for all the tensors of each, and
    `argument:1` and `node:output:1` for one of them.
    """

    source: str
    output: str | None
    position: int | None
    is_control: bool

    def __str__(self) -> str:
        parts = (self.source, self.output, self.position)
        return "^" * self.is_control + ":".join(str(x) for x in parts if x is not None)

    def among(self, tensors: Sequence[T]) -> Sequence[T]:
        """Those that this names, of all that its argument or output has."""
        if self.position is None:
            return tensors
        if self.position >= len(tensors):
            raise OpsmithValueError(
                f"{self.source!r:.200} has no tensor {self.position}"
            )
        return [tensors[self.position]]


def parse_input(text: str, in_function: bool = False) -> TensorName:
    """Takes any text. What is malformed gives a name that no node or output has."""
    # This commonest case skips the slow `__new__`.
    if ":" not in text and "^" not in text:
        return tuple.__new__(TensorName, (text, None, None, False))
    is_control = text.startswith("^")
    source, position = text[is_control:], None
    rest, colon, digits = source.rpartition(":")
    if colon and digits.isdecimal() and digits.isascii() and len(digits) < 10:
        source, position = rest, int(digits)
    if in_function and ":" in source:
        source, output = source.split(":", 1)
        return TensorName(source, output, position, is_control)
    return TensorName(source, None, position, is_control)


def with_prefix(text: str, prefix: str) -> str:
    """The same input, once its node has been moved under `prefix`."""
    return f"^{prefix}{text[1:]}" if text.startswith("^") else prefix + text


def free_name(stem: str, taken: Container[str], ending: str = "") -> str:
    """The first of `stem_1`, `stem_2` and so on that is not taken."""
    numbered = (f"{stem}_{number}{ending}" for number in itertools.count(1))
    return next(name for name in numbered if name not in taken)


def components(
    infos: Iterable[tuple[str, TensorInfo]],
) -> Iterator[tuple[str, TensorInfo]]:
    """A signature's tensors by key, with each sparse or ragged one as its parts."""
    for key, info in infos:
        if info.HasField("coo_sparse"):
            for part in ("indices", "values", "dense_shape"):
                name = getattr(info.coo_sparse, f"{part}_tensor_name")
                yield f"{key}_{part}", TensorInfo(name=name)
        elif info.HasField("composite_tensor"):
            parts = enumerate(info.composite_tensor.components)
            yield from components((f"{key}_component_{i}", part) for i, part in parts)
        else:
            yield key, info
