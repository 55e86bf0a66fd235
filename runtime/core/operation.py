"""One node of a graph."""

from typing import TYPE_CHECKING, Any

from opsmith.core.forms import OpForm
from opsmith.core.locations import Location, format_location, op_label
from opsmith.core.operands import Output
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithLookupError, OpsmithTypeError
from opsmith.protos import wire
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.values.attrs import attr_from_proto
from opsmith.wording import did_you_mean

if TYPE_CHECKING:
    from opsmith.core.environment import Environment
    from opsmith.core.scope import Scope

_INIT_ENTRY = wire.attr_entry(INIT_ATTR, AttrValue(b=True).SerializeToString())
_NAME, _INPUT = wire.Headers(wire.NODE_NAME), wire.Headers(wire.NODE_INPUT)


class Operation:
    """An op that has been built. Read its fields; do not set them."""

    __slots__ = (
        "env",
        "name",
        "inputs",
        "control_inputs",
        "device",
        "outputs",
        "is_init",
        "_form",
        "_tensor_attrs",
        "_scope",
        "_location",
        "_index",
    )
    _index: int
    """Its place in the graph: the order of creation, or that of an imported file."""

    def __init__(
        self,
        env: "Environment",
        form: OpForm,
        name: str,
        inputs: tuple[Output[Any], ...],
        control_inputs: tuple["Operation", ...],
        device: str,
        tensor_attrs: bytes,
        scope: "Scope | None",
        location: Location | None,
    ) -> None:
        self.env = env
        self.name = name
        self.inputs = inputs
        self.control_inputs = control_inputs
        self.device = device
        self.is_init = False
        self._form = form
        self._tensor_attrs = tensor_attrs
        self._scope = scope
        self._location = location
        dtypes = form.output_dtypes
        self.outputs: tuple[Output[Any], ...] = (
            (Output(self, 0, dtypes[0]),)
            if len(dtypes) == 1
            else tuple([Output(self, i, dtype) for i, dtype in enumerate(dtypes)])
        )

    @property
    def type(self) -> str:
        return self._form.schema.name

    @property
    def location(self) -> str | None:
        """The user's line that made the op, as `model.py:14`."""
        return format_location(self._location)

    @property
    def node_def(self) -> NodeDef:
        """A copy of the op as a message."""
        return NodeDef.FromString(self._encode())

    def get_attr(self, name: str) -> Any:
        """An attr's value or default. Strings come as bytes, tensors as arrays."""
        if not isinstance(name, str):
            raise OpsmithTypeError(f"an attr's name is a str, not {name!r:.60}")
        return attr_from_proto(self._attr(name))

    def input_list(self, name: str) -> tuple[Output[Any], ...]:
        """The inputs that make up the OpDef's argument `name`."""
        return self.inputs[self._form.span_of(self._schema.inputs, name)]

    def output_list(self, name: str) -> tuple[Output[Any], ...]:
        """The outputs that make up the OpDef's argument `name`."""
        return self.outputs[self._form.span_of(self._schema.outputs, name)]

    @property
    def _schema(self) -> OpSchema:
        return self._form.schema

    @property
    def _label(self) -> str:
        return op_label(self._location, self.type, self.name)

    def _attr(self, name: str) -> AttrValue:
        attrs = self._form.node.attr
        if name not in attrs:
            attrs = self.node_def.attr
        if name in attrs:
            return attrs[name]
        spec = self._schema.attrs.get(name)
        if spec is None or spec.default is None:
            hint = did_you_mean(name, attrs)
            raise OpsmithLookupError(f"{self._label} has no attr {name!r}{hint}")
        return spec.default

    def _replace_input(self, index: int, output: Output[Any]) -> None:
        self.inputs = (*self.inputs[:index], output, *self.inputs[index + 1 :])

    def _encode(self) -> bytes:
        """The serialised NodeDef."""
        name = self.name.encode()
        parts = [_NAME[len(name)], name, self._form.encoded, self._tensor_attrs]
        for output in self.inputs:
            name = output.op.name.encode()
            if output.index:
                name += b":%d" % output.index
            parts.append(_INPUT[len(name)] + name)
        for op in self.control_inputs:
            name = b"^" + op.name.encode()
            parts.append(_INPUT[len(name)] + name)
        if self.device:
            parts.append(wire.field(wire.NODE_DEVICE, self.device.encode()))
        if self.is_init:
            parts.append(_INIT_ENTRY)
        return b"".join(parts)

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} {self.type}>"
