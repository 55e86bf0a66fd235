"""Finds the entries of a checkpoint that belong to each variable and table."""

import collections
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from opsmith.core.operation import Operation, form_of, label_of
from opsmith.errors import OpsmithValueError
from opsmith.protos.messages import BundleEntryProto, TrackableObjectGraph
from opsmith.protos.saved_objects import ObjectPaths, split_key
from opsmith.state.file_savers import FileSaver, Source
from opsmith.state.holders import Holder, SavedTensor
from opsmith.values.dtypes import dtype_of_number
from opsmith.values.shapes import UNKNOWN_RANK, shape_from_proto
from opsmith.wording import listing

OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
"""TensorFlow 2 keys a variable by its path among Python objects, and lists those here."""
BY_OP_NAMES = "_OPSMITH_KEYS_ARE_OP_NAMES"
"""Marks a checkpoint of ours in which the graph's own saver would take wrong entries."""

Entries = Mapping[str, BundleEntryProto]


class _Keying(NamedTuple):
    holders: list[Holder]
    doubt: str = ""
    """Why these keys are only one of several choices, if they are."""


def needs_mark(holders: Sequence[Holder], savers: Sequence[FileSaver]) -> bool:
    """Whether a file's saver would read one holder from the entry of another."""
    owners = {x.key: holder.op for holder in holders for x in holder.tensors}
    own = {(x.key, holder.op) for holder in holders for x in holder.tensors}
    return any(
        source.key in owners and (source.key, op) not in own
        for saver in savers
        if not saver.prefix
        for op, sources in saver.sources.items()
        for source in sources
    )


def with_sources(holder: Holder, sources: Sequence[Source]) -> Holder:
    if len(sources) != len(holder.tensors):
        return holder
    # If only the saver says that this is a part, TensorFlow is left to check its shape.
    tensors = (
        SavedTensor(key, x.dtype, x.shape if part == x.part else UNKNOWN_RANK, part)
        for x, (key, part) in zip(holder.tensors, sources, strict=True)
    )
    return holder._replace(tensors=tuple(tensors))


class Matcher:
    """Tries each way in which a checkpoint may be keyed, but never mixes two."""

    def __init__(
        self,
        holders: Sequence[Holder],
        savers: Sequence[FileSaver],
        under: str,
        keys: Mapping[Operation, str],
    ) -> None:
        """`under` is "", or ends in a slash. `keys` are those that the user gave."""
        self._given = [_with_key(x, keys[x.op]) for x in holders if x.op in keys]
        self._holders = [x for x in holders if x.op not in keys]
        self._savers = savers
        prefixes = sorted({x.prefix for x in savers}, key=len, reverse=True)
        self._prefixes = {
            x.op: under or next(filter(x.op.name.startswith, prefixes), "")
            for x in self._holders
        }
        self._local = [self._without_prefix(x) for x in self._holders]
        """The holders under the names that they had before an import."""

    def unlisted(self) -> list[Holder]:
        """The holders to read from a checkpoint whose keys cannot be listed."""
        return [*self._given, *[x for x in self._by_saver() if not x.is_optional]]

    def unmet(self, entries: Entries) -> list[str]:
        """The keys that the user gave and the checkpoint lacks."""
        keys = (x.key for holder in self._given for x in holder.tensors)
        return [key for key in keys if key not in entries]

    def match(
        self,
        entries: Entries,
        read_objects: Callable[[], TrackableObjectGraph],
        partial: bool,
    ) -> list[Holder]:
        """The holders that the checkpoint has values for, under its keys."""
        attempts = []
        for keyed, doubt in self._keyings(entries, read_objects, partial):
            doubt = doubt or self._clash(_found(keyed, entries))
            keyed = [*self._given, *keyed]
            found = _found(keyed, entries)
            present = {x.op for x in found}
            missing = [x for x in keyed if not (x.is_optional or x.op in present)]
            if found and not missing and not doubt:
                break
            attempts.append((found, missing or keyed, doubt))
        else:
            found, missing, doubt = max(attempts, key=lambda each: len(each[0]))
            if doubt:
                raise OpsmithValueError(doubt)
            if not (found and partial):
                raise _shortfall(missing, entries, bool(found))
        for holder in found:
            _check_fit(holder, entries)
        return found

    def _keyings(
        self,
        entries: Entries,
        read_objects: Callable[[], TrackableObjectGraph],
        partial: bool,
    ) -> Iterator[_Keying]:
        by_name = [self._by_saver(), self._local, self._holders]
        # Only a checkpoint of this whole graph has an import's prefix in its keys.
        imported = [x for x in self._holders if self._prefixes[x.op]]
        if BY_OP_NAMES in entries or _found(imported, entries):
            by_name.reverse()
        yield from map(_Keying, by_name)
        if OBJECT_GRAPH in entries:
            objects = read_objects()
            yield self._by_path(objects)
            yield _Keying(self._by_recorded_name(objects, partial))

    def _without_prefix(self, holder: Holder) -> Holder:
        prefix = self._prefixes[holder.op]
        sources = [Source(x.key.removeprefix(prefix), x.part) for x in holder.tensors]
        return with_sources(holder, sources) if prefix else holder

    def _by_saver(self) -> list[Holder]:
        sources = {op: x for saver in self._savers for op, x in saver.sources.items()}
        restored = {op for saver in self._savers for op in saver.resources}
        covered = tuple({saver.prefix for saver in self._savers if saver.resources})

        def keyed(holder: Holder) -> Holder:
            op = holder.op
            if op in restored:
                return with_sources(holder, sources.get(op, ()))
            # A saver may be for some of its file's variables only.
            if form_of(op).is_loaded and not op.is_init and op.name.startswith(covered):
                return holder._replace(is_optional=True)
            return holder

        return list(map(keyed, self._local))

    def _by_path(self, objects: TrackableObjectGraph) -> _Keying:
        """Finds each model among the checkpoint's objects, wherever it is held there."""
        wanted, doubt = {x.op for x in self._holders}, ""
        sources: dict[Operation, list[Source]] = {}
        for saver in self._savers:
            best, *others = _places_of(saver, wanted, objects) or [{}]
            for op, path in best.items():
                sources[op] = [
                    Source(path + split_key(key)[1], part)
                    for key, part in saver.sources[op]
                ]
            if others:
                op = next(op for op in best if best[op] != others[0].get(op))
                doubt = (
                    "the checkpoint has several objects like the model, so "
                    f"{sources[op][0].key!r:.200} is only one choice for "
                    f"{op.name!r:.200}; say which is whose with keys="
                )
        holders = [with_sources(x, sources.get(x.op, ())) for x in self._local]
        return _Keying(holders, doubt)

    def _by_recorded_name(
        self, objects: TrackableObjectGraph, partial: bool
    ) -> list[Holder]:
        """Uses the names that the variables had in Python, where no two share one."""
        values = [each for node in objects.nodes for each in node.attributes]
        counts = collections.Counter(x.full_name for x in values)
        keys = {
            x.full_name: x.checkpoint_key for x in values if counts[x.full_name] == 1
        }
        if partial:  # Any unnamed variable has this name, so it alone proves nothing.
            keys.pop("Variable", None)
        names = {op: x for saver in self._savers for op, x in saver.names().items()}
        uses = collections.Counter(names.get(x.op) for x in self._local)

        def keyed(holder: Holder) -> Holder:
            name = names.get(holder.op, "")
            if uses[name] == 1 and name in keys:
                return _with_key(holder, keys[name])
            sources = [Source(keys.get(x.key, x.key), x.part) for x in holder.tensors]
            return with_sources(holder, sources)

        return list(map(keyed, self._local))

    def _clash(self, found: Sequence[Holder]) -> str:
        """Complains if one entry fits variables of different imports."""
        takers: dict[str, Operation] = {}
        for holder in found:
            op, key = holder.op, holder.tensors[0].key
            if (
                self._prefixes[first := takers.setdefault(key, op)]
                != self._prefixes[op]
            ):
                return (
                    f"its {key!r:.200} fits both {first.name!r:.200} and "
                    f"{op.name!r:.200}; give the prefix of one import as under="
                )
        return ""


