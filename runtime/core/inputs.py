"""Converts the literals among an op's inputs and tensor attrs, before any node is added."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from google.protobuf.message import Message
from numpy.typing import NDArray

from opsmith.core.operands import Operand
from opsmith.core.operation import schema_of
from opsmith.core.resources import held_dtypes
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithError, OpsmithTypeError
from opsmith.values import dtypes
from opsmith.values.arguments import ArgDTypes, ArgSpec, check_arity
from opsmith.values.attr_specs import AttrSpec
from opsmith.values.attrs import AttrPlaceholder
from opsmith.values.dtypes import DType, as_dtype, dtype_of_number, is_dtype, kind_of
from opsmith.values.literals import (
    ARRAY_TYPES,
    MAX_NESTING,
    natural_dtype,
    to_array,
    typed_array,
)
from opsmith.values.tensors import tensor_attr_entry
from opsmith.wording import relabelled

if TYPE_CHECKING:
    from opsmith.core.scope import Scope

# A literal takes its attr's default dtype if it fits. With these defaults, or none (0),
# the literal's kind decides that. With a narrower one, such as uint8, its value does.
_WIDE_DEFAULTS = {
    0,
    *(x.number for x in (dtypes.Int32, dtypes.Int64, dtypes.Float32, dtypes.Float64)),
}


class InputList(list[Any]):
    """A list argument, as opposed to a literal that is a list."""

    __slots__ = ()


class PendingConstant(NamedTuple):
    """A literal that becomes a `Const` once its op has passed every check."""

    array: NDArray[Any]
    array_dtype: type[DType]
    dtype: type[DType]
    """Differs from `array_dtype` only if it is a placeholder, which needs a cast."""
    arg_name: str


TypedInput: TypeAlias = Operand[Any] | PendingConstant
_Slot: TypeAlias = tuple[str, int]
"""Names the inputs that share a dtype: (type attr, -1), or (type list attr, place)."""


def type_inputs(
    schema: OpSchema, args: Sequence[Any], attrs: Mapping[str, object]
) -> list[list[TypedInput]]:
    """The inputs of each argument, with literals converted."""
    check_arity(schema.inputs, [type(given) is InputList for given in args])
    groups = [given if type(given) is InputList else [given] for given in args]
    decided: dict[_Slot, type[DType]] = {}
    literals: dict[_Slot, list[object]] = {}
    for arg, slot, value in _slots(schema, groups):
        if isinstance(value, Operand):
            decided.setdefault(slot, value.dtype)
        elif isinstance(value, tuple) and (op := getattr(value, "op", None)):
            names = ", ".join(output.name for output in schema_of(op).outputs)
            raise OpsmithTypeError(
                f"input {arg.name!r} takes one tensor, but {op.type} {op.name!r} is "
                f"a tuple of its outputs ({names}); pick one"
            )
        else:
            literals.setdefault(slot, []).append(value)
    rule = schema.resource_rule
    held = dict(held_dtypes(rule, args[0])) if rule and literals else {}
    typed: dict[str, list[TypedInput]] = {arg.name: [] for arg in schema.inputs}
    for arg, slot, value in _slots(schema, groups):
        if not isinstance(value, Operand):
            try:
                dtype = arg.dtype or decided.get(slot) or _given(slot, attrs)
                dtype = dtype or held.get(slot)
                if dtype is None and isinstance(value, ARRAY_TYPES):
                    dtype = dtypes.dtype_of_numpy(value.dtype)
                if dtype is None:
                    dtype = decided[slot] = literal_dtype(
                        schema.attr(slot[0]), literals[slot]
                    )
                value = _pending(value, dtype, arg.name)
            except OpsmithError as error:
                raise relabelled(error, f"input {arg.name!r}") from None
        typed[arg.name].append(value)
    return list(typed.values())


@dataclasses.dataclass(slots=True)
class Typing:
    """What `type_inputs` finds for all inputs of the same dtypes and simple kinds."""

    input_dtypes: tuple[ArgDTypes, ...]
    literals: list[tuple[int, type[DType], str]]
    """The place among all inputs, the dtype and the constant's name, for each literal."""
    type_attrs: frozenset[str]
    """The inputs' type attrs. An op that sets one itself must be typed anew."""


def find_typing(schema: OpSchema, args: Sequence[Any]) -> Typing | None:
    """None if the dtypes could depend on a value or a resource, or need a cast."""
    names = frozenset(arg.type_attr or arg.type_list_attr for arg in schema.inputs)
    defaults = [schema.defaults[x].type for x in names if x in schema.defaults]
    if schema.resource_rule or not _WIDE_DEFAULTS.issuperset(defaults):
        return None
    groups = type_inputs(schema, args, {})
    literals = [
        (place, x.dtype, constant_name(x.arg_name))
        for place, x in enumerate(itertools.chain(*groups))
        if isinstance(x, PendingConstant)
    ]
    if any(kind_of(dtype) == "placeholder" for _, dtype, _ in literals):
        return None
    return Typing(tuple(dtypes_of_groups(schema, groups)), literals, names)


