"""Refuses the calls of functions that would make TensorFlow end the process."""

import functools
from collections.abc import Iterable

from opsmith.core.operation import Operation, form_of, label_of
from opsmith.errors import OpsmithValueError
from opsmith.graphs.library import Library
from opsmith.graphs.walking import walk
from opsmith.protos.function_names import callee_of, functions_in, values_in
from opsmith.protos.messages import FunctionDef, NodeDef
from opsmith.protos.op_defs import is_list
from opsmith.protos.op_kinds import CALLS

_CALLS = (*CALLS, "RemoteCall")
_NO_INFERENCE_ATTR = "_disable_call_shape_inference"

# TensorFlow infers a call's shapes by recursion. This many levels fit an 8 MB stack.
MAX_CALL_DEPTH = 3_000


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


def check_call_depths(ops: Iterable[Operation], library: Library) -> None:
    """Follows calls as a graph's shape inference does, which skips branches and loops."""
    depths: dict[str, int] = {}
    recursive: list[str] = []

    @functools.cache
    def callees(name: str) -> list[str]:
        return [x for node in library[name].node_def for x in _callees(node, library)]

    for op in ops:
        called = _callees(form_of(op).node, library)
        names = walk(called, callees, depths, recursive.append) if called else ()
        if recursive:
            raise OpsmithValueError(
                f"{label_of(op)}: function {recursive[0]!r} calls itself outside any If, "
                "Case or While, which would crash TensorFlow"
            )
        for name in names:
            depths[name] = 1 + max((depths[each] for each in callees(name)), default=0)
            if depths[name] > MAX_CALL_DEPTH:
                raise OpsmithValueError(
                    f"{label_of(op)}: its calls nest over {MAX_CALL_DEPTH:,} deep"
                )


def _callees(node: NodeDef, library: Library) -> list[str]:
    """The function that a node calls, and those that it gives that one to call."""
    name, attrs = callee_of(node.op, node.attr)
    if name not in library or _skips_inference(node):
        return []
    given = [each.name for each in functions_in(attrs) if each.name in library]
    if given and any(_passes_on(each, library) for each in library[name].node_def):
        return [name, *given]
    return [name]


def _skips_inference(node: NodeDef) -> bool:
    return _NO_INFERENCE_ATTR in node.attr and node.attr[_NO_INFERENCE_ATTR].b


def _passes_on(node: NodeDef, library: Library) -> bool:
    """Whether a node is a call that uses an attr of the function around it."""
    is_call = node.op in CALLS or node.op in library
    return is_call and any(value.placeholder for value in values_in(node.attr))
