"""What is known of a tensor before it has a value."""

from collections.abc import Iterable, Sequence
from typing import Any, Generic, cast

from typing_extensions import TypeVar

from opsmith.core.operands import Operand
from opsmith.errors import OpsmithTypeError
from opsmith.values.dtypes import DType, Resource, Variant, as_dtype
from opsmith.values.shapes import UNKNOWN_RANK, Shape, ShapeLike, as_shape
from opsmith.wording import expect

D = TypeVar("D", bound=DType, default=Any)
_Of = TypeVar("_Of", bound=DType)


class TensorSpec(Generic[D]):
    """A dtype and a static shape. With no shape, the rank is unknown.

    For a dataset, an iterator or an optional, `elements` describes what it yields.
    """

    __slots__ = ("dtype", "shape", "elements")

    def __init__(
        self,
        dtype: type[D],
        shape: ShapeLike | None = None,
        *,
        elements: "Iterable[TensorSpec] | None" = None,
    ) -> None:
        self.dtype = cast(type[D], as_dtype(dtype))
        self.shape: Shape = as_shape(shape)
        self.elements = None if elements is None else as_specs(elements)

    @staticmethod
    def of(operand: Operand[_Of]) -> "TensorSpec[_Of]":
        """All that is known of an operand. Without TensorFlow, that is less."""
        from opsmith.datasets.elements import spec_of

        expect(operand, Operand, "expected an operand")
        return spec_of(operand)

    def _fields(self) -> tuple[object, ...]:
        is_ranked = self.shape.rank is not None
        return self.dtype, is_ranked and self.shape, self.elements

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorSpec) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __repr__(self) -> str:
        elements = "" if self.elements is None else f", elements={self.elements}"
        return f"TensorSpec({self.dtype!r}, {self.shape!r}{elements})"


class HandleSpec(TensorSpec):
    """That of a variable's handle, which also describes the variable's value."""

    __slots__ = ("held",)

    def __init__(self, shape: ShapeLike | None, held: TensorSpec) -> None:
        super().__init__(Resource, shape)
        self.held = held

    def _fields(self) -> tuple[object, ...]:
        return *super()._fields(), self.held


def value_spec(spec: TensorSpec) -> TensorSpec:
    return spec.held if isinstance(spec, HandleSpec) else spec


Specs = tuple[TensorSpec, ...]


def as_specs(values: Iterable[TensorSpec]) -> Specs:
    expect(values, Iterable, "expected a list of TensorSpecs")
    for value in (specs := tuple(values)):
        expect(value, TensorSpec, "expected a TensorSpec")
    return specs


def dataset_spec(elements: Iterable[TensorSpec]) -> TensorSpec:
    return TensorSpec(Variant, (), elements=elements)


def common_spec(first: TensorSpec, second: TensorSpec) -> TensorSpec:
    """The most exact spec that covers two of one dtype."""
    if first == second:
        return first
    shape: ShapeLike = UNKNOWN_RANK
    if first.shape.rank is not None and first.shape.rank == second.shape.rank:
        sizes = zip(first.shape, second.shape, strict=True)
        shape = [a if a == b else None for a, b in sizes]
    elements = None
    if first.elements and dtypes_of(first.elements) == dtypes_of(second.elements or ()):
        elements = common_specs([first.elements, second.elements or ()])
    return TensorSpec(first.dtype, shape, elements=elements)


def common_specs(alternatives: Sequence[Specs]) -> Specs:
    common, *others = alternatives
    for other in others:
        if dtypes_of(other) != dtypes_of(common):
            raise OpsmithTypeError(
                f"{describe(dtypes_of(common))} and {describe(dtypes_of(other))} "
                "must be the same dtypes"
            )
        common = tuple(map(common_spec, common, other))
    return common


def dtypes_of(values: Iterable[TensorSpec | Operand[Any]]) -> list[type[DType]]:
    return [value.dtype for value in values]


def describe(dtypes: Iterable[type[DType]]) -> str:
    return f"({', '.join(dtype.name for dtype in dtypes)})"
