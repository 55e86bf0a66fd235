"""Tuples, lists, dicts, NamedTuples and dataclasses inside one another.

A NamedTuple or a dataclass is a record. Whatever is no container is a leaf.
"""

import dataclasses
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from types import NoneType
from typing import Any, ClassVar, Literal, NamedTuple, Protocol, TypeAlias, TypeVar

from opsmith.errors import OpsmithTypeError, OpsmithValueError

MAX_NESTING = 100


class _NamedTuple(Protocol):
    def _asdict(self) -> dict[str, Any]: ...


class _Dataclass(Protocol):
    __dataclass_fields__: ClassVar[dict[str, Any]]


Record: TypeAlias = _NamedTuple | _Dataclass
Container: TypeAlias = Record | Mapping[Any, Any] | tuple[Any, ...] | list[Any]
AnyRecord = TypeVar("AnyRecord", bound=Record)

Kind: TypeAlias = Literal["leaf", "none", "sequence", "mapping", "named", "dataclass"]
IsLeaf: TypeAlias = Callable[[Any], bool]
"""Picks the containers that count as leaves, as a list of numbers may."""

_BY_POSITION = "sequence", "named"
_RECORDS = "named", "dataclass"


class Mismatch(OpsmithTypeError):
    """A value differs from a structure. Callers word the error, from its arguments."""

    def __init__(self, path: str, wanted: str, found: str) -> None:
        super().__init__(path, wanted, found)
        self.path, self.wanted, self.found = path, wanted, found


class Structure(NamedTuple):
    """The containers of a value, without its leaves.

    Leaves are in the order of items and fields, and in a dict of its sorted keys.
    """

    kind: Kind
    container: Any = None
    keys: Sequence[Any] = ()
    parts: Sequence["Structure"] = ()
    order: Sequence[Any] = ()
    """A dict's keys as it had them."""

    @property
    def is_flat(self) -> bool:
        return all(part is LEAF for part in self.parts)

    @property
    def is_record(self) -> bool:
        return self.kind in _RECORDS

    @property
    def is_plain(self) -> bool:
        """Whether this is one leaf, or a tuple or list of leaves with no names."""
        return self.kind in ("leaf", "none", "sequence") and self.is_flat

    @property
    def is_positional(self) -> bool:
        """Whether this is plain, or a NamedTuple of leaves, which may pass for a tuple."""
        return self.is_plain or (self.kind == "named" and self.is_flat)

    @property
    def size(self) -> int:
        return 1 if self is LEAF else sum(part.size for part in self.parts)

    def pack(self, leaves: Iterable[Any]) -> Any:
        """New containers around these leaves."""
        return self._filled(iter(leaves))

    def _filled(self, leaves: Iterator[Any]) -> Any:
        kind, container, keys, parts, order = self
        if kind == "leaf":
            return next(leaves)
        items = [next(leaves) if x is LEAF else x._filled(leaves) for x in parts]
        if kind == "sequence":
            return container(items)
        if kind == "named":
            return container._make(items)
        by_key = dict(zip(keys, items, strict=True))
        if kind == "mapping":
            return container({key: by_key[key] for key in order})
        if kind == "none":
            return None
        # As in a copy, `__init__` does not run: it has had its effect on the fields.
        record = object.__new__(container)
        for name, item in by_key.items():
            object.__setattr__(record, name, item)
        return record

    def step(self, key: object) -> str:
        """How Python reaches a part: `.name` or `[key]`."""
        return f".{key}" if self.is_record else f"[{key!r:.60}]"

    def paths(self, root: str = "") -> list[str]:
        """For each leaf, a name such as `state.cache[2].keys`."""
        if self is LEAF:
            return [root]
        parts = zip(self.keys, self.parts, strict=True)
        return [x for key, part in parts for x in part.paths(root + self.step(key))]

    def leaves_in(self, value: object, is_leaf: IsLeaf, path: str = "") -> list[Any]:
        """The leaves of a value that must have this structure, in this one's order."""
        if self is LEAF:
            if (value is None or is_container(value)) and not is_leaf(value):
                raise Mismatch(path, str(self), str(_opened(value)[0]))
            return [value]
        items = zip(self.keys, self.parts, self.items_in(value, path), strict=True)
        return [
            leaf
            for key, part, item in items
            for leaf in part.leaves_in(item, is_leaf, path + self.step(key))
        ]

    def items_in(self, value: Any, path: str = "") -> Sequence[Any]:
        """The item for each part. A tuple or list may stand for a NamedTuple."""
        found, items = _opened(value)
        if self.kind == found.kind == "mapping":
            if set(self.keys) == set(found.keys):
                return [value[key] for key in self.keys]
        elif self.is_record and found.is_record:
            if self.container is found.container:
                return items
        elif self.kind in _BY_POSITION and found.kind in _BY_POSITION:
            if len(self.keys) == len(items):
                return items
        elif self.kind == found.kind:
            return items
        raise Mismatch(path, str(self), str(found))

    def __str__(self) -> str:
        if self.is_record:
            return f"a {self.container.__name__}"
        if self.kind == "mapping":
            return f"a dict with keys {list(self.keys)}"
        if self.kind == "sequence":
            return f"a {self.container.__name__} of {len(self.keys)}"
        return "one value" if self is LEAF else "nothing"


