"""Works out specs: of an operand, of a dataset's elements, and from a rule's recipe."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy.typing import NDArray

from opsmith.core.inputs import PendingConstant, TypedInput
from opsmith.core.operands import Operand, Output, is_lazy, output_of
from opsmith.core.operation import form_of, label_of, schema_of
from opsmith.datasets.specs import (
    HandleSpec,
    Specs,
    TensorSpec,
    common_specs,
    dataset_spec,
)
from opsmith.errors import OpsmithValueError
from opsmith.graphs.known_values import known_shape, known_sizes
from opsmith.graphs.walking import before_identities
from opsmith.protos.op_rules import Recipe, op_rules
from opsmith.values import dtypes
from opsmith.values.attrs import attr_from_proto
from opsmith.values.dtypes import dtype_named, kind_of
from opsmith.values.literals import to_bytes
from opsmith.values.shapes import ShapeLike, as_shape

ELEMENTS_ATTR = "_opsmith_elements"
"""For each output, its elements as JSON, where the op's own attrs cannot state them."""


class UnknownElements(OpsmithValueError):
    """A dataset, or a function, that says nothing of what it gives."""


def spec_of(value: TypedInput) -> TensorSpec:
    if isinstance(value, PendingConstant):
        return TensorSpec(value.dtype, value.array.shape)
    if is_lazy(value) or kind_of(value.dtype) != "handle":
        return TensorSpec(value.dtype, known_shape(value))
    source = before_identities(output_of(value))
    if source.op.type == "VarHandleOp" and not form_of(source.op).placeholders:
        return HandleSpec((), TensorSpec(*map(source.op.get_attr, ("dtype", "shape"))))
    elements = _elements_of(source)
    shape = known_shape(value) if elements is None else ()
    return TensorSpec(value.dtype, shape, elements=elements)


def _elements_of(output: Output[Any]) -> Specs | None:
    op, attrs = output.op, form_of(output.op).node.attr
    noted = attrs.get(ELEMENTS_ATTR)
    if noted is not None:
        try:
            return _from_json(json.loads(noted.s)[output.index])
        except (ValueError, TypeError, LookupError, RecursionError):
            raise OpsmithValueError(
                f"{label_of(op)}: {ELEMENTS_ATTR} is damaged"
            ) from None
    if output.index or schema_of(op).outputs[0].type_list_attr:
        return None
    types = attrs.get("output_types") or attrs.get("Toutput_types")
    shapes = attrs.get("output_shapes")
    if types is not None and shapes is not None and types.list.type:
        return tuple(map(TensorSpec, attr_from_proto(types), attr_from_proto(shapes)))
    rule = op_rules().get(op.type)
    if rule is None or rule.yields is None:
        return None
    inputs = {arg.name: op.input_list(arg.name) for arg in schema_of(op).inputs}
    values = {name: op.get_attr(name) for name in schema_of(op).attrs}
    try:
        return Ingredients(inputs, values).follow(rule.yields) or None
    except UnknownElements:
        return None


def elements_attr(outputs: Sequence[TensorSpec]) -> dict[str, object]:
    """The attr that lets `spec_of` find these outputs' elements, if they have any."""
    if all(spec.elements is None for spec in outputs):
        return {}
    return {ELEMENTS_ATTR: json.dumps([_to_json(spec.elements) for spec in outputs])}


def _to_json(specs: Specs | None) -> object:
    return specs and [
        [
            s.dtype.number,
            None if s.shape.rank is None else s.shape,
            _to_json(s.elements),
        ]
        for s in specs
    ]


def _from_json(items: Any) -> Specs | None:
    if items is None:
        return None
    return tuple(
        TensorSpec(dtypes.dtype_of_number(number), shape, elements=_from_json(inner))
        for number, shape, inner in items
    )


class Ingredients:
    """What a recipe can draw on: an op's inputs and attrs, and its functions' results."""

    def __init__(
        self, inputs: Mapping[str, Sequence[TypedInput]], attrs: Mapping[str, Any]
    ) -> None:
        self.inputs = inputs
        self.attrs = attrs
        self.results: dict[str, Specs] = {}
        self.looped: dict[str, Specs] = {}
        """For an input that a loop replaces, the specs that hold at every step."""

    def follow(self, recipe: Recipe) -> Specs:
        specs: Specs = ()
        for name, *arguments in recipe:
            specs = STEPS[name](self, specs, *arguments)
        return specs

    def datasets(self, *names: str) -> list[Specs]:
        return [
            _yielded(spec_of(value), f"input {name!r}")
            for name in names
            for value in self.inputs[name]
        ]

    def sizes(self, name: str, index: int = 0) -> NDArray[Any] | None:
        value = self.inputs[name][index]
        return known_sizes(value) if isinstance(value, Operand) else value.array

    def scalar(self, name: str) -> int | None:
        value = self.sizes(name)
        return None if value is None or value.ndim else int(value)


def _yielded(spec: TensorSpec, subject: str) -> Specs:
    if spec.elements is None:
        raise UnknownElements(f"the elements of {subject} are not known")
    return spec.elements


def _reshaped(spec: TensorSpec, shape: ShapeLike | None) -> TensorSpec:
    return TensorSpec(spec.dtype, shape, elements=spec.elements)


