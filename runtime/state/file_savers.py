"""What the saver of a loaded MetaGraphDef restores, and under which keys."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, attr_of, is_ref
from opsmith.errors import OpsmithError
from opsmith.graphs.function_defs import read_function
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import constant_value
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.walking import ancestors, before_identities, in_graph_order
from opsmith.protos.tensor_names import parse_input
from opsmith.values.dtypes import Resource

_ASSIGNMENTS = ("Assign", "AssignVariableOp", "LookupTableImportV2")


class Source(NamedTuple):
    key: str
    part: str


def restored_by_file(graph: OpGraph) -> list[Operation]:
    """The variables and other resources that the file's saver restores."""
    return [
        op
        for op in _restoring_ops(graph)
        if any(map(_is_handle, op.outputs)) and not any(map(_is_handle, op.inputs))
    ]


def sources_in_file(graph: OpGraph) -> dict[Operation, list[Source]]:
    """The checkpoint entries from which the file's saver restores each resource."""
    ops = _restoring_ops(graph)
    found = {handle.op: sources for handle, sources in _assignments(ops)}
    # A TensorFlow 2 saver has these ops inside a function that it calls.
    for op in ops:
        is_call = op.type == "StatefulPartitionedCall"
        if is_call and (function := graph.library.find(attr_of(op, "f").func.name)):
            # A function that cannot be read could not run either, so it is skipped.
            with contextlib.suppress(OpsmithError):
                body = read_function(function, graph)
                outer = dict(zip(body.arguments, op.inputs, strict=False))
                for handle, sources in _assignments(body.ops):
                    if handle in outer:
                        found[outer[handle].op] = sources
    return found


def _restoring_ops(graph: OpGraph) -> list[Operation]:
    name = parse_input(file_header(graph).saver_def.restore_op_name).source
    op = graph.ops_by_name.get(name)
    return in_graph_order(ancestors([op])) if op else []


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