LEAF = Structure("leaf")
NOTHING = Structure("none", NoneType)


def tuple_of(parts: Sequence[Structure]) -> Structure:
    return Structure("sequence", tuple, range(len(parts)), parts)


def is_container(value: object) -> bool:
    return _kind_of(value) != "leaf"


def is_plain_sequence(value: object) -> bool:
    return _kind_of(value) == "sequence"


def take_apart(value: object, is_leaf: IsLeaf) -> tuple[list[Any], Structure]:
    """The leaves and the structure. A record's field that is None has no leaf."""
    leaves: list[Any] = []
    return leaves, _take_apart(value, is_leaf, leaves, 0)


def _take_apart(
    value: Any, is_leaf: IsLeaf, leaves: list[Any], depth: int
) -> Structure:
    if is_leaf(value) or _kind_of(value) == "leaf":
        leaves.append(value)
        return LEAF
    if depth == MAX_NESTING:
        raise OpsmithValueError(f"containers nest more than {MAX_NESTING} deep")
    (kind, container, keys, _, order), items = _opened(value)
    parts = []
    for item in items:
        if kind in _RECORDS and _is_left_empty(item, kind):
            parts.append(_opened(item)[0])
        else:
            parts.append(_take_apart(item, is_leaf, leaves, depth + 1))
    return Structure(kind, container, keys, parts, order)


def _is_left_empty(field: object, kind: Kind) -> bool:
    """In a NamedTuple, as in any tuple, `[]` may be a tensor with no elements."""
    if kind == "named" and isinstance(field, list):
        return False
    return field is None or (is_plain_sequence(field) and not field)


def _kind_of(value: object) -> Kind:
    if isinstance(value, list):
        return "sequence"
    if isinstance(value, tuple):
        return "named" if hasattr(value, "_make") else "sequence"
    if isinstance(value, Mapping):
        return "mapping"
    return "dataclass" if hasattr(type(value), "__dataclass_fields__") else "leaf"


def _opened(value: Any) -> tuple[Structure, Sequence[Any]]:
    """The outermost container with its parts left out, and its items."""
    kind = _kind_of(value)
    if kind == "sequence":
        container = list if isinstance(value, list) else tuple
        return Structure(kind, container, range(len(value))), value
    if kind == "mapping":
        keys = sorted(value, key=str)
        mapping = OrderedDict if isinstance(value, OrderedDict) else dict
        return Structure(kind, mapping, keys, (), [*value]), [value[x] for x in keys]
    if kind == "named":
        return Structure(kind, type(value), value._fields), value
    if kind == "dataclass":
        names = [field.name for field in dataclasses.fields(value)]
        # A field with `init=False` may have no value yet.
        items = [getattr(value, name, None) for name in names]
        return Structure(kind, type(value), names), items
    return NOTHING if value is None else LEAF, ()
