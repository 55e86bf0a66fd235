"""A loaded model's named entry points."""

import contextlib
from collections.abc import Iterator, Mapping
from types import MappingProxyType
from typing import Any, Never

import numpy as np
from numpy.typing import NDArray

from opsmith.core.builder import build_op
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.scope import Scope, beside, innermost
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.functions.results import as_output
from opsmith.graphs.backend import backend_of, transaction
from opsmith.graphs.importing import transaction_of_import
from opsmith.graphs.known_values import known_shape
from opsmith.locations import Subject
from opsmith.protos.messages import SignatureDef, TensorInfo
from opsmith.protos.tensor_names import components
from opsmith.saved_model.applied_state import Origin
from opsmith.saved_model.applying import Applier
from opsmith.values.literals import TensorLike, to_array
from opsmith.values.shapes import UNKNOWN_RANK, Shape, shape_from_proto
from opsmith.values.tensors import tensor_from_proto
from opsmith.wording import expect, labelled, listing, relabelled


class Signature:
    """Call it with an array for each input, by name, to get a dict of arrays.

    A sparse tensor `x` is three: `x_indices`, `x_values` and `x_dense_shape`. Another
    composite one is `x_component_0` and so on.
    """

    name: str
    inputs: Mapping[str, Output[Any]]
    outputs: Mapping[str, Output[Any]]

    def __init__(
        self,
        name: str,
        definition: SignatureDef,
        origin: Origin,
    ) -> None:
        """Not for users: take one from `SavedModel.signatures`."""
        self.name = name
        self._message = definition
        self._origin, graph = origin, origin.graph
        self._applier: Applier | None = None
        self._shapes: dict[str, Shape] = {}
        self._effects: list[Operation] = []
        inputs, outputs = {}, {}
        with labelled(f"signature {name!r:.200}"):
            for key, info in components(sorted(definition.inputs.items())):
                inputs[key] = graph.output(info.name)
                self._shapes[key] = _shape_in(info)
            for key, info in components(sorted(definition.outputs.items())):
                op = graph.ops_by_name.get(info.name)
                if op is not None and not op.outputs:
                    self._effects.append(op)
                else:
                    outputs[key] = graph.output(info.name)
        self.inputs, self.outputs = MappingProxyType(inputs), MappingProxyType(outputs)

    def __call__(
        self, /, *unnamed: TensorLike, **inputs: TensorLike
    ) -> dict[str, NDArray[Any]]:
        try:
            given = self._with_defaults(unnamed, inputs)
            feeds = {self.inputs[k]: self._array(k, x) for k, x in given.items()}
        except OpsmithError as error:
            raise relabelled(self._refusal(error), f"signature {self.name!r}") from None
        session = self._origin.session()
        values, _ = session.run((dict(self.outputs), self._effects), feeds)
        return {
            key: np.asarray(value, object if isinstance(value, bytes) else None)
            for key, value in values.items()
        }

    def apply(
        self, scope: Scope, /, *unnamed: Never, **operands: OperandLike[Any]
    ) -> dict[str, Output[Any]]:
        """Builds the signature's ops in `scope`, on these inputs, and gives its outputs.

        The model's first application in a graph brings its variables, with the values
        that they have now, and its tables and assets. Later ones share them.
        """
        with Subject("signature", self.name).blamed():
            expect(scope, Scope, "expected a scope first")
            scope = innermost(scope)
            name = self.name if Scope.is_valid_op_name(self.name) else "signature"
            with _all_or_nothing(scope):
                inner = scope.with_name_as_sub_scope(name)
                try:
                    given = self._with_defaults(unnamed, operands)
                    around = beside(scope)
                    inputs = {k: self._tensor(around, k, x) for k, x in given.items()}
                except OpsmithError as error:
                    raise self._refusal(error) from None
                self._applier = self._applier or Applier(self._origin, self._message)
                return self._applier.apply(scope, inner, inputs)

    def __repr__(self) -> str:
        return f"<Signature {self.name}({self._parameters()}) -> {', '.join(self.outputs)}>"

    def _with_defaults(
        self, unnamed: tuple[object, ...], inputs: Mapping[str, object]
    ) -> dict[str, object]:
        if unnamed:
            raise OpsmithTypeError("give each input by name")
        if unknown := inputs.keys() - self.inputs.keys():
            raise OpsmithTypeError(f"it has no input {listing(unknown)}")
        given, missing = {}, []
        for key, tensor in self.inputs.items():
            if key in inputs:
                given[key] = inputs[key]
            elif key in self._message.defaults:
                given[key] = tensor_from_proto(self._message.defaults[key])
            elif tensor.op.type != "PlaceholderWithDefault":
                missing.append(key)
        if missing:
            raise OpsmithTypeError(f"no value for {listing(missing)}")
        return given

    def _array(self, key: str, value: object) -> NDArray[Any]:
        try:
            given = value.numpy() if isinstance(value, Operand) else value
            array = to_array(given, self.inputs[key].dtype)
        except OpsmithError as error:
            raise relabelled(error, f"input {key!r}") from None
        self._check_shape(key, array.shape)
        return array

    def _tensor(self, scope: Scope, key: str, value: object) -> Output[Any]:
        dtype, declared = self.inputs[key].dtype, self._shapes[key]
        if isinstance(value, Operand) and value.dtype is not dtype:
            raise OpsmithTypeError(f"input {key!r} is {value.dtype.name}")
        with labelled(f"input {key!r}"):
            tensor = as_output(scope, value, dtype)
            shape = known_shape(tensor)
        self._check_shape(key, shape)
        if declared.rank is None or (
            shape.rank is not None
            and all(a in (None, b) for a, b in zip(declared, shape, strict=True))
        ):
            return tensor
        # The model's ops state shapes that hold only if the input has its own.
        name, attrs = scope.make_op_name("EnsureShape"), {"shape": declared}
        return build_op(scope, "EnsureShape", name, [tensor], attrs).outputs[0]

    def _check_shape(self, key: str, shape: tuple[int | None, ...]) -> None:
        if not self._shapes[key].is_compatible_with(shape):
            raise OpsmithValueError(f"input {key!r} has shape {shape}")

    def _parameters(self) -> str:
        return ", ".join(
            f"{key}: {tensor.dtype.name} {self._shapes[key]}"
            for key, tensor in self.inputs.items()
        )

    def _refusal(self, error: OpsmithError) -> OpsmithError:
        return type(error)(f"{error}; it takes {self._parameters() or 'no inputs'}")


@contextlib.contextmanager
def _all_or_nothing(scope: Scope) -> Iterator[None]:
    """In a function's body, the model's state goes to the graph around it."""
    graph = backend_of(scope.with_init_scope().env).graph
    around = transaction_of_import(graph) if graph else contextlib.nullcontext()
    with around, transaction(scope):
        yield


def _shape_in(info: TensorInfo) -> Shape:
    stated = info.HasField("tensor_shape")
    return shape_from_proto(info.tensor_shape) if stated else UNKNOWN_RANK
