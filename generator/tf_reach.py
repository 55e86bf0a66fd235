"""Finds the ops that TensorFlow's public Python has no function for."""

import keyword
import math
from pathlib import Path

from opsmith.generator.naming import snake_case
from opsmith.generator.sources import Catalog
from opsmith.protos.messages import OpDef
from opsmith.protos.op_defs import parameter_attrs

NO_FUNCTION = "out of TensorFlow's reach (not in tf.raw_ops, and from no op library)"
RESERVED_NAME = "out of TensorFlow's reach (tf.load_op_library skips a reserved name)"

# `tf.load_op_library` writes Python source. It knows the keywords of Python 2 alone.
_NEWER_KEYWORDS = frozenset({"async", "await", "nonlocal"})
_RESERVED = frozenset(keyword.kwlist) - _NEWER_KEYWORDS | {"exec", "print"}
_OWN_PARAMETERS = "name", "ctx"


def out_of_reach(catalog: Catalog) -> dict[str, str]:
    """The reason, for each such op."""
    unloadable: dict[Path, str] = {}
    for source in catalog.ops:
        if source.library and (fault := _fault(source.op_def)):
            unloadable.setdefault(
                source.library,
                f"out of TensorFlow's reach (tf.load_op_library fails on "
                f"{source.library.name}, as {source.op_def.name} has {fault})",
            )
    reasons = {}
    for source in catalog.ops:
        name = source.op_def.name
        if source.library is None:
            if not source.in_raw_ops:
                reasons[name] = NO_FUNCTION
        elif source.library in unloadable:
            reasons[name] = unloadable[source.library]
        elif _is_skipped(name):
            reasons[name] = RESERVED_NAME
    return reasons


def _is_skipped(op_name: str) -> bool:
    return not _RESERVED.isdisjoint([op_name, snake_case(op_name)])


def _fault(op: OpDef) -> str | None:
    """What makes TensorFlow's source for the op invalid, and so its whole library's."""
    if _is_skipped(op.name):
        return None
    inputs, attrs = {arg.name for arg in op.input_arg}, parameter_attrs(op)
    outputs = {arg.name for arg in op.output_arg} if len(op.output_arg) > 1 else set()
    unwritable = {
        attr.name
        for attr in op.attr
        if not all(map(math.isfinite, attr.default_value.list.f))
    }
    for role, names in (
        ("the name", {snake_case(op.name)} & {"tf_export", *_NEWER_KEYWORDS}),
        ("an input called", inputs & {*_OWN_PARAMETERS, *_NEWER_KEYWORDS}),
        ("an attr called", attrs & {*_OWN_PARAMETERS, *keyword.kwlist}),
        ("an output called", outputs & {*keyword.kwlist}),
        ("an infinity or a NaN in the default of", unwritable),
    ):
        if names:
            return f"{role} {min(names)!r}"
    return None
