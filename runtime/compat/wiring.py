"""Finds what is wrong with the way that a graph's or a function's nodes are joined."""

import abc
from collections.abc import Mapping, Sequence

from opsmith.compat.arguments import ANY_TENSOR, Arguments, Tensors
from opsmith.compat.problems import Problem, ProblemKind, filled
from opsmith.graphs.walking import walk
from opsmith.protos.data_types import dtype_name
from opsmith.protos.messages import NodeDef, OpDef
from opsmith.protos.op_defs import total_count, with_defaults
from opsmith.protos.op_kinds import (
    COLOCATION_ATTR,
    COLOCATION_PREFIX,
    MERGES,
    NEXT_ITERATIONS,
)
from opsmith.protos.tensor_names import TensorName, is_node_name, parse_input

_MOST_COMPARED = 1000
"""In a function, one short input can name a list of any length."""


class Wiring(abc.ABC):
    """The checks that a graph and a function share. Unknown ops are passed over."""

    malformed: ProblemKind
    function: str | None = None

    def __init__(self, nodes: Sequence[NodeDef], op_defs: Mapping[str, OpDef]) -> None:
        self.nodes = {node.name: node for node in nodes}
        self._listed = nodes
        self._op_defs = op_defs
        self._outputs: dict[str, Arguments] = {}
        self.problems: list[Problem] = []
        self._node: NodeDef | None = None  # the one that is being checked

    def check(self) -> list[Problem]:
        for node in self._listed:
            self._node = node
            self.check_node(node)
            self._check_inputs(node)
        self._check_cycles()
        self._node = None
        return self.problems

    @abc.abstractmethod
    def check_node(self, node: NodeDef) -> None:
        """Checks all but its inputs."""

    @abc.abstractmethod
    def check_control(self, name: TensorName) -> None: ...

    @abc.abstractmethod
    def find(self, name: TensorName) -> Tensors:
        """The tensors that a name stands for. If there are none, it notes a problem."""

    @abc.abstractmethod
    def miscount(self, node: NodeDef, given: int, wanted: int) -> str:
        """The message for a node with the wrong number of inputs."""

    def require(
        self,
        condition: object,
        pattern: str,
        name: object = "",
        kind: ProblemKind | None = None,
    ) -> bool:
        if not condition:
            self.note(kind or self.malformed, filled(pattern, name), pattern)
        return bool(condition)

    def note(self, kind: ProblemKind, message: str, pattern: str = "") -> None:
        node = self._node
        name, op = (None, None) if node is None else (node.name, node.op)
        self.problems.append(
            Problem(kind, message, name, op, function=self.function, pattern=pattern)
        )

    def outputs_of(self, name: str) -> Arguments | None:
        if name not in self._outputs:
            node = self.nodes[name]
            if (op_def := self._op_defs.get(node.op)) is None:
                return None
            attrs = with_defaults(op_def, node.attr)
            self._outputs[name] = Arguments(op_def.output_arg, attrs)
        return self._outputs[name]

    def check_edges(
        self, what: str, sources: Sequence[Tensors], wanted: Arguments
    ) -> None:
        """Compares as many `sources` as are `wanted`, with one problem of each sort."""
        start, found = 0, dict[str, ProblemKind]()
        for source in sources:
            for index in range(min(source.size or 0, _MOST_COMPARED)):
                have, need = source.at(index), wanted.at(start + index)
                subject = f"{what} {need.argument!r:.200}"
                if min(have.dtype, need.dtype) > 0 and have.dtype != need.dtype:
                    is_, must_be = dtype_name(have.dtype), dtype_name(need.dtype)
                    found[f"{subject} is {is_}, but must be {must_be}"] = "input_dtype"
                elif need.is_ref and have.is_ref is False:
                    found[f"{subject} must be a reference"] = "reference"
            start += source.size or 0
        for message, kind in found.items():
            self.note(kind, message)

    def _check_inputs(self, node: NodeDef) -> None:
        sources, follows_control = [], False
        for text in node.input:
            name = parse_input(text, self.function is not None)
            if name.is_control:
                self.check_control(name)
                follows_control = True
            else:
                pattern = "its input {} follows a control input"
                self.require(not follows_control, pattern, text)
                sources.append(self.find(name))
        if (op_def := self._op_defs.get(node.op)) is None:
            return
        wanted = Arguments(op_def.input_arg, with_defaults(op_def, node.attr))
        given = total_count(source.size for source in sources)
        if given is None or wanted.size is None:
            return
        if given == wanted.size:
            self.check_edges("input", sources, wanted)
        else:
            self.note("input_count", self.miscount(node, given, wanted.size))

    def _check_cycles(self) -> None:
        in_cycles: dict[str, None] = {}
        walk(self.nodes, self._needs, (), in_cycles.setdefault)
        for name in in_cycles:
            self._node = self.nodes[name]
            pattern = "it depends on itself, and not through a TensorFlow 1 loop"
            self.require(False, pattern, kind="cycle")

    def _needs(self, name: str) -> list[str]:
        """The nodes that must come first: not those that close a TensorFlow 1 loop."""
        self._node = node = self.nodes[name]
        names = [parse_input(text, self.function is not None) for text in node.input]
        names = [each for each in names if each.source in self.nodes]
        if node.op not in MERGES:
            return [each.source for each in names]
        first = [x for x in names if self.nodes[x.source].op not in NEXT_ITERATIONS]
        if len(first) < len(names):
            # On a second way into a loop, TensorFlow's importer aborts the process.
            has_one_entry = sum(not x.is_control for x in first) == 1
            waits = sum(x.is_control for x in names) > sum(x.is_control for x in first)
            pattern = (
                "a Merge must take a NextIteration as data, and beside just one input "
                "of another op"
            )
            self.require(has_one_entry and not waits, pattern, kind="cycle")
        return [each.source for each in first]


class GraphWiring(Wiring):
    malformed = "malformed_graph"

    def __init__(self, nodes: Sequence[NodeDef], op_defs: Mapping[str, OpDef]) -> None:
        super().__init__(nodes, op_defs)
        self._seen: set[str] = set()

    def check_node(self, node: NodeDef) -> None:
        name = node.name
        self.require(is_node_name(name), "TensorFlow imports no node of such a name")
        self.require(name not in self._seen, "an earlier node has the same name")
        self._seen.add(name)
        groups = node.attr.get(COLOCATION_ATTR)
        for group in groups.list.s if groups else ():
            text = group.decode(errors="backslashreplace")
            if (other := text.removeprefix(COLOCATION_PREFIX)) != text:
                pattern = "it is colocated with {}, which is not in the graph"
                self.require(other in self.nodes, pattern, other, "colocation")

    def check_control(self, name: TensorName) -> None:
        is_node = name.source in self.nodes and name.position is None
        self.require(is_node, "its input {} names no node", str(name))

    def find(self, name: TensorName) -> Tensors:
        if name.source not in self.nodes:
            self.require(False, "its input {} names no node", str(name))
        elif (outputs := self.outputs_of(name.source)) and outputs.size is not None:
            if (index := name.position or 0) < outputs.size:
                return outputs.at(index)
            pattern = "its input {} names an output that the node lacks"
            self.require(False, pattern, str(name))
        return ANY_TENSOR

    def miscount(self, node: NodeDef, given: int, wanted: int) -> str:
        return f"it has {given} input{'s' * (given != 1)}, but takes {wanted}"
