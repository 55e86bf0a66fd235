"""Checks that calls declare all their results, since TensorFlow aborts if they do not."""

from collections.abc import Iterable

from opsmith.core.operation import Operation, form_of, label_of
from opsmith.errors import OpsmithValueError
from opsmith.graphs.library import Library
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.op_defs import is_list
from opsmith.protos.op_kinds import CALLS

_CALLS = (*CALLS, "RemoteCall")


def check_calls(
    ops: Iterable[Operation], functions: Iterable[FunctionDef], library: Library
) -> None:
    """Checks the calls among these ops, and in the bodies of these functions."""
    for op in ops:
        if problem := _miscount(form_of(op).node, library):
            raise OpsmithValueError(f"{label_of(op)}: {problem}")
    for function in functions:
        place = f"in function {function.signature.name!r}"
        for node in function.node_def:
            if problem := _miscount(node, library):
                raise OpsmithValueError(f"{node.op} {node.name!r} {place}: {problem}")


def _miscount(node: NodeDef, library: Library) -> str | None:
    if node.op not in _CALLS or "f" not in node.attr or "Tout" not in node.attr:
        return None
    callee, declared = node.attr["f"].func, node.attr["Tout"]
    if callee.name not in library or declared.placeholder:
        return None
    results = library[callee.name].signature.output_arg
    if any(map(is_list, results)) or len(results) == len(declared.list.type):
        return None
    return (
        f"'Tout' has {len(declared.list.type)} dtypes, but function {callee.name!r} "
        f"gives {len(results)} results"
    )
