"""The rule for an op whose custom gradient a SavedModel keeps as a function."""

from typing import Any

from opsmith.autodiff.rule import Gradients, Rule
from opsmith.autodiff.shared_work import once
from opsmith.core.bindings import NoOutputOp, Op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.errors import NoGradientError
from opsmith.functions.body import FunctionBody
from opsmith.functions.inlining import inline
from opsmith.graphs.backend import backend_of
from opsmith.graphs.meta_graphs import file_header
from opsmith.graphs.saved_gradients import Wiring, WiringFinder, noted_wiring
from opsmith.ops import Ops


def saved_rule(op: Operation, override: str) -> Rule | None:
    """Gives None unless the graph has the function, and `op` has all that it takes."""
    graph = backend_of(backend_of(op.env).init_env()).graph
    entries = graph.header.library.registered_gradients if graph else ()
    named = [x for x in entries if x.registered_op_type == override]
    if not (graph and len(named) == 1):
        return None
    if (function := graph.library.find(named[0].gradient_func)) is None:
        return None

    def new_finder() -> WiringFinder:
        objects = file_header(graph).object_graph_def
        return WiringFinder(graph.library.definitions, objects, graph)

    wiring = noted_wiring(function.proto)
    wiring = wiring or once((WiringFinder, graph), new_finder).find(named[0])
    if wiring is None or (captures := _captures(op, wiring)) is None:
        return None

    def rule(ops: Ops, _: Op, grads: Any) -> Gradients:
        pairs = zip(op.outputs, grads if type(grads) is tuple else [grads], strict=True)
        given = [ops.zeros_like(y) if grad is None else grad for y, grad in pairs]
        results = inline(ops, function, [*given, *captures]).outputs
        if len(results) != len(wiring.results):
            raise NoGradientError(
                f"{function.name!r:.200} has other results than saved"
            )
        found = dict(zip(wiring.results, results, strict=True))
        return [found.get(place) for place in range(len(op.inputs))]

    return Rule(rule, NoOutputOp)


def _captures(op: Operation, wiring: Wiring) -> list[Output[Any]] | None:
    """The ops of an inlined function have a prefix, and its arguments are gone."""
    body = backend_of(op.env)
    if wiring.captures and not (body.graph and op.name.endswith(wiring.op_name)):
        return None
    prefix, found = op.name.removesuffix(wiring.op_name), []
    for name, index in wiring.captures:
        tensors: tuple[Output[Any], ...] = ()
        if (
            name
            and body.graph
            and (source := body.graph.ops_by_name.get(prefix + name))
        ):
            tensors = source.outputs
        elif not name and not prefix and isinstance(body, FunctionBody):
            tensors = tuple(body.stand_ins)
        if not 0 <= index < len(tensors):
            return None
        found.append(tensors[index])
    return found
