"""An OpDef, prepared once so that checking each op is quick."""

import math
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any

from opsmith.errors import OpsmithValueError
from opsmith.protos.attr_kinds import split_kind
from opsmith.protos.messages import OpDef
from opsmith.protos.op_defs import with_defaults
from opsmith.protos.resource_rules import resource_rule
from opsmith.values import dtypes
from opsmith.values.arguments import ArgSpec
from opsmith.values.attr_specs import AttrSpec, Verbatim
from opsmith.wording import did_you_mean

if TYPE_CHECKING:
    from opsmith.core.forms import OpForm
    from opsmith.core.inputs import Typing


class OpSchema:
    """What the builder needs of an op type or a function's signature."""

    def __init__(self, op_def: OpDef, library: str | None = None) -> None:
        self.op_def = op_def
        self.library = library
        """The op library that defines it, or None for one of TensorFlow's own."""
        self.name = op_def.name
        self.inputs = tuple(map(ArgSpec.of, op_def.input_arg))
        self.outputs = tuple(map(ArgSpec.of, op_def.output_arg))
        self.attrs = {attr.name: AttrSpec(attr) for attr in op_def.attr}
        self.defaults = with_defaults(op_def, {})
        is_removed = op_def.HasField("deprecation")
        self.removed_in = op_def.deprecation.version if is_removed else math.inf
        self.takes_refs = any(arg.is_ref for arg in self.inputs)
        takes_handle = self.inputs and self.inputs[0].dtype is dtypes.Resource
        self.resource_rule = resource_rule(self.name) if takes_handle else None
        self.function_attrs = [
            a.name for a in op_def.attr if split_kind(a.type)[0] == "func"
        ]
        self.tensor_attrs = frozenset(a.name for a in op_def.attr if a.type == "tensor")
        # Dataset ops state the elements that they yield, which can often be inferred.
        self.element_attrs = self.attrs.keys() & {"output_types", "output_shapes"}
        self.is_plain = not (
            self.function_attrs or self.element_attrs or self.tensor_attrs
        )
        self.checks_inputs = self.takes_refs or self.resource_rule is not None
        """Whether its inputs need more than the right dtypes."""
        self.forms: dict[Hashable, OpForm] = {}
        self.typings: dict[Hashable, Typing | None] = {}

    def attr(self, name: str, value: object = None) -> AttrSpec:
        """An attr of the OpDef, or a free one: its name starts with `_`, or its value
        is `Verbatim`."""
        if name in self.attrs:
            return self.attrs[name]
        is_free = isinstance(name, str) and name.startswith("_") and name.isprintable()
        if is_free or type(value) is Verbatim:
            return AttrSpec(OpDef.AttrDef(name=name))
        hint = did_you_mean(name, self.attrs)
        raise OpsmithValueError(f"there is no attr {name!r:.100}{hint}")

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle cannot find the classes of nested messages, such as `OpDef.AttrDef`."""
        return OpSchema, (self.op_def, self.library)

    def __repr__(self) -> str:
        return f"<OpSchema {self.name}>"
