"""What a graph keeps between runs, and the keys that a checkpoint gives it."""

import re
from collections.abc import Container
from typing import NamedTuple

from opsmith.core.dtypes import DType, Resource, dtype_of_number
from opsmith.core.graph import Graph
from opsmith.core.importing import ImportedOperation, split_tensor_name
from opsmith.core.operation import Operation
from opsmith.core.shapes import UNKNOWN_RANK, Shape, shape_from_proto
from opsmith.engine import reach
from opsmith.protos.messages import MetaGraphDef, SaveSliceInfoDef, VariableDef
from opsmith.protos.parsing import as_message
from opsmith.variables.definitions import VARIABLE_OPS

STATIC_TABLE = "HashTableV2"
_MUTABLE_TABLES = (
    "MutableHashTableV2",
    "MutableHashTableOfTensorsV2",
    "MutableDenseHashTableV2",
)
_WRITES = re.compile(
    r"Assign|Resource(Sparse)?Apply|ResourceScatter|Resource(StridedSliceAssign|CountUpTo)"
    r"|LookupTable(Import|Insert|Remove)|InitializeTable"
).match


class SavedTensor(NamedTuple):
    key: str
    dtype: type[DType]
    shape: Shape
    """That of the whole, for a part of a partitioned variable."""
    part: str = ""
    """Which part it is, in the form that `SaveV2` takes."""


class Holder(NamedTuple):
    """A variable, or a table with its keys and values."""

    op: Operation
    tensors: tuple[SavedTensor, ...]
    is_optional: bool
    """Whether it may be without a value, or missing from a checkpoint."""

    @property
    def is_table(self) -> bool:
        return self.op.type not in VARIABLE_OPS


def holders_of(graph: Graph) -> list[Holder]:
    """Every variable that is not a local one, and every table that can change."""
    definitions = variable_definitions(graph, "variables")
    local = variable_definitions(graph, "local_variables")
    restored = set(restored_by_file(graph))
    listed = {op for op in graph._ops if op.name in definitions or op in restored}
    # A file that says which variables to save may also hold others, for scratch work.
    file_has_list = any(isinstance(op, ImportedOperation) for op in listed)
    holders = []
    for op in graph._ops:
        if op.type in VARIABLE_OPS and op.name not in local:
            is_scratch = file_has_list and isinstance(op, ImportedOperation)
            tensor = _variable_tensor(op, definitions.get(op.name))
            holders.append(Holder(op, (tensor,), is_scratch and op not in listed))
        elif op.type in _MUTABLE_TABLES or (op.type == STATIC_TABLE and op in restored):
            tensors = tuple(
                SavedTensor(f"{op.name}-{x}s", _dtype(op, f"{x}_dtype"), UNKNOWN_RANK)
                for x in ("key", "value")
            )
            holders.append(Holder(op, tensors, True))
    return holders


def variable_definitions(graph: Graph, key: str) -> dict[str, VariableDef]:
    """A collection's variables, by the names of their ops."""
    stored = graph._collections.stored(key, "bytes_list")
    definitions = (as_message(data, VariableDef) for data in stored)
    return {split_tensor_name(x.variable_name)[0]: x for x in definitions}


def file_header(graph: Graph) -> MetaGraphDef:
    """The saver, signatures and assets of the file that the graph was loaded from."""
    return MetaGraphDef.FromString(graph._meta_header)


def restored_by_file(graph: Graph) -> list[Operation]:
    """The variables and other resources that a loaded file's own saver sets."""
    name = split_tensor_name(file_header(graph).saver_def.restore_op_name)[0]
    if name not in graph._ops_by_name:
        return []
    return [
        op
        for op in reach.ancestors([graph._ops_by_name[name]], ())
        if op.type in VARIABLE_OPS
        or (has_handle(op) and all(x.dtype is not Resource for x in op.inputs))
    ]


def has_handle(op: Operation) -> bool:
    return any(output.dtype is Resource for output in op.outputs)


def writes_to(op: Operation, holders: Container[Operation], graph: Graph) -> bool:
    """Whether `op`, or a function that it calls, may change one of these."""
    if not any(source in holders for source in resources_of(op)):
        return False
    functions = reach.functions_of([op._form], graph._functions)
    types = [op.type, *(node.op for each in functions for node in each.node_def)]
    return op._schema.takes_refs or any(map(_WRITES, types))


def resources_of(op: Operation) -> list[Operation]:
    """The ops that made the handles and references that `op` takes."""
    sources = []
    for output in op.inputs:
        source = output.op
        if output.dtype is Resource:
            seen = set()
            while source.type == "Identity" and source not in seen:
                seen.add(source)
                source = source.inputs[0].op
            sources.append(source)
        elif source.type in VARIABLE_OPS:
            sources.append(source)
    return sources


def _dtype(op: Operation, attr: str) -> type[DType]:
    return dtype_of_number(op._attr(attr).type)


def _variable_tensor(op: Operation, definition: VariableDef | None) -> SavedTensor:
    dtype, shape = _dtype(op, "dtype"), shape_from_proto(op._attr("shape").shape)
    if op.type == "Variable" and shape == ():  # which that old op also uses for "any"
        shape = UNKNOWN_RANK
    if definition is None or not definition.HasField("save_slice_info_def"):
        return SavedTensor(op.name, dtype, shape)
    part = definition.save_slice_info_def
    return SavedTensor(part.full_name, dtype, Shape(part.full_shape), _describe(part))


def _describe(part: SaveSliceInfoDef) -> str:
    extents = zip(part.var_offset, part.var_shape, strict=False)
    spans = ":".join(f"{start},{size}" for start, size in extents)
    return " ".join([*map(str, part.full_shape), spans])
