"""Finds an error that TensorFlow dropped, by repeating a run that changes nothing.

A function that fails cancels its run before it reports why. A loop or another call
beside it may notice first, and TensorFlow keeps only the first error.
"""

import re
from collections.abc import Callable, Sequence

from opsmith.core.operation import Operation, form_of
from opsmith.errors import CancelledError, EngineError
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.walking import ancestors

_MOST_REPEATS = 30

# Stateful ops that only read, or only run functions.
_CHANGES_NOTHING = re.compile(
    r"Assert|CheckNumerics(V2)?|If|Case|While|StatefulPartitionedCall|VarHandleOp"
    r"|Variable(V2)?|ReadVariableOp|ResourceGather(Nd)?|VariableShape"
    r"|\w*HashTable\w*|LookupTable(Find|Size)V2"
).fullmatch


def changes_nothing(ops: Sequence[Operation], graph: OpGraph) -> bool:
    """Whether nobody could tell that these ops ran twice."""

    def is_harmless(op_type: str) -> bool:
        if not graph.registry.knows(op_type):
            return False
        schema = graph.registry[op_type]
        is_pure = not (schema.op_def.is_stateful or schema.takes_refs)
        return is_pure or bool(_CHANGES_NOTHING(op_type))

    types = graph.library.op_types(map(form_of, ancestors(ops))) - graph.library.keys()
    return all(map(is_harmless, types))


def dropped_error(run: Callable[[], object]) -> EngineError | None:
    """The first error of a repeated run that is more than a cancellation."""
    for _ in range(_MOST_REPEATS):
        try:
            run()
            break
        except CancelledError:
            continue
        except EngineError as error:
            return error
    return None
