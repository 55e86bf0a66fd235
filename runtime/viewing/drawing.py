"""Draws nodes with Graphviz."""

import html
import itertools
import subprocess
from collections import Counter
from collections.abc import Sequence

import graphviz  # type: ignore[import-untyped]

from opsmith.core.operation import schema_of
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.exporting import to_graph_def
from opsmith.graphs.graph import OpGraph
from opsmith.viewing.folding import (
    Box,
    bundle_edges,
    commonest_ops,
    fold,
    holds_only_variables,
    variable_of,
)
from opsmith.viewing.layers import fold_layers, weights_of
from opsmith.viewing.nodes import Node, graph_nodes

MAX_LAID_OUT = 3000
"""The most boxes and edges, together, to lay out. `dot` can take minutes over more."""

_MAX_TEXT = 44
_MAX_DETAILS = 4
_MAX_SHAPES = 2
_MAX_WEIGHTS = 8
_HUB_EDGES = 8
_WIDE_ROW = 8
_FONT = "Helvetica,Arial,sans-serif"
_QUIET = "#5b6470"
_FILLS = {
    "op": "#ffffff",
    "input": "#d9f2df",
    "output": "#fbdcdc",
    "variable": "#fdecc8",
    "constant": "#eeeeee",
    "folded": "#dbe8fb",
}


class DotMissingError(OpsmithError):
    """Graphviz's layout program is not installed."""


class Picture:
    def __init__(
        self, nodes: Sequence[Node], depth: int | None, as_layers: bool = False
    ) -> None:
        if depth is not None and type(depth) is not int:
            raise OpsmithTypeError(f"depth is an int or None, not {depth!r:.60}")
        if depth is not None and depth < 0:
            raise OpsmithValueError(f"depth cannot be {depth}")
        root = (fold_layers(nodes) if as_layers and depth is None else None) or fold(
            nodes, depth
        )
        self._ids = {box: f"n{number}" for number, box in enumerate(root.visible())}
        self.box_count = len(self._ids)
        self._clusters = itertools.count()
        self._bundles = bundle_edges(self._ids)
        self._dot = graphviz.Digraph(
            graph_attr={
                "fontname": _FONT,
                "ranksep": "0.25",
                "nodesep": "0.3",
                # The older ranking fails on clusters that lead into each other.
                "newrank": "true",
            },
            node_attr={
                "fontname": _FONT,
                "fontsize": "12",
                "shape": "box",
                "style": "rounded,filled",
                "color": "#8892a0",
                "height": "0.3",
            },
            edge_attr={
                "fontname": _FONT,
                "fontsize": "9",
                "fontcolor": _QUIET,
                "color": _QUIET,
                "arrowsize": "0.7",
            },
        )
        if self._is_wide():
            self._dot.graph_attr.update(rankdir="LR", ranksep="0.6", nodesep="0.15")
        self._add_children(self._dot, root, 0)
        self._add_edges()

    def to_dot(self) -> str:
        return str(self._dot.source)

    def to_svg(self) -> str:
        if (size := self.box_count + len(self._bundles)) > MAX_LAID_OUT:
            raise OpsmithValueError(
                f"the picture has {size:,} boxes and edges, over the limit of "
                f"{MAX_LAID_OUT:,}; leave out --depth, or write a .dot file"
            )
        try:
            return str(self._dot.pipe(format="svg", encoding="utf-8", quiet=True))
        except graphviz.ExecutableNotFound:
            raise DotMissingError(
                "Graphviz's `dot` is not installed (`apt install graphviz`); a .dot "
                "file needs no such program"
            ) from None
        except subprocess.CalledProcessError as error:
            raise OpsmithError(f"Graphviz's `dot` failed: {error.stderr}") from None

    def _is_wide(self) -> bool:
        """Whether many boxes would stand side by side, in a few rows."""
        firsts = len(self._ids) - len({head for _, head, _ in self._bundles})
        lasts = len(self._ids) - len({tail for tail, _, _ in self._bundles})
        row = max(firsts, lasts)
        return row >= _WIDE_ROW and firsts + lasts > len(self._ids) * 2 / 3

    def _add_children(self, dot: graphviz.Digraph, parent: Box, level: int) -> None:
        for box in parent.children:
            if not box.is_open:
                dot.node(self._ids[box], **_look(box))
                continue
            cluster = graphviz.Digraph(f"cluster_{next(self._clusters)}")
            cluster.attr(
                label=f"<<b>{_text(box.label)}</b>>",
                labeljust="l",
                fontsize="12",
                style="rounded,filled",
                color="#b9c6d8",
                fillcolor="#eaf0f8" if level % 2 else "#f6f9fd",
                tooltip=" ",
            )
            self._add_children(cluster, box, level + 1)
            dot.subgraph(cluster)

    def _add_edges(self) -> None:
        """Draws all the edges between the same two boxes as one."""
        bundles = self._bundles
        degrees = Counter(box for tail, head, _ in bundles for box in (tail, head))
        for (tail, head, is_control), labels in bundles.items():
            look = {"style": "dashed"} if is_control else {}
            if names := sorted(filter(None, labels)):
                if len(names) > _MAX_SHAPES:
                    names = sorted({name.partition(" ")[0] for name in names})
                count = labels.total() - labels[None]
                many = f" × {count}" if count > 1 else ""
                look["label"] = f"<  {_text(', '.join(names), 2 * _MAX_TEXT)}{many}>"
            # Savers, gradients and `init` touch everything, and would hide the main flow.
            ends = [x for x in (tail, head) if _may_be_hub(x)]
            if any(degrees[x] >= _HUB_EDGES for x in ends):
                look |= {"color": "#b8c0cc", "fontcolor": "#8892a0", "weight": "1"}
            else:
                look["weight"] = "4"
            self._dot.edge(self._ids[tail], self._ids[head], **look)


