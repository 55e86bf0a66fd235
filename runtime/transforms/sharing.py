"""A rule that stores equal weights once."""

from collections.abc import Hashable
from typing import Any

from opsmith.api.graph import Graph
from opsmith.core.op_classes import Op
from opsmith.core.operands import Output
from opsmith.core.operation import own_bytes_of
from opsmith.ops import Ops
from opsmith.transforms.constant_folding import fed_names
from opsmith.transforms.rewriting import rewrite, source_of

_FEWEST_BYTES = 256


def share_constants(graph: Graph) -> Graph:
    fed = fed_names(source_of(graph))
    firsts: dict[Hashable, Output[Any]] = {}

    def rule(ops: Ops, reader: Op) -> Output[Any] | None:
        op = reader.op
        if op.type != "Const" or op.control_inputs or op.name in fed:
            return None
        if len(value := own_bytes_of(op)) < _FEWEST_BYTES:
            return None
        return firsts.setdefault((op.env, op.device, op.is_init, value), op.outputs[0])

    return rewrite(graph, rule)
