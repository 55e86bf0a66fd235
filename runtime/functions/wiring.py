"""How a FunctionDef's nodes connect: the names of its tensors, and an order to build in."""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.op_kinds import MERGES, NEXT_ITERATIONS

_REFERENCE = re.compile(r"([^:]+)(?::([A-Za-z_]\w*))?(?::([0-9]{1,9}))?", re.ASCII)


class Reference(NamedTuple):
    """`x` or `x:0` for an argument; `node:output` or `node:output:0` for a node."""

    source: str
    output: str | None
    position: int | None
    """None for all the tensors of a list."""

    @classmethod
    def parse(cls, text: str) -> "Reference":
        match = _REFERENCE.fullmatch(text)
        if match is None:
            raise OpsmithValueError(f"{text!r:.200} is not the name of a tensor")
        return cls(match[1], match[2], None if match[3] is None else int(match[3]))


def data_inputs(node: NodeDef) -> list[Reference]:
    return [Reference.parse(text) for text in node.input if not text.startswith("^")]


def control_inputs(node: NodeDef) -> list[str]:
    return [text[1:] for text in node.input if text.startswith("^")]


def build_order(proto: FunctionDef) -> list[NodeDef]:
    """The nodes as they are listed, but each after those that it needs."""
    nodes = {node.name: node for node in proto.node_def}
    ordered: list[NodeDef] = []
    is_placed: dict[str, bool] = {}
    for root in proto.node_def:
        if root.name in is_placed:
            continue
        is_placed[root.name] = False
        stack = [(root, _needed_by(root, nodes))]
        while stack:
            node = next(stack[-1][1], None)
            if node is None:
                ordered.append(stack.pop()[0])
                is_placed[ordered[-1].name] = True
            elif node.name not in is_placed:
                is_placed[node.name] = False
                stack.append((node, _needed_by(node, nodes)))
            elif not is_placed[node.name]:
                raise OpsmithValueError(f"node {node.name!r:.200} depends on itself")
    return ordered


def _needed_by(node: NodeDef, nodes: Mapping[str, NodeDef]) -> Iterator[NodeDef]:
    is_merge = node.op in MERGES
    for reference in data_inputs(node):
        source = nodes.get(reference.source) if reference.output else None
        if source is not None and not (is_merge and source.op in NEXT_ITERATIONS):
            yield source
    yield from (nodes[name] for name in control_inputs(node) if name in nodes)
