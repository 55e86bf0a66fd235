"""Nodes that a session adds to TensorFlow's copy of a graph, to control its runs."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, is_ref, schema_of
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.placement import colocation_groups
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import COLOCATION_ATTR
from opsmith.values.attrs import attr_to_proto
from opsmith.values.dtypes import Float32, Float64, Int32, Int64

_LARGE = 1 << 20  # elements
_PLAIN = Int32, Int64, Float32, Float64


def cancelling_queue(prefix: str, ends: Sequence[str], device: str) -> list[NodeDef]:
    """Closing this queue cancels one run; the C API can only close the whole session.

    The run also has the targets `wait` and `release`, so it waits on the queue until its
    `ends` are done. Running `cancel` closes the queue, so `wait` and its whole run fail.

    A function that fails cancels the run before it reports why, which fails `wait` too.
    TensorFlow keeps only the first error of each device, so a run that has functions
    needs the queue on a `device` of its own.
    """
    queue, token, ended = f"{prefix}queue", f"{prefix}token", f"{prefix}ended"
    types, enqueued = [Int64], (queue, token, f"^{ended}")
    nodes = [
        new_node(queue, "FIFOQueueV2", component_types=types, shared_name=queue),
        new_node(f"{prefix}wait", "QueueDequeueV2", queue, component_types=types),
        _number(token, 0),
        new_node(f"{prefix}release", "QueueEnqueueV2", *enqueued, Tcomponents=types),
        new_node(f"{prefix}cancel", "QueueCloseV2", queue),
    ]
    for node in nodes:
        node.device = device
    # Unlike a NoOp, this runs even after an op on a branch that was not taken.
    return [*nodes, new_node(ended, "ControlTrigger", *_after(ends))]


def pinning(
    prefix: str, mirror: GraphMirror, pins: Mapping[Operation, str]
) -> list[NodeDef]:
    """A run with the target `all` puts each of these ops on its device."""
    nodes: list[NodeDef] = []
    for op, device in pins.items():
        groups = {COLOCATION_ATTR: colocation_groups(op, mirror.name(op))}
        nodes.append(new_node(f"{prefix}pin{len(nodes)}", "NoOp", **groups))
        nodes[-1].device = device
    return [*nodes, new_node(f"{prefix}all", "NoOp", *_after([x.name for x in nodes]))]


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
            seed = _seed_of_expansion(op, mirror)
            is_changed = len(waits_for) != len(op.control_inputs) or bool(after)
            if (
                is_changed
                or seed is not None
                or any(source in copies for source in sources)
            ):
                copies[op] = f"{prefix}copy/{op.name}"
                names = [*map(name_of, waits_for), *after]
                nodes.append(node := mirror.renamed(op, copies, names))
                if seed is not None:
                    # TensorFlow would fold the op, and copy its result to do so. It
                    # folds nothing that follows a stateful op.
                    name, dtype = f"{prefix}unfolded{len(nodes)}", op.inputs[seed].dtype
                    nodes.append(new_node(name, "DeepCopy", node.input[seed], T=dtype))
                    node.input[seed] = name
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


def _seed_of_expansion(op: Operation, mirror: GraphMirror) -> int | None:
    """The place of a plain input, if the op makes a large tensor of small ones alone."""

    def is_large(tensor: Output[Any]) -> bool:
        shape = mirror.shape_of(tensor)
        return (
            shape.rank is None or math.prod(size or _LARGE for size in shape) >= _LARGE
        )

    plain = [i for i, x in enumerate(op.inputs) if x.dtype in _PLAIN and not is_ref(x)]
    if not plain or schema_of(op).op_def.is_stateful:
        return None
    expands = any(map(is_large, op.outputs)) and not any(map(is_large, op.inputs))
    return plain[0] if expands else None


def _after(names: Sequence[str]) -> list[str]:
    """Control inputs on these nodes. TensorFlow would take a repeat for a back edge."""
    return [f"^{name}" for name in dict.fromkeys(names)]


def new_node(name: str, op_type: str, *inputs: str, **attrs: object) -> NodeDef:
    values = {attr: attr_to_proto(value) for attr, value in attrs.items()}
    return NodeDef(name=name, op=op_type, input=inputs, attr=values)


def _number(name: str, value: int) -> NodeDef:
    return new_node(name, "Const", dtype=Int64, value=np.array(value, np.int64))
