"""A `TFE_Context`, and the calls that run one op in it."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

from numpy.typing import NDArray

from opsmith.core.dtypes import DType
from opsmith.core.forms import OpForm
from opsmith.engine.library import Pointer, ffi, lib
from opsmith.engine.lifetimes import need_threads, own
from opsmith.engine.native_graph import EncodedAttrs, encoded_attrs
from opsmith.engine.status import call, error_of
from opsmith.engine.tensors import new_tensor
from opsmith.engine.waiting import call_interruptibly, on_main_thread
from opsmith.errors import InternalError
from opsmith.protos.messages import ConfigProto, FunctionDef


class Kernel(NamedTuple):
    """What all the runs of one form of op share."""

    form: OpForm
    op_type: bytes
    attrs: EncodedAttrs
    may_wait: bool

    @classmethod
    def of(cls, form: OpForm, may_wait: bool) -> Self:
        return cls(form, form.schema.name.encode(), encoded_attrs(form), may_wait)


class EagerContext:
    """Threads may share one. It lasts as long as any handle that it gave."""

    def __init__(self, config: ConfigProto) -> None:
        need_threads()
        options = own(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
        encoded = config.SerializeToString()
        call(lib.TFE_ContextOptionsSetConfig, options, encoded, len(encoded))
        self._pointer = own(call(lib.TFE_NewContext, options), lib.TFE_DeleteContext)
        self._handle_array = ffi.typeof("TFE_TensorHandle*[]")
        self._int_pointer = ffi.typeof("int*")

    def add_function(self, function: FunctionDef) -> None:
        encoded = function.SerializeToString()
        call(lib.TFE_ContextAddFunctionDef, self._pointer, encoded, len(encoded))

    def new_handle(self, array: NDArray[Any], dtype: type[DType]) -> Pointer:
        tensor = new_tensor(array, dtype)
        try:
            handle = call(lib.TFE_NewTensorHandle, tensor)
        finally:
            lib.TF_DeleteTensor(tensor)
        return own(handle, lib.TFE_DeleteTensorHandle, self._pointer)

    def execute(
        self, kernel: Kernel, inputs: Sequence[Any], device: str, tensor_attrs: bytes
    ) -> list[Pointer]:
        """Runs an op on eager outputs, and gives the handles of its own."""
        need_threads()
        if not (kernel.may_wait and on_main_thread()):
            return self._execute(kernel, inputs, device, tensor_attrs, None)
        manager = own(
            lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager
        )
        return call_interruptibly(
            lambda: self._execute(kernel, inputs, device, tensor_attrs, manager),
            lambda: lib.TFE_CancellationManagerStartCancel(manager),
        )

    def _execute(
        self,
        kernel: Kernel,
        inputs: Sequence[Any],
        device: str,
        tensor_attrs: bytes,
        cancellation: Pointer | None,
    ) -> list[Pointer]:
        form, op_type, attrs, _ = kernel
        if tensor_attrs:
            attrs = encoded_attrs(form, tensor_attrs)
        wanted = len(form.output_dtypes)
        results = ffi.new(self._handle_array, wanted)
        count = ffi.new(self._int_pointer, wanted)
        status = lib.TF_NewStatus()
        op = lib.TFE_NewOp(self._pointer, op_type, status)
        try:
            if not op:
                raise error_of(status)
            if device:
                call(lib.TFE_OpSetDevice, op, device.encode())
            if cancellation is not None:
                call(lib.TFE_OpSetCancellationManager, op, cancellation)
            # Attrs go first: inputs set some too, and the first value of each wins.
            for name, value in attrs:
                lib.TFE_OpSetAttrValueProto(op, name, value, len(value), status)
            for output in inputs:
                lib.TFE_OpAddInput(op, output._handle, status)
            lib.TFE_Execute(op, results, count, status)
            if lib.TF_GetCode(status):
                raise error_of(status)
        finally:
            lib.TFE_DeleteOp(op)
            lib.TF_DeleteStatus(status)
        delete, context = lib.TFE_DeleteTensorHandle, self._pointer
        handles = [own(each, delete, context) for each in results[0 : count[0]] if each]
        if len(handles) != wanted:
            raise InternalError(f"it gave {len(handles)} outputs, not {wanted}")
        return handles