def dtypes_of_groups(
    schema: OpSchema, groups: list[list[TypedInput]]
) -> list[ArgDTypes]:
    return [
        tuple([x.dtype for x in group]) if arg.is_list else group[0].dtype
        for arg, group in zip(schema.inputs, groups, strict=True)
    ]


def constant_name(arg_name: str) -> str:
    return arg_name.lstrip("_") or "x"


def first_operand(value: object) -> Operand[Any] | None:
    """The value itself, or the first operand in its nested lists and tuples.

    Lists that nest too deep for a tensor, as one that holds itself does, give None.
    """
    found, level = None, [value]
    for _ in range(MAX_NESTING + 1):
        lists: dict[int, Sequence[object]] = {}
        for item in level:
            if isinstance(item, (list, tuple)) and not hasattr(item, "op"):
                lists[id(item)] = item
            elif found is None and isinstance(item, Operand):
                found = item
        if not (level := [item for each in lists.values() for item in each]):
            return found
    return None


def pack_lists(
    schema: OpSchema, args: Sequence[Any], scope: Callable[[], "Scope"]
) -> list[Any] | None:
    """`args`, with a `Pack` for each list that holds operands; None if none does."""
    packs: list[Operand[Any]] = []

    def packed(arg: ArgSpec, value: Any) -> Any:
        if type(value) is InputList:
            return InputList(packed(arg, item) for item in value)
        if isinstance(value, Operand) or first_operand(value) is None:
            return value
        builder = scope().op_builder("Pack", constant_name(arg.name))
        packs.append(builder.add_input_list(value).build().outputs[0])
        return packs[-1]

    results = [*map(packed, schema.inputs, args), *args[len(schema.inputs) :]]
    return results if packs else None


def _slots(
    schema: OpSchema, groups: Sequence[Sequence[object]]
) -> Iterator[tuple[ArgSpec, _Slot, object]]:
    for arg, values in zip(schema.inputs, groups, strict=True):
        for index, value in enumerate(values):
            if arg.type_list_attr:
                yield arg, (arg.type_list_attr, index), value
            else:
                yield arg, (arg.type_attr, -1), value


def _given(slot: _Slot, attrs: Mapping[str, object]) -> type[DType] | None:
    name, index = slot
    given = attrs.get(name)
    if index >= 0 and isinstance(given, Sequence) and index < len(given):
        given = given[index]
    return dtypes.as_dtype(given) if is_dtype(given) else None


def literal_dtype(spec: AttrSpec, values: list[object]) -> type[DType]:
    """The dtype of literals that no typed operand accompanies."""
    number = 0 if spec.default is None else spec.default.type
    default = dtypes.dtype_of_number(number) if number else None
    dtype = natural_dtype(values, default)
    if dtype is None and spec.allowed and dtypes.Float32 not in spec.allowed:
        return dtypes.as_dtype(spec.allowed[0])
    return dtype or dtypes.Float32


def _pending(value: object, dtype: type[DType], arg_name: str) -> PendingConstant:
    array_dtype = dtype
    if kind_of(dtype) == "placeholder":
        array_dtype = natural_dtype([value], dtypes.Float64) or dtypes.Float64
    return PendingConstant(to_array(value, array_dtype), array_dtype, dtype, arg_name)


def encode_tensor_attrs(schema: OpSchema, attrs: Mapping[str, object]) -> bytes:
    encoded = b""
    for name in sorted(schema.tensor_attrs):
        spec, value = schema.attrs[name], attrs.get(name)
        if value is None and spec.default is None:
            raise OpsmithTypeError(f"attr {name!r} (tensor) is required")
        if value is None:
            value = spec.default
        # By TensorFlow's custom, an attr `dtype` types the op's tensor attr.
        dtype = attrs.get("dtype")
        if not is_dtype(dtype):
            encoded += spec.encode(value)
        elif isinstance(value, Message | AttrPlaceholder):
            encoded += spec.encode(value)
            if schema.name == "Const":
                check_constant_dtype(value, as_dtype(dtype))
        else:
            encoded += tensor_attr_entry(name, *typed_array(value, dtype))
    return encoded


def check_constant_dtype(value: Message | AttrPlaceholder, dtype: type[DType]) -> None:
    number = getattr(getattr(value, "tensor", value), "dtype", None)
    if isinstance(number, int) and number and dtype.number not in (0, number):
        found = dtype_of_number(number)
        raise OpsmithTypeError(
            f"attr 'value' is {found.name}, but 'dtype' is {dtype.name}"
        )
