"""What running an op involves: the ops before it, and the functions that it calls."""

import re
from collections.abc import Container, Iterable, Iterator, Mapping

from opsmith.core.forms import OpForm
from opsmith.core.operation import Operation
from opsmith.core.registry import library_ops
from opsmith.engine.op_libraries import load_library_of
from opsmith.protos.messages import AttrValue, FunctionDef, NodeDef

Functions = Mapping[str, FunctionDef]

# Ops that loop, or wait for other steps, processes or input.
_WAITS = re.compile(
    r"^(Stateless|_)?While$|^(For|LoopCond|Batch|Unbatch|ReduceDataset|RecordInput|ReadFile)$"
    r"|^(Queue|Barrier|Reader|Rpc|Collective|Mutex|Infeed|Outfeed|Remote|DatasetTo)"
    r"|Iterator|Accumulator|Stage|Unstage|Recv|^BatchFunction$|^SaveDataset"
).search


def ancestors(ops: Iterable[Operation], known: Container[Operation]) -> list[Operation]:
    """These ops and all that they need, up to the `known` ones, in the graph's order."""
    found: set[Operation] = set()
    stack = list(ops)
    while stack:
        op = stack.pop()
        if op not in found and op not in known:
            found.add(op)
            for output in op.inputs:
                stack.append(output.op)
            stack += op.control_inputs
    return sorted(found, key=lambda op: op._index)


def sources(op: Operation) -> list[Operation]:
    return [*[output.op for output in op.inputs], *op.control_inputs]


def in_order(ops: Iterable[Operation], known: Container[Operation]) -> list[Operation]:
    """`ancestors`, each after its sources but for a loop's, whatever a file's order."""
    found = ancestors(ops, known)
    unseen, ordered = set(found), []
    stack = [(op, False) for op in reversed(found)]
    while stack:
        op, is_ready = stack.pop()
        if is_ready:
            ordered.append(op)
        elif op in unseen:
            unseen.remove(op)
            stack += [(op, True), *[(source, False) for source in sources(op)]]
    return ordered


def called_functions(nodes: Iterable[NodeDef], library: Functions) -> list[FunctionDef]:
    """The library's functions that these nodes can reach."""
    found: dict[str, FunctionDef] = {}
    stack = list(nodes) if library else []
    while stack:
        node = stack.pop()
        for name in (node.op, *_function_names(node.attr)):
            if name in library and name not in found:
                found[name] = library[name]
                stack += found[name].node_def
    return list(found.values())


def _function_names(attrs: Mapping[str, AttrValue]) -> Iterator[str]:
    for value in attrs.values():
        for function in [value.func] if value.HasField("func") else value.list.func:
            yield function.name
            yield from _function_names(function.attr)


def functions_of(forms: Iterable[OpForm], library: Functions) -> list[FunctionDef]:
    calls = (f for f in forms if f.schema.function_attrs or f.schema.name in library)
    return called_functions((form.node for form in calls), library)


def load_op_libraries(forms: Iterable[OpForm], functions: list[FunctionDef]) -> None:
    """Loads the libraries of the custom ops among these ops and function bodies."""
    if not library_ops:
        return
    for form in forms:
        load_library_of(form.schema.name, form.schema.library)
        for name in _function_names(form.node.attr):
            load_library_of(name)
    for name in _op_types(functions):
        load_library_of(name)


def may_wait(forms: Iterable[OpForm], library: Functions) -> bool:
    """Whether running these ops might never end. Arithmetic always does."""
    forms = set(forms)
    types = _op_types(functions_of(forms, library)) | {f.schema.name for f in forms}
    return any(
        _WAITS(name) or name in library_ops and library_ops[name].op_def.is_stateful
        for name in types - library.keys()
    )


def _op_types(functions: list[FunctionDef]) -> set[str]:
    return {node.op for function in functions for node in function.node_def}
