"""Takes from an inlined graph what only its calls put there: prefixes and plumbing."""

import re
from collections.abc import Iterable
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, is_ref, schema_of
from opsmith.graphs.copying import renamed_node
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import in_graph_order, sources_of, walk
from opsmith.protos.messages import NodeDef
from opsmith.protos.name_table import NameTable, is_name
from opsmith.protos.op_kinds import COLOCATION_ATTR, FLOW_OPS, INPUTS, VARIABLES
from opsmith.state.writes import only_reads, written_by

_is_call = re.compile(r"(Stateful)?PartitionedCall(_[0-9]+)?").fullmatch
_IDENTITIES = ("Identity", "IdentityN")

_End = Output[Any] | Operation


class Unwrapped:
    def __init__(
        self, graph: OpGraph, inputs: Iterable[Output[Any]], outputs: Iterable[_End]
    ) -> None:
        """The ops of `graph` are in the order of building, as a transform leaves them."""
        self._graph = graph
        self._passed_on: dict[_End, Output[Any]] = {}
        self._controls: dict[Operation, list[Operation]] = {}
        self._idle: set[Operation] = set()
        """The ops with no effect, and none before them. No call need wait for these."""
        # The order of reads matters only if something may write.
        self._reads_are_free = not any(
            op.type in FLOW_OPS or (not op.is_init and written_by(op, graph))
            for op in graph.ops
        )
        for op in graph.ops:
            self._simplify(op)
        fed = [x.op for x in inputs]
        ends = [self._passed_on.get(x, x) for x in outputs]
        roots = [x if isinstance(x, Operation) else x.op for x in ends]
        roots += [op for op in graph.init_ops if op.inputs and not op.outputs]
        roots += [op for op in graph.init_ops if written_by(op, graph)]
        kept = in_graph_order(walk([*fed, *roots], self._sources))
        self.ops = _names(kept, set(fed))
        """The ops that remain, each with its new name."""

    def name(self, end: _End) -> str:
        x = self._passed_on.get(end, end)
        if isinstance(x, Operation):
            return self.ops[x]
        return f"{self.ops[x.op]}:{x.index}"

    def node(self, op: Operation) -> NodeDef:
        inputs = [self.name(x).removesuffix(":0") for x in op.inputs]
        inputs += [f"^{self.ops[x]}" for x in self._controls[op]]
        node = renamed_node(op, self.ops[op], inputs)
        node.attr.pop(COLOCATION_ATTR, None)
        return node

    def _sources(self, op: Operation) -> list[Operation]:
        return [self._passed_on.get(x, x).op for x in op.inputs] + self._controls[op]

    def _simplify(self, op: Operation) -> None:
        controls = []
        for control in op.control_inputs:
            waits = self._controls[control]
            if control in self._idle and (
                _is_wrapping(control.name) or schema_of(control).op_def.is_stateful
            ):
                continue
            if control.outputs and control.outputs[0] in self._passed_on:
                controls += [self._passed_on[x].op for x in control.outputs]
            else:
                controls += (
                    waits if control.type == "NoOp" and len(waits) < 2 else [control]
                )
        self._controls[op] = list(dict.fromkeys(controls))
        if self._only_reads(op) and self._idle.issuperset(sources_of(op)):
            self._idle.add(op)
        if op.type in _IDENTITIES and not controls and _is_wrapping(op.name):
            sources = [self._passed_on.get(x, x) for x in op.inputs]
            # To wait for a Switch says nothing of which of its outputs was taken, and
            # an Identity of a reference is what reads it.
            if not any(x.op.type in FLOW_OPS or is_ref(x) for x in sources):
                self._passed_on.update(zip(op.outputs, sources, strict=True))

    def _only_reads(self, op: Operation) -> bool:
        if not self._reads_are_free:
            return False
        is_handle = not op.inputs and "shared_name" in schema_of(op).attrs
        is_stateful = schema_of(op).op_def.is_stateful
        return is_handle or not is_stateful or only_reads(op, self._graph)


def _is_wrapping(name: str) -> bool:
    """Whether the op has the name of a call, or is right under one."""
    return any(map(_is_call, name.split("/")[-2:]))


class _Parts:
    """Keeps apart what two calls have under one name, as `dense` and `dense_1`."""

    def __init__(self) -> None:
        self._table = NameTable()
        self._steps: dict[tuple[int, str], tuple[int, str]] = {}
        """By an old scope's number and a part: the next number, and the new part."""

    def without_calls(self, name: str) -> list[str]:
        path: list[str] = []
        old = new = 0
        *scopes, last = name.split("/")
        for part, is_call in [*[(x, _is_call(x)) for x in scopes], (last, None)]:
            if (old, part) not in self._steps:
                unique = self._table.claim(f"{new}/", part if is_name(part) else "op")
                self._steps[old, part] = len(self._steps) + 1, unique.partition("/")[2]
            old, part = self._steps[old, part]
            if not is_call:
                new = old
                path.append(part)
        return path


def _names(ops: list[Operation], fed: set[Operation]) -> dict[Operation, str]:
    """Drops the calls from the names, and then a scope that the whole model is in."""
    paths, parts = {}, _Parts()
    for op in ops:
        *scopes, _ = op.name.split("/")
        holds_state = op.type in VARIABLES or "shared_name" in schema_of(op).attrs
        if any(map(_is_call, scopes)) and not (holds_state or op in fed):
            paths[op] = parts.without_calls(op.name)
    layers = [
        path
        for op, path in paths.items()
        if not (op.is_init or op.type in (*_IDENTITIES, "NoOp", "Const", *INPUTS))
    ]
    if layers and min(map(len, layers)) > 1 and max(map(len, layers)) > 2:
        model, *others = {path[0] for path in layers}
        for path in () if others else paths.values():
            if path[0] == model and len(path) > 1:
                del path[0]
    names = {op: op.name for op in ops}
    taken, table = {op.name for op in ops if op not in paths}, NameTable()
    for op, path in paths.items():
        name, prefix = "/".join(path), "".join(f"{x}/" for x in path[:-1])
        while name in taken:
            name = table.claim(prefix, path[-1])
        taken.add(name)
        names[op] = name
    return names
