"""Runs a converted model beside its original."""

from collections.abc import Sequence
from typing import NamedTuple

from opsmith.errors import EngineError, OpsmithValueError
from opsmith.models.opening import Model
from opsmith.models.samples import difference, read_samples, seeded_inputs
from opsmith.wording import labelled


class Verdict(NamedTuple):
    difference: float
    output: str
    """The output that has it, or "" if all are equal."""
    is_repeatable: bool
    """Whether the original agrees with itself. It is asked only if the two differ."""
    skipped: Sequence[str]
    """Why each signature that could not be run was left out."""


def verify(model: Model, reference: Model, samples: Sequence[str]) -> Verdict:
    """The largest difference over every signature. Inputs with no sample are seeded."""
    ends = model.signatures
    given = read_samples(samples, {k: model.tensors(x.inputs) for k, x in ends.items()})
    skipped: list[str] = []
    worst = Verdict(0.0, "", True, skipped)
    for name, each in ends.items():
        missing = {k: x for k, x in each.inputs.items() if k not in given[name]}
        inputs = seeded_inputs(model.tensors(missing)) | given[name]
        try:
            expected = reference.run(reference.signatures[name], inputs)
        except (EngineError, OpsmithValueError) as error:
            if not missing:
                raise
            skipped.append(
                f"signature {name!r}: the original model fails on made-up inputs: {error}"
            )
            continue
        with labelled(f"signature {name!r} of the converted model"):
            found = model.run(each, inputs)
        for key, value in expected.items():
            if (gap := difference(value, found[key])) > worst.difference:
                again = reference.run(reference.signatures[name], inputs)[key]
                worst = Verdict(gap, key, difference(value, again) < gap / 10, skipped)
    if len(skipped) == len(ends):
        raise OpsmithValueError(
            f"{skipped[0]}\nGive real ones with --sample, or skip the check with --no-verify"
        )
    return worst
