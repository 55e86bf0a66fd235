"""`opsmith inspect`."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from opsmith.cli.models import (
    ModelArgument,
    PackageOption,
    SignatureOption,
    TagOption,
    chosen_graphs,
    shown_network,
)
from opsmith.cli.terminal import JsonOption, count, print_json, print_table, say

if TYPE_CHECKING:
    from opsmith.viewing.summary import Summary, Tensor

_TRAINABLE = {True: "trainable", False: "not trainable", None: ""}


def inspect(
    model: ModelArgument,
    package: PackageOption = None,
    tag: TagOption = None,
    as_json: JsonOption = False,
    signature: SignatureOption = None,
) -> None:
    """Print a model's signatures, parameters, variables, functions and ops."""
    from opsmith.decompiler.packages import Packages
    from opsmith.protos.model_files import read_model
    from opsmith.viewing.summary import summarize

    file, known = read_model(model), Packages(package or []).registry.op_defs
    if signature:
        from opsmith.models.parts import having_signature

        summaries = [
            summarize(shown_network(each, signature, known), known, each)
            for each in having_signature(chosen_graphs(file, tag), signature)
        ]
    else:
        summaries = [summarize(each, known) for each in chosen_graphs(file, tag)]
    if as_json:
        meta_graphs = list(map(dataclasses.asdict, summaries))
        print_json({"model": str(model), "kind": file.kind, "meta_graphs": meta_graphs})
        return
    for index, summary in enumerate(summaries):
        if index:
            say()
        tags = f" with tags {summary.tags}" if summary.tags else ""
        part = f" in signature {signature!r}" if signature else ""
        say(f"{model}: {file.kind}{tags}, {count(summary.nodes, 'node')}{part}")
        _print(summary)


def _print(summary: "Summary") -> None:
    versions = summary.versions
    _section(
        "Versions",
        [
            *([("TensorFlow", versions.tensorflow)] if versions.tensorflow else []),
            ("GraphDef producer", str(versions.producer)),
            ("oldest consumer", str(versions.min_consumer)),
        ],
    )
    for name, signature in summary.signatures.items():
        sides = ("input", signature.inputs), ("output", signature.outputs)
        _section(
            f"Signature {name!r}",
            [
                (side, key, *_cells(tensor))
                for side, tensors in sides
                for key, tensor in tensors.items()
            ]
            or [("no inputs or outputs",)],
        )
    _section(
        "Parameters",
        (
            (kind, f"{amount.count:,}", count(amount.bytes, "byte"))
            for kind, amount in vars(summary.parameters).items()
            if amount is not None and (amount.count or kind == "total")
        ),
    )
    _section("Inputs", map(_cells, summary.inputs))
    _section(
        "Variables", ((*_cells(x), _TRAINABLE[x.trainable]) for x in summary.variables)
    )
    _section(
        "Collections",
        (
            (key, each.kind or "empty", count(each.size, "item"))
            for key, each in summary.collections.items()
        ),
    )
    _section(
        "Functions",
        (
            (name, count(x.nodes, "node"), f"{_args(x.inputs)} -> {_args(x.outputs)}")
            for name, x in summary.functions.items()
        ),
    )
    unknown = set(summary.unknown_ops)
    _section(
        "Ops, with those in functions" if summary.functions else "Ops",
        (
            (op, f"{number:,}", "unknown op" if op in unknown else "")
            for op, number in summary.ops.items()
        ),
    )


def _section(title: str, rows: Iterable[Sequence[str]]) -> None:
    if rows := list(rows):
        say(f"\n{title}")
        print_table(rows, "  ")


def _cells(tensor: "Tensor") -> tuple[str, ...]:
    from opsmith.viewing.declared import spell_sizes

    if tensor.dtype is None:  # An init op, say, is no tensor.
        return tensor.name, "", ""
    return tensor.name, tensor.dtype, spell_sizes(tensor.shape)


def _args(dtypes: Mapping[str, str | None]) -> str:
    names = [dtype or "?" for dtype in dtypes.values()]
    shown = names if len(names) <= 4 else [*names[:3], f"{len(names) - 3} more"]
    return f"({', '.join(shown)})"
