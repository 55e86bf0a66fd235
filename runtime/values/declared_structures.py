"""Reads a structure from the annotations of its class, where no value is at hand."""

import dataclasses
from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, TypeVar, Union, get_args, get_origin, get_type_hints

from typing_extensions import is_typeddict

from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.values.structures import LEAF, MAX_NESTING, Structure


def structure_of_class(hint: Any, path: str = "", depth: int = 0) -> Structure:
    """The structure that a type annotation gives to all its values."""
    cls, arguments = get_origin(hint) or hint, get_args(hint)
    path = path or getattr(cls, "__name__", "")
    if depth == MAX_NESTING:
        raise OpsmithValueError(f"containers nest more than {MAX_NESTING} deep")
    if cls in (Union, UnionType):
        if all(
            x is not NoneType and structure_of_class(x, path, depth + 1) is LEAF
            for x in arguments
        ):
            return LEAF
    elif not (isinstance(cls, type) and _is_container_class(cls)):
        return LEAF
    elif (found := _declared(cls, arguments)) is not None:
        outer, hints = found
        parts = [
            structure_of_class(each, path + outer.step(key), depth + 1)
            for key, each in zip(outer.keys, hints, strict=True)
        ]
        return outer._replace(parts=parts)
    raise OpsmithTypeError(
        f"the annotation of {path} does not say how many tensors it holds; give an "
        "example of the structure instead of its class"
    )


def _is_container_class(cls: type) -> bool:
    return (
        issubclass(cls, Sequence | Mapping)
        and cls not in (str, bytes)
        or dataclasses.is_dataclass(cls)
    )


def _declared(
    cls: Any, arguments: Sequence[Any]
) -> tuple[Structure, Sequence[Any]] | None:
    """The outermost container and each item's annotation, unless their number varies."""
    if cls is tuple and arguments and ... not in arguments:
        return Structure("sequence", tuple, range(len(arguments))), arguments
    if is_typeddict(cls):
        order = list(cls.__annotations__)
        outer = Structure("mapping", dict, sorted(order), (), order)
    elif dataclasses.is_dataclass(cls):
        outer = Structure("dataclass", cls, [x.name for x in dataclasses.fields(cls)])
    elif hasattr(cls, "_make"):
        outer = Structure("named", cls, cls._fields)
    else:
        return None
    try:
        hints = get_type_hints(cls)
    except NameError as error:
        raise OpsmithTypeError(
            f"cannot read the annotations of {cls.__name__}: {error}; give an example "
            "of the structure instead of its class"
        ) from None
    bound = dict(zip(getattr(cls, "__parameters__", ()), arguments, strict=False))
    return outer, [_substituted(hints.get(key), bound) for key in outer.keys]


def _substituted(hint: Any, bound: Mapping[Any, Any]) -> Any:
    if isinstance(hint, TypeVar):
        return bound.get(hint, hint)
    variables = get_args(hint) and getattr(hint, "__parameters__", ())
    return hint[tuple(bound.get(x, x) for x in variables)] if variables else hint