def _places_of(
    saver: FileSaver, wanted: set[Operation], objects: TrackableObjectGraph
) -> list[dict[Operation, str]]:
    """The path of each resource, for each object that is most like the saver's model."""
    numbers = {number: op for op, number in saver.object_of.items() if op in wanted}
    if not numbers:
        return []
    ours, theirs = ObjectPaths(saver.objects), ObjectPaths(objects)
    paths = {
        number: split_key(each.attributes[0].checkpoint_key)[0]
        for number, each in enumerate(objects.nodes)
        if each.attributes
    }
    best: list[dict[Operation, str]] = []
    for root in range(len(objects.nodes)):
        pairs = ours.counterparts(theirs, root).items()
        found = {numbers[a]: paths[b] for a, b in pairs if a in numbers and b in paths}
        if root == 0 and len(found) == len(numbers):
            return [found]
        if not best or len(found) > len(best[0]):
            best = [found]
        elif len(found) == len(best[0]) and found != best[0]:
            best[1:] = [found]
    return best


def _with_key(holder: Holder, key: str) -> Holder:
    ends = ("-keys", "-values") if holder.is_table else ("",)
    pairs = zip(ends, holder.tensors, strict=True)
    return with_sources(holder, [Source(key + end, x.part) for end, x in pairs])


def _found(holders: Sequence[Holder], entries: Entries) -> list[Holder]:
    return [x for x in holders if all(each.key in entries for each in x.tensors)]


def _shortfall(
    missing: Sequence[Holder], entries: Entries, has_some: bool
) -> Exception:
    notes = "\0", OBJECT_GRAPH, BY_OP_NAMES
    held = (key for key in entries if not key.startswith(notes))
    advice = ", or restore the rest with partial=True" * has_some
    return OpsmithValueError(
        f"the checkpoint has no value for {listing(x.op.name for x in missing)}; it has "
        f"{listing(held)}; say which is whose with keys={advice}"
    )


def _check_fit(holder: Holder, entries: Entries) -> None:
    for tensor in holder.tensors:
        entry = entries[tensor.key]
        dtype, shape = dtype_of_number(entry.dtype), shape_from_proto(entry.shape)
        if dtype is not tensor.dtype or not tensor.shape.is_compatible_with(shape):
            raise OpsmithValueError(
                f"{label_of(holder.op)}: it is {tensor.dtype.name} {tensor.shape}, but "
                f"the checkpoint has {dtype.name} {shape}"
            )
