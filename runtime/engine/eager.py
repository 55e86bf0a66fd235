"""Runs each op at once, as it is built."""

import dataclasses
import weakref
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, cast

from numpy.typing import NDArray

from opsmith.core.environment import Environment
from opsmith.core.forms import OpForm, constant_form
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, OpFields, form_of, label_of, schema_of
from opsmith.core.registry import Registry
from opsmith.core.scope import Scope, controls_of, plain
from opsmith.engine.call_checks import check_calls
from opsmith.engine.diagnosis import explain
from opsmith.engine.eager_context import EagerContext, Kernel, kernel_for
from opsmith.engine.eager_library import EagerLibrary
from opsmith.engine.eager_resources import (
    EagerResources,
    makes_resource,
    may_keep_handles,
)
from opsmith.engine.eager_values import EagerOperation
from opsmith.engine.library import Pointer
from opsmith.engine.lifetimes import hold
from opsmith.engine.op_libraries import load_libraries_of
from opsmith.errors import EngineError, OpsmithTypeError, OpsmithValueError
from opsmith.graphs.backend import Backend, HigherLayers
from opsmith.locations import Location, user_location
from opsmith.protos.messages import ConfigProto, NodeDef
from opsmith.protos.name_table import NameTable, note_valid, valid_names
from opsmith.values.attr_specs import CACHE_SIZE
from opsmith.values.dtypes import DType, kind_of
from opsmith.values.tensors import tensor_from_proto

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

recorders = ContextVar[tuple[Callable[[Operation], None], ...]]("recorders", default=())
"""Each is called with every op that this thread runs, its `inputs` included."""


@dataclasses.dataclass(slots=True)
class _Plan:
    """How to run the ops of one form."""

    kernel: Kernel
    functions: list[str]
    handle_outputs: list[int]
    makes_resource: bool
    keeps_handles: bool
    is_plain: bool
    """Whether it is a matter of the kernel alone."""


class EagerBackend(Backend):
    """The backend of an `Eager`."""

    is_eager = True

    def __init__(
        self,
        registry: Registry,
        layers: HigherLayers,
        config: ConfigProto,
        env: Environment,
    ) -> None:
        self._env = cast(Callable[[], Environment], weakref.ref(env))
        self._context = EagerContext(config)
        self._library = EagerLibrary(self._context)
        super().__init__(registry, layers, _RepeatableNames(), self._library)
        self._resources = EagerResources(self._context)
        self._plans: dict[OpForm, _Plan] = {}

    @property
    def env(self) -> Environment:  # type: ignore[override]
        """Held weakly, so that TensorFlow's context goes as soon as its last user does."""
        return self._env()

    def is_recording(self) -> bool:
        return bool(recorders.get())

    def add_constant(
        self,
        array: NDArray[Any],
        dtype: type[DType],
        name: str,
        scope: Scope | None,
        location: Location | None = None,
    ) -> Output[Any]:
        form = constant_form(self.registry["Const"], dtype)
        device = "" if scope is None else scope.device_string
        handles = [self._context.new_handle(array, dtype)]
        return self._new_op(
            (form, name, (), (), device, b"", scope, None), handles
        ).outputs[0]

    def add_op(self, fields: OpFields) -> Operation:
        form, name, inputs, _, device, own_bytes, scope, _ = fields
        if own_bytes and form.schema.name == "Const":
            return self._add_const_op(form, name, own_bytes, scope)
        try:
            plan = self._plans.get(form) or self._prepare(self._twin(fields, []))
            if plan.is_plain and not self._resources.dropped:
                handles = self._context.execute(plan.kernel, inputs, device, own_bytes)
            else:
                handles = self._execute_with_care(plan, fields)
        except EngineError as error:
            raise explain(error, [self._twin(fields, [])], self.library) from None
        if watching := recorders.get():
            twin = self._twin(fields, handles)
            for record in watching:
                record(twin)
        fields = form, name, (), (), device, own_bytes, scope, None
        return self._new_op(fields, handles)

    def _execute_with_care(self, plan: _Plan, fields: OpFields) -> list[Pointer]:
        """Runs an op, and keeps track of the resources and functions that are in use."""
        form, _, inputs, _, device, own_bytes, _, _ = fields
        resources = self._resources
        resources.free_dropped()
        if plan.keeps_handles:
            resources.keep(form, inputs)
        if plan.makes_resource:
            handles = resources.make(form, inputs, device, own_bytes)
        else:
            handles = self._context.execute(plan.kernel, inputs, device, own_bytes)
        for place in plan.handle_outputs:
            resources.pass_on(inputs, handles[place])
            if plan.functions:  # A function owns the resources that its body makes.
                hold(handles[place], list(map(self.library.find, plan.functions)))
        return handles

    def _new_op(self, fields: OpFields, handles: list[Pointer]) -> Operation:
        if (scope := fields[6]) is not None and controls_of(scope):
            # A scope's controls would keep earlier ops alive.
            fields = (*fields[:6], plain(scope), fields[7])
        op = EagerOperation(self._env(), fields, -1)
        op._handles = handles
        return op

    def _twin(self, fields: OpFields, handles: list[Pointer]) -> Operation:
        """An op with equal outputs that keeps its inputs and knows the user's line."""
        location = fields[7] or user_location()  # A copy of an op comes with its line.
        return self._new_op((*fields[:3], (), *fields[4:7], location), handles)

    def _add_const_op(
        self, form: OpForm, name: str, own_bytes: bytes, scope: Scope | None
    ) -> Operation:
        """Runs no kernel, since TensorFlow would keep one for each value, for good."""
        tensor = NodeDef.FromString(own_bytes).attr["value"].tensor
        (dtype,) = form.output_dtypes
        if tensor.dtype != dtype.number:
            raise OpsmithTypeError(f"Const {name!r}: its value is not {dtype.name}")
        return self.add_constant(tensor_from_proto(tensor), dtype, name, scope).op

    def _prepare(self, op: Operation) -> _Plan:
        form, schema = form_of(op), schema_of(op)
        reason = _GRAPH_ONLY.get(schema.name)
        if any(arg.is_ref for arg in (*schema.inputs, *schema.outputs)):
            reason = "it uses references; use ResourceVariable, or the op's newer form"
        if reason:
            raise OpsmithValueError(f"{label_of(op)}: it needs a Graph, since {reason}")
        functions = self.library.called_by_forms([form])
        check_calls([op], functions, self.library)
        load_libraries_of([form], functions)
        if functions:
            self._library.note_new_op()
        if len(self._plans) >= CACHE_SIZE:
            self._plans.clear()
        names = [function.signature.name for function in functions]
        places = [i for i, x in enumerate(form.output_dtypes) if kind_of(x) == "handle"]
        keeps = may_keep_handles(form, self.library, self.registry)
        plan = self._plans[form] = _Plan(
            self._kernel_for(form),
            names,
            places,
            makes_resource(form),
            keeps,
            not (places or keeps),
        )
        return plan

    def _kernel_for(self, form: OpForm) -> Kernel:
        return kernel_for(form, self.library)

    def __repr__(self) -> str:
        return f"<Eager at {id(self.env):#x}>"


class _RepeatableNames(NameTable):
    """Lets names repeat, since making them unique would mean remembering them all."""

    __slots__ = ()

    def claim(self, prefix: str, name: str) -> str:
        if type(name) is not str or name not in valid_names:
            note_valid(name)
        self.latest = path = prefix + name
        return path

    def reserve(self, path: str) -> None:
        pass
