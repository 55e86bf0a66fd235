"""What a Python callable returns: nothing, one value, or a structure of them."""

from collections.abc import Mapping, Sequence
from itertools import chain, repeat
from typing import Any, TypeAlias, TypeVar

from opsmith.core import operators
from opsmith.core.bindings import NoOutputOp
from opsmith.core.builder import tensor_in
from opsmith.core.constant import make_constant
from opsmith.core.operands import Operand, Output, output_of
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope
from opsmith.datasets.packing import is_tensor, tensors_of
from opsmith.errors import OpsmithError
from opsmith.values.dtypes import DType, Float64
from opsmith.values.foreign import adopted
from opsmith.values.literals import natural_dtype
from opsmith.values.structures import LEAF, NOTHING, Container, Structure
from opsmith.wording import relabelled

Nothing: TypeAlias = NoOutputOp | Operation | None
Nested: TypeAlias = (
    Mapping[Any, Any]
    | Sequence[Container]
    | tuple[Container, *tuple[Any, ...]]
    | tuple[Any, Container, *tuple[Any, ...]]
    | tuple[Any, Any, Container, *tuple[Any, ...]]
    | tuple[Any, Any, Any, Container, *tuple[Any, ...]]
    | tuple[*tuple[Any, ...], Container]
)
"""For the overload after those of flat results. It leaves out flat tuples, so
that it accepts none whose dtypes the earlier ones refused."""
AnyNested = TypeVar("AnyNested", bound=Nested)


def unpack(returned: object) -> tuple[list[Any], Structure]:
    """A list that holds no operand is one literal tensor."""
    if returned is None or isinstance(returned, Operation | NoOutputOp):
        return [], NOTHING
    if isinstance(returned, list) and returned and is_tensor(returned):
        return [returned], LEAF
    values, structure = tensors_of(returned)
    return values, structure if values else NOTHING


def pack(
    structure: Structure | None, outputs: Sequence[Output[Any]], op: Operation | None
) -> Any:
    """With no outputs to fetch or wait for, the caller gets the op.

    A flat list comes back as a tuple, and a flat dict with its keys sorted.
    """
    if not outputs:
        return op
    if structure is None or (structure.kind == "sequence" and structure.is_flat):
        return tuple(outputs)
    if structure.container is dict and structure.is_flat:
        return dict(zip(structure.keys, outputs, strict=True))
    return structure.pack(outputs)


def result_names(structure: Structure) -> list[str]:
    """What messages call each result."""
    if structure.is_flat and not structure.is_record:
        return [f"result {key!r}" for key in structure.keys or range(structure.size)]
    return structure.paths("result")


def as_output(
    scope: Scope, value: Any, dtype: type[DType] | None = None
) -> Output[Any]:
    """A tensor of the scope's environment. A literal becomes one of `dtype`."""
    value = adopted(value)
    if not isinstance(value, Operand):
        if dtype is None or dtype.number:
            return output_of(make_constant(scope, value, dtype))
        exact = make_constant(scope, value, natural_dtype([value], Float64) or Float64)
        return operators.cast(scope, exact, dtype)
    return tensor_in(scope.env, value, lambda: scope)


def as_outputs(
    scope: Scope,
    values: Sequence[object],
    structure: Structure,
    role: str,
    dtypes: Sequence[type[DType] | None] = (),
) -> list[Output[Any]]:
    """A tensor for each result of `role`. Literals take `dtypes`, as far as they go."""
    outputs: list[Output[Any]] = []
    try:
        for value, dtype in zip(values, chain(dtypes, repeat(None)), strict=False):
            outputs.append(as_output(scope, value, dtype))
    except OpsmithError as error:
        name = result_names(structure)[len(outputs)]
        raise relabelled(error, f"{name} of {role}") from None
    return outputs
