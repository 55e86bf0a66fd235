"""Builds the op that calls a function."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.core.builder import build_op
from opsmith.core.forms import OpForm
from opsmith.core.inputs import first_operand
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.datasets.elements import elements_attr
from opsmith.datasets.specs import Specs, TensorSpec, dtypes_of
from opsmith.errors import OpsmithError, OpsmithValueError
from opsmith.functions.results import as_output
from opsmith.functions.signatures import bind_attrs, check_arguments
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.backend import backend_of
from opsmith.graphs.known_values import known_shape
from opsmith.graphs.library import Definition, name_by_content
from opsmith.graphs.walking import before_identities
from opsmith.protos.op_kinds import SHAPES_ATTR
from opsmith.protos.parsing import copy_of
from opsmith.values.attrs import FunctionRef
from opsmith.values.dtypes import Resource
from opsmith.wording import relabelled


class Instance(NamedTuple):
    """A function with every attr bound, as one environment can call it."""

    definition: Definition
    form: OpForm
    arguments: Specs
    """Without the captures."""
    results: Specs
    captures: tuple[Output[Any], ...]
    controls: tuple[Operation, ...]
    is_stateful: bool

    @property
    def reference(self) -> FunctionRef:
        names = (attr.name for attr in self.definition.proto.signature.attr)
        attrs = {name: self.form.attr(name) for name in names}
        return FunctionRef(self.definition.name, attrs)

    @property
    def op_type(self) -> str:
        return "StatefulPartitionedCall" if self.is_stateful else "PartitionedCall"

    def inputs(
        self, scope: Scope, args: Sequence[Any], names: Sequence[str] = ()
    ) -> list[Output[Any]]:
        """The checked arguments, and then the captures."""
        args = [_packed(scope, value) for value in args]
        check_arguments(args, dtypes_of(self.arguments), names)
        inputs = []
        for index, (value, spec) in enumerate(zip(args, self.arguments, strict=True)):
            name = names[index] if names else index
            try:
                inputs.append(as_output(scope, value, spec.dtype))
            except OpsmithError as error:
                raise relabelled(error, f"argument {name}") from None
            if spec.shape.rank is not None:
                shape = known_shape(inputs[-1])
                if not spec.shape.is_compatible_with(shape):
                    raise OpsmithValueError(
                        f"argument {name} has shape {shape}, but must have {spec.shape}"
                    )
        return inputs + [as_output(scope, capture) for capture in self.captures]

    def call(self, scope: Scope, name: str, inputs: Sequence[Output[Any]]) -> Operation:
        if not all(dtype.number for dtype in dtypes_of([*inputs, *self.results])):
            # A call op lists its dtypes in an attr, and a list cannot hold a placeholder.
            function, args = self.reference, self.form.by_argument(inputs)
            return build_op(
                scope, function.name, name, args, function.attrs, self.controls
            )
        attrs: dict[str, object] = {
            "f": self.reference,
            "Tout": dtypes_of(self.results),
        }
        jit = self.definition.proto.attr.get(JIT_ATTR)
        if jit is not None and jit.b:
            attrs[JIT_ATTR] = True
        return build_caller(
            scope, self.op_type, name, [inputs], attrs, self.controls, self.results
        )


def call_definition(
    scope: Scope, definition: Definition, args: Sequence[Any]
) -> Sequence[Output[Any]]:
    """Calls a function that we recorded, with no attrs, and infers no shapes."""
    signature = definition.proto.signature
    form = bind_attrs(definition.schema, {})
    results = tuple(map(TensorSpec, form.output_dtypes))
    instance = Instance(definition, form, (), results, (), (), signature.is_stateful)
    backend_of(scope.env).library.add(definition)
    inputs = [as_output(scope, value) for value in args]
    return instance.call(scope, scope.make_op_name(instance.op_type), inputs).outputs


def build_caller(
    scope: Scope,
    op_type: str,
    name: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, object],
    controls: Sequence[Operation],
    results: Specs,
) -> Operation:
    """An op that runs functions, and states what is known of their results."""
    backend, shapes = backend_of(scope.env), [spec.shape for spec in results]
    attrs = {**attrs, **elements_attr(results)}
    if "output_shapes" in backend.registry[op_type].attrs:
        attrs["output_shapes"] = shapes
    elif not backend.is_eager and any(shape.rank is not None for shape in shapes):
        attrs[SHAPES_ATTR] = shapes
    return build_op(scope, op_type, name, inputs, attrs, controls)


def alias_groups(arguments: Sequence[Output[Any]]) -> tuple[tuple[int, int], ...]:
    """Each resource argument's place and a number for its resource, if any two share."""
    numbers: dict[Output[Any], int] = {}
    groups = tuple(
        (index, numbers.setdefault(before_identities(argument), len(numbers)))
        for index, argument in enumerate(arguments)
        if argument.dtype is Resource
    )
    return groups if len(numbers) < len(groups) else ()


def with_aliases(definition: Definition, groups: Mapping[int, int]) -> Definition:
    """A copy that tells TensorFlow's optimisers which arguments are one resource."""
    proto = copy_of(definition.proto)
    proto.resource_arg_unique_id.update(groups)
    name_by_content(proto, definition.name.rpartition("_")[0])
    return Definition(proto, definition.callees, definition.locations)


def _packed(scope: Scope, value: Any) -> Any:
    """An argument, with a `Pack` in place of a list that holds operands."""
    if not isinstance(value, list | tuple) or first_operand(value) is None:
        return value
    return build_op(scope, "Pack", scope.make_op_name("Pack"), [value]).outputs[0]