def _stacked(specs: Specs, size: int | None) -> Specs:
    return tuple(
        s if s.shape.rank is None else _reshaped(s, (size, *s.shape)) for s in specs
    )


# Each step of a recipe takes the specs so far, and adds to them or changes them.
STEPS: dict[str, Callable[..., Specs]] = {}


def _step(function: Callable[..., Specs]) -> Callable[..., Specs]:
    STEPS[function.__name__.removeprefix("_")] = function
    return function


@_step
def _scalar(op: Ingredients, specs: Specs, dtype_name: str) -> Specs:
    return (*specs, TensorSpec(dtype_named(dtype_name), ()))


@_step
def _tensors(op: Ingredients, specs: Specs, *names: str) -> Specs:
    for name in names:
        specs += op.looped.get(name) or tuple(map(spec_of, op.inputs[name]))
    return specs


@_step
def _elements(op: Ingredients, specs: Specs, *names: str) -> Specs:
    """What any one of the datasets in these inputs may yield."""
    return (*specs, *common_specs(op.datasets(*names) or [()]))


@_step
def _zipped(op: Ingredients, specs: Specs, name: str) -> Specs:
    return (*specs, *(spec for each in op.datasets(name) for spec in each))


@_step
def _declared(op: Ingredients, specs: Specs, types: str, shapes: str = "") -> Specs:
    given = op.attrs.get(types)
    if given is None:
        raise UnknownElements(f"attr {types!r} is not given")
    given = given if isinstance(given, Sequence) else [given]
    sizes = op.attrs.get(shapes) or [None] * len(given)
    return (*specs, *map(TensorSpec, given, sizes))


@_step
def _results(op: Ingredients, specs: Specs, function: str) -> Specs:
    if function not in op.results:
        raise UnknownElements(f"the results of {function!r} are not known")
    return (*specs, *op.results[function])


@_step
def _after(op: Ingredients, specs: Specs, name: str) -> Specs:
    return specs[len(op.inputs[name]) :]


@_step
def _but_last(op: Ingredients, specs: Specs) -> Specs:
    return specs[:-1]


@_step
def _paired(op: Ingredients, specs: Specs) -> Specs:
    return tuple(spec for spec in specs for _ in range(2))


@_step
def _scalars(op: Ingredients, specs: Specs) -> Specs:
    return tuple(_reshaped(spec, ()) for spec in specs)


@_step
def _unranked(op: Ingredients, specs: Specs) -> Specs:
    return tuple(_reshaped(spec, None) for spec in specs)


@_step
def _rows(op: Ingredients, specs: Specs) -> Specs:
    if any(spec.shape.rank == 0 for spec in specs):
        raise OpsmithValueError("a scalar cannot be split into rows")
    return tuple(_reshaped(s, s.shape[1:]) if s.shape.rank else s for s in specs)


@_step
def _batched(
    op: Ingredients, specs: Specs, size: str = "", is_exact: str = ""
) -> Specs:
    count = op.scalar(size) if is_exact and op.scalar(is_exact) else None
    return _stacked(specs, count if count and count > 0 else None)


@_step
def _padded(op: Ingredients, specs: Specs, name: str) -> Specs:
    if len(op.inputs[name]) != len(specs):
        raise OpsmithValueError(
            f"input {name!r} has {len(op.inputs[name])} shapes, but an element has "
            f"{len(specs)} tensors"
        )
    padded = []
    for index, spec in enumerate(specs):
        sizes, rank = op.sizes(name, index), spec.shape.rank
        if sizes is None:
            padded.append(_reshaped(spec, None if rank is None else [None] * rank))
        elif sizes.ndim != 1 or rank not in (None, sizes.size):
            raise OpsmithValueError(
                f"input '{name}[{index}]' is {sizes.tolist()}, but must list one size "
                f"for each axis of {spec.shape}"
            )
        else:
            padded.append(_reshaped(spec, sizes.tolist()))
    return tuple(padded)


@_step
def _dataset(op: Ingredients, specs: Specs) -> Specs:
    return (dataset_spec(specs),)


@_step
def _windows(op: Ingredients, specs: Specs) -> Specs:
    return tuple(dataset_spec([spec]) for spec in specs)


@_step
def _flattened(op: Ingredients, specs: Specs) -> Specs:
    return _yielded(specs[0], "the dataset that the function returns")


@_step
def _sparse_rows(op: Ingredients, specs: Specs) -> Specs:
    """The indices, values and dense shape of one row of a sparse tensor."""
    return tuple(map(_reshaped, specs, [(None, None), (None,), (None,)]))


@_step
def _features(op: Ingredients, specs: Specs) -> Specs:
    """Parsed examples: a tensor for each key, in the order of the keys."""
    attrs, batch = op.attrs, specs[0].shape
    packed = [*(attrs.get("sparse_keys") or ()), *(attrs.get("ragged_keys") or ())]
    features: dict[bytes, TensorSpec] = {
        to_bytes(key): TensorSpec(dtypes.Variant) for key in packed
    }
    dense = attrs["dense_keys"], op.inputs["dense_defaults"], attrs["dense_shapes"]
    for key, default, given in zip(*dense, strict=False):
        shape = as_shape(given)
        is_ranked = batch.rank is not None and shape.rank is not None
        features[to_bytes(key)] = TensorSpec(
            default.dtype, (*batch, *shape) if is_ranked else None
        )
    return tuple(features[key] for key in sorted(features))