def _may_be_hub(box: Box) -> bool:
    return box.node.op == "NoOp" if box.node else box.layer_ops is None


def _look(box: Box) -> dict[str, str]:
    weights: list[str] = []
    if node := box.node:
        details = node.details
        if len(details) > _MAX_DETAILS:
            details = [*details[: _MAX_DETAILS - 1], "…"]
        is_named_for_op = box.label.rpartition("/")[2] == node.op
        lines = details if is_named_for_op else [node.op, *details]
        look = {
            "fillcolor": _FILLS[node.role],
            "tooltip": _text(f"{node.name} {node.device}".strip(), 500),
        }
    elif box.layer_ops is not None:
        lines, weights = [", ".join(box.layer_ops)], weights_of(box)
        if len(weights) > _MAX_WEIGHTS:
            weights[_MAX_WEIGHTS - 1 :] = [
                f"and {len(weights) - _MAX_WEIGHTS + 1:,} more"
            ]
        look = {"fillcolor": _FILLS["folded"], "tooltip": "folded"}
    else:
        size = sum(each.size for each in box.nodes())
        lines = [f"{size:,} ops" if size else "", ", ".join(commonest_ops(box))]
        look = {"fillcolor": _FILLS["folded"], "penwidth": "2", "tooltip": "folded"}
        if holds_only_variables(box):
            lines = [_about_variables(box)]
            look["fillcolor"] = _FILLS["variable"]
    cells = [_text(box.label)] + [
        f'<font point-size="9" color="{_QUIET}">{_text(line)}</font>'
        for line in lines
        if line
    ]
    rows = "".join(f"<tr><td>{cell}</td></tr>" for cell in cells)
    rows += "".join(
        f'<tr><td bgcolor="{_FILLS["variable"]}" cellpadding="1">'
        f'<font point-size="9">{_text(line)}</font></td></tr>'
        for line in weights
    )
    table = f'<table border="0" cellspacing="1" cellpadding="0">{rows}</table>'
    return {"label": f"<{table}>", **look}


def _about_variables(box: Box) -> str:
    if variable := variable_of(box):
        return " ".join(variable.details[:1])
    count = sum(node.role == "variable" for node in box.nodes())
    return f"{count:,} variable{'s' * (count > 1)}"


def _text(text: str, limit: int = _MAX_TEXT) -> str:
    """Shortens and escapes text, since Graphviz reads markup and backslashes in it."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}…{text[-limit // 2 :]}"
    shown = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
    return html.escape(shown).replace("\\", "\\\\") or " "


def picture_of(graph: OpGraph, depth: int | None) -> Picture:
    op_defs = {op.type: schema_of(op).op_def for op in graph.ops}
    return Picture(graph_nodes(to_graph_def(graph, False), op_defs), depth)


def notebook_svg(graph: OpGraph) -> str | None:
    """Gives None without `dot`, so that a notebook shows the graph's repr instead."""
    try:
        return picture_of(graph, None).to_svg()
    except DotMissingError:
        return None
