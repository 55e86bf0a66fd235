"""Works out an op's attrs and output dtypes, once for all the ops that are alike."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from opsmith.core.schema import ArgSpec, OpSchema
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.attr_kinds import held_kind
from opsmith.protos.function_names import values_in
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.protos.op_defs import tensor_count
from opsmith.values.attr_specs import CACHE_SIZE, handle_hint
from opsmith.values.attrs import AttrPlaceholder, attr_from_proto, attr_to_proto
from opsmith.values.dtypes import DType, Resource, String, dtype_of_number

T = TypeVar("T")

MAX_LIST_OUTPUTS = 100_000

ArgDTypes: TypeAlias = type[DType] | tuple[type[DType], ...]
"""The dtype of a single input, or those of a list."""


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


class _Inferred(NamedTuple):
    value: Any
    source: str
    """The input that gave the value, as messages quote it."""


def settle_form(
    schema: OpSchema, inputs: Sequence[ArgDTypes], attr_entries: Sequence[bytes]
) -> OpForm:
    """Checks inputs against the OpDef, infers attrs from them and adds defaults."""
    node = NodeDef.FromString(b"".join(attr_entries))
    node.op = schema.name
    for name, (value, source) in infer_attrs(schema, inputs).items():
        spec = schema.attr(name)
        proto = attr_to_proto(value, spec.kind)
        if name in node.attr and node.attr[name] != proto:
            given = attr_from_proto(node.attr[name])
            error = OpsmithValueError if spec.kind == "int" else OpsmithTypeError
            raise error(
                f"attr {name!r} is {_describe(given)}, but input {source} makes it "
                f"{_describe(value)}"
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
    key = (schema.attrs["dtype"].encode(dtype),)  # The builder finds it under this.
    return schema.forms.setdefault(key, settle_form(schema, [], key))


def check_arity(schema: OpSchema, are_lists: Sequence[bool]) -> None:
    if len(are_lists) != len(schema.inputs):
        names = ", ".join(arg.name for arg in schema.inputs)
        raise OpsmithValueError(
            f"it takes {len(schema.inputs)} inputs ({names}), but got {len(are_lists)}"
        )
    for arg, is_list in zip(schema.inputs, are_lists, strict=True):
        if arg.is_list != is_list:
            wanted = "a list of operands" if arg.is_list else "one operand, not a list"
            raise OpsmithTypeError(f"input {arg.name!r} takes {wanted}")


def infer_attrs(schema: OpSchema, inputs: Sequence[ArgDTypes]) -> dict[str, _Inferred]:
    check_arity(schema, [isinstance(given, tuple) for given in inputs])
    inferred: dict[str, _Inferred] = {}

    def infer(attr: str, value: Any, source: str) -> None:
        first = inferred.setdefault(attr, _Inferred(value, source))
        if first.value == value:
            return
        if isinstance(value, int):
            raise OpsmithValueError(
                f"input {source} has length {value}, but {first.source} has {first.value}"
            )
        raise OpsmithTypeError(
            f"input {source} is {_describe(value)}, but {first.source} is "
            f"{_describe(first.value)}{_how_to_match(value, first.value)}"
        )

    for arg, given in zip(schema.inputs, inputs, strict=True):
        items = given if isinstance(given, tuple) else (given,)
        if arg.type_list_attr:
            infer(arg.type_list_attr, list(items), repr(arg.name))
            continue
        if arg.number_attr:
            infer(arg.number_attr, len(items), repr(arg.name))
        for index, dtype in enumerate(items):
            source = repr(f"{arg.name}[{index}]" if arg.is_list else arg.name)
            if arg.dtype is None:
                infer(arg.type_attr, dtype, source)
            elif dtype is not arg.dtype and dtype.number:
                raise OpsmithTypeError(
                    f"input {source} is {dtype.name}, but must be {arg.dtype.name}"
                    + handle_hint(dtype)
                )
    return inferred


def _how_to_match(*found: object) -> str:
    if String in found and Resource not in found:  # `Cast` builds, but has no kernel.
        return "; convert one with StringToNumber or AsString"
    return handle_hint(*found) or "; cast one of them"


def _describe(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    return str(getattr(value, "name", value))
