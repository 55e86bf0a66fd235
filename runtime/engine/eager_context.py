"""A `TFE_Context`, and the calls that run one op in it."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from time import monotonic
from typing import Any

from numpy.typing import NDArray

from opsmith.core.forms import OpForm
from opsmith.engine.library import Pointer, ffi, lib, release
from opsmith.engine.lifetimes import is_forked, need_threads, own
from opsmith.engine.native_graph import EncodedAttrs, attrs_of
from opsmith.engine.status import call, error_of, new_status
from opsmith.engine.tensors import new_tensor
from opsmith.engine.waiting import Pace, Waiter, hears_signals, may_wait
from opsmith.errors import InternalError, OpsmithTypeError
from opsmith.graphs.library import Library
from opsmith.protos.messages import ConfigProto, FunctionDef, NodeDef
from opsmith.protos.op_kinds import CALLS
from opsmith.values.dtypes import DType, String

_CALL_ATTRS = b"f", b"Tin", b"Tout", b"config"

_Scratch = tuple[Pointer, Pointer, Pointer, Pointer]
"""An op, a status, and room for the outputs and their count, for one run at a time."""


@dataclasses.dataclass(slots=True)
class Kernel:
    """What all the runs of one form of op share."""

    name: str
    """An op type, or a function."""
    attrs: EncodedAttrs
    output_count: int
    may_wait: bool = False
    pace: Pace | None = None
    """Only an op that runs functions has one."""
    spare_scratch: list[_Scratch] = dataclasses.field(default_factory=list)
    op_type: bytes = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        self.op_type = self.name.encode()


def kernel_for(form: OpForm, library: Library) -> Kernel:
    schema, node = form.schema, form.node
    name, attrs = schema.name, attrs_of(node)
    if (
        name in CALLS
        and (callee := node.attr["f"].func).name in library
        and not form.attr("config").s
    ):
        # TensorFlow frees a function's kernel with the function, but never a call's.
        name = callee.name
        attrs = [pair for pair in attrs if pair[0] not in _CALL_ATTRS]
        attrs += attrs_of(NodeDef(attr=callee.attr))
    elif name not in library:
        # TensorFlow takes type attrs from the inputs, up to the first list.
        singles = itertools.takewhile(lambda arg: not arg.is_list, schema.inputs)
        inferred = {arg.type_attr.encode() for arg in singles}
        attrs = [pair for pair in attrs if pair[0] not in inferred]
    pace = Pace() if library.called_by_forms([form]) else None
    return Kernel(name, attrs, len(form.output_dtypes), may_wait([form], library), pace)


class EagerContext:
    """Threads may share one. It lasts as long as any handle that it gave."""

    def __init__(self, config: ConfigProto) -> None:
        need_threads()
        options = own(lib.TFE_NewContextOptions(), lib.TFE_DeleteContextOptions)
        encoded = config.SerializeToString()
        call(lib.TFE_ContextOptionsSetConfig, options, encoded, len(encoded))
        self._pointer = own(call(lib.TFE_NewContext, options), lib.TFE_DeleteContext)
        self._waiter = Waiter()

    def add_function(self, function: FunctionDef) -> None:
        encoded = function.SerializeToString()
        call(lib.TFE_ContextAddFunctionDef, self._pointer, encoded, len(encoded))

    def remove_function(self, name: str) -> None:
        if not is_forked():
            call(lib.TFE_ContextRemoveFunction, self._pointer, name.encode())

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
        waiter = self._waiter
        if waiter.unfinished:
            waiter.catch_up()
        if kernel.pace is None and not kernel.may_wait:
            return self._execute(kernel, inputs, device, tensor_attrs)
        # A deferred input is computed now, since the waiter's thread cannot run ops.
        _ = [output._handle for output in inputs]
        if kernel.may_wait and hears_signals():
            return self._execute_cancellably(kernel, inputs, device, tensor_attrs)
        if kernel.pace is None:
            return self._execute(kernel, inputs, device, tensor_attrs)
        work = functools.partial(self._execute, kernel, inputs, device, tensor_attrs)
        if kernel.pace.quick_size < 0:
            return waiter.call_finite(work, kernel.pace)
        start = monotonic()
        handles = work()
        kernel.pace.check(start)
        return handles

    def _execute_cancellably(
        self, kernel: Kernel, inputs: Sequence[Any], device: str, tensor_attrs: bytes
    ) -> list[Pointer]:
        manager = own(
            lib.TFE_NewCancellationManager(), lib.TFE_DeleteCancellationManager
        )
        return self._waiter.call_endless(
            lambda: self._execute(kernel, inputs, device, tensor_attrs, manager),
            lambda: lib.TFE_CancellationManagerStartCancel(manager),
        )

    def _new_scratch(self, kernel: Kernel) -> _Scratch:
        op = call(lib.TFE_NewOp, self._pointer, kernel.op_type)
        return (
            own(op, lib.TFE_DeleteOp, self._pointer),
            new_status(),
            ffi.new("TFE_TensorHandle*[]", kernel.output_count),
            ffi.new("int*"),
        )

    def _execute(
        self,
        kernel: Kernel,
        inputs: Sequence[Any],
        device: str,
        tensor_attrs: bytes,
        cancellation: Pointer | None = None,
    ) -> list[Pointer]:
        spare = kernel.spare_scratch
        try:
            scratch = spare.pop()
        except IndexError:
            scratch = self._new_scratch(kernel)
        op, status, results, count = scratch
        count[0] = wanted = kernel.output_count
        attrs = kernel.attrs
        if tensor_attrs:
            attrs = attrs + attrs_of(NodeDef.FromString(tensor_attrs))
        lib.TFE_OpReset(op, kernel.op_type, b"", status)
        if device:
            call(lib.TFE_OpSetDevice, op, device.encode())
        if cancellation is not None:
            call(lib.TFE_OpSetCancellationManager, op, cancellation)
        for attr, value in attrs:
            lib.TFE_OpSetAttrValueProto(op, attr, value, len(value), status)
        for output in inputs:
            lib.TFE_OpAddInput(op, output._handle, status)
        lib.TFE_Execute(op, results, count, status)
        if lib.TF_GetCode(status):
            raise error_of(status)
        delete = lib.TFE_DeleteTensorHandle
        if wanted == 1 == count[0] and (handle := results[0]):
            handles = [own(handle, delete, self._pointer, results[0])]
        else:
            handles = []
            for index in range(count[0]):
                if handle := results[index]:
                    handles.append(own(handle, delete, self._pointer, results[index]))
        if len(handles) != wanted:
            raise InternalError(f"it gave {len(handles)} outputs, not {wanted}")
        if cancellation is None:  # Otherwise the op still points at that manager.
            spare.append(scratch)
        return handles
