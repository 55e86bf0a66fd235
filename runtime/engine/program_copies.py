"""Copies a program's ops to a `TF_Session` of their own, which Grappler optimises."""

import ctypes
import dataclasses
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.engine.helper_nodes import new_node
from opsmith.engine.mirror import GraphMirror
from opsmith.engine.native_graph import NativeGraph
from opsmith.engine.native_session import NativeSession, Program
from opsmith.engine.numerics import CHECKED_DTYPES
from opsmith.engine.run_calls import RunCall
from opsmith.engine.waiting import Pace
from opsmith.graphs.copying import renamed_node
from opsmith.graphs.walking import consumers, walk
from opsmith.protos.messages import GraphDef
from opsmith.protos.op_kinds import COLOCATION_ATTR, PLACEHOLDERS
from opsmith.values.dtypes import kind_of

Tensors: TypeAlias = Sequence[Output[Any]]

# A ReLU that is merged into the op before it gives 0 for a NaN.
_HIDE_NAN = "Relu", "Relu6"
# These give a NaN or an infinity for some ordinary value of their last input.
_DIVIDES = re.compile(r"(Real|Floor|Truncate)?(Div|Mod)|Xdivy|Xlog(1p)?y").fullmatch
# These do so for some ordinary value of any input.
_MAKES_NAN = re.compile(
    r"Log(1p)?|Sqrt|Rsqrt|Reciprocal|Inv|Pow|Exp(m1)?|(Sin|Cos)h|Acosh?|Asin|Atanh"
    r"|(Log)?Softmax|Lgamma|Digamma|Erfinv|Ndtri|Cholesky"
    r"|Bitcast|StringToNumber|Decode\w+|Parse\w+"
).fullmatch

# Grappler turns `x / 41` into `x * (1 / 41)`, whose floor is 0 for 41.
_MAY_ROUND_ANEW = re.compile(
    r"(Real)?Div|Mul|Conv[23]D|Depthwise\w+|\w*MatMul\w*"
).fullmatch
_STEPS = re.compile(
    r"Floor(Div|Mod)?|Ceil|Round|Rint|(Truncate)?Mod|Sign|Bucketize|(Lower|Upper)Bound"
    r"|(Not)?Equal|(Less|Greater)(Equal)?"
).fullmatch

_SUMS = "Add", "AddV2", "Sub", "BiasAdd"
_USES_ONLY_SHAPE = re.compile(r"ShapeN?|Size|Rank|(Ones|Zeros)Like").fullmatch
# Grappler removes many kinds of op where they change nothing, but never these.
_NEVER_SKIPPED = re.compile(
    r"Conv[23]D|DepthwiseConv2dNative|(Batch)?MatMul(V[23])?|Relu6?|Tanh|Sigmoid|Erfc?"
    r"|Exp|Softmax|Square(dDifference)?"
).fullmatch


class Subgraph(NamedTuple):
    ops: Sequence[Operation]
    fed: Tensors
    fetched: Tensors


def copy_program(
    native: NativeSession, program: Program, subgraph: Subgraph
) -> Program:
    mirror, (ops, fed, fetched) = native.mirror, subgraph
    # Plain names cannot clash with each other, or with those that Grappler makes.
    names = {op: f"op{place}" for place, op in enumerate(ops)}
    feeds = {tensor: f"feed{place}" for place, tensor in enumerate(fed)}
    graph = NativeGraph(mirror.versions)
    guarded, fenced = _nan_sources(subgraph), _inner_sums(subgraph)
    graph.import_nodes(_encode(mirror, names, feeds, guarded, fenced), {})
    run_call = RunCall(
        graph,
        [((_raw(name), 0), tensor.dtype) for tensor, name in feeds.items()],
        [((names[x.op], x.index), x.dtype) for x in fetched],
    )
    session = native.new_side_session(graph)
    # The session has its own copy of the weights now, and needs only the nodes' names.
    for op, name in names.items():
        if op.type == "Const":
            graph.clear_attr(name, "value")
    return_free_memory()
    return dataclasses.replace(
        program, run_call=run_call, pace=Pace(), side_session=session
    )


def _following(
    subgraph: Subgraph,
    starts: Tensors,
    is_end: Callable[[str], object] = lambda _: False,
) -> set[Output[Any]]:
    """These tensors, and those that depend on them through ops that are no end."""
    users = consumers(subgraph.ops, lambda op: () if is_end(op.type) else op.inputs)

    def results(x: Output[Any]) -> list[Output[Any]]:
        return [result for op in users.get(x, ()) for result in op.outputs]

    return set(walk(starts, results))


