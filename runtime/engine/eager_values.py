"""Ops that have run, and their values.

Nothing here refers to itself or to its inputs, so memory goes as soon as its users do.
"""

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from opsmith.core.forms import OpForm
from opsmith.core.locations import user_location
from opsmith.core.operands import D, Output
from opsmith.core.operation import Operation
from opsmith.engine.library import Pointer, lib
from opsmith.engine.status import call
from opsmith.engine.tensors import take_array
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.protos.messages import AttrValue
from opsmith.values.dtypes import DType, dtype_of_number
from opsmith.values.shapes import Shape
from opsmith.values.tensors import tensor_to_proto

if TYPE_CHECKING:
    from opsmith.core.environment import Environment
    from opsmith.core.scope import Scope

_MOST_SHOWN = 16


class EagerOperation(Operation):
    """It has no `inputs` and no `location`, unless a recorder holds it."""

    __slots__ = ("_handles",)

    def __init__(
        self,
        env: "Environment",
        form: OpForm,
        name: str,
        device: str,
        tensor_attrs: bytes,
        scope: "Scope | None",
    ) -> None:
        self.env = env
        self.name = name
        self.inputs = ()
        self.control_inputs = ()
        self.device = device
        self.is_init = False
        self._form = form
        self._tensor_attrs = tensor_attrs
        # A scope's controls would keep earlier ops alive.
        self._scope = scope._plain() if scope is not None and scope._controls else scope
        self._location = None
        self._handles: list[Pointer] = []

    @property
    def outputs(self) -> tuple[Output[Any], ...]:  # type: ignore[override]
        dtypes = self._form.output_dtypes
        if len(dtypes) == 1:
            return (EagerOutput(self, 0, dtypes[0]),)
        return tuple([EagerOutput(self, i, dtype) for i, dtype in enumerate(dtypes)])

    def _traced(self, inputs: tuple[Output[Any], ...]) -> "EagerOperation":
        """A twin, with equal outputs, that knows the user's line and keeps its inputs."""
        twin = EagerOperation(
            self.env,
            self._form,
            self.name,
            self.device,
            self._tensor_attrs,
            self._scope,
        )
        twin.inputs, twin._handles = inputs, self._handles
        twin._location = user_location()
        return twin

    def _attr(self, name: str) -> AttrValue:
        if name == "value" and self.type == "Const":
            output = self.outputs[0]
            return AttrValue(tensor=tensor_to_proto(output.numpy(), output.dtype))
        return super()._attr(name)


class EagerOutput(Output[D]):
    """Made anew for each use, so two are equal if they stand for the same tensor."""

    __slots__ = ("_handle",)

    def __init__(self, op: EagerOperation, index: int, dtype: type[D]) -> None:
        self.op = op
        self.index = index
        self.dtype = dtype
        self._env = op.env
        self._handle = op._handles[index]

    @property
    def shape(self) -> Shape:
        axes = range(call(lib.TFE_TensorHandleNumDims, self._handle))
        return Shape([call(lib.TFE_TensorHandleDim, self._handle, i) for i in axes])

    def numpy(self) -> NDArray[Any]:
        dtype: type[DType] = self.dtype
        if dtype._kind == "handle":
            raise OpsmithTypeError(
                f"{self.op._label}: a {dtype.name} tensor has no NumPy value"
            )
        # A session checks each kernel's outputs against its op, but eager mode does not.
        found = dtype_of_number(lib.TFE_TensorHandleDataType(self._handle))
        if found is not dtype:
            raise OpsmithTypeError(
                f"{self.op._label}: it gave {found.name}, but declares {dtype.name}"
            )
        return take_array(call(lib.TFE_TensorHandleResolve, self._handle), dtype)

    def __bool__(self) -> bool:
        array = self.numpy()
        if array.size != 1:
            raise OpsmithValueError(
                f"a tensor of shape {array.shape} is neither true nor false; reduce it "
                "with All or Any"
            )
        return bool(array.item())

    def __eq__(self, other: object) -> bool:
        if isinstance(other, EagerOutput):
            return other._handle is self._handle
        return NotImplemented

    def __hash__(self) -> int:
        return id(self._handle)

    def __reduce__(self) -> str:
        raise OpsmithTypeError("cannot copy or pickle an eager operand; use .numpy()")

    def __repr__(self) -> str:
        return f"<Output {self._describe()}>"

    def _describe(self) -> str:
        shape = self.shape
        text = f"{super()._describe()} {shape}"
        size = max(len(shape), math.prod(filter(None, shape)))
        if self.dtype._kind == "handle" or size > _MOST_SHOWN:
            return text
        return f"{text} = {self.numpy().tolist()!r:.200}"
