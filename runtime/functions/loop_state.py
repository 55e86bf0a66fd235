"""The state of a `while_loop`: its structure, its shapes, and what each turn must give."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from opsmith.core.operands import Operand, Output
from opsmith.core.scope import Scope
from opsmith.datasets.elements import spec_of
from opsmith.datasets.packing import is_tensor, tensors_of
from opsmith.datasets.specs import Specs, TensorSpec, dtypes_of
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.function import BaseFunction
from opsmith.functions.results import as_output, unpack
from opsmith.functions.tracing import check_ordered
from opsmith.values.shapes import UNKNOWN_RANK, as_shape
from opsmith.values.structures import (
    LEAF,
    NOTHING,
    Mismatch,
    Record,
    Structure,
    is_container,
    is_plain_sequence,
    tuple_of,
)
from opsmith.wording import did_you_mean, labelled

Shapes: TypeAlias = Sequence[Any] | Mapping[Any, Any] | Record | None

_ROOT = "state"
_OWN_SHAPE = object()


class LoopState:
    def __init__(
        self, scope: Scope, initial: object, callables: Sequence[Callable[..., object]]
    ) -> None:
        leaves, structure = tensors_of(initial)
        self.structure, self._paths = structure, structure.paths(_ROOT)
        self.values: list[Output[Any]] = []
        for leaf, path in zip(leaves, self._paths, strict=True):
            with labelled(path):
                self.values.append(as_output(scope, leaf))
        self.dtypes = dtypes_of(self.values)
        is_spread = structure.kind == "sequence" or (
            structure.kind == "named"
            and all(_spreads(fn, structure) for fn in callables)
        )
        self._is_spread = is_spread
        self.parameters = tuple_of(structure.parts if is_spread else [structure])
        """The tuple of the callables' arguments after `ops`."""

    def pass_whole_after(self, error: AttributeError) -> bool:
        """Stops spreading a NamedTuple of one field, if the error shows that it is wanted.

        The callables take one argument either way, so only their use of it can tell.
        """
        structure = self.structure
        is_wanted = (
            self._is_spread
            and structure.kind == "named"
            and len(structure.parts) == 1
            and isinstance(error.obj, Operand)
            and hasattr(structure.container, error.name or "")
        )
        if is_wanted:
            self._is_spread, self.parameters = False, tuple_of([structure])
        return is_wanted

    def read(self, returned: object) -> tuple[list[Any], Structure]:
        """The next values, from what `body` returns. Literals are still to convert."""
        structure, (leaves, found) = self.structure, unpack(returned)
        is_tuple = structure.is_plain or (self._is_spread and structure.is_positional)
        if is_tuple and (found.is_flat or not self.values):
            # Here the count and the dtypes say it all, and the caller checks them.
            check_ordered("`body`", found)
            return leaves, found
        if not self.values and found is NOTHING:
            return leaves, found
        is_lone = structure.kind == "sequence" and len(structure.parts) == 1
        if is_lone and not is_plain_sequence(returned):
            returned = [returned]
        try:
            given = None if found is NOTHING else returned
            leaves = structure.leaves_in(given, is_tensor, _ROOT)
        except Mismatch as error:
            raise _must_return(error.path, error.found, error.wanted) from None
        for leaf, dtype, path in zip(leaves, self.dtypes, self._paths, strict=True):
            if isinstance(leaf, Operand) and leaf.dtype is not dtype:
                raise _must_return(path, leaf.dtype.name, dtype.name)
        return leaves, structure

    def first_specs(self, shapes: Shapes) -> Specs:
        specs = list(map(spec_of, self.values))
        if shapes is None:
            return tuple(specs)
        structure = tuple_of([LEAF]) if self.structure is LEAF else self.structure
        count = len(structure.parts)
        if structure.is_plain and not (
            isinstance(shapes, Sequence) and len(shapes) == count
        ):
            raise OpsmithValueError(f"`shapes` must list {count} shapes, one a value")
        try:
            wanted = list(_shapes_of_parts(structure, shapes, _ROOT))
        except Mismatch as error:
            raise OpsmithValueError(
                f"{error.path} is {error.wanted}, but `shapes` gives {error.found}"
            ) from None
        for index, (spec, given) in enumerate(zip(specs, wanted, strict=True)):
            if given is _OWN_SHAPE:
                continue
            name = f"value {index}" if structure.is_plain else self._paths[index]
            with labelled(f"`shapes` for {name}"):
                shape = as_shape(given)
            if not shape.is_compatible_with(spec.shape):
                raise OpsmithValueError(
                    f"{name} has shape {spec.shape}, but `shapes` gives {shape}"
                )
            specs[index] = TensorSpec(spec.dtype, shape, elements=spec.elements)
        return tuple(specs)


def _must_return(path: str, found: str, wanted: str) -> OpsmithTypeError:
    return OpsmithTypeError(
        f"`body` returns {found} for {path}, but must return {wanted}"
    )


def _spreads(fn: Callable[..., object], state: Structure) -> bool:
    """Whether a callable takes the fields of a NamedTuple one by one, after `ops`."""
    count = len(state.parts)
    if count == 1 and not state.is_flat:
        return False
    if isinstance(fn, BaseFunction):
        return fn._parameters is None or len(fn._parameters.parts) == count > 1
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):  # Some built-in callables have none.
        return True
    try:
        signature.bind(*range(1 + count))
    except TypeError:
        return False
    hints = [x.annotation for x in signature.parameters.values()][1:2]
    return not any(x is state.container or x == state.container.__name__ for x in hints)


def _shapes_of_parts(
    structure: Structure, shapes: object, path: str
) -> Iterator[object]:
    """A shape for each leaf. A dict names any of the fields, keys or places."""
    if isinstance(shapes, Mapping):
        known = set(structure.keys)
        for key in shapes:
            if key not in known:
                raise OpsmithValueError(
                    f"`shapes` names {path}{structure.step(key)}, which the state lacks"
                    + did_you_mean(key, map(str, known))
                )
        items: Sequence[Any] = [shapes.get(key, _OWN_SHAPE) for key in structure.keys]
    else:
        items = structure.items_in(shapes, path)
    for key, part, item in zip(structure.keys, structure.parts, items, strict=True):
        if part is LEAF or _is_one_shape(item):
            yield from [item] * part.size
        else:
            yield from _shapes_of_parts(part, item, path + structure.step(key))


def _is_one_shape(value: Any) -> bool:
    if value is UNKNOWN_RANK or not is_container(value):
        return True
    return is_plain_sequence(value) and not any(map(is_container, value))
