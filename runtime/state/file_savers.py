"""What the saver of a loaded MetaGraphDef restores, and under which keys."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, attr_of, form_of, is_ref
from opsmith.errors import OpsmithError
from opsmith.graphs.function_defs import read_function
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import constant_value
from opsmith.graphs.meta_graphs import file_headers
from opsmith.graphs.walking import ancestors, before_identities, in_graph_order
from opsmith.protos.messages import MetaGraphDef
from opsmith.protos.saved_objects import ObjectPaths, split_key
from opsmith.protos.tensor_names import parse_input
from opsmith.values.dtypes import Resource

_ASSIGNMENTS = (
    "Assign",
    "AssignVariableOp",
    "LookupTableImport",
    "LookupTableImportV2",
)
_PLAIN_RESTORE = {
    *("Placeholder", "VarHandleOp", "StatefulPartitionedCall"),
    *("Const", "RestoreV2", "Identity", "AssignVariableOp", "NoOp"),
}


class Source(NamedTuple):
    key: str
    part: str


class FileSaver:
    """The saver of a file that the graph was loaded from, or imported under `prefix`."""

    def __init__(self, graph: OpGraph, prefix: str, header: MetaGraphDef) -> None:
        self.prefix = prefix
        self.objects = header.object_graph_def
        self._graph = graph
        name = parse_input(header.saver_def.restore_op_name).source
        op = graph.ops_by_name.get(prefix + name)
        self._ops = in_graph_order(ancestors([op])) if op else []
        handles = [
            op
            for op in self._ops
            if any(map(_is_handle, op.outputs)) and not any(map(_is_handle, op.inputs))
        ]
        self.doubles = _doubles(graph, set(handles)) if self.objects.nodes else {}
        """Variables that only the saver uses, each with the one that it stands for."""
        self.resources = list(dict.fromkeys(self.doubles.get(x, x) for x in handles))
        """The variables and other resources that the checkpoint is for."""

    @functools.cached_property
    def sources(self) -> dict[Operation, list[Source]]:
        """The checkpoint entries from which each resource is restored."""
        graph, ops = self._graph, self._ops
        found = {handle.op: sources for handle, sources in _assignments(ops)}
        # A TensorFlow 2 saver has these ops inside a function that it calls.
        for op in (op for op in ops if op.type == "StatefulPartitionedCall"):
            if function := graph.library.find(attr_of(op, "f").func.name):
                # A function that cannot be read could not run either, so it is skipped.
                with contextlib.suppress(OpsmithError):
                    body = read_function(function, graph)
                    outer = dict(zip(body.arguments, op.inputs, strict=False))
                    for handle, sources in _assignments(body.ops):
                        if handle in outer:
                            found[outer[handle].op] = sources
        for double, original in self.doubles.items():
            if double in found:
                found[original] = found.pop(double)
        return {op: sources for op, sources in found.items() if sources}

    @functools.cached_property
    def object_of(self) -> dict[Operation, int]:
        """Each resource's saved object. Its key is its path, whereas names may repeat."""
        if not self.objects.nodes:
            return {}
        paths, count = ObjectPaths(self.objects), len(self.objects.nodes)
        found = {
            op: paths.find(split_key(x[0].key)[0]) for op, x in self.sources.items()
        }
        return {op: number for op, number in found.items() if 0 <= number < count}

    def is_plain_function(self) -> bool:
        """Whether it calls a function that only gives each variable one saved tensor."""
        library = self._graph.library
        types = library.op_types(set(map(form_of, self._ops))) - library.keys()
        return (
            "StatefulPartitionedCall" in types
            and types <= _PLAIN_RESTORE
            and all(len(self.sources.get(op, ())) == 1 for op in self.resources)
        )

    def names(self) -> dict[Operation, str]:
        """What each variable was called in Python. Its op may have a suffix."""
        nodes = self.objects.nodes
        return {
            op: x for op, n in self.object_of.items() if (x := nodes[n].variable.name)
        }


def file_savers(graph: OpGraph) -> list[FileSaver]:
    return [FileSaver(graph, *each) for each in file_headers(graph)]


def _doubles(graph: OpGraph, restored: set[Operation]) -> dict[Operation, Operation]:
    """Keras 3 hands the saver a copy of each weight, which no signature reads.

    The graph has the op that would set the copy from the weight, though nothing runs it.
    """
    return {
        op.inputs[0].op: read.inputs[0].op
        for op in graph.ops
        if op.type == "AssignVariableOp" and op.inputs[0].op in restored
        if (read := op.inputs[1].op).type == "ReadVariableOp"
        and read.name.endswith("/Initializer/ReadVariableOp")
        and read.inputs[0].op.type == "VarHandleOp"
    }


def _is_handle(output: Output[Any]) -> bool:
    return output.dtype is Resource or is_ref(output)


def _assignments(
    ops: Sequence[Operation],
) -> Iterator[tuple[Output[Any], list[Source]]]:
    """Each handle that these ops assign to, and the entries that they assign."""
    restored: dict[Output[Any], Source] = {}
    for op in (op for op in ops if op.type == "RestoreV2"):
        keys, parts = map(constant_value, op.inputs[1:])
        if (
            keys is not None
            and parts is not None
            and keys.dtype == parts.dtype == object
        ):
            for output, *texts in zip(op.outputs, keys.flat, parts.flat, strict=False):
                with contextlib.suppress(UnicodeDecodeError):
                    restored[output] = Source(*[text.decode() for text in texts])
    for op in (op for op in ops if op.type in _ASSIGNMENTS):
        values = map(before_identities, op.inputs[1:])
        yield op.inputs[0], [restored[x] for x in values if x in restored]
