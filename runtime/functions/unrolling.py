"""Runs a function op by op, eagerly, so that a tape sees each op and its values."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, form_of
from opsmith.core.scope import Scope
from opsmith.datasets.specs import dtypes_of
from opsmith.errors import OpsmithLookupError
from opsmith.functions.signatures import bind_attrs, check_arguments
from opsmith.graphs.backend import backend_of
from opsmith.graphs.checking import check_loaded
from opsmith.graphs.copying import Copier
from opsmith.graphs.function_defs import FunctionOps, read_function
from opsmith.graphs.library import Definition
from opsmith.protos.messages import NameAttrList
from opsmith.protos.op_kinds import CALLS
from opsmith.values.attrs import FunctionRef, attr_to_proto

MAX_DEPTH = 50
"""The deepest nesting of functions, branches and loops that a gradient passes through."""


def unroll(
    scope: Scope,
    definition: Definition,
    attrs: Mapping[str, object],
    inputs: Sequence[Output[Any]],
) -> Sequence[Output[Any]]:
    """The function's results. It must be in the library of the scope's environment."""
    reference = attr_to_proto(FunctionRef(definition.name, attrs)).func
    return _Unroller(scope).run(reference, inputs, 1)


class _Unroller:
    """Follows calls, branches and loops in Python. Deeper ones run whole."""

    def __init__(self, scope: Scope) -> None:
        self._scope = scope
        self._backend = backend_of(scope.env)
        self._bodies: dict[bytes, tuple[FunctionOps, dict[OpForm, OpForm]]] = {}

    def run(
        self, function: NameAttrList, inputs: Sequence[Output[Any]], depth: int
    ) -> Sequence[Output[Any]]:
        if (key := function.SerializeToString()) not in self._bodies:
            if (definition := self._backend.library.find(function.name)) is None:
                raise OpsmithLookupError(f"there is no function {function.name!r}")
            binding = bind_attrs(definition.schema, function.attr)
            body = read_function(definition, self._backend, binding)
            self._bodies[key] = body, check_loaded(body.ops)
        body, forms = self._bodies[key]
        check_arguments(inputs, dtypes_of(body.arguments))
        copier = Copier(self._scope, zip(body.arguments, inputs, strict=True), forms)
        follow = partial(self._follow, depth=depth + 1) if depth < MAX_DEPTH else None
        copier.copy_all(body.ops, follow)
        return [copier.tensors[x] for x in body.results]

    def _follow(
        self, op: Operation, inputs: Sequence[Output[Any]], depth: int
    ) -> Sequence[Output[Any]] | None:
        kind, attrs = op.type.removeprefix("Stateless"), form_of(op).attrs
        run = partial(self.run, depth=depth)
        if op.type in self._backend.library:
            return run(NameAttrList(name=op.type, attr=attrs), inputs)
        if kind in CALLS:
            return run(attrs["f"].func, inputs)
        if kind == "If":
            chosen = "then_branch" if _is_true(inputs[0]) else "else_branch"
            return run(attrs[chosen].func, inputs[1:])
        if kind == "Case":
            branches, number = attrs["branches"].list.func, int(inputs[0].numpy())
            return run(
                branches[number if 0 <= number < len(branches) else -1], inputs[1:]
            )
        if kind != "While":
            return None
        while _is_true(run(attrs["cond"].func, inputs)[0]):
            inputs = run(attrs["body"].func, inputs)
        return inputs


def _is_true(flag: Output[Any]) -> bool:
    """Reads a condition as TensorFlow does: a scalar by value, any other by its size."""
    value = flag.numpy()
    return bool(value.size if value.ndim else value.item())
