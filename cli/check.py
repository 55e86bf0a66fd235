"""`opsmith check`."""

import dataclasses
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.models import ModelArgument
from opsmith.cli.registries import RegistryOption, op_defs, title
from opsmith.cli.terminal import JsonOption, count, print_json, say

if TYPE_CHECKING:
    from opsmith.compat.check import Problem


def check(
    model: ModelArgument,
    registry: RegistryOption = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(
            help="Check only the meta graph with these tags. May be repeated."
        ),
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Tell whether a model will load on a release. Exits 1 if it has problems."""
    from opsmith.compat.check import Target, check_meta_graph
    from opsmith.generator.sources import read_sources
    from opsmith.generator.sources.catalog import merge_catalogs
    from opsmith.protos.model_files import read_model

    file = read_model(model)
    bundled = read_sources([])
    catalog = read_sources(registry) if registry else bundled
    if all(op.library for op in catalog.ops):  # libraries add to a release
        catalog = merge_catalogs([catalog, bundled])
    target = Target(op_defs(catalog), catalog.graph_def_version, catalog.dtypes)
    found = [
        (list(meta_graph.meta_info_def.tags), problem)
        for meta_graph in ([file.select(tag)] if tag else file.meta_graphs)
        for problem in check_meta_graph(meta_graph, target, op_defs(bundled))
    ]
    if as_json:
        problems = [dataclasses.asdict(each) | {"tags": tags} for tags, each in found]
        print_json(
            {
                "model": str(model),
                "kind": file.kind,
                "release": catalog.release,
                "ok": not found,
                "problems": problems,
            }
        )
    else:
        for tags, problem in found:
            where = f"[{', '.join(tags)}] " if len(file.meta_graphs) > 1 else ""
            say(where + _line(problem))
        summary = _summary([each for _, each in found], title(catalog, registry or []))
        say(f"{model}: {summary}")
    if found:
        raise typer.Exit(1)


def _line(problem: "Problem") -> str:
    if problem.node is None:
        return problem.message
    function = f" in function {problem.function!r}" if problem.function else ""
    note = " (a default: stripping removes it)" if problem.strippable else ""
    return f"{problem.op} {problem.node!r}{function}: {problem.message}{note}"


def _summary(problems: "list[Problem]", release: str) -> str:
    if not problems:
        return f"no problems on {release}"
    text = f"{count(len(problems), 'problem')} on {release}"
    if strippable := sum(problem.strippable for problem in problems):
        text += f"; stripping default attrs removes {strippable:,}"
    return text
