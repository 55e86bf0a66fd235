"""`inline`: a rule that replaces each call by the body of its function."""

from collections.abc import Mapping
from typing import Any

from opsmith.api.graph import Graph
from opsmith.core.op_classes import Op
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.core.scope import altered, controls_of
from opsmith.functions.inlining import copy_body
from opsmith.functions.signatures import bind_attrs, check_arguments
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.backend import graph_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.graphs.walking import ancestors, sources_of
from opsmith.ops import Ops
from opsmith.protos.function_names import callee_of
from opsmith.protos.messages import AttrValue
from opsmith.protos.op_kinds import FLOW_OPS, READS
from opsmith.transforms.replacements import Replacement
from opsmith.transforms.rewriting import rewrite, source_of
from opsmith.wording import labelled


def inline(graph: Graph) -> Graph:
    """A copy with each call replaced by its function's body, named under the call.

    A call stays if it is recursive, is compiled by XLA, or has a gradient of its own.
    """
    return rewrite(graph, _Inliner(source_of(graph)))


class _Inliner:
    def __init__(self, source: OpGraph) -> None:
        self._with_gradient = {x.function_name for x in source.header.library.gradient}
        self._is_ordered: dict[Operation, bool] = {}

    def __call__(self, ops: Ops, op: Op) -> Replacement | None:
        call, graph = op.op, graph_of(ops.env)
        if (found := self._callee(call, graph)) is None:
            return None
        definition, attrs = found
        prefix = f"{call.name}/"
        if any(prefix + x.name in graph.names for x in definition.proto.node_def):
            prefix = f"{graph.names.claim(prefix, 'body')}/"
        scope = altered(ops, prefix=prefix)
        nodes = definition.proto.node_def
        writes = definition.proto.signature.is_stateful and any(
            _has_effect(graph, node.op) for node in nodes if node.input
        )
        # A call starts once it has all its inputs, which an inlined op may not use.
        late = [x for x in call.inputs if self._must_precede(x, writes)]
        gates = [ops.identity(x, name="ready").op for x in late]
        with labelled(f"{call.type} {call.name!r}: function {definition.name!r:.200}"):
            binding = bind_attrs(definition.schema, attrs)
            check_arguments(call.inputs, binding.dtypes_of(binding.schema.inputs))
            inner = altered(scope, controls=(*controls_of(scope), *gates))
            outputs, effects, _ = copy_body(
                inner, definition, binding, call.inputs, call.type
            )
            check_arguments(outputs, [x.dtype for x in call.outputs])
        waits = [*effects, *gates, *call.control_inputs]
        if not waits:
            return Replacement(outputs, [])
        done = scope.with_control_dependency_ops(waits).no_op(name="done").op
        after = altered(scope, controls=(done,))
        return Replacement(
            [after.identity(x, name="output").output for x in outputs], [done]
        )

    def _callee(
        self, call: Operation, graph: OpGraph
    ) -> tuple[Definition, Mapping[str, AttrValue]] | None:
        attrs = form_of(call).attrs
        name, given = callee_of(call.type, attrs)
        # A function that is still being rewritten is not in the library yet.
        definition = graph.library.find(name)
        if definition is None or name in self._with_gradient:
            return None
        if any(JIT_ATTR in x and x[JIT_ATTR].b for x in (attrs, definition.proto.attr)):
            return None
        return definition, dict(given)

    def _must_precede(self, x: Output[Any], body_writes: bool) -> bool:
        known = self._is_ordered
        for op in ancestors([x.op], known):
            is_effect = bool(op.inputs) and _has_effect(graph_of(op.env), op.type)
            known[op] = (
                op.type in FLOW_OPS or is_effect or any(map(known.get, sources_of(op)))
            )
        return known[x.op] or (body_writes and bool(x.op.inputs))


def _has_effect(graph: OpGraph, op_type: str) -> bool:
    schema = graph.schema(op_type)
    return op_type not in READS and (schema.op_def.is_stateful or schema.takes_refs)
