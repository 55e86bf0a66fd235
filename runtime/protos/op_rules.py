"""Reads `ops_registry/inferred_attrs.json`: what each op's functions take and give."""

import functools
import json
from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import NamedTuple, TypeAlias

from opsmith.protos.bundled import bundled_file

Recipe: TypeAlias = Sequence[Sequence[str]]
"""Steps that work out specs. Each is a name in `datasets.elements.STEPS`, and then its
arguments, which are mostly names of the op's inputs and attrs."""


class FunctionRule(NamedTuple):
    takes: Sequence[Recipe] = ()
    """Recipes for the first arguments."""
    extra: str | None = None
    """The list input that holds the remaining arguments, and so the captures."""
    returns: Recipe | None = None
    """A recipe for the dtypes of the results, if they are not free."""
    has_state: bool = False
    """Whether the first results come back as the arguments of the first recipe."""
    loops: bool = False
    """Whether the results come back as `extra`, captures and all."""


class OpRule(NamedTuple):
    functions: Mapping[str, FunctionRule] = MappingProxyType({})
    """In the order of tracing: a recipe may use the results of an earlier one."""
    yields: Recipe | None = None
    """A recipe for `output_types` and `output_shapes`."""
    like_elements: str | None = None
    """The attr of a list input that must have the dtypes of the input's elements."""
    stacks: bool = False
    """Whether `output_shapes` describes one row of each output."""


@functools.cache
def op_rules() -> Mapping[str, OpRule]:
    rules = {}
    for op_type, facts in json.loads(bundled_file("inferred_attrs.json")).items():
        functions = facts.pop("functions", {})
        rules[op_type] = OpRule(
            {name: FunctionRule(**each) for name, each in functions.items()}, **facts
        )
    return rules
