"""Settles an op's attrs and outputs from its inputs' dtypes. Ops alike share the result."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from opsmith.core.schema import ArgSpec, OpSchema, handle_hint
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.values import dtypes
from opsmith.values.attrs import AttrPlaceholder, attr_from_proto, attr_to_proto
from opsmith.values.dtypes import DType

MAX_LIST_OUTPUTS = 100_000

ArgDTypes: TypeAlias = type[DType] | tuple[type[DType], ...]
"""The dtype of a single input, or those of a list."""


class OpForm:
    """An op type with all its attrs, but for tensors, which each op keeps itself."""

    __slots__ = (
        "schema",
        "node",
        "encoded",
        "output_dtypes",
        "placeholders",
        "has_free_attrs",
    )

    def __init__(self, schema: OpSchema, node: NodeDef) -> None:
        self.schema = schema
        self.node = node
        self.encoded = node.SerializeToString(deterministic=True)
        self.output_dtypes = tuple(
            dtype for arg in schema.outputs for dtype in self._output_dtypes(arg)
        )
        self.has_free_attrs = any(name not in schema.attrs for name in node.attr)
        self.placeholders = frozenset(_placeholders(node.attr))

    def attr(self, name: str) -> AttrValue:
        """The attr's value. Files often leave out those that have a default."""
        if name in self.node.attr:
            return self.node.attr[name]
        spec = self.schema.attrs.get(name)
        if spec is None or spec.default is None:
            raise OpsmithValueError(f"attr {name!r} is missing")
        return spec.default

    def count_of(self, arg: ArgSpec) -> int:
        """How many tensors an input or output argument has."""
        if arg.type_list_attr:
            return len(self._known(arg.type_list_attr).list.type)
        count = self._known(arg.number_attr).i if arg.number_attr else 1
        if count < 0:
            raise OpsmithValueError(f"attr {arg.number_attr!r} cannot be {count}")
        return count

    def _output_dtypes(self, arg: ArgSpec) -> list[type[DType]]:
        count = self.count_of(arg)
        if count > MAX_LIST_OUTPUTS:
            raise OpsmithValueError(
                f"output {arg.name!r} would have {count:,} tensors, over the limit of "
                f"{MAX_LIST_OUTPUTS:,}"
            )
        if arg.type_list_attr:
            return list(
                map(dtypes.dtype_of_number, self.attr(arg.type_list_attr).list.type)
            )
        return [arg.dtype or _dtype_in(self.attr(arg.type_attr))] * count

    def span_of(self, args: Sequence[ArgSpec], name: str) -> slice:
        """Where one argument's tensors are among all the inputs or outputs."""
        start = 0
        for arg in args:
            end = start + self.count_of(arg)
            if arg.name == name:
                return slice(start, end)
            start = end
        raise OpsmithValueError(f"{self.schema.name} has no argument {name!r}")

    def _known(self, name: str) -> AttrValue:
        value = self.attr(name)
        if value.placeholder:
            raise OpsmithValueError(
                f"attr {name!r} counts tensors, so it cannot be a placeholder"
            )
        return value


def _dtype_in(value: AttrValue) -> type[DType]:
    if value.placeholder:
        return AttrPlaceholder(value.placeholder).dtype
    return dtypes.dtype_of_number(value.type)


def _placeholders(attrs: Mapping[str, AttrValue]) -> Iterator[str]:
    for value in attrs.values():
        which = value.WhichOneof("value")
        if which == "placeholder":
            yield value.placeholder
        elif which in ("func", "list"):
            for function in [value.func] if which == "func" else value.list.func:
                yield from _placeholders(function.attr)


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
            f"{_describe(first.value)}"
            + (handle_hint(value, first.value) or "; cast one of them")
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


def _describe(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_describe, value))}]"
    return str(getattr(value, "name", value))
