"""Spells a node as an older release does, by `ops_registry/older_releases.json`."""

import functools
import json
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from opsmith.compat.spelling import same_value
from opsmith.protos.bundled import bundled_file
from opsmith.protos.messages import AttrValue, FunctionDef, NodeDef, OpDef
from opsmith.protos.op_defs import with_defaults
from opsmith.protos.tensor_names import parse_input


class Facts(NamedTuple):
    idle_attrs: Mapping[str, Sequence[str]]
    """For a pattern of op types, the attrs that cannot change what a good run gives."""
    idle_ops: Sequence[str]
    """The ops that have no outputs, and no effect on any result."""
    older_names: Mapping[str, str]
    """For an op, an older one that gives the same from the same arguments."""


@functools.cache
def facts() -> Facts:
    return Facts(**json.loads(bundled_file("older_releases.json")))


class Respeller:
    def __init__(
        self, release: Mapping[str, OpDef], sources: Sequence[Mapping[str, OpDef]]
    ) -> None:
        """`sources` say what an attr that a node omits means. A later one counts more."""
        self._release = release
        self._sources = sources
        self._defaults = functools.cache(self._defaults_of)
        self._has_full_types = any(
            arg.HasField("experimental_full_type")
            for op_def in release.values()
            for arg in op_def.output_arg
        )

    def node(self, node: NodeDef) -> None:
        """What cannot be spelt for the release stays as it is."""
        own, release = node.op, self._release
        name = own if own in release else facts().older_names.get(own, own)
        if name not in release:
            return
        node.op, defaults = name, self._defaults(own)
        declared = {attr.name: attr for attr in release[name].attr}
        for key in [x for x in node.attr if x not in declared]:
            is_default = key in defaults and same_value(node.attr[key], defaults[key])
            if is_default or key in _idle_attrs(own):
                del node.attr[key]
        for key, attr in declared.items():
            # The release may have another default for an attr that is left out, or none.
            if key in defaults and key not in node.attr and attr.type != "tensor":
                has_default = attr.HasField("default_value")
                if not (has_default and same_value(attr.default_value, defaults[key])):
                    node.attr[key].CopyFrom(defaults[key])

    def function(self, function: FunctionDef) -> None:
        for node in function.node_def:
            # This is no job for a rule, since none reaches a function that has attrs.
            if node.op in facts().idle_ops and node.op not in self._release:
                sources = (f"^{parse_input(x, True).source}" for x in node.input)
                node.op, node.input[:] = "NoOp", list(dict.fromkeys(sources))
            self.node(node)
            self.other_fields(node)

    def other_fields(self, node: NodeDef) -> None:
        """A release skips a field that it lacks in a binary file, but not in text."""
        if not self._has_full_types:
            node.ClearField("experimental_type")

    def _defaults_of(self, op_type: str) -> dict[str, AttrValue]:
        op_defs = [each[op_type] for each in self._sources if op_type in each]
        return {k: v for x in op_defs for k, v in with_defaults(x, {}).items()}


@functools.cache
def _idle_attrs(op_type: str) -> set[str]:
    listed = facts().idle_attrs
    return {x for ops in listed if re.fullmatch(ops, op_type) for x in listed[ops]}
