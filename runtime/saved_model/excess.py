"""Says what an export of a whole graph would ship that its signatures do not need."""

from collections.abc import Iterable

from opsmith.core.operation import Operation, form_of, own_bytes_of, schema_of
from opsmith.engine.kernels import has_kernel
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.meta_graphs import file_headers
from opsmith.graphs.walking import ancestors
from opsmith.protos.tensor_names import parse_input
from opsmith.saved_model import init_ops, parts
from opsmith.state.variable_defs import variable_definitions
from opsmith.state.writes import written_by
from opsmith.wording import listing

_DATA_BYTES = 1024
"""A smaller constant is more likely a shape or a setting than somebody's data."""
_LARGE_BYTES = 1024 * 1024


def describe_excess(part: parts.Part, definitions: parts.Definitions) -> str:
    """A warning's text, or "" if all that is spare is small and harmless."""
    graph, saved = part.graph, {holder.op for holder in part.holders}
    needed = parts.needed(graph, definitions).union(_saver_ops(graph))
    spare = [op for op in graph.ops if op not in needed]
    initial = set(ancestors(_initializers(graph, saved)))
    constants = [op for op in spare if op.type == "Const"]
    arrays = [op for op in constants if op in initial]
    loaded = init_ops.plan(graph, saved).ops
    kinds = {
        "variables and tables": [x.op for x in part.holders if x.op not in needed],
        "constant data": [
            op for op in constants if op not in initial and _size(op) >= _DATA_BYTES
        ],
        "initial values, which the checkpoint replaces": (
            [op for op in arrays if _size(op) >= _DATA_BYTES]
            if sum(map(_size, arrays)) >= _LARGE_BYTES
            else []
        ),
        "ops that run at every load": [
            op
            for op in spare
            if op in loaded and op.inputs and schema_of(op).op_def.is_stateful
        ],
        "ops for which TensorFlow Serving may refuse the model": [
            op for op in spare if not _runs_anywhere(op, graph)
        ],
    }
    found = [
        f"{kind} ({listing(op.name for op in ops)})"
        for kind, ops in kinds.items()
        if ops
    ]
    return "; ".join(found) and (
        f"the export has what no signature needs: {'; '.join(found)}. Pass prune=True "
        "to leave that out, or prune=False to keep it"
    )


def _size(constant: Operation) -> int:
    return len(own_bytes_of(constant))


def _initializers(graph: OpGraph, saved: set[Operation]) -> list[Operation]:
    listed = variable_definitions(graph, "variables").values()
    ops = _named(graph, (x.initializer_name for x in listed))
    return ops + [x for x in graph.init_ops if saved.intersection(written_by(x, graph))]


def _saver_ops(graph: OpGraph) -> list[Operation]:
    """What a loaded model's saver has of its own. It holds lists of keys, not data."""
    names = [
        prefix + name
        for prefix, header in file_headers(graph)
        for name in (
            header.saver_def.save_tensor_name,
            header.saver_def.restore_op_name,
        )
    ]
    return [op for op in ancestors(_named(graph, names)) if op.type == "Const"]


def _named(graph: OpGraph, names: Iterable[str]) -> list[Operation]:
    found = (graph.ops_by_name.get(parse_input(name).source) for name in names)
    return [op for op in found if op is not None]


def _runs_anywhere(op: Operation, graph: OpGraph) -> bool:
    """The C++ loader places every op, and a server is sure to have only one CPU."""
    _, _, device = op.device.upper().rpartition("/")
    is_task = device.startswith(("JOB:", "REPLICA:", "TASK:"))
    return (
        is_task or device.removeprefix("DEVICE:") in ("", "CPU", "CPU:0", "CPU:*")
    ) and (op.type in graph.library or has_kernel(form_of(op), "CPU"))
