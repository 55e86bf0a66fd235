"""The one walk of a graph, and the orders and lookups that are made with it."""

from collections import defaultdict
from collections.abc import Callable, Container, Hashable, Iterable, Mapping, Sequence
from typing import Any, NoReturn, TypeVar

from opsmith.core.operands import Output
from opsmith.core.operation import Operation, position_of
from opsmith.errors import OpsmithValueError
from opsmith.protos.op_kinds import MERGES, NEXT_ITERATIONS
from opsmith.wording import node_label

T = TypeVar("T", bound=Hashable)
U = TypeVar("U")


def walk(
    roots: Iterable[T],
    needs: Callable[[T], Sequence[T]],
    known: Container[T] = (),
    on_cycle: Callable[[T], object] | None = None,
) -> list[T]:
    """The roots and all that they need, up to the `known`, each after what it needs.

    Otherwise the order is that of `roots` and of `needs`. `on_cycle` gets each item
    that turns out to need itself. This has no recursion, so any depth is fine.
    """
    order: list[T] = []
    is_placed: dict[T, bool] = {}
    stack = [root for root in roots if root not in known]
    stack.reverse()
    while stack:
        item = stack[-1]
        if item not in is_placed:
            is_placed[item], depth = False, len(stack)
            for need in reversed(needs(item)):
                if need not in is_placed:
                    if need not in known:
                        stack.append(need)
                elif on_cycle and not is_placed[need]:
                    on_cycle(need)
            if len(stack) > depth:
                continue
        if not is_placed[stack.pop()]:
            is_placed[item] = True
            order.append(item)
    return order


def consumers(
    items: Iterable[U], needs: Callable[[U], Iterable[T]]
) -> Mapping[T, list[U]]:
    """For each need, the items that have it, once for each use. Any other gives `[]`."""
    users: dict[T, list[U]] = defaultdict(list)
    for item in items:
        for need in needs(item):
            users[need].append(item)
    return users


def sources_of(op: Operation) -> list[Operation]:
    """The ops that `op` takes a tensor from, or waits for."""
    sources = [output.op for output in op.inputs]
    sources += op.control_inputs
    return sources


def ancestors(
    ops: Iterable[Operation], known: Container[Operation] = ()
) -> list[Operation]:
    """These ops and all that running them needs, up to the `known` ones."""
    ops = [op for op in ops if op not in known]
    return ops if _is_complete(ops, known) else walk(ops, sources_of, known)


def _is_complete(ops: list[Operation], known: Container[Operation]) -> bool:
    """Whether each op comes once, after all that it needs, as a graph's newest do."""
    seen: set[Operation] = set()
    for op in ops:
        for output in op.inputs:
            if output.op not in seen and output.op not in known:
                return False
        for control in op.control_inputs:
            if control not in seen and control not in known:
                return False
        seen.add(op)
    return len(seen) == len(ops)


def in_graph_order(ops: Iterable[Operation]) -> list[Operation]:
    return sorted(ops, key=position_of)


def back_edges(op: Operation) -> set[int]:
    """The places of the inputs that close a TensorFlow 1 loop."""
    if op.type not in MERGES:
        return set()
    edges = {i for i, x in enumerate(op.inputs) if x.op.type in NEXT_ITERATIONS}
    return edges if len(edges) < len(op.inputs) else set()


def first_inputs(op: Operation) -> Sequence[Output[Any]]:
    """The inputs to build `op` with. Until a loop is closed, its entry stands in."""
    if not (later := back_edges(op)):
        return op.inputs
    entry = next(x for index, x in enumerate(op.inputs) if index not in later)
    return [entry if index in later else x for index, x in enumerate(op.inputs)]


def build_order(
    ops: Iterable[Operation], known: Container[Operation] = ()
) -> list[Operation]:
    """`ancestors`, in an order in which they can be built. Files list ops in any order."""

    def needs(op: Operation) -> list[Operation]:
        return [*[output.op for output in first_inputs(op)], *op.control_inputs]

    def refuse(op: Operation) -> NoReturn:
        raise OpsmithValueError(
            f"{node_label(op.name, op.type)}: it is in a cycle that is no TensorFlow 1 loop"
        )

    return walk(ops, needs, known, refuse)


def before_identities(output: Output[Any]) -> Output[Any]:
    """The tensor that any number of `Identity` ops pass on."""
    seen = set()
    while output.op.type == "Identity" and output.op.inputs and output not in seen:
        seen.add(output)
        output = output.op.inputs[0]
    return output
