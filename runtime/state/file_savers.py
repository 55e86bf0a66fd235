"""What the saver of a loaded MetaGraphDef restores, and under which keys."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from opsmith.core.builder import is_ref
from opsmith.core.graph import Graph
from opsmith.core.meta_graphs import file_header
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.engine import reach
from opsmith.protos.messages import NodeDef
from opsmith.protos.tensor_names import parse_input
from opsmith.values.dtypes import Resource

_ASSIGNMENTS = ("Assign", "AssignVariableOp", "LookupTableImportV2")


class Source(NamedTuple):
    key: str
    part: str


def _restore_op(graph: Graph) -> Operation | None:
    name = parse_input(file_header(graph).saver_def.restore_op_name).source
    return graph._ops_by_name.get(name)


def restored_by_file(graph: Graph) -> list[Operation]:
    """The variables and other resources that it sets."""
    return [
        op
        for op in _restoring_ops(graph)
        if any(map(_is_handle, op.outputs)) and not any(map(_is_handle, op.inputs))
    ]


def sources_in_file(graph: Graph) -> dict[Operation, list[Source]]:
    """Where it finds a variable's value, or a table's keys and values."""
    ops = _restoring_ops(graph)
    found = dict(_sources({op.name: op.node_def for op in ops}, graph._ops_by_name))
    for op in ops:  # TensorFlow 2 has the same nodes, in a function.
        if op.type == "StatefulPartitionedCall" and (
            function := graph._functions.get(op._attr("f").func.name)
        ):
            arguments = zip(function.signature.input_arg, op.inputs, strict=False)
            holders = {argument.name: x.op for argument, x in arguments}
            found.update(_sources({x.name: x for x in function.node_def}, holders))
    return found


def _restoring_ops(graph: Graph) -> list[Operation]:
    op = _restore_op(graph)
    return reach.ancestors([op], ()) if op else []


def _is_handle(output: Output[Any]) -> bool:
    return output.dtype is Resource or is_ref(output)


def _sources(
    nodes: Mapping[str, NodeDef], holders: Mapping[str, Operation]
) -> Iterator[tuple[Operation, list[Source]]]:
    def producer(tensor: str) -> NodeDef:
        return nodes.get(tensor.partition(":")[0]) or NodeDef()

    def source_of(tensor: str) -> Source | None:
        if (node := producer(tensor)).op == "Identity" and node.input:
            node = producer(tensor := node.input[0])
        index = tensor.rpartition(":")[2] if ":" in tensor else "0"
        if node.op != "RestoreV2" or not index.isdecimal():
            return None
        try:
            keys, parts = (
                producer(x).attr["value"].tensor.string_val for x in node.input[1:3]
            )
            # A tensor leaves out the values that repeat its last one.
            part = parts[min(int(index), len(parts) - 1)] if parts else b""
            return Source(keys[int(index)].decode(), part.decode())
        except (IndexError, ValueError):
            return None

    for node in nodes.values():
        if node.op in _ASSIGNMENTS and node.input and node.input[0] in holders:
            sources = [source_of(x) for x in node.input[1:] if not x.startswith("^")]
            yield holders[node.input[0]], [x for x in sources if x]
