"""The dtypes that a variable, a table or a queue asks of the ops that use its handle."""

from collections.abc import Iterator, Sequence
from typing import Any

from opsmith.core.forms import OpForm
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import form_of, position_of
from opsmith.errors import OpsmithTypeError
from opsmith.protos.resource_rules import ResourceRule
from opsmith.values.dtypes import DType, Resource, dtype_of_number


def held_dtypes(
    rule: ResourceRule, handle: object
) -> Iterator[tuple[tuple[str, int], type[DType]]]:
    """Each dtype that the handle's maker states, by type attr and place in its list.

    The place is -1 for an attr of one dtype. A handle from a call or a loop gives none.
    """
    if not isinstance(handle, Operand) or handle.dtype is not Resource:
        return
    op = handle.op
    # Only a step to an earlier op is taken, since a loaded graph may hold a cycle.
    while op.type == "Identity" and op.inputs:
        if position_of(source := op.inputs[0].op) >= position_of(op):
            return
        op = source
    for attr, stated in () if op.type in rule.unless else rule.attrs.items():
        if (value := form_of(op).attrs.get(stated)) is not None:
            for place, number in [(-1, value.type), *enumerate(value.list.type)]:
                # A placeholder for a handle states `resource`, and not what it holds.
                if number not in (0, Resource.number):
                    yield (attr, place), dtype_of_number(number)


def check_held_dtypes(
    rule: ResourceRule, form: OpForm, inputs: Sequence[Output[Any]]
) -> None:
    for arg, given in zip(form.schema.inputs, inputs, strict=False):
        for (attr, _), held in held_dtypes(rule, given):
            number = form.attr(attr).type
            if number not in (0, held.number):
                raise OpsmithTypeError(
                    f"input {arg.name!r} is a {held.name} variable, but the values are "
                    f"{dtype_of_number(number).name}; cast the values"
                )
