"""Gathers what `opsmith show` says of an op."""

import contextlib
import operator
import os
from dataclasses import dataclass, replace
from pathlib import Path

from opsmith.compat.spelling import spell, spell_argument, spell_items
from opsmith.engine.probing import probe_kernels
from opsmith.errors import OpsmithLookupError, TensorFlowMissingError
from opsmith.generator.annotations import signature
from opsmith.generator.embedding import API_DEFS
from opsmith.generator.modelling import build_model
from opsmith.generator.naming import snake_case
from opsmith.generator.sources import SourceOp, read_sources, with_bundled_prose
from opsmith.generator.sources.wrappers import add_prose, find_wrappers
from opsmith.protos.familiar_names import (
    did_you_mean_op,
    functions_known_as,
    ops_known_as,
)
from opsmith.protos.messages import OpDef
from opsmith.protos.op_defs import parameter_attrs
from opsmith.protos.parsing import copy_of


@dataclass(frozen=True)
class ArgumentReport:
    name: str
    type: str
    description: str


@dataclass(frozen=True)
class AttrReport:
    name: str
    type: str
    inferred: bool
    default: str | None
    allowed: list[str] | None
    minimum: int | None
    description: str


@dataclass(frozen=True)
class KernelReport:
    release: str
    dtypes: dict[str, list[str]] | None


@dataclass(frozen=True)
class OpReport:
    name: str
    group: str | None
    signature: str | None
    method: str | None
    stateful: bool
    deprecation: str | None
    summary: str
    description: str
    example: str
    see_also: dict[str, str]
    """The summaries of the other ops and functions that have this familiar name."""
    inputs: list[ArgumentReport]
    outputs: list[ArgumentReport]
    attrs: list[AttrReport]
    kernels: KernelReport | None
    """None if the installed TensorFlow, if any, does not know the op."""


def report_op(name: str, registries: list[Path]) -> OpReport:
    stored = [path / API_DEFS for path in registries if (path / API_DEFS).is_file()]
    catalog = read_sources(registries, api_defs=stored)
    ops = {op.op_def.name: op for op in catalog.ops}
    familiar = [] if name in ops else ops_known_as(name, ops)
    source = with_bundled_prose(_find(name, ops, familiar))
    kernels = None
    with contextlib.suppress(TensorFlowMissingError):
        source, kernels = _ask_tensorflow(source)
    op_def = source.op_def
    is_internal = op_def.name.startswith("_")
    model = None if is_internal else build_model(catalog, [source]).ops[0]
    return OpReport(
        name=op_def.name,
        group=source.group,
        signature=f"{model.class_name}.create{signature(model)}" if model else None,
        method=model.method_name if model else None,
        stateful=op_def.is_stateful,
        deprecation=model.deprecation if model else None,
        summary=op_def.summary,
        description=op_def.description,
        example=source.example,
        see_also={each: _function_summary(each) for each in functions_known_as(name)}
        | {
            other: with_bundled_prose(ops[other]).op_def.summary
            for other in familiar
            if other != op_def.name
        },
        inputs=[_argument(each) for each in op_def.input_arg],
        outputs=[_argument(each) for each in op_def.output_arg],
        attrs=[_attr(each, parameter_attrs(op_def)) for each in op_def.attr],
        kernels=kernels,
    )


def _find(name: str, ops: dict[str, SourceOp], familiar: list[str]) -> SourceOp:
    """By the op's name or, failing that, by its method's, and then a familiar one."""
    if name in ops:
        return ops[name]
    for op_name, op in ops.items():
        if snake_case(op_name) == name.removesuffix("_"):
            return op
    if familiar:
        return ops[familiar[0]]
    raise OpsmithLookupError(f"there is no op {name!r}{did_you_mean_op(name, ops)}")


def _function_summary(path: str) -> str:
    from opsmith import arrays

    return str(operator.attrgetter(path.removeprefix("arrays."))(arrays).__doc__)


def _ask_tensorflow(source: SourceOp) -> tuple[SourceOp, KernelReport | None]:
    # Only a library that the user named is run, not one that a folder points to.
    is_named = source.library == Path(os.path.abspath(source.origin))
    found = probe_kernels(source.op_def.name, source.library if is_named else None)
    if not found.is_registered:
        return source, None
    op_def = copy_of(source.op_def)
    if wrapper := find_wrappers(found.wheel_folder).get(op_def.name):
        add_prose(op_def, wrapper)
    return replace(source, op_def=op_def), KernelReport(found.release, found.dtypes)


def _argument(argument: OpDef.ArgDef) -> ArgumentReport:
    return ArgumentReport(argument.name, spell_argument(argument), argument.description)


def _attr(attr: OpDef.AttrDef, parameters: set[str]) -> AttrReport:
    return AttrReport(
        name=attr.name,
        type=attr.type,
        inferred=attr.name not in parameters,
        default=spell(attr.default_value) if attr.HasField("default_value") else None,
        allowed=spell_items(attr.allowed_values) or None,
        minimum=attr.minimum if attr.has_minimum else None,
        description=attr.description,
    )
