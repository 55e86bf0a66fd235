"""Groups nodes by their scopes, and decides which groups a picture opens."""

import heapq
import itertools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from opsmith.graphs.walking import walk
from opsmith.viewing.nodes import Node

MAX_BOXES = 40
"""The most boxes that a picture shows when no depth is given."""
_MAX_EDGES = 48
_MAX_CHILDREN = 30
_MAX_LEVELS = 32  # Deeper parts stay in the op's name.
_PLUMBING = re.compile("Identity|NoOp|Assign|Var[HIi]|ReadVariable")
_NUMBER = re.compile(r"_[0-9]+\Z")


@dataclass(eq=False)
class Box:
    """One node, or else a group of boxes."""

    label: str
    node: Node | None = None
    children: "list[Box]" = field(default_factory=list)
    is_scope: bool = True
    """False for a group that stands for like-named or neighbouring boxes."""
    is_open: bool = False
    layer_ops: list[str] | None = None
    """For a layer of a network, the types of the ops that do its work."""

    def nodes(self) -> Iterator[Node]:
        return (box.node for box in walk([self], lambda x: x.children) if box.node)

    def visible(self) -> "Iterator[Box]":
        """The boxes that are drawn as boxes, not as clusters."""
        boxes = walk([self], lambda box: box.children if box.is_open else ())
        return (box for box in boxes if not box.is_open)


def fold(nodes: Sequence[Node], depth: int | None) -> Box:
    """Opens `depth` levels of scopes or, given None, as many as stay readable."""
    root = by_scope(nodes)
    root.children = list(map(_without_lone_scopes, root.children))
    if depth is None:
        _open_what_fits(root)
    else:
        _open_levels(root, depth)
    return root


def by_scope(nodes: Sequence[Node]) -> Box:
    root = Box("")
    scopes: dict[tuple[Box, str], Box] = {}
    places = []
    for node in nodes:
        *parts, last = node.name.split("/", _MAX_LEVELS if node.has_scopes else 0)
        box = root
        for part in parts:
            box = scopes.setdefault((box, part), Box(part))
        places.append((parts, last))
    listed = set()
    for node, (parts, last) in zip(nodes, places, strict=True):
        box = root
        # The op `W` belongs with `W/read`.
        for part in [*parts, last] if node.has_scopes else ():
            if scope := scopes.get((box, part)):
                if scope not in listed:
                    listed.add(scope)
                    box.children.append(scope)
                box = scope
        box.children.append(Box(last, node))
    return root


def _without_lone_scopes(box: Box) -> Box:
    """A scope with one op in it is drawn as that op."""
    box.children = list(map(_without_lone_scopes, box.children))
    if len(box.children) == 1 and (only := box.children[0]).node:
        return Box(f"{box.label}/{only.label}", only.node)
    return box


def _open_levels(box: Box, depth: int) -> None:
    box.is_open = box.node is None
    for child in box.children if depth else ():
        _open_levels(child, depth - 1)


def _open_what_fits(root: Box) -> None:
    """Opens outer scopes first. A series such as `layer`, `layer_1` opens as a whole."""
    count, order = 1, itertools.count(1)
    queue = [(0, 0, 0, [root])]
    while queue:
        level, _, _, boxes = heapq.heappop(queue)
        room = MAX_BOXES - count + len(boxes)
        contents = [box.children for box in boxes]
        if sum(map(len, contents)) > room:
            contents = list(map(_condensed, contents))
        if sum(map(len, contents)) > room:
            continue
        others = [box for box in root.visible() if box not in boxes]
        shown = [*others, *itertools.chain.from_iterable(contents)]
        if level and len(bundle_edges(shown)) > _MAX_EDGES:
            continue
        for box, children in zip(boxes, contents, strict=True):
            box.is_open, box.children = True, children
            count += len(children) - 1
            for alike in _by_stem(children).values():
                if scopes := list(filter(_is_worth_opening, alike)):
                    size = sum(1 for each in scopes for _ in each.nodes())
                    heapq.heappush(queue, (level + 1, size, next(order), scopes))


def _is_worth_opening(box: Box) -> bool:
    return box.node is None and box.is_scope and not variable_of(box)


def bundle_edges(
    boxes: Iterable[Box],
) -> dict[tuple[Box, Box, bool], Counter[str | None]]:
    """The labels of the tensors, by their tail, head and whether they are controls."""
    box_of = {node: box for box in boxes for node in box.nodes()}
    bundles: dict[tuple[Box, Box, bool], Counter[str | None]] = defaultdict(Counter)
    uses = ((edge, head) for node, head in box_of.items() for edge in node.edges)
    for edge, head in dict.fromkeys(uses):
        if (tail := box_of[edge.source]) is not head:
            bundles[tail, head, edge.is_control][edge.label] += 1
    return bundles


def _by_stem(boxes: Sequence[Box]) -> dict[str, list[Box]]:
    series: dict[str, list[Box]] = {}
    for box in boxes:
        series.setdefault(_NUMBER.sub("", box.label), []).append(box)
    return series


def _condensed(boxes: list[Box]) -> list[Box]:
    """Merges the variables, then series such as `add`, `add_1`, and then neighbours."""
    variables = dict.fromkeys(filter(holds_only_variables, boxes))
    if len(variables) > 1 and len(boxes) > _MAX_CHILDREN:
        group = Box("variables", children=[*variables], is_scope=False)
        return [group, *_condensed([box for box in boxes if box not in variables])]
    series = _by_stem(boxes)
    count, merged = len(boxes), {}
    for stem, alike in sorted(series.items(), key=lambda item: -len(item[1])):
        # Long series merge even once the boxes fit, so that similar ones look the same.
        if len(alike) > 1 and (
            count > _MAX_CHILDREN or len(alike) > _MAX_CHILDREN // 3
        ):
            group = Box(f"{stem} × {len(alike)}", children=alike, is_scope=False)
            merged.update(dict.fromkeys(alike, group))
            count -= len(alike) - 1
    boxes = list(dict.fromkeys(merged.get(box, box) for box in boxes))
    if len(boxes) <= _MAX_CHILDREN:
        return boxes
    step = math.ceil(len(boxes) / (_MAX_CHILDREN // 2))
    runs = [boxes[start : start + step] for start in range(0, len(boxes), step)]
    return [
        (
            Box(f"{run[0].label} … {run[-1].label}", children=run, is_scope=False)
            if len(run) > 1
            else run[0]
        )
        for run in runs
    ]


def variable_of(box: Box) -> Node | None:
    """The variable `W`, if this is the scope `W/` of its initialiser and its slots."""
    own = (x.node for x in box.children if x.label == box.label)
    return next((node for node in own if node and node.role == "variable"), None)


def holds_only_variables(box: Box) -> bool:
    if box.node:
        return box.node.role == "variable"
    return bool(variable_of(box)) or all(map(holds_only_variables, box.children))


def commonest_ops(box: Box) -> list[str]:
    """What a folded box mostly computes with. Initialisers do not count."""
    boxes = walk([box], lambda each: () if variable_of(each) else each.children)
    counts = Counter(x.node.op for x in boxes if x.node and x.node.role != "constant")
    ranked = [op for op, _ in counts.most_common()]
    return ([op for op in ranked if not _PLUMBING.match(op)] or ranked)[:3]
