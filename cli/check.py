"""`opsmith check`."""

import dataclasses
from typing import Annotated, get_args

import typer

from opsmith.cli.check_report import print_problems, summary_of
from opsmith.cli.models import ModelArgument, SignatureOption, chosen_graphs
from opsmith.cli.registries import RegistryOption, op_defs, read_release, title
from opsmith.cli.terminal import JsonOption, print_json, say
from opsmith.compat.problems import Problem, ProblemKind, Target
from opsmith.errors import OpsmithValueError

_KINDS = get_args(ProblemKind)


def check(
    model: ModelArgument,
    registry: RegistryOption = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(
            help='Check only the meta graph with these tags, or for "" the one with '
            "none. May be repeated."
        ),
    ] = None,
    as_json: JsonOption = False,
    ignore: Annotated[
        list[str] | None,
        typer.Option(
            metavar="KIND",
            help="Leave out the problems of this kind. May be repeated. The kinds: "
            f"{', '.join(_KINDS)}.",
        ),
    ] = None,
    signature: SignatureOption = None,
) -> None:
    """Tell whether a model will load on a release. Exits 1 if it has problems."""
    from opsmith.compat.check import check_meta_graph
    from opsmith.generator.sources import read_sources
    from opsmith.protos.model_files import read_model

    ignore = ignore or []
    for kind in ignore:
        if kind not in _KINDS:
            raise OpsmithValueError(
                f"--ignore: there is no kind {kind!r}; the kinds: {', '.join(_KINDS)}"
            )
    file = read_model(model)
    bundled = read_sources([])
    catalog = read_release(registry) if registry else bundled
    target = Target(op_defs(catalog), catalog.graph_def_version, catalog.dtypes)
    meta_graphs = chosen_graphs(file, tag)
    if signature:
        from opsmith.models.parts import having_signature, signature_part

        meta_graphs = [
            signature_part(each, signature)
            for each in having_signature(meta_graphs, signature)
        ]
    by_graph, ignored = [], 0
    for meta_graph in meta_graphs:
        problems = check_meta_graph(meta_graph, target, op_defs(bundled))
        kept = [problem for problem in problems if problem.kind not in ignore]
        by_graph.append((list(meta_graph.meta_info_def.tags), kept))
        ignored += len(problems) - len(kept)
    found = [(tags, problem) for tags, kept in by_graph for problem in kept]
    if as_json:
        print_json(
            {
                "model": str(model),
                "kind": file.kind,
                "release": catalog.release,
                "ok": not found,
                "problems": [_as_json(problem, tags) for tags, problem in found],
            }
        )
    else:
        for tags, kept in by_graph:
            where = f"[{', '.join(tags)}] " if len(file.meta_graphs) > 1 else ""
            print_problems(kept, where)
        release = title(catalog, registry or [])
        part = f", signature {signature!r}" if signature else ""
        say(f"{model}{part}: {summary_of([x for _, x in found], ignored, release)}")
    if found:
        raise typer.Exit(1)


def _as_json(problem: Problem, tags: list[str]) -> dict[str, object]:
    fields = dataclasses.asdict(problem)
    del fields["pattern"]
    return fields | {"tags": tags}
