"""Takes from an inlined graph what only its calls put there: prefixes and plumbing."""

import re
from collections.abc import Iterable
from typing import Any

from opsmith.core.names import NameTable, is_name
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, schema_of
from opsmith.graphs.copying import renamed_node
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.private_state import CALLERS
from opsmith.graphs.walking import in_graph_order, walk
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import COLOCATION_ATTR, INPUTS, VARIABLES
from opsmith.protos.tensor_names import is_node_name
from opsmith.state.writes import written_by
from opsmith.transforms.splicing import FLOW_OPS

_is_call = re.compile(r"(Stateful)?PartitionedCall(_[0-9]+)?").fullmatch
_is_read = re.compile("ReadVariableOp|ResourceGather|LookupTableFind").match

_End = Output[Any] | Operation


class Unwrapped:
    def __init__(
        self, graph: OpGraph, inputs: Iterable[Output[Any]], outputs: Iterable[_End]
    ) -> None:
        """The ops of `graph` are in the order of building, as a transform leaves them."""
        self._graph = graph
        self._passed_on: dict[_End, Output[Any]] = {}
        self._controls: dict[Operation, list[Operation]] = {}
        # A call waits for each of its reads, which matters only if something may write.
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
            if control.outputs and control.outputs[0] in self._passed_on:
                control = self._passed_on[control.outputs[0]].op
            waits = self._controls[control]
            if control.type == "NoOp" and len(waits) < 2:
                controls += waits
            elif waits or not self._only_reads(control):
                controls.append(control)
        self._controls[op] = list(dict.fromkeys(controls))
        if op.type == "Identity" and not controls and _is_wrapping(op.name):
            source = self._passed_on.get(op.inputs[0], op.inputs[0])
            # To wait for a Switch says nothing of which of its outputs was taken.
            if source.op.type not in FLOW_OPS:
                self._passed_on[op.outputs[0]] = source

    def _only_reads(self, op: Operation) -> bool:
        if not (self._reads_are_free and schema_of(op).op_def.is_stateful):
            return False
        types = self._graph.library.op_types([form_of(op)]) - CALLERS
        schemas = (self._graph.schema(each) for each in types if not _is_read(each))
        return not any(schema.op_def.is_stateful for schema in schemas)


def _is_wrapping(name: str) -> bool:
    """Whether the op has the name of a call, or is right under one."""
    return any(map(_is_call, name.split("/")[-2:]))


def _names(ops: list[Operation], fed: set[Operation]) -> dict[Operation, str]:
    """Drops the calls from the names, and then a scope that the whole model is in."""
    paths = {}
    for op in ops:
        *scopes, last = op.name.split("/")
        holds_state = op.type in VARIABLES or "shared_name" in schema_of(op).attrs
        if any(map(_is_call, scopes)) and not (holds_state or op in fed):
            paths[op] = [*[x for x in scopes if not _is_call(x)], last]
    layers = [
        path
        for op, path in paths.items()
        if not (op.is_init or op.type in ("Identity", "NoOp", "Const", *INPUTS))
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
        if not is_node_name(name):
            name, prefix = "op", ""
        while name in taken:
            name = table.claim(prefix, path[-1] if is_name(path[-1]) else "op")
        taken.add(name)
        names[op] = name
    return names
