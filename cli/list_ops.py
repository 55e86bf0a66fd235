"""`opsmith list`."""

import fnmatch
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import RegistryOption
from opsmith.cli.terminal import JsonOption, count, print_json, print_table, warn
from opsmith.errors import OpsmithLookupError
from opsmith.wording import letters_of

if TYPE_CHECKING:
    from opsmith.generator.sources import SourceOp


def list_ops(
    pattern: Annotated[
        str,
        typer.Argument(
            help="Part of a name, or a glob such as 'Conv*'. Case and underscores are "
            "ignored, but a leading _ lists TensorFlow's internal ops.",
            show_default=False,
        ),
    ] = "",
    group: Annotated[str | None, typer.Option(help="List one group only.")] = None,
    registry: RegistryOption = None,
    as_json: JsonOption = False,
    search: Annotated[
        str | None,
        typer.Option(
            metavar="WORDS",
            help="List the ops whose summary, name or familiar names have all these "
            "words, the best match first.",
        ),
    ] = None,
) -> None:
    """List ops, with their groups, inputs, outputs and summaries."""
    from opsmith.cli.op_search import search_ops
    from opsmith.generator.sources import read_sources, with_bundled_prose

    ops = read_sources(registry or []).ops
    groups = sorted({op.group for op in ops if op.group})
    if group is not None and group not in groups:
        known = ", ".join(groups) or "none"
        raise OpsmithLookupError(f"there is no group {group!r}; the groups: {known}")
    chosen = [
        with_bundled_prose(op)
        for op in ops
        if _matches(op.op_def.name, pattern) and group in (None, op.group)
    ]
    if search is not None:
        chosen = search_ops(chosen, search)
    if as_json:
        print_json([_record(op) for op in chosen])
        return
    print_table(map(_row, chosen))
    sys.stdout.flush()
    warn(count(len(chosen), "op"))  # not on stdout, which has one line for each op


def _matches(name: str, pattern: str) -> bool:
    if name.startswith("_") != pattern.startswith("_"):
        return False
    name, pattern = letters_of(name), letters_of(pattern)
    is_glob = any(char in pattern for char in "*?[")
    return fnmatch.fnmatchcase(name, pattern) if is_glob else pattern in name


def _record(op: "SourceOp") -> dict[str, object]:
    op_def = op.op_def
    is_removed = op_def.HasField("deprecation")
    return {
        "name": op_def.name,
        "group": op.group,
        "inputs": [argument.name for argument in op_def.input_arg],
        "outputs": [argument.name for argument in op_def.output_arg],
        "removed_in": op_def.deprecation.version if is_removed else None,
        "summary": op_def.summary,
    }


def _row(op: "SourceOp") -> list[str]:
    inputs, outputs = (
        ", ".join(argument.name for argument in arguments)
        for arguments in (op.op_def.input_arg, op.op_def.output_arg)
    )
    note = " [removed]" if op.op_def.HasField("deprecation") else ""
    signature = f"({inputs}) -> ({outputs}){note}"
    return [op.op_def.name, op.group or "-", signature, op.op_def.summary]
