"""Removes the control edges and `Identity` ops that only served reads of variables."""

from collections.abc import Container, Iterable
from typing import Any

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, is_ref, schema_of
from opsmith.graphs.graph import OpGraph
from opsmith.protos.op_kinds import FLOW_OPS

_PLUMBING = ("Const", "Identity", "NoOp")


class Tidier:
    def __init__(
        self, graph: OpGraph, reads: Container[Operation], named: Container[str] = ()
    ) -> None:
        """Rewires the graph, whose ops are in `build_order`, and drops none of them.

        `reads` read only what never changes. `named` ops are not bypassed.
        """
        self._same: dict[Output[Any], Output[Any]] = {}
        self._waits: dict[Operation, tuple[Operation, ...]] = {}
        ordered: set[Operation] = set()
        for op in graph.ops:
            inputs = tuple(map(self.tensor, op.inputs))
            controls = self.waits_for(op.control_inputs)
            if inputs != op.inputs or controls != op.control_inputs:
                graph.edit(op, inputs=inputs, control_inputs=controls)
            schema = schema_of(op)
            may_have_state = schema.op_def.is_stateful or graph.runs_functions(schema)
            # To wait for such an op puts effects in order, or chooses a branch.
            matters = (
                op.type in FLOW_OPS
                or (may_have_state and op not in reads)
                or any(x.op in ordered for x in inputs)
            )
            if matters or not ordered.isdisjoint(controls):
                ordered.add(op)
            if _only_passes_on(op) and op.name not in named:
                self._same[op.outputs[0]] = inputs[0]
                # TensorFlow may skip the effects of a branch whose outputs nothing uses.
                if not graph.runs_functions(schema_of(inputs[0].op)):
                    self._waits[op] = self.waits_for([inputs[0].op])
            # Handing on several edges to each of several ops would cost their product.
            is_spare = not matters and (op in reads or op.type in _PLUMBING)
            if is_spare and len(controls) < 2:
                self._waits[op] = controls

    def tensor(self, x: Output[Any]) -> Output[Any]:
        return self._same.get(x, x)

    def waits_for(self, ops: Iterable[Operation]) -> tuple[Operation, ...]:
        return tuple(dict.fromkeys(x for op in ops for x in self._waits.get(op, [op])))


def _only_passes_on(op: Operation) -> bool:
    """Others mark a TensorFlow 1 branch, or take a reference's value at one moment."""
    if op.type != "Identity" or op.control_inputs:
        return False
    return op.inputs[0].op.type not in FLOW_OPS and not is_ref(op.inputs[0])