def magnifies_rounding(subgraph: Subgraph) -> bool:
    """Whether a changed last bit could change a result by a whole step."""
    varying = _following(subgraph, subgraph.fed)
    products = [op.outputs[0] for op in subgraph.ops if _MAY_ROUND_ANEW(op.type)]
    inexact = _following(
        subgraph, [x for x in products if x in varying and _is_float(x)]
    )
    return any(
        x in inexact and _is_float(x)
        for op in subgraph.ops
        if _STEPS(op.type) or (op.type == "Cast" and not _is_float(op.outputs[0]))
        for x in op.inputs
    )


def _is_float(x: Output[Any]) -> bool:
    return kind_of(x.dtype) in ("float", "complex")


def _inner_sums(subgraph: Subgraph) -> list[Output[Any]]:
    """The tensors to which a constant is added, and which Grappler may find to be sums.

    It would move the constant into the sum, and `1 - p + 1e-8` could then be 0.
    """
    varying = _following(subgraph, subgraph.fed, _USES_ONLY_SHAPE)
    sums = [op for op in subgraph.ops if op.type in _SUMS]
    summed = _following(subgraph, [op.outputs[0] for op in sums], _NEVER_SKIPPED)
    found = (
        x
        for op in sums
        if not varying.issuperset(op.inputs)
        for x in op.inputs
        if x in summed and x in varying and _is_float(x)
    )
    return list(dict.fromkeys(found))


def _nan_sources(subgraph: Subgraph) -> list[Output[Any]]:
    """The tensors where a NaN may start that a merged ReLU would hide."""
    ops, fed = subgraph.ops, set(subgraph.fed)
    varying = _following(subgraph, subgraph.fed)

    def sources(op: Operation) -> list[Operation]:
        return [x.op for x in op.inputs if x not in fed]

    def is_source(x: Output[Any]) -> bool:
        if x in fed:
            return True
        # A check on a constant value would keep Grappler from folding it.
        if _DIVIDES(x.op.type):
            return x.op.inputs[-1] in varying
        return x in varying and bool(_MAKES_NAN(x.op.type))

    before_relus = walk([op for op in ops if op.type in _HIDE_NAN], sources)
    inputs = dict.fromkeys(x for op in before_relus for x in op.inputs)
    return [x for x in inputs if is_source(x) and x.dtype in CHECKED_DTYPES]


def _encode(
    mirror: GraphMirror,
    names: dict[Operation, str],
    feeds: dict[Output[Any], str],
    guarded: Tensors,
    fenced: Tensors,
) -> bytes:
    """A GraphDef of the ops under these names, with a placeholder for each feed.

    A run of it fails if one of the `guarded` tensors has a NaN or an infinity.
    Grappler can merge nothing across the `fenced` ones.
    """
    graph_def, replaced = GraphDef(), dict(feeds)

    def source(x: Output[Any]) -> str:
        return replaced.get(x) or f"{names[x.op]}:{x.index}"

    for x, name in feeds.items():
        # Grappler does more if it knows shapes, but it never trusts a fed placeholder's.
        raw, shape = _raw(name), mirror.shape_of(x)
        graph_def.node.append(new_node(raw, "Placeholder", dtype=x.dtype))
        graph_def.node.append(
            new_node(name, "EnsureShape", raw, T=x.dtype, shape=shape)
        )
    for place, x in enumerate(guarded):
        name = f"guard{place}"
        graph_def.node.append(
            new_node(name, "CheckNumerics", source(x), T=x.dtype, message=name)
        )
        replaced[x] = name
    for place, x in enumerate(fenced):
        name, shape = f"fence{place}", mirror.shape_of(x)
        graph_def.node.append(
            new_node(name, "EnsureShape", source(x), T=x.dtype, shape=shape)
        )
        replaced[x] = name
    # What waits for a fed placeholder waits for its feed.
    awaited = names | {x.op: feeds[x] for x in feeds if x.op.type in PLACEHOLDERS}
    for op, name in names.items():
        inputs = list(map(source, op.inputs))
        inputs += dict.fromkeys(f"^{awaited[x]}" for x in op.control_inputs)
        node = renamed_node(op, name, inputs)
        node.attr.pop(COLOCATION_ATTR, None)
        graph_def.node.append(node)
    return graph_def.SerializeToString()


def _raw(feed: str) -> str:
    return f"raw_{feed}"


def return_free_memory() -> None:
    """glibc would keep what Grappler has freed, which is several times the weights."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
