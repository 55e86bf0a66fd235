"""Applies the few defaults in which `tf.raw_ops` differs from the OpDefs."""

from dataclasses import replace
from typing import Any

from opsmith.generator.sources import BUNDLED_REGISTRY, Catalog, SourceOp
from opsmith.protos.messages import ApiDef, AttrValue
from opsmith.protos.parsing import parse_text
from opsmith.protos.registry_folder import read_json_object

_FILE = BUNDLED_REGISTRY / "raw_ops_defaults.json"


def with_raw_ops_defaults(catalog: Catalog) -> Catalog:
    """A default from the user's own ApiDefs stays."""
    defaults: dict[str, Any] = read_json_object(_FILE)
    ops = (
        (
            _with_defaults(op, defaults[op.op_def.name])
            if op.op_def.name in defaults and op.library is None
            else op
        )
        for op in catalog.ops
    )
    return replace(catalog, ops=tuple(ops))


def _with_defaults(source: SourceOp, defaults: dict[str, str]) -> SourceOp:
    api_def = ApiDef()
    api_def.CopyFrom(source.api_def or ApiDef())
    for name in (attr.name for attr in source.op_def.attr if attr.name in defaults):
        entries = (entry for entry in api_def.attr if entry.name == name)
        entry = next(entries, None) or api_def.attr.add(name=name)
        if not entry.HasField("default_value"):
            entry.default_value.CopyFrom(parse_text(defaults[name], AttrValue, _FILE))
    return replace(source, api_def=api_def)
