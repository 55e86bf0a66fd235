"""A loaded model's named entry points."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from opsmith.api.session import Session
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.graph import OpGraph
from opsmith.protos.messages import SignatureDef, TensorInfo
from opsmith.protos.parsing import copy_of
from opsmith.protos.tensor_names import components
from opsmith.values.literals import TensorLike, to_array
from opsmith.values.shapes import UNKNOWN_RANK, Shape, shape_from_proto
from opsmith.values.tensors import tensor_from_proto
from opsmith.wording import labelled, listing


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
        graph: OpGraph,
        session: Callable[[], Session],
    ) -> None:
        """Not for users: take one from `SavedModel.signatures`."""
        self.name = name
        self._message = copy_of(definition)
        self._op_graph = graph
        self._session = session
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
        if unnamed:
            raise self._refusal("give each input by name")
        if unknown := inputs.keys() - self.inputs.keys():
            raise self._refusal(f"it has no input {listing(unknown)}")
        feeds, missing = {}, []
        for key, tensor in self.inputs.items():
            if key in inputs:
                feeds[tensor] = self._array(key, inputs[key])
            elif key in self._message.defaults:
                feeds[tensor] = tensor_from_proto(self._message.defaults[key])
            elif tensor.op.type != "PlaceholderWithDefault":
                missing.append(key)
        if missing:
            raise self._refusal(f"no value for {listing(missing)}")
        values, _ = self._session().run((dict(self.outputs), self._effects), feeds)
        return {
            key: np.asarray(value, object if isinstance(value, bytes) else None)
            for key, value in values.items()
        }

    def __repr__(self) -> str:
        return f"<Signature {self.name}({self._parameters()}) -> {', '.join(self.outputs)}>"

    def _array(self, key: str, value: object) -> NDArray[Any]:
        try:
            given = value.numpy() if isinstance(value, Operand) else value
            array = to_array(given, self.inputs[key].dtype)
        except OpsmithError as error:
            raise self._refusal(f"input {key!r}: {error}", type(error)) from None
        if not self._shapes[key].is_compatible_with(array.shape):
            problem = f"input {key!r} has shape {array.shape}"
            raise self._refusal(problem, OpsmithValueError)
        return array

    def _parameters(self) -> str:
        return ", ".join(
            f"{key}: {tensor.dtype.name} {self._shapes[key]}"
            for key, tensor in self.inputs.items()
        )

    def _refusal(
        self, problem: str, kind: type[OpsmithError] = OpsmithTypeError
    ) -> OpsmithError:
        takes = self._parameters() or "no inputs"
        return kind(f"signature {self.name!r}: {problem}; it takes {takes}")


def _shape_in(info: TensorInfo) -> Shape:
    stated = info.HasField("tensor_shape")
    return shape_from_proto(info.tensor_shape) if stated else UNKNOWN_RANK
