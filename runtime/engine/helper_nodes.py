"""Nodes that a session adds to TensorFlow's copy of a graph, to control its runs."""

from collections.abc import Mapping, Sequence

import numpy as np

from opsmith.core.operation import Operation, schema_of
from opsmith.engine.mirror import GraphMirror
from opsmith.protos.messages import NodeDef
from opsmith.values.attrs import attr_to_proto
from opsmith.values.dtypes import Int64


def cancelling_queue(prefix: str, ends: Sequence[str]) -> list[NodeDef]:
    """Closing this queue cancels one run; the C API can only close the whole session.

    The run also has the targets `wait` and `release`, so it waits on the queue until its
    `ends` are done. Running `cancel` closes the queue, so `wait` and its whole run fail.
    """
    queue, token, ended = f"{prefix}queue", f"{prefix}token", f"{prefix}ended"
    types, enqueued = [Int64], (queue, token, f"^{ended}")
    return [
        new_node(queue, "FIFOQueueV2", component_types=types, shared_name=queue),
        new_node(f"{prefix}wait", "QueueDequeueV2", queue, component_types=types),
        _number(token, 0),
        # Unlike a NoOp, this runs even after an op on a branch that was not taken.
        new_node(ended, "ControlTrigger", *_after(ends)),
        new_node(f"{prefix}release", "QueueEnqueueV2", *enqueued, Tcomponents=types),
        new_node(f"{prefix}cancel", "QueueCloseV2", queue),
    ]


def in_sequence(
    prefix: str,
    mirror: GraphMirror,
    controls: Mapping[Operation, Sequence[Operation]],
    stages: Sequence[Operation],
    targets: Sequence[Operation],
) -> list[NodeDef]:
    """Nodes that run ops with these `controls`, and run the `stages` one at a time.

    The target `all` runs them. Each stage then adds an entry to a table, so after a
    failure `progress` counts those that ended. An op is copied only if its edges change.
    """
    log = f"{prefix}log"
    nodes = [
        new_node(log, "MutableHashTableV2", key_dtype=Int64, value_dtype=Int64),
        new_node(f"{prefix}progress", "LookupTableSizeV2", log),
    ]
    # The copies are one level down, where no name can clash with ours.
    copies: dict[Operation, str] = {}
    positions = {op: position for position, op in enumerate(stages)}
    last: list[str] = []

    def name_of(op: Operation) -> str:
        return copies.get(op) or mirror.name(op)

    for op, waits_for in controls.items():
        after = last if op in positions else []
        # A stateful op with no inputs owns a resource, which a copy would not share.
        if op.inputs or not schema_of(op).op_def.is_stateful:
            sources = (*[x.op for x in op.inputs], *waits_for)
            is_changed = len(waits_for) != len(op.control_inputs) or bool(after)
            if is_changed or any(source in copies for source in sources):
                copies[op] = f"{prefix}copy/{op.name}"
                names = [*map(name_of, waits_for), *after]
                nodes.append(mirror.renamed(op, copies, names))
        if op in positions:
            key, entry = f"{prefix}key{positions[op]}", f"{prefix}entry{positions[op]}"
            inputs = log, key, key, *_after([name_of(op), *last])
            nodes.append(_number(key, positions[op]))
            nodes.append(
                new_node(entry, "LookupTableInsertV2", *inputs, Tin=Int64, Tout=Int64)
            )
            last = [entry]
    ends = [*map(name_of, targets), *last]
    return [*nodes, new_node(f"{prefix}all", "NoOp", *_after(ends))]


def _after(names: Sequence[str]) -> list[str]:
    """Control inputs on these nodes. TensorFlow would take a repeat for a back edge."""
    return [f"^{name}" for name in dict.fromkeys(names)]


def new_node(name: str, op_type: str, *inputs: str, **attrs: object) -> NodeDef:
    values = {attr: attr_to_proto(value) for attr, value in attrs.items()}
    return NodeDef(name=name, op=op_type, input=inputs, attr=values)


def _number(name: str, value: int) -> NodeDef:
    return new_node(name, "Const", dtype=Int64, value=np.array(value, np.int64))
