"""`opsmith convert`."""

import dataclasses
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.models import (
    ModelArgument,
    PackageOption,
    SampleOption,
    TagOption,
    opened,
)
from opsmith.cli.registries import locate_each, op_defs, read_release
from opsmith.cli.terminal import count, print_table, say, warn
from opsmith.errors import OpsmithValueError
from opsmith.wording import listing

if TYPE_CHECKING:
    from opsmith.generator.sources import Catalog
    from opsmith.models.opening import Model
    from opsmith.models.verifying import Verdict

_SIZE = r"\s*(?:[0-9]{1,18}|-1|\?|None)\s*"
_SIZES = re.compile(rf"[(\[]?((?:{_SIZE},)*(?:{_SIZE})?)[)\]]?")


def convert(
    model: ModelArgument,
    out: Annotated[
        Path,
        typer.Option(
            help="A SavedModel's folder or, for a GraphDef, a .pb or .pbtxt file."
        ),
    ],
    signature: Annotated[
        list[str] | None,
        typer.Option(help="Keep only this signature. May be repeated."),
    ] = None,
    inputs: Annotated[
        list[str] | None,
        typer.Option(
            "--input",
            metavar="TENSOR",
            help="Cut here, and feed this tensor. May be repeated.",
        ),
    ] = None,
    outputs: Annotated[
        list[str] | None,
        typer.Option(
            "--output",
            metavar="TENSOR",
            help="Cut here, and give this tensor. May be repeated.",
        ),
    ] = None,
    shape: Annotated[
        list[str] | None,
        typer.Option(
            metavar="INPUT=SIZES",
            help="Set an input's shape, as in x=?,224,224,3. May be repeated.",
        ),
    ] = None,
    freeze: Annotated[
        bool,
        typer.Option(
            "--freeze", help="Inline calls, and turn variables into constants."
        ),
    ] = False,
    optimize: Annotated[
        bool,
        typer.Option("--optimize", help="Freeze, and fold constants and batch norms."),
    ] = False,
    clear_devices: Annotated[
        bool, typer.Option("--clear-devices", help="Let TensorFlow place every op.")
    ] = False,
    registry: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH",
            callback=locate_each,
            help="The release to target, as for `check`. May be repeated.",
        ),
    ] = None,
    verify: Annotated[
        bool, typer.Option(help="Run both models, and compare their outputs.")
    ] = True,
    sample: SampleOption = None,
    tolerance: Annotated[
        float, typer.Option(min=0, help="The largest difference that may pass.")
    ] = 1e-4,
    package: PackageOption = None,
    tag: TagOption = None,
) -> None:
    """Write what a model's signatures need, cut, frozen, optimised or retargeted."""
    from opsmith.core.registry import Registry
    from opsmith.graphs.known_values import infers_shapes
    from opsmith.models import converting, verifying, writing
    from opsmith.models.opening import DEFAULT_SIGNATURE

    release = read_release(registry) if registry else None
    options = converting.Options(
        signature or (),
        inputs or (),
        outputs or (),
        dict(map(_shape, shape or ())),
        freeze,
        optimize,
        clear_devices,
        Registry(op_defs(release), release.graph_def_version) if release else None,
    )
    if sample and not verify:
        raise OpsmithValueError("--sample has no use with --no-verify")
    writing.check_target(str(out), str(model))
    source = opened(model, tag, package)
    is_graph_file = writing.is_graph_file(str(out))
    # A GraphDef has no signatures, so nobody could tell the tensors of several apart.
    if is_graph_file and not signature and DEFAULT_SIGNATURE in source.signatures:
        options = dataclasses.replace(options, signatures=[DEFAULT_SIGNATURE])
    result, reference, widened = converting.convert(source, options)
    if release and release.dtypes:
        _check_dtypes(result, release)
    with writing.written(result, str(out)) as read_back:
        if verify and (sample or infers_shapes()):
            _judge(verifying.verify(read_back(), reference, sample or ()), tolerance)
        elif verify:
            warn("not verified, since TensorFlow is not installed")
    _print_summary(result, out, is_graph_file)
    if widened:
        warn(
            f"the original refuses the new shape of {listing(widened)}. A size that the "
            "graph holds as a constant has stayed, so check the outputs yourself"
        )
    if (extra := model / "assets.extra").is_dir():
        warn(f"{extra} was not copied, since it may describe the original")


def _shape(option: str) -> tuple[str, list[int | None]]:
    name, _, text = option.rpartition("=")
    if not (name and (match := _SIZES.fullmatch(text))):
        raise OpsmithValueError(
            f"--shape {option}: write INPUT=SIZES, as in x=?,224,224,3 or x= for a scalar"
        )
    sizes = filter(None, map(str.strip, match[1].split(",")))
    return name, [int(size) if size.isdecimal() else None for size in sizes]


def _check_dtypes(model: "Model", release: "Catalog") -> None:
    """`retarget` knows a release's ops, but only a catalog knows which dtypes it has."""
    from opsmith.cli.check_report import print_problems
    from opsmith.compat.check import check_meta_graph
    from opsmith.compat.problems import Target

    target = Target(op_defs(release), release.graph_def_version, release.dtypes)
    if problems := check_meta_graph(model.graph.to_meta_graph_def(), target, {}):
        print_problems(problems, "")
        raise OpsmithValueError(
            "nothing was written, since the release could not load it"
        )


def _judge(verdict: "Verdict", tolerance: float) -> None:
    for cause in verdict.skipped:
        warn(f"not verified without --sample: {cause}")
    place = f", in output {verdict.output!r}" if verdict.output else ""
    say(f"largest difference: {verdict.difference:.3g}{place}")
    if not verdict.difference <= tolerance:
        warn(f"nothing was written, since that is over --tolerance {tolerance:g}")
        if not verdict.is_repeatable:
            warn("the original differs from itself between runs too; use --no-verify")
        raise typer.Exit(1)


def _print_summary(model: "Model", out: Path, is_graph_file: bool) -> None:
    from opsmith.graphs.backend import graph_of
    from opsmith.models.opening import describe
    from opsmith.saved_model.layout import TABLES_OP

    graph = graph_of(model.graph)
    ops = len(graph.ops) + sum(len(each.node_def) for each in graph.library.values())
    say(f"wrote {out}: {count(ops, 'op')}")
    for name, ends in model.signatures.items():
        say(f"signature {name}")
        # A GraphDef has no keys, so its users need the tensors' names.
        print_table(
            (
                [role, key, describe(x), x.name if is_graph_file else ""]
                for role, side in (("input", ends.inputs), ("output", ends.outputs))
                for key, x in model.tensors(side).items()
            ),
            "  ",
        )
    if is_graph_file and any(op.inputs for op in graph.init_ops):
        say(f"In TensorFlow, run the op {TABLES_OP} first.")
    for path, _, _ in graph.assets.values() if is_graph_file else ():
        say(f"It reads the file {path}.")
