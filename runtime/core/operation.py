"""One node of a graph."""

from collections.abc import Callable
from itertools import count, repeat
from operator import attrgetter
from typing import TYPE_CHECKING, Any, TypeAlias

from opsmith.core.forms import OpForm
from opsmith.core.operands import Output
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithLookupError, OpsmithTypeError, OpsmithValueError
from opsmith.locations import Location, format_location, op_label
from opsmith.protos import wire
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.protos.op_kinds import INIT_ATTR
from opsmith.values.attrs import attr_from_proto
from opsmith.wording import did_you_mean, expect

if TYPE_CHECKING:
    from opsmith.core.environment import Environment
    from opsmith.core.scope import Scope

_INIT_ENTRY = wire.attr_entry(INIT_ATTR, AttrValue(b=True).SerializeToString())
_NAME, _INPUT = wire.Headers(wire.NODE_NAME), wire.Headers(wire.NODE_INPUT)
_new = object.__new__

OpFields: TypeAlias = tuple[
    OpForm,
    str,
    tuple[Output[Any], ...],
    tuple["Operation", ...],
    str,
    bytes,
    "Scope | None",
    Location | None,
]
"""An op's form, name, inputs, control inputs, device, own bytes, scope and location.

Its own bytes are the encoded fields that its form leaves out: tensor attrs, and any
other fields of a loaded node. This is a plain tuple because one is made for every op.
"""


class Operation:
    """An op that has been built or loaded. Read its fields; do not set them."""

    __slots__ = (
        "env",
        "name",
        "inputs",
        "control_inputs",
        "device",
        "outputs",
        "is_init",
        "_form",
        "_own_bytes",
        "_scope",
        "_location",
        "_position",
    )

    def __init__(self, env: "Environment", fields: OpFields, position: int) -> None:
        """Not for users. An op at position -1 is in no graph, and makes no outputs."""
        self.env = env
        (
            self._form,
            self.name,
            self.inputs,
            self.control_inputs,
            self.device,
            self._own_bytes,
            self._scope,
            self._location,
        ) = fields
        self.is_init = False
        self._position = position
        if position < 0:
            return
        dtypes = self._form.output_dtypes
        if len(dtypes) == 1:
            output = _new(Output)  # This spares most ops the call of `__init__`.
            output.op, output.index, output.dtype = self, 0, dtypes[0]
            self.outputs: tuple[Output[Any], ...] = (output,)
        else:
            self.outputs = tuple(map(Output, repeat(self), count(), dtypes))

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
        return NodeDef.FromString(encode_op(self))

    def get_attr(self, name: str) -> Any:
        """An attr's value or default. Strings come as bytes, tensors as arrays."""
        expect(name, str, "an attr's name is a str")
        return attr_from_proto(attr_of(self, name))

    def input_list(self, name: str) -> tuple[Output[Any], ...]:
        """The inputs that make up the OpDef's argument `name`."""
        return self.inputs[self._span(self._form.input_spans, name)]

    def output_list(self, name: str) -> tuple[Output[Any], ...]:
        """The outputs that make up the OpDef's argument `name`."""
        return self.outputs[self._span(self._form.output_spans, name)]

    def _span(self, spans: dict[str, slice], name: str) -> slice:
        if not (isinstance(name, str) and name in spans):
            raise OpsmithValueError(f"{self.type} has no argument {name!r}")
        return spans[name]

    def __repr__(self) -> str:
        return f"<Operation {self.name!r} {self.type}>"


# The rest of opsmith reads an op through these, since a member would be public API.
form_of: Callable[[Operation], OpForm] = attrgetter("_form")
schema_of: Callable[[Operation], OpSchema] = attrgetter("_form.schema")
own_bytes_of: Callable[[Operation], bytes] = attrgetter("_own_bytes")
location_of: Callable[[Operation], Location | None] = attrgetter("_location")
position_of: Callable[[Operation], int] = attrgetter("_position")
"""How many ops its graph had before it."""


def label_of(op: Operation) -> str:
    return op_label(op._location, op.type, op.name)


def attr_of(op: Operation, name: str) -> AttrValue:
    """An attr's value or default, as a message that must not be changed."""
    form = op._form
    if name in form.attrs and name not in form.schema.tensor_attrs:
        return form.attrs[name]
    own = NodeDef.FromString(op._own_bytes + _INIT_ENTRY * op.is_init).attr
    if name not in own and name not in form.attrs:
        hint = did_you_mean(name, [*form.attrs, *own])
        raise OpsmithLookupError(f"{label_of(op)} has no attr {name!r}{hint}")
    return own[name] if name in own else form.attrs[name]


def set_form(op: Operation, form: OpForm, own_bytes: bytes) -> None:
    """For a graph's `edit`, which also keeps the outputs in step and can undo it."""
    op._form, op._own_bytes = form, own_bytes


def set_place(op: Operation, name: str, position: int) -> None:
    """For a graph's `retain`, which also keeps its lists in step."""
    op.name, op._position = name, position


def is_ref(output: Output[Any]) -> bool:
    op = output.op
    args = op._form.schema.outputs
    return any(arg.is_ref and output in op.output_list(arg.name) for arg in args)


def as_operation(value: object) -> Operation:
    op = getattr(value, "op", value)
    if not isinstance(op, Operation):
        raise OpsmithTypeError(f"a control input is an op, not {value!r:.60}")
    return op


def encode_op(op: Operation) -> bytes:
    """The serialised NodeDef."""
    form = op._form
    zeros_spelt = form.zeros_spelt
    parts: list[bytes] = []
    for output in op.inputs:
        name = output.op.name.encode()
        if output.index or (zeros_spelt and len(parts) in zeros_spelt):
            name += b":%d" % output.index
        parts.append(_INPUT[len(name)] + name)
    for control in op.control_inputs:
        name = b"^" + control.name.encode()
        parts.append(_INPUT[len(name)] + name)
    if op.device:
        parts.append(wire.field(wire.NODE_DEVICE, op.device.encode()))
    if op.is_init:
        parts.append(_INIT_ENTRY)
    name = op.name.encode()
    parts += _NAME[len(name)], name, form.encoded, op._own_bytes
    return b"".join(parts)
