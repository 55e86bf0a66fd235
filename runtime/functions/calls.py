"""Builds the op that calls a function."""

from collections.abc import Mapping, Sequence
from typing import Any

from opsmith.core.dtypes import Resource
from opsmith.core.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.engine.diagnosis import function_lines
from opsmith.functions.definitions import Definition, copy_of, name_by_content
from opsmith.functions.elements import elements_attr, source_of
from opsmith.functions.specs import Specs
from opsmith.functions.statics import SHAPES_ATTR

JIT_ATTR = "_XlaMustCompile"


def build_op(
    scope: Scope,
    op_type: str,
    name: str,
    inputs: Sequence[Any],
    attrs: Mapping[str, object],
    controls: Sequence[Operation],
    results: Specs,
) -> Operation:
    """An op that runs functions. Its last input is a list, and `name` is reserved."""
    builder = scope.env.op_builder(op_type, name, scope)
    for value in inputs[:-1]:
        builder.add_input(value)
    builder.add_input_list(inputs[-1])
    builder._attrs = {**attrs, **elements_attr(results)}
    shapes = [spec.shape for spec in results]
    if "output_shapes" in builder._schema.attrs:
        builder.set_attr("output_shapes", shapes)
    elif isinstance(scope.env, Graph) and any(s.rank is not None for s in shapes):
        builder.set_attr(SHAPES_ATTR, shapes)
    for op in controls:
        builder.add_control_input(op)
    return builder.build()


def alias_groups(arguments: Sequence[Output[Any]]) -> tuple[tuple[int, int], ...]:
    """Each resource argument's place and a number for its resource, if any two share."""
    numbers: dict[Output[Any], int] = {}
    groups = tuple(
        (index, numbers.setdefault(source_of(argument), len(numbers)))
        for index, argument in enumerate(arguments)
        if argument.dtype is Resource
    )
    return groups if len(numbers) < len(groups) else ()


def with_aliases(definition: Definition, groups: Mapping[int, int]) -> Definition:
    """A copy that tells TensorFlow's optimisers which arguments are one resource."""
    proto = copy_of(definition.proto)
    proto.resource_arg_unique_id.update(groups)
    name_by_content(proto, definition.name.rpartition("_")[0])
    function_lines[proto.signature.name] = function_lines[definition.name]
    return Definition(proto, definition.callees)
