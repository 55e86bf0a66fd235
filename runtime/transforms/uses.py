"""`consumers`, which inside a rule answers for the graph that is being rewritten."""

from collections.abc import Callable, Mapping
from typing import Any
from weakref import WeakKeyDictionary

from opsmith.core.environment import Environment
from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import Operation
from opsmith.graphs import walking
from opsmith.graphs.backend import graph_of
from opsmith.wording import expect

being_written: WeakKeyDictionary[
    Environment, Callable[[Output[Any]], list[Operation]]
] = WeakKeyDictionary()
"""For each graph that a rule is building, what uses a tensor in the graph's source."""


def consumers(x: Operand[Any]) -> tuple[Operation, ...]:
    """The operations that take `x` as an input, or a variable's handle, each once.

    Inside a rule they are those of the source graph, whose later ops are not copied yet.
    """
    expect(x, Operand, "expected an operand")
    tensor, env = x.op.outputs[0] if is_lazy(x) else output_of(x), x.op.env
    if env in being_written:
        return tuple(dict.fromkeys(being_written[env](tensor)))
    return tuple(dict.fromkeys(_index_of(env).get(tensor, ())))


def _index_of(env: Environment) -> Mapping[Output[Any], list[Operation]]:
    """The index is kept until the graph changes, so a loop over its ops stays linear."""
    graph = graph_of(env)
    state = graph.mark(), graph.ops[-1:]
    if graph.users is None or graph.users[0] != state:
        graph.users = state, walking.consumers(graph.ops, lambda op: op.inputs)
    return graph.users[1]
