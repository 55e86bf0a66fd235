"""Runs a function op by op, eagerly, so that a tape sees each op and its values."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.builder import OperationBuilder
from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.datasets.specs import dtypes_of
from opsmith.errors import OpsmithLookupError
from opsmith.functions.body import library_of
from opsmith.functions.inlining import Inliner
from opsmith.functions.signatures import bind_attrs
from opsmith.protos.messages import FunctionDef, NameAttrList
from opsmith.protos.op_kinds import CALLS

MAX_DEPTH = 50
"""Of functions, branches and loops inside one another that a gradient passes through."""


def unroll(
    scope: Scope,
    function: FunctionDef,
    attrs: Mapping[str, object],
    inputs: Sequence[Output[Any]],
    depth: int = 1,
) -> Sequence[Output[Any]]:
    """The function's results. Those that it calls must be in the environment's library."""
    form = bind_attrs(function.signature, attrs)
    return _Unroller(scope, function, form, inputs, depth).run().outputs


class _Unroller(Inliner):
    """Follows calls, branches and loops in Python. Deeper ones run whole."""

    def __init__(
        self,
        scope: Scope,
        proto: FunctionDef,
        form: OpForm,
        inputs: Sequence[Output[Any]],
        depth: int,
    ) -> None:
        super().__init__(scope, proto, form, inputs)
        self.depth = depth
        self.followed: dict[tuple[str, str], Sequence[Output[Any]]] = {}
        """What the nodes that were followed gave, by node and output."""

    def _finish(self, node: str, builder: OperationBuilder) -> Operation:
        if self.depth >= MAX_DEPTH:
            return builder.build()
        if builder._schema.name in library_of(self.scope.env):
            self._follow_by_name(node, builder)
        elif (outputs := self._follow(builder)) is not None:
            self.followed[node, "output"] = outputs
        else:
            return builder.build()
        return self.scope.op_builder("NoOp", "NoOp").build()

    def _outputs(self, node: str, arg: str) -> Sequence[Output[Any]]:
        outputs = self.followed.get((node, arg))
        return super()._outputs(node, arg) if outputs is None else outputs

    def _follow_by_name(self, node: str, builder: OperationBuilder) -> None:
        schema = builder._schema
        inputs: list[Output[Any]] = []
        attrs = {n: value for n, value in builder._attrs.items() if n in schema.attrs}
        for arg, given in zip(schema.inputs, builder._inputs, strict=True):
            inputs += given if arg.is_list else [given]
            if arg.type_list_attr:
                attrs[arg.type_list_attr] = dtypes_of(given)
        function = library_of(self.scope.env)[schema.name]
        form = bind_attrs(function.signature, attrs)
        outputs = unroll(self.scope, function, attrs, inputs, self.depth + 1)
        for arg in schema.outputs:
            self.followed[node, arg.name] = outputs[
                form.span_of(schema.outputs, arg.name)
            ]

    def _follow(self, builder: OperationBuilder) -> Sequence[Output[Any]] | None:
        kind, attrs = builder._schema.name.removeprefix("Stateless"), builder._attrs
        if kind in CALLS:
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
