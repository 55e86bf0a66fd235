"""The arguments of an OpDef, and the attrs that the dtypes of its inputs imply."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import OpDef
from opsmith.protos.op_defs import is_list
from opsmith.values.attr_specs import handle_hint
from opsmith.values.dtypes import DType, Resource, String, dtype_of_number

ArgDTypes: TypeAlias = type[DType] | tuple[type[DType], ...]
"""The dtype of a single input, or those of a list."""


class ArgSpec(NamedTuple):
    name: str
    dtype: type[DType] | None
    type_attr: str
    number_attr: str
    type_list_attr: str
    is_list: bool
    is_ref: bool

    @classmethod
    def of(cls, arg: OpDef.ArgDef) -> "ArgSpec":
        return cls(
            arg.name,
            dtype_of_number(arg.type) if arg.type else None,
            arg.type_attr,
            arg.number_attr,
            arg.type_list_attr,
            is_list(arg),
            arg.is_ref,
        )


class _Inferred(NamedTuple):
    value: Any
    source: str
    """The input that gave the value, as messages quote it."""


def check_arity(args: Sequence[ArgSpec], are_lists: Sequence[bool]) -> None:
    if len(are_lists) != len(args):
        names = ", ".join(arg.name for arg in args)
        raise OpsmithValueError(
            f"it takes {len(args)} inputs ({names}), but got {len(are_lists)}"
        )
    for arg, got_list in zip(args, are_lists, strict=True):
        if arg.is_list != got_list:
            wanted = "a list of operands" if arg.is_list else "one operand, not a list"
            raise OpsmithTypeError(f"input {arg.name!r} takes {wanted}")


def infer_attrs(
    args: Sequence[ArgSpec], inputs: Sequence[ArgDTypes]
) -> dict[str, _Inferred]:
    check_arity(args, [isinstance(given, tuple) for given in inputs])
    inferred: dict[str, _Inferred] = {}

    def infer(attr: str, value: Any, source: str) -> None:
        first = inferred.setdefault(attr, _Inferred(value, source))
        if first.value == value:
            return
        if isinstance(value, int):
            raise OpsmithValueError(
                f"input {source} has length {value}, but {first.source} has {first.value}"
            )
        raise OpsmithTypeError(
            f"input {source} is {describe(value)}, but {first.source} is "
            f"{describe(first.value)}{_how_to_match(value, first.value)}"
        )

    for arg, given in zip(args, inputs, strict=True):
        items = given if isinstance(given, tuple) else (given,)
        if arg.type_list_attr:
            infer(arg.type_list_attr, list(items), repr(arg.name))
            continue
        if arg.number_attr:
            infer(arg.number_attr, len(items), repr(arg.name))
        for index, dtype in enumerate(items):
            source = repr(f"{arg.name}[{index}]" if arg.is_list else arg.name)
            if arg.dtype is None:
                infer(arg.type_attr, dtype, source)
            elif dtype is not arg.dtype and dtype.number:
                raise OpsmithTypeError(
                    f"input {source} is {dtype.name}, but must be {arg.dtype.name}"
                    + handle_hint(dtype)
                )
    return inferred


def _how_to_match(*found: object) -> str:
    if String in found and Resource not in found:  # `Cast` builds, but has no kernel.
        return "; convert one with StringToNumber or AsString"
    return handle_hint(*found) or "; cast one of them"


def describe(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(describe, value))}]"
    return str(getattr(value, "name", value))
