"""How two models differ: in signatures, ops, weights and outputs."""

import contextlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from numpy.typing import NDArray

from opsmith.errors import (
    OpsmithError,
    OpsmithValueError,
)
from opsmith.graphs.backend import graph_of
from opsmith.models.contents import entries_of, settings_of, tables_of, weights_of
from opsmith.models.opening import Ends, Model, describe
from opsmith.models.samples import as_array, difference, read_samples, seeded_inputs
from opsmith.protos.tensor_names import parse_input
from opsmith.wording import listing


class Gap(NamedTuple):
    name: str
    old: str | None
    new: str | None
    """Each is a dtype and a shape, or None where that model lacks the tensor."""
    difference: float | None = None


class ModelDiff(NamedTuple):
    signatures: list[Gap]
    ops: dict[str, tuple[int, int]]
    """The counts in each model, of the op types whose counts differ."""
    weights: list[Gap]
    outputs: list[Gap]
    """Every output that was compared, even if it is equal."""
    notes: list[str]
    """What could not be compared, and why."""


def diff_models(old: Model, new: Model, samples: Sequence[str] = ()) -> ModelDiff:
    before, after = (_op_counts(model) for model in (old, new))
    types = sorted(x for x in before | after if before[x] != after[x])
    found = ModelDiff(
        list(_gaps(_signature_tensors(old), _signature_tensors(new))),
        {name: (before[name], after[name]) for name in types},
        [],
        [],
        [],
    )
    inputs = {name: old.tensors(ends.inputs) for name, ends in old.signatures.items()}
    given = read_samples(samples, inputs)
    with _noting(found, "weights"):
        found.weights.extend(_weight_gaps(weights_of(old), weights_of(new)))
    with _noting(found, "tables"):
        _diff_tables(found, old, new)
    with _noting(found, "constants"):
        # Any change to the ops adds and removes some, which would bury the weights.
        settings = _weight_gaps(settings_of(old), settings_of(new))
        listed = {gap.name for gap in found.weights}
        found.weights.extend(
            gap for gap in settings if gap.old and gap.new and gap.name not in listed
        )
    for name, ends in old.signatures.items():
        with _noting(found, f"the outputs of {name!r}"):
            found.outputs.extend(_output_gaps(name, old, new, ends, given[name]))
    return found


@contextlib.contextmanager
def _noting(found: ModelDiff, part: str) -> Iterator[None]:
    try:
        yield
    except OpsmithError as error:
        found.notes.append(f"{part} were not compared: {error}")


def _op_counts(model: Model) -> Counter[str]:
    graph = graph_of(model.graph)
    inner = (node.op for each in graph.library.values() for node in each.node_def)
    return Counter([*[op.type for op in graph.ops], *inner])


def _signature_tensors(model: Model) -> dict[str, str]:
    return {
        f"{name}: {role} {key}": describe(tensor)
        for name, ends in model.signatures.items()
        for role, side in (("input", ends.inputs), ("output", ends.outputs))
        for key, tensor in model.tensors(side).items()
    }


def _gaps(old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Gap]:
    for name in sorted(old.keys() | new.keys()):
        if old.get(name) != new.get(name):
            yield Gap(name, old.get(name), new.get(name))


def _diff_tables(found: ModelDiff, old: Model, new: Model) -> None:
    before, after = tables_of(old), tables_of(new)
    names = sorted(before.keys() & after.keys())
    found.weights.extend(
        _weight_gaps(
            entries_of(old, [before[name] for name in names]),
            entries_of(new, [after[name] for name in names]),
        )
    )
    if single := before.keys() ^ after.keys():
        found.notes.append(
            f"these tables were not compared, since only one model has each name: "
            f"{listing(single)}"
        )


def _weight_gaps(
    old: Mapping[str, NDArray[Any]], new: Mapping[str, NDArray[Any]]
) -> Iterator[Gap]:
    for name in sorted(old.keys() | new.keys()):
        gap = _compare(name, old.get(name), new.get(name))
        if gap.old != gap.new or gap.difference:
            yield gap


def _compare(name: str, old: NDArray[Any] | None, new: NDArray[Any] | None) -> Gap:
    def layout(array: NDArray[Any] | None) -> str | None:
        if array is None:
            return None
        return f"{'string' if array.dtype == object else array.dtype} {array.shape}"

    alike = old is not None and new is not None and old.shape == new.shape
    return Gap(name, layout(old), layout(new), difference(old, new) if alike else None)


def _output_gaps(
    name: str, old: Model, new: Model, ends: Ends, given: Mapping[str, NDArray[Any]]
) -> list[Gap]:
    theirs = _counterpart(name, ends, new)
    missing = {k: x for k, x in theirs.inputs.items() if k not in given}
    inputs = seeded_inputs(new.tensors(missing))
    inputs |= {key: given[key] for key in theirs.inputs if key in given}
    before = old.run(
        Ends(ends.inputs, {k: ends.outputs[k] for k in theirs.outputs}), inputs
    )
    after = new.run(theirs, inputs)
    return [
        _compare(f"{name}: {key}", as_array(before[key]), as_array(after[key]))
        for key in theirs.outputs
    ]


def _counterpart(name: str, ends: Ends, new: Model) -> Ends:
    """The same signature in `new`, by key or else by tensor, since a GraphDef has no keys."""
    stated = new.signatures.get(name, Ends({}, {}))
    ops = graph_of(new.graph).ops_by_name
    inputs, outputs = (
        {
            key: theirs.get(key, tensor)
            for key, tensor in ours.items()
            if key in theirs or parse_input(tensor).source in ops
        }
        for ours, theirs in zip(ends, stated, strict=True)
    )
    if not outputs:
        raise OpsmithValueError("the second model has none of them")
    return Ends(inputs, outputs)
