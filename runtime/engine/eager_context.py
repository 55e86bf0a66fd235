"""A `TFE_Context`, and the calls that run one op in it."""

import itertools
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from opsmith.core.dtypes import DType, Resource, String
from opsmith.core.forms import OpForm
from opsmith.engine.library import Pointer, ffi, lib, release
from opsmith.engine.lifetimes import need_threads, own
from opsmith.engine.native_graph import attrs_of
from opsmith.engine.status import call, error_of, new_status
from opsmith.engine.tensors import new_tensor
from opsmith.engine.waiting import call_interruptibly, on_main_thread
from opsmith.errors import InternalError, OpsmithTypeError
from opsmith.protos.messages import AttrValue, ConfigProto, FunctionDef, NodeDef

_resource_numbers = itertools.count()


class Kernel:
    """What all the runs of one form of op share."""

    def __init__(self, form: OpForm, is_op: bool, may_wait: bool) -> None:
        schema = form.schema
        self.op_type = schema.name.encode()
        self.output_count = len(form.output_dtypes)
        self.may_wait = may_wait
        # TensorFlow takes type attrs from the inputs, up to the first list.
        singles = itertools.takewhile(lambda arg: not arg.is_list, schema.inputs)
        inferred = {arg.type_attr.encode() for arg in singles} if is_op else set()
        # Ops alike share a kernel, and so would share the table or queue that it owns.
        self.needs_name = (
            Resource in form.output_dtypes
            and "shared_name" in schema.attrs
            and not form.attr("shared_name").s
            and schema.name != "VarHandleOp"  # Unnamed ones are one in a graph too.
        )
        inferred |= {b"shared_name"} if self.needs_name else set()
        self.attrs = [pair for pair in attrs_of(form.node) if pair[0] not in inferred]
        self.spare_scratch: list[tuple[Pointer, Pointer, Pointer]] = []

    def new_scratch(self) -> tuple[Pointer, Pointer, Pointer]:
        """A status, and room for the outputs and their count, for one run at a time."""
        results = ffi.new("TFE_TensorHandle*[]", self.output_count)
        return new_status(), results, ffi.new("int*")


class EagerContext:
    """Threads may share one. It lasts as long as any handle that it gave."""

    def __init__(self, config: ConfigProto) -> None:
        need_threads()
        options = own(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
        encoded = config.SerializeToString()
        call(lib.TFE_ContextOptionsSetConfig, options, encoded, len(encoded))
        self._pointer = own(call(lib.TFE_NewContext, options), lib.TFE_DeleteContext)

    def add_function(self, function: FunctionDef) -> None:
        encoded = function.SerializeToString()
        call(lib.TFE_ContextAddFunctionDef, self._pointer, encoded, len(encoded))

    def new_handle(self, array: NDArray[Any], dtype: type[DType]) -> Pointer:
        # An older release would abort on a dtype that it does not know.
        if dtype is not String and not lib.TF_DataTypeSize(dtype.number):
            raise OpsmithTypeError(f"TensorFlow {release()} has no dtype {dtype.name}")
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
        spare = kernel.spare_scratch
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = kernel.new_scratch()
        status, results, count = scratch
        count[0] = wanted = kernel.output_count
        attrs = kernel.attrs
        if tensor_attrs:
            attrs = attrs + attrs_of(NodeDef.FromString(tensor_attrs))
        if kernel.needs_name:
            name = AttrValue(s=b"unnamed_%d" % next(_resource_numbers))
            attrs = [*attrs, (b"shared_name", name.SerializeToString())]
        op = lib.TFE_NewOp(self._pointer, kernel.op_type, status)
        if not op:
            raise error_of(status)
        try:
            if device:
                call(lib.TFE_OpSetDevice, op, device.encode())
            if cancellation is not None:
                call(lib.TFE_OpSetCancellationManager, op, cancellation)
            for attr, value in attrs:
                lib.TFE_OpSetAttrValueProto(op, attr, value, len(value), status)
            for output in inputs:
                lib.TFE_OpAddInput(op, output._handle, status)
            lib.TFE_Execute(op, results, count, status)
        finally:
            lib.TFE_DeleteOp(op)
        if lib.TF_GetCode(status):
            raise error_of(status)
        handles = []
        for index in range(count[0]):
            if handle := results[index]:
                handles.append(own(handle, lib.TFE_DeleteTensorHandle, self._pointer))
        if len(handles) != wanted:
            raise InternalError(f"it gave {len(handles)} outputs, not {wanted}")
        spare.append(scratch)
        return handles
