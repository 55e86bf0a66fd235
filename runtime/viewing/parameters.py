"""Counts a model's parameters from its messages."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from opsmith.protos.data_types import known_dtype, sizes_of
from opsmith.protos.function_names import all_nodes
from opsmith.protos.messages import GraphDef, MetaGraphDef, NodeDef
from opsmith.protos.tensor_names import parse_input
from opsmith.values.dtypes import dtype_named

_NO_NUMBERS = (None, "string", "resource", "variant")
_INDICES = ("int32", "int64", "bool")
_MAX_COUNT = 2**63


@dataclass(frozen=True)
class Amount:
    count: int = 0
    bytes: int = 0


@dataclass(frozen=True)
class Parameters:
    total: Amount
    """The variables and the constants."""
    trainable: Amount | None
    """None if the file does not say."""
    constants: Amount


def amount_of(dtype: str | None, sizes: list[int | None] | None) -> Amount:
    """Nothing for a tensor that holds no numbers, or whose size is not known."""
    if dtype is None or dtype in _NO_NUMBERS or sizes is None:
        return Amount()
    count = 1
    for size in sizes:
        if size is None or (count := count * size) >= _MAX_COUNT:
            return Amount()
    return Amount(count, count * dtype_named(dtype).numpy_dtype.itemsize)


def count_parameters(
    meta_graph: MetaGraphDef, variables: Mapping[str, tuple[Amount, bool | None]]
) -> Parameters:
    """`variables` has the size of each, and whether it is trainable."""
    copies = _savers_copies(meta_graph)
    held = [x for name, x in variables.items() if name not in copies]
    constants = _sum(_constants(meta_graph.graph_def))
    is_said = not held or any(is_trainable is not None for _, is_trainable in held)
    return Parameters(
        _sum([constants, *[amount for amount, _ in held]]),
        _sum(x for x, is_trainable in held if is_trainable) if is_said else None,
        constants,
    )


def _sum(amounts: Iterable[Amount]) -> Amount:
    listed = list(amounts)
    return Amount(sum(x.count for x in listed), sum(x.bytes for x in listed))


def _constants(graph_def: GraphDef) -> Iterable[Amount]:
    """Those that look like weights: no scalars, indices or values of variables."""
    assigned = {
        (function, parse_input(text, function is not None).source)
        for function, node in all_nodes(graph_def)
        if node.op in ("Assign", "AssignVariableOp")
        for text in node.input
    }
    for function, node in all_nodes(graph_def):
        if node.op == "Const" and "value" in node.attr:
            tensor = node.attr["value"].tensor
            dtype, sizes = known_dtype(tensor.dtype), sizes_of(tensor.tensor_shape)
            if (
                sizes
                and dtype not in _INDICES
                and (function, node.name) not in assigned
            ):
                yield amount_of(dtype, sizes)


def copies_a_weight(node: NodeDef) -> bool:
    """Keras 3 hands its saver a copy of each weight, with a node that would set it."""
    return (
        node.op == "AssignVariableOp"
        and len(node.input) > 1
        and node.input[1].endswith("/Initializer/ReadVariableOp")
    )


def _savers_copies(meta_graph: MetaGraphDef) -> set[str]:
    nodes = meta_graph.graph_def.node if meta_graph.object_graph_def.nodes else ()
    return {node.input[0] for node in nodes if copies_a_weight(node)}
