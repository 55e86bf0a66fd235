"""A gradient rule: a function whose parameters name what it needs of the forward op."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from opsmith.core.bindings import Op
from opsmith.core.forms import OpForm
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, form_of
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope
from opsmith.errors import OpsmithTypeError
from opsmith.values.attr_specs import CACHE_SIZE, AttrSpec
from opsmith.values.attrs import attr_from_proto
from opsmith.wording import did_you_mean

Gradient: TypeAlias = Operand[Any] | Callable[[], Operand[Any] | None] | None
"""One input's gradient. A callable is called only if that gradient is needed."""
Gradients: TypeAlias = Gradient | Sequence[Gradient]

_LEADING = 3  # the scope, the op and the incoming gradient
_ANNOTATIONS = {
    "bool": ("bool",),
    "int": ("int",),
    "float": ("float",),
    "string": ("str", "bytes"),
}


class Rule:
    """Calls `function(ops, op, grad, <inputs>, *, <attrs>)` for ops of one class."""

    def __init__(
        self, function: Callable[..., Gradients], op_class: Callable[[Operation], Op]
    ) -> None:
        if not callable(function):
            raise OpsmithTypeError(
                f"a gradient rule is a function, not {function!r:.60}"
            )
        self._function = function
        self._op_class = op_class
        parameters = list(inspect.signature(function).parameters.values())
        self._positional = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD]
        self._keywords = [p for p in parameters if p.kind is p.KEYWORD_ONLY]
        self._takes_other_attrs = any(p.kind is p.VAR_KEYWORD for p in parameters)
        self._name = getattr(function, "__name__", repr(function))

    def __call__(
        self,
        scope: Scope,
        op: Operation,
        grads: Sequence[Output[Any] | None],
        needed: Sequence[bool],
    ) -> Gradients:
        has_one_output, places, attrs, takes_needed = _arguments(self, form_of(op))
        if takes_needed:
            attrs = {**attrs, "needed": tuple(needed)}
        inputs = op.inputs
        return self._function(
            scope,
            self._op_class(op),
            grads[0] if has_one_output else tuple(grads),
            *[inputs[place] for place in places],
            **attrs,
        )

    def check(self, schema: OpSchema) -> None:
        """Raises unless the function's parameters fit the op."""
        names = [arg.name for arg in schema.inputs]
        if not _LEADING <= len(self._positional) <= _LEADING + len(names):
            wanted = ", ".join(["ops", "op", "grad", *names])
            raise self._misfit(schema, f"must take ({wanted}), then attrs by keyword")
        for parameter, name in zip(self._positional[_LEADING:], names, strict=False):
            given = parameter.name.removesuffix("_")
            if given != name.removesuffix("_") and given in (*names, *schema.attrs):
                raise self._misfit(
                    schema, f"has {parameter.name!r} in the place of input {name!r}"
                )
        for parameter in self._keywords:
            self._attr_for(parameter, schema)

    def _attr_for(
        self, parameter: inspect.Parameter, schema: OpSchema
    ) -> AttrSpec | None:
        """The attr that a keyword parameter names, or None for the parameter `needed`."""
        name = parameter.name
        spec = schema.attrs.get(name) or schema.attrs.get(name.removesuffix("_"))
        if spec is None:
            if name == "needed":
                return None
            hint = did_you_mean(name, schema.attrs)
            raise self._misfit(schema, f"takes {name!r}, which is no attr{hint}")
        annotation = _annotation_of(parameter)
        is_simple = any(annotation in names for names in _ANNOTATIONS.values())
        if is_simple and annotation not in _ANNOTATIONS.get(spec.kind, ()):
            raise self._misfit(
                schema, f"types {name!r} as {annotation}, but its kind is {spec.kind}"
            )
        return spec

    def _misfit(self, schema: OpSchema, complaint: str) -> OpsmithTypeError:
        return OpsmithTypeError(f"the rule {self._name} for {schema.name} {complaint}")


@functools.lru_cache(maxsize=CACHE_SIZE)
def _arguments(
    rule: Rule, form: OpForm
) -> tuple[bool, list[int | slice], dict[str, Any], bool]:
    """How to call the rule for any op of this form.

    Gives whether the op has a single output, the places of the inputs to pass, the
    attrs to pass, and whether the rule takes `needed`.
    """
    schema = form.schema
    places: list[int | slice] = []
    for arg in schema.inputs[: len(rule._positional) - _LEADING]:
        span = form.input_spans[arg.name]
        places.append(span if arg.is_list else span.start)
    attrs: dict[str, Any] = {}
    if rule._takes_other_attrs:
        counts = {arg.number_attr for arg in schema.inputs}
        for name, each in schema.attrs.items():
            if name not in counts and each.kind not in ("type", "list(type)", "tensor"):
                attrs[name] = _plain(attr_from_proto(form.attr(name)), as_text=True)
    takes_needed = False
    for parameter in rule._keywords:
        spec = rule._attr_for(parameter, schema)
        if spec is None:
            takes_needed = True
        elif spec.kind == "tensor":
            raise rule._misfit(schema, f"must read {spec.name!r} with op.op.get_attr")
        else:
            attrs.pop(spec.name, None)
            as_text = "bytes" not in _annotation_of(parameter)
            attrs[parameter.name] = _plain(
                attr_from_proto(form.attr(spec.name)), as_text
            )
    has_one_output = len(schema.outputs) == 1 and not schema.outputs[0].is_list
    return has_one_output, places, attrs, takes_needed


def _annotation_of(parameter: inspect.Parameter) -> str:
    return inspect.formatannotation(parameter.annotation).strip("'")


def _plain(value: object, as_text: bool) -> object:
    if isinstance(value, list):
        return tuple(_plain(item, as_text) for item in value)
    if as_text and isinstance(value, bytes):
        return value.decode(errors="replace")
    return value
