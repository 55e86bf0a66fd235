"""Reads `ops_registry/inferred_attrs.json`: what each op's functions take and give.

A *recipe* is steps joined by `|`. Each step is a name in `elements.STEPS`, then its
arguments, which are mostly names of the op's inputs and attrs.
"""

import functools
import json
from collections.abc import Mapping, Sequence
from importlib import resources
from types import MappingProxyType
from typing import NamedTuple


class FunctionRule(NamedTuple):
    takes: Sequence[str] = ()
    """Recipes for the first arguments."""
    extra: str | None = None
    """The list input that holds the remaining arguments, and so the captures."""
    returns: str | None = None
    """A recipe for the dtypes of the results, if they are not free."""
    has_state: bool = False
    """Whether the first results come back as the arguments of the first recipe."""
    loops: bool = False
    """Whether the results come back as `extra`, captures and all."""


class OpRule(NamedTuple):
    functions: Mapping[str, FunctionRule] = MappingProxyType({})
    """In the order of tracing: a recipe may use the results of an earlier one."""
    yields: str | None = None
    """A recipe for `output_types` and `output_shapes`."""
    like_elements: str | None = None
    """The attr of a list input that must have the dtypes of the input's elements."""
    stacks: bool = False
    """Whether `output_shapes` describes one row of each output."""


@functools.cache
def op_rules() -> Mapping[str, OpRule]:
    file = resources.files("opsmith") / "ops_registry" / "inferred_attrs.json"
    rules = {}
    for op_type, facts in json.loads(file.read_bytes()).items():
        functions = facts.pop("functions", {})
        rules[op_type] = OpRule(
            {name: FunctionRule(**each) for name, each in functions.items()}, **facts
        )
    return rules
