"""Runs a function op by op, eagerly, so that a tape sees each op and its values."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.builder import OperationBuilder
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithLookupError
from opsmith.functions.body import library_of
from opsmith.functions.inlining import Inliner
from opsmith.functions.signatures import bind_attrs
from opsmith.protos.messages import FunctionDef, NameAttrList

MAX_DEPTH = 50
"""Of functions, branches and loops inside one another that a gradient passes through."""

_CALLS = ("PartitionedCall", "StatefulPartitionedCall")


def unroll(
    scope: Scope,
    function: FunctionDef,
    attrs: Mapping[str, object],
    inputs: Sequence[Output[Any]],
    depth: int = 1,
) -> Sequence[Output[Any]]:
    """The function's results. Those that it calls must be in the environment's library."""
    form = bind_attrs(function.signature, attrs)
    unroller = _Unroller(scope, function, form, inputs)
    unroller.depth = depth
    return unroller.run().outputs


class _Unroller(Inliner):
    """Follows calls, branches and loops in Python. Deeper ones run whole."""

    depth: int

    def _finish(self, builder: OperationBuilder) -> Operation:
        outputs = self._follow(builder) if self.depth < MAX_DEPTH else None
        if outputs is None:
            return builder.build()
        if not outputs:
            return self.scope.op_builder("NoOp", "NoOp").build()
        # Its one output is a list called `output`, like theirs.
        return (
            self.scope.op_builder("IdentityN", "call").add_input_list(outputs).build()
        )

    def _follow(self, builder: OperationBuilder) -> Sequence[Output[Any]] | None:
        kind, attrs = builder._schema.name.removeprefix("Stateless"), builder._attrs
        if kind in _CALLS:
            return self._run(attrs["f"].func, builder._inputs[0])
        if kind == "If":
            flag, inputs = builder._inputs
            chosen = "then_branch" if _is_true(flag) else "else_branch"
            return self._run(attrs[chosen].func, inputs)
        if kind == "Case":
            index, inputs = builder._inputs
            branches, number = attrs["branches"].list.func, int(index.numpy())
            return self._run(
                branches[number if 0 <= number < len(branches) else -1], inputs
            )
        if kind != "While":
            return None
        values: Sequence[Output[Any]] = builder._inputs[0]
        while _is_true(self._run(attrs["cond"].func, values)[0]):
            values = self._run(attrs["body"].func, values)
        return values

    def _run(
        self, reference: NameAttrList, inputs: Sequence[Output[Any]]
    ) -> Sequence[Output[Any]]:
        function = library_of(self.scope.env).get(reference.name)
        if function is None:
            raise OpsmithLookupError(f"there is no function {reference.name!r}")
        attrs = dict(reference.attr.items())
        return unroll(self.scope, function, attrs, inputs, self.depth + 1)


def _is_true(flag: Output[Any]) -> bool:
    """As TensorFlow reads a condition: a scalar by its value, any other by its size."""
    value = flag.numpy()
    return bool(value.size if value.ndim else value.item())
