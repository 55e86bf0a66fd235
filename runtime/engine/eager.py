"""Runs each op at once, as it is built."""

import functools
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from types import ModuleType
from typing import Any

from google.protobuf.message import Message
from numpy.typing import NDArray

from opsmith.core.environment import Environment
from opsmith.core.forms import OpForm, settle_form
from opsmith.core.names import NameTable, check_name
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry, as_registry
from opsmith.core.schema import CACHE_SIZE, OpSchema
from opsmith.core.scope import Scope
from opsmith.engine import reach
from opsmith.engine.call_checks import check_calls
from opsmith.engine.diagnosis import explain
from opsmith.engine.eager_context import EagerContext, Kernel
from opsmith.engine.eager_values import EagerOperation
from opsmith.errors import EngineError, OpsmithTypeError, OpsmithValueError
from opsmith.files.reading import StrPath
from opsmith.protos.messages import ConfigProto, FunctionDef, NodeDef
from opsmith.protos.parsing import as_message
from opsmith.values.dtypes import DType
from opsmith.values.tensors import tensor_from_proto

__all__ = ["Eager"]

_FEED = "a placeholder is fed by a session; use a constant"
_FLOW = "it is part of a graph's control flow; use cond, while_loop or Python's own"
_SESSION = "it belongs to a session"
_GRAPH_ONLY = {
    **dict.fromkeys(["Placeholder", "PlaceholderV2"], _FEED),
    **dict.fromkeys(["Switch", "_SwitchN", "Merge", "Enter", "Exit"], _FLOW),
    **dict.fromkeys(["NextIteration", "LoopCond", "ControlTrigger"], _FLOW),
    **dict.fromkeys(["GetSessionHandle", "GetSessionHandleV2"], _SESSION),
    **dict.fromkeys(["GetSessionTensor", "DeleteSessionTensor"], _SESSION),
    **dict.fromkeys(["_Arg", "_DeviceArg", "_Retval", "_DeviceRetval"], _SESSION),
}

Recorder = Callable[[Operation], None]


class Eager(Environment):
    """The environment in which ops run as they are built: `Ops(Eager())`.

    `registry` is as for `Graph`, and `config` is a `ConfigProto`. Threads may share one.
    """

    _recorders: ContextVar[tuple[Recorder, ...]] = ContextVar("recorders", default=())
    """Each is called with every op that this thread runs, its `inputs` included."""

    def __init__(
        self,
        *,
        registry: Registry | ModuleType | StrPath | None = None,
        config: Message | bytes | None = None,
    ) -> None:
        super().__init__(as_registry(registry))
        self._names = _RepeatableNames()
        self._context = EagerContext(
            as_message(b"" if config is None else config, ConfigProto)
        )
        self._functions: dict[str, FunctionDef] = {}
        self._function_schemas: dict[str, OpSchema] = {}
        self._kernels: dict[OpForm, Kernel] = {}

    def _schema(self, op_type: str) -> OpSchema:
        if op_type in self._functions and op_type not in self._function_schemas:
            signature = self._functions[op_type].signature
            self._function_schemas[op_type] = OpSchema(signature)
        return self._function_schemas.get(op_type) or self.registry[op_type]

    def _is_recording(self) -> bool:
        return bool(self._recorders.get())

    def _add_functions(self, definitions: Iterable[FunctionDef]) -> None:
        for definition in definitions:
            name = definition.signature.name
            present = self._functions.get(name)
            if present is None:
                self._context.add_function(definition)
                self._functions[name] = definition
            elif present is not definition and present != definition:
                raise OpsmithValueError(f"another function is named {name!r}")

    def _add_constant(
        self, array: NDArray[Any], dtype: type[DType], name: str, scope: Scope | None
    ) -> Output[Any]:
        form = _constant_form(self.registry["Const"], dtype)
        device = "" if scope is None else scope._device
        op = EagerOperation(self, form, name, device, b"", scope)
        op._handles.append(self._context.new_handle(array, dtype))
        return op.outputs[0]

    def _add_op(
        self,
        form: OpForm,
        name: str,
        inputs: tuple[Output[Any], ...],
        controls: tuple[Operation, ...],
        device: str,
        tensor_attrs: bytes,
        scope: Scope | None,
    ) -> Operation:
        if tensor_attrs and form.schema.name == "Const":
            return self._add_const_op(form, name, tensor_attrs, scope)
        op = EagerOperation(self, form, name, device, tensor_attrs, scope)
        try:
            kernel = self._kernels.get(form) or self._prepare(op._traced(inputs))
            op._handles = self._context.execute(kernel, inputs, device, tensor_attrs)
        except EngineError as error:
            raise explain(error, [op._traced(inputs)], self._functions) from None
        if recorders := self._recorders.get():
            recorded = op._traced(inputs)
            for record in recorders:
                record(recorded)
        return op

    def _add_const_op(
        self, form: OpForm, name: str, tensor_attrs: bytes, scope: Scope | None
    ) -> Operation:
        """TensorFlow would keep a kernel for each value, for good."""
        tensor = NodeDef.FromString(tensor_attrs).attr["value"].tensor
        (dtype,) = form.output_dtypes
        if tensor.dtype != dtype.number:
            raise OpsmithTypeError(f"Const {name!r}: its value is not {dtype.name}")
        return self._add_constant(tensor_from_proto(tensor), dtype, name, scope).op

    def _prepare(self, op: Operation) -> Kernel:
        form, schema = op._form, op._schema
        reason = _GRAPH_ONLY.get(schema.name)
        if any(arg.is_ref for arg in (*schema.inputs, *schema.outputs)):
            reason = "it uses references; use ResourceVariable, or the op's newer form"
        if reason:
            raise OpsmithValueError(f"{op._label}: it needs a Graph, since {reason}")
        functions = reach.functions_of([form], self._functions)
        check_calls([op], functions, self._functions)
        reach.load_op_libraries([form], functions)
        if len(self._kernels) >= CACHE_SIZE:
            self._kernels.clear()
        kernel = self._kernels[form] = Kernel(form, self._functions)
        return kernel

    def _check_control(self, op: Operation) -> None:
        if op.env is not self:
            raise OpsmithValueError(f"control input {op.name!r} belongs to {op.env!r}")

    def __reduce__(self) -> str:
        raise OpsmithTypeError("an Eager cannot be copied or pickled")

    def __repr__(self) -> str:
        return f"<Eager at {id(self):#x}>"


class _RepeatableNames(NameTable):
    """Eager names serve only messages. Keeping them unique would keep them all."""

    __slots__ = ()

    def claim(self, prefix: str, name: str) -> str:
        is_known = type(name) is str
        self.latest = path = prefix + (_known_name if is_known else check_name)(name)
        return path

    def reserve(self, path: str) -> None:
        pass


_known_name = functools.lru_cache(maxsize=CACHE_SIZE)(check_name)


@functools.lru_cache(maxsize=CACHE_SIZE)
def _constant_form(schema: OpSchema, dtype: type[DType]) -> OpForm:
    return settle_form(schema, [], [schema.attrs["dtype"].encode(dtype)])
