"""`opsmith list`."""

import fnmatch
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from opsmith.cli.registries import RegistryOption
from opsmith.cli.terminal import JsonOption, count, print_json, print_table, warn
from opsmith.errors import OpsmithLookupError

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
) -> None:
    """List ops, with their groups, inputs and outputs."""
    from opsmith.generator.sources import read_sources

    ops = read_sources(registry or []).ops
    groups = sorted({op.group for op in ops if op.group})
    if group is not None and group not in groups:
        known = ", ".join(groups) or "none"
        raise OpsmithLookupError(f"there is no group {group!r}; the groups: {known}")
    chosen = [
        op
        for op in ops
        if _matches(op.op_def.name, pattern) and group in (None, op.group)
    ]
    if as_json:
        print_json([_record(op) for op in chosen])
        return
    print_table(map(_row, chosen))
    sys.stdout.flush()
    warn(count(len(chosen), "op"))  # not on stdout, which has one line for each op


def _matches(name: str, pattern: str) -> bool:
    if name.startswith("_") != pattern.startswith("_"):
        return False
    name, pattern = (text.lower().replace("_", "") for text in (name, pattern))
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
    }


def _row(op: "SourceOp") -> list[str]:
    inputs, outputs = (
        ", ".join(argument.name for argument in arguments)
        for arguments in (op.op_def.input_arg, op.op_def.output_arg)
    )
    note = " [removed]" if op.op_def.HasField("deprecation") else ""
    return [op.op_def.name, op.group or "-", f"({inputs}) -> ({outputs}){note}"]
