"""Works out an op's attrs and output dtypes, once for all the ops that are alike."""

import functools
from collections.abc import Sequence
from typing import TypeVar

from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.attr_kinds import held_kind
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.protos.op_defs import tensor_count
from opsmith.values.arguments import ArgDTypes, ArgSpec, describe, infer_attrs
from opsmith.values.attr_specs import CACHE_SIZE
from opsmith.values.attrs import AttrPlaceholder, attr_from_proto, attr_to_proto
from opsmith.values.dtypes import DType, dtype_of_number

T = TypeVar("T")

MAX_LIST_OUTPUTS = 100_000


class OpForm:
    """An op type with all its attrs, free ones too. Each op keeps its own tensor attrs."""

    def __init__(
        self,
        schema: OpSchema,
        node: NodeDef,
        is_loaded: bool = False,
        zeros_spelt: frozenset[int] = frozenset(),
    ) -> None:
        self.schema = schema
        self.node = node
        self.is_loaded = is_loaded
        """Whether it comes from a file, and so has not passed the builder's checks."""
        self.zeros_spelt = zeros_spelt
        """The places of the inputs that the file wrote as `x:0`, where `x` would do."""
        given = node.attr
        self.attrs = schema.defaults | {name: given[name] for name in given}
        self.encoded = node.SerializeToString(deterministic=True)
        self.output_dtypes = self.dtypes_of(schema.outputs)
        names = [value.placeholder for value in values_in(self.attrs)]
        self.placeholders = frozenset(filter(None, names))
        is_usual = schema.is_plain and not schema.checks_inputs and not any(names)
        self.needs_checks = not is_usual or schema.op_def.HasField("deprecation")
        """Whether an op may be refused although an earlier one of this form was not."""

    @functools.cached_property
    def input_spans(self) -> dict[str, slice]:
        """Where each argument's tensors are among the op's inputs."""
        return self._spans(self.schema.inputs)

    @functools.cached_property
    def input_count(self) -> int:
        return sum(map(self._count, self.schema.inputs))

    @functools.cached_property
    def output_spans(self) -> dict[str, slice]:
        return self._spans(self.schema.outputs)

    def attr(self, name: str) -> AttrValue:
        if name not in self.attrs:
            raise OpsmithValueError(f"attr {name!r} is missing")
        return self.attrs[name]

    def by_argument(self, inputs: Sequence[T]) -> list[T | tuple[T, ...]]:
        """A flat list of inputs as one item for each argument, or one tuple for a list."""
        spans = self.input_spans
        return [
            tuple(inputs[spans[x.name]]) if x.is_list else inputs[spans[x.name].start]
            for x in self.schema.inputs
        ]

    def dtypes_of(self, args: Sequence[ArgSpec]) -> tuple[type[DType], ...]:
        """The dtype of each tensor of these arguments."""
        found: list[type[DType]] = []
        for arg in args:
            if (count := self._count(arg)) > MAX_LIST_OUTPUTS:
                raise OpsmithValueError(
                    f"output {arg.name!r} would have {count:,} tensors, over the limit "
                    f"of {MAX_LIST_OUTPUTS:,}"
                )
            if arg.type_list_attr:
                found += map(dtype_of_number, self.attr(arg.type_list_attr).list.type)
            else:
                found += [arg.dtype or _dtype_in(self.attr(arg.type_attr))] * count
        return tuple(found)

    def _spans(self, args: Sequence[ArgSpec]) -> dict[str, slice]:
        end = 0
        return {arg.name: slice(end, end := end + self._count(arg)) for arg in args}

    def _count(self, arg: ArgSpec) -> int:
        count, name = (
            tensor_count(arg, self.attrs),
            arg.number_attr or arg.type_list_attr,
        )
        if count is None:
            held = held_kind(self.attr(name)) or "value of no kind"
            raise OpsmithValueError(
                f"attr {name!r} counts tensors, so it cannot be a {held}"
            )
        if count < 0:
            raise OpsmithValueError(f"attr {name!r} cannot be {count}")
        return count


def shared_form(form: OpForm) -> OpForm:
    """One object for all equal forms, since eager execution keeps a kernel for each."""
    forms = form.schema.forms
    if len(forms) >= CACHE_SIZE:
        forms.clear()
    return forms.setdefault((form.encoded, form.is_loaded), form)


def _dtype_in(value: AttrValue) -> type[DType]:
    if value.placeholder:
        return AttrPlaceholder(value.placeholder).dtype
    return dtype_of_number(value.type)


def settle_form(
    schema: OpSchema, inputs: Sequence[ArgDTypes], attr_entries: Sequence[bytes]
) -> OpForm:
    """Checks inputs against the OpDef, infers attrs from them and adds defaults."""
    node = NodeDef.FromString(b"".join(attr_entries))
    node.op = schema.name
    for name, (value, source) in infer_attrs(schema.inputs, inputs).items():
        spec = schema.attr(name)
        proto = attr_to_proto(value, spec.kind)
        if name in node.attr and node.attr[name] != proto:
            given = attr_from_proto(node.attr[name])
            error = OpsmithValueError if spec.kind == "int" else OpsmithTypeError
            raise error(
                f"attr {name!r} is {describe(given)}, but input {source} makes it "
                f"{describe(value)}"
            )
        length = "the length of " if spec.kind == "int" else ""
        spec.check(proto, f"{length}input {source}")
        node.attr[name].CopyFrom(proto)
    for name, spec in schema.attrs.items():
        if name not in node.attr and name not in schema.tensor_attrs:
            if spec.default is None:
                raise OpsmithTypeError(f"attr {name!r} ({spec.kind}) is required")
            node.attr[name].CopyFrom(spec.default)
    return OpForm(schema, node)


@functools.lru_cache(maxsize=CACHE_SIZE)
def constant_form(schema: OpSchema, dtype: type[DType]) -> OpForm:
    # This is the builder's key too, so constants share a form however they are made.
    key = (schema.attrs["dtype"].encode(dtype),)
    return schema.forms.setdefault(key, settle_form(schema, [], key))
