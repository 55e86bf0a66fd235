"""Which ops change a variable or a table."""

import re
from collections.abc import Container, Sequence

from opsmith.core.operation import Operation, form_of, is_ref, schema_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.private_state import CALLERS
from opsmith.graphs.walking import ancestors, before_identities
from opsmith.protos.op_kinds import VARIABLES
from opsmith.values.dtypes import Resource

_WRITES = re.compile(
    r"Assign|Resource(Sparse)?Apply|ResourceScatter|Resource(StridedSliceAssign|CountUpTo)"
    r"|Stateful(Uniform|Standard|Truncated|Random)|Rng(ReadAnd)?Skip|DestroyResource"
    r"|LookupTable(Import|Insert|Remove)|InitializeTable"
).match
_is_read = re.compile("ReadVariableOp|ResourceGather|LookupTableFind").match


def written_by(op: Operation, graph: OpGraph) -> list[Operation]:
    """The resources that `op`, or a function that it calls, may change."""
    if op.type.startswith(("LookupTable", "InitializeTable")) and is_ref(op.inputs[0]):
        return [op.inputs[0].op] if _WRITES(op.type) else []
    handles = (x for x in op.inputs if x.dtype is Resource or x.op.type in VARIABLES)
    resources = [before_identities(handle).op for handle in handles]
    if not resources or schema_of(op).takes_refs:
        return resources
    writes = list(filter(_WRITES, graph.library.op_types([form_of(op)])))
    if all("Table" in each for each in writes):  # Then it only reads any variables.
        return [x for x in resources if writes and x.type not in VARIABLES]
    return resources


def only_reads(op: Operation, graph: OpGraph) -> bool:
    """Whether the op, and any function that it runs, uses state only to read it."""
    types = graph.library.op_types([form_of(op)]) - CALLERS
    schemas = (graph.schema(each) for each in types if not _is_read(each))
    return not any(schema.op_def.is_stateful for schema in schemas)


def replaced_by_restore(
    init_ops: Sequence[Operation], restored: Container[Operation], graph: OpGraph
) -> set[Operation]:
    """The init ops that set a restored resource, and those that only compute for them."""
    replaced: set[Operation] = set()
    feeds_replaced: set[Operation] = set()
    needed: set[Operation] = set()
    for op in reversed(init_ops):
        written = written_by(op, graph)
        is_spare = op in feeds_replaced and op not in needed and not written
        if (is_spare and op.inputs) or any(x in restored for x in written):
            replaced.add(op)
            feeds_replaced.update(x.op for x in op.inputs)
        else:
            needed.update(ancestors([op], needed))
    return replaced


def sets_more(op: Operation, restored: set[Operation], graph: OpGraph) -> bool:
    """Whether `op` may change a resource that is not among the restored ones."""
    return not restored.issuperset(written_by(op, graph))
