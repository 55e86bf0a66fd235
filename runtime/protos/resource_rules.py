"""Reads `ops_registry/resource_dtypes.json`: which inputs must suit an op's resource."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opsmith.protos.bundled import bundled_file


class ResourceRule(NamedTuple):
    ops: str
    """A pattern for op types. Their first input is the resource's handle."""
    attrs: Mapping[str, str]
    """For a type attr of the op, the attr of the handle's maker that it must equal."""
    unless: Sequence[str] = ()
    """Makers whose attr does not list all that they hold, as a priority comes first."""
    aborts: bool = False
    """Whether the kernel ends the process if they differ, and gives no error."""


@functools.cache
def _rules() -> list[ResourceRule]:
    rules = json.loads(bundled_file("resource_dtypes.json"))
    return [ResourceRule(**each) for each in rules]


def resource_rule(op_type: str) -> ResourceRule | None:
    return next((rule for rule in _rules() if re.fullmatch(rule.ops, op_type)), None)
