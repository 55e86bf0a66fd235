"""Refuses the calls of functions that would make TensorFlow end the process."""

import functools
from collections.abc import Iterable

from opsmith.core.operation import Operation, form_of, label_of
from opsmith.errors import OpsmithValueError
from opsmith.graphs.library import Library
from opsmith.graphs.walking import walk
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
    depths = _CallDepths(library)
    for op in ops:
        node = form_of(op).node
        if problem := _miscount(node, library) or depths.problem(node):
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


class _CallDepths:
    """Follows calls as shape inference does, which stays out of branches and loops."""

    def __init__(self, library: Library) -> None:
        self._library = library
        self._depths: dict[str, int] = {}

    def problem(self, node: NodeDef) -> str | None:
        if (callee := self._callee(node)) is None:
            return None

        @functools.cache
        def callees(name: str) -> list[str]:
            return list(filter(None, map(self._callee, self._library[name].node_def)))

        depths = self._depths
        recursive: list[str] = []
        names = walk([callee], callees, depths, recursive.append)
        if recursive:
            return (
                f"function {recursive[0]!r} calls itself outside any branch or loop, "
                "which would crash TensorFlow"
            )
        for name in names:
            depths[name] = 1 + max((depths[each] for each in callees(name)), default=0)
        if depths[callee] > MAX_CALL_DEPTH:
            return (
                f"its calls nest {depths[callee]:,} deep, over the limit of "
                f"{MAX_CALL_DEPTH:,}"
            )
        return None

    def _callee(self, node: NodeDef) -> str | None:
        attrs = node.attr
        name = attrs["f"].func.name if node.op in CALLS and "f" in attrs else node.op
        is_skipped = _NO_INFERENCE_ATTR in attrs and attrs[_NO_INFERENCE_ATTR].b
        return name if name in self._library and not is_skipped else None
