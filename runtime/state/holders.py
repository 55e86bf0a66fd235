"""What a graph keeps between runs, and the keys that a checkpoint gives it."""

from typing import NamedTuple

from opsmith.core.operation import Operation, form_of
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import SaveSliceInfoDef, VariableDef
from opsmith.protos.op_kinds import VARIABLES
from opsmith.state.file_savers import file_savers
from opsmith.state.variable_defs import declared_value, variable_definitions
from opsmith.values.dtypes import DType
from opsmith.values.shapes import UNKNOWN_RANK, Shape

STATIC_TABLES = ("HashTableV2", "HashTable")
_OLD_MUTABLE_TABLES = (
    "MutableHashTable",
    "MutableHashTableOfTensors",
    "MutableDenseHashTable",
)
_MUTABLE_TABLES = tuple(f"{name}V2" for name in _OLD_MUTABLE_TABLES)


class SavedTensor(NamedTuple):
    key: str
    dtype: type[DType]
    shape: Shape
    """For a part of a partitioned variable, this is the shape of the whole variable."""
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
        return self.op.type not in VARIABLES

    def table_op(self, action: str) -> str:
        """The type of a `LookupTable` op, in the version that takes this table."""
        return f"LookupTable{action}{'V2' * self.op.type.endswith('V2')}"


def holders_of(graph: OpGraph) -> list[Holder]:
    """Every variable that is not a local one, and every table that can change."""
    definitions = variable_definitions(graph, "variables")
    local = variable_definitions(graph, "local_variables")
    savers = file_savers(graph)
    restored = {op for saver in savers for op in saver.resources}
    doubles = {op for saver in savers for op in saver.doubles}
    listed = {op for op in graph.ops if op.name in definitions or op in restored}
    # If a file lists what to save, its other variables are scratch space, and optional.
    file_has_list = any(form_of(op).is_loaded for op in listed)
    holders = []
    for op in graph.ops:
        is_foreign = form_of(op).is_loaded and not op.is_init
        if op.type in VARIABLES and op.name not in local and op not in doubles:
            tensor = variable_tensor(op, definitions.get(op.name))
            is_scratch = is_foreign and file_has_list and op not in listed
            holders.append(Holder(op, (tensor,), is_scratch))
        elif op.type in _MUTABLE_TABLES or (
            op.type in STATIC_TABLES and op in restored
        ):
            is_scratch = is_foreign and bool(restored) and op not in restored
            holders.append(table_holder(op, is_scratch))
        elif op.type in _OLD_MUTABLE_TABLES:
            holders.append(table_holder(op, op not in restored))
    return holders


def table_holder(op: Operation, is_optional: bool = False) -> Holder:
    tensors = tuple(
        SavedTensor(f"{op.name}-{x}s", op.get_attr(f"{x}_dtype"), UNKNOWN_RANK)
        for x in ("key", "value")
    )
    return Holder(op, tensors, is_optional)


def variable_tensor(
    op: Operation, definition: VariableDef | None = None
) -> SavedTensor:
    dtype, shape = declared_value(op)
    # The old Variable op writes an unknown rank as the shape of a scalar.
    if op.type == "Variable" and shape == ():
        shape = UNKNOWN_RANK
    if definition is None or not definition.HasField("save_slice_info_def"):
        return SavedTensor(op.name, dtype, shape)
    part = definition.save_slice_info_def
    return SavedTensor(part.full_name, dtype, Shape(part.full_shape), _describe(part))


def _describe(part: SaveSliceInfoDef) -> str:
    extents = zip(part.var_offset, part.var_shape, strict=False)
    spans = ":".join(f"{start},{size}" for start, size in extents)
    return " ".join([*map(str, part.full_shape), spans])
