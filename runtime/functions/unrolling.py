"""Runs a function op by op, eagerly, so that a tape sees each op and its values."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of, label_of
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.datasets.specs import dtypes_of
from opsmith.errors import InvalidArgumentError, OpsmithLookupError
from opsmith.functions.effects import MEETING_OPS
from opsmith.functions.signatures import bind_attrs, check_arguments
from opsmith.functions.xla import LOWERING_ATTR
from opsmith.graphs.backend import backend_of
from opsmith.graphs.checking import check_loaded
from opsmith.graphs.copying import Copier
from opsmith.graphs.function_defs import FunctionOps, ops_that_run, read_function
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.library import Definition
from opsmith.graphs.traits import Trait
from opsmith.protos.messages import NameAttrList, NodeDef
from opsmith.protos.op_kinds import CALLS, FLOW_OPS
from opsmith.values.attrs import FunctionRef, attr_to_proto

MAX_DEPTH = 50
"""The deepest nesting of functions, branches and loops that a gradient passes through."""


def _needs_a_graph(node: NodeDef) -> bool:
    """Whether the node cannot run eagerly, or not with the others one at a time."""
    if node.op in MEETING_OPS or node.op in FLOW_OPS:
        return True
    registry = bundled_registry()
    outputs = registry[node.op].outputs if registry.knows(node.op) else ()
    return any(arg.is_ref for arg in outputs)


_runs_only_whole = Trait(_needs_a_graph)

_Body = tuple[FunctionOps, dict[OpForm, OpForm]]
_bodies = WeakKeyDictionary[Definition, dict[Hashable, _Body]]()
"""Each function is read once. Its ops then keep their forms, and so their kernels."""


def can_unroll(definition: Definition) -> bool:
    return not _runs_only_whole(definition)


def unroll(
    scope: Scope,
    definition: Definition,
    attrs: Mapping[str, object],
    inputs: Sequence[Output[Any]],
) -> Sequence[Output[Any]]:
    """The function's results. It must be in the library of the scope's environment."""
    reference = attr_to_proto(FunctionRef(definition.name, attrs)).func
    return _Unroller(scope).run(reference, inputs, 1, CALLS[0])


class _Unroller:
    """Follows calls, branches and loops in Python. Deeper ones run whole."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._backend = backend_of(scope.env)

    def run(
        self,
        function: NameAttrList,
        inputs: Sequence[Output[Any]],
        depth: int,
        caller: str,
    ) -> Sequence[Output[Any]]:
        body, forms = self._body(function, caller)
        check_arguments(inputs, dtypes_of(body.arguments))
        copier = Copier(self._scope, zip(body.arguments, inputs, strict=True), forms)
        follow = partial(self._follow, depth=depth + 1) if depth < MAX_DEPTH else None
        copier.copy_all(body.ops, follow)
        return [copier.tensors[x] for x in body.results]

    def _body(self, function: NameAttrList, caller: str) -> _Body:
        backend = self._backend
        if (definition := backend.library.find(function.name)) is None:
            raise OpsmithLookupError(f"there is no function {function.name!r}")
        known = _bodies.setdefault(definition, {})
        key = function.SerializeToString(deterministic=True), caller, backend.producer
        if key not in known:
            binding = bind_attrs(definition.schema, function.attr)
            # The ops are read beside an empty graph, so that they keep no `Eager` alive.
            around = OpGraph(backend.registry, backend.layers)
            body = read_function(definition, around, binding)
            body = body._replace(ops=ops_that_run(body, definition.proto, caller))
            known[key] = body, check_loaded(body.ops)
        return known[key]

    def _follow(
        self, op: Operation, inputs: Sequence[Output[Any]], depth: int
    ) -> Sequence[Output[Any]] | None:
        kind, attrs = op.type.removeprefix("Stateless"), form_of(op).attrs
        run = partial(self.run, depth=depth, caller=op.type)
        read = partial(self._read, op)
        if op.type in self._backend.library:
            return run(NameAttrList(name=op.type, attr=attrs), inputs)
        if kind in CALLS:
            return run(attrs["f"].func, inputs)
        if kind == "If":
            chosen = "then_branch" if _is_true(read(inputs[0])) else "else_branch"
            return run(attrs[chosen].func, inputs[1:])
        if kind == "Case":
            branches, number = attrs["branches"].list.func, int(read(inputs[0]))
            return run(
                branches[number if 0 <= number < len(branches) else -1], inputs[1:]
            )
        if kind != "While":
            return None
        while _is_true(read(run(attrs["cond"].func, inputs)[0])):
            inputs = run(attrs["body"].func, inputs)
        return inputs

    def _read(self, op: Operation, selector: Output[Any]) -> NDArray[Any]:
        """The value that steers `op`, which fails unless TensorFlow would take it."""
        value, lowering = selector.numpy(), form_of(op).attrs.get(LOWERING_ATTR)
        if value.ndim and (op.type.endswith("Case") or (lowering and lowering.b)):
            raise InvalidArgumentError(
                f"{label_of(op)}: expected a scalar, not shape {value.shape}"
            )
        return value


def _is_true(value: NDArray[Any]) -> bool:
    """Reads a condition as TensorFlow does: a scalar by value, any other by its size."""
    return bool(value.size if value.ndim else value.item())
