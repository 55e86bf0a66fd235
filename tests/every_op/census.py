"""Which ops the cases prove, found by building each case's graph."""

import functools
import tempfile
from pathlib import Path
from typing import NamedTuple

from opsmith import Graph
from opsmith.ops import Ops
from tests.every_op.backends import Opsmith, record
from tests.every_op.building import OP_DEFS
from tests.every_op.cases import CASES

FLOW = "Switch Merge Enter Exit NextIteration LoopCond ControlTrigger"
GRAPH_ONLY = {*FLOW.split(), "Placeholder"} | {
    name
    for name, op_def in OP_DEFS.items()
    if any(arg.is_ref for arg in (*op_def.input_arg, *op_def.output_arg))
}


class Census(NamedTuple):
    in_session: set
    eager: set
    effects: dict
    """For each op without outputs, the first case that has it, and its step there."""


@functools.cache
def take_census():
    census = Census(set(), set(), {})
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            steps = record(case, Opsmith(Ops(Graph())), Path(folder, "files"))
            for index, step in enumerate(steps):
                if not step.op.outputs:
                    census.effects.setdefault(step.op_name, (case, index))
            proven = _proven(steps)
            census.in_session.update(proven)
            if GRAPH_ONLY.isdisjoint(step.op_name for step in steps):
                census.eager.update(proven)
    return census


def _proven(steps):
    """Ops whose value or effect is compared, and those that give them their inputs."""
    needed, names = set(), set()
    for step in reversed(steps):
        if step.compared or not step.op.outputs or step.op in needed:
            names.add(step.op_name)
            needed.update(tensor.op for tensor in step.op.inputs)
    return names
