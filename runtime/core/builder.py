"""Collects an op's inputs and attrs, checks them against its OpDef, and adds it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from opsmith.core import operators, services
from opsmith.core.forms import ArgDTypes, OpForm, settle_form
from opsmith.core.inputs import InputList, PendingConstant, TypedInput, type_inputs
from opsmith.core.locations import op_label, user_location
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.schema import CACHE_SIZE, OpSchema
from opsmith.core.tensor_attrs import encode_tensor_attrs
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.protos.op_defs import successor_of
from opsmith.values.attrs import FunctionRef, function_refs
from opsmith.values.devices import DeviceSpec, merge_devices
from opsmith.values.dtypes import DType
from opsmith.values.tensors import tensor_attr_entry
from opsmith.wording import relabelled

if TYPE_CHECKING:
    from opsmith.core.environment import Environment
    from opsmith.core.scope import HasOperation, Scope

# A set has no order, and the others would be taken apart by mistake.
_NOT_LISTS = (Operand, str, bytes, bytearray, np.ndarray, set, frozenset, Mapping)


class OperationBuilder:
    """Builds one op. Get one from `Scope.op_builder`."""

    __slots__ = (
        "_env",
        "_schema",
        "_name",
        "_scope",
        "_inputs",
        "_attrs",
        "_controls",
        "_added_controls",
        "_device",
        "_is_spent",
    )

    def __init__(
        self, env: "Environment", schema: OpSchema, name: str, scope: "Scope | None"
    ) -> None:
        self._env = env
        self._schema = schema
        self._name = name
        self._scope = scope
        self._inputs: list[Any] = []
        self._attrs: dict[str, Any] = {}
        self._controls: tuple[Operation, ...] = ()
        self._added_controls: list[Operation] | None = None
        self._device = ""
        self._is_spent = False

    def add_input(self, operand: OperandLike[Any]) -> Self:
        """Gives the OpDef's next input. A literal or array becomes a constant."""
        self._inputs.append(operand)
        return self

    def add_input_list(self, operands: Sequence[OperandLike[Any]]) -> Self:
        """Gives the OpDef's next input, where that is a list."""
        is_list = isinstance(operands, (list, tuple)) or (
            isinstance(operands, Iterable) and not isinstance(operands, _NOT_LISTS)
        )
        # Anything else is refused by `build`, which knows the argument's name.
        self._inputs.append(InputList(operands) if is_list else operands)
        return self

    def add_control_input(self, op: "Operation | HasOperation") -> Self:
        """Makes the op wait for another."""
        self._added_controls = self._added_controls or []
        self._added_controls.append(as_operation(op))
        return self

    def set_device(self, device: DeviceSpec | str) -> Self:
        """Sets the op's device. The scope's fills the parts that this leaves open."""
        self._device = merge_devices("", device)
        return self

    def set_attr(self, name: str, value: object) -> Self:
        """Sets an attr of the OpDef, or a free one whose name starts with `_`."""
        self._attrs[name] = value
        return self

    def build(self) -> Operation:
        """Checks the op and adds it, or raises and adds nothing."""
        if self._is_spent:
            raise OpsmithValueError(f"{self._label}: this builder has built its op")
        scope, env = self._scope, self._env
        if self._added_controls:
            self._controls += tuple(self._added_controls)
        if scope is not None:
            scope.apply(self)
        if not self._schema.is_plain:
            return self._build_with_helpers()
        # Most ops take only tensors that their own graph already has.
        inputs: list[Output[Any]] = []
        input_dtypes: list[ArgDTypes] = []
        for given in self._inputs:
            if isinstance(given, Operand):
                if given._is_lazy or (output := given._output)._env is not env:
                    return self._build_with_helpers()
                inputs.append(output)
                input_dtypes.append(output.dtype)
            elif type(given) is InputList and (outputs := _own_outputs(given, env)):
                inputs += outputs
                input_dtypes.append(tuple([x.dtype for x in outputs]))
            else:
                return self._build_with_helpers()
        return self._add(inputs, self._check(input_dtypes), b"")

    def _build_constant(self, array: NDArray[Any], dtype: type[DType]) -> Operation:
        """Builds a `Const` whose value has been checked. A third of all ops are these."""
        if self._scope is not None:
            self._scope.apply(self)
        form = self._schema.forms.get(dtype)
        if form is None or self._controls:
            self._attrs["dtype"] = dtype
            form = self._schema.forms[dtype] = self._check([])
        try:
            value = tensor_attr_entry("value", array, dtype)
        except OpsmithError as error:
            raise self._located(error) from None
        return self._add([], form, value)

    def _build_with_helpers(self) -> Operation:
        """Builds an op that needs constants, reads, captures or functions added first."""
        env, schema = self._env, self._schema
        mark = env._mark()
        try:
            if not schema.is_plain and self._needs_completion():
                services.completion().complete(self)
            try:
                groups = type_inputs(schema, self._inputs, self._attrs)
                tensor_attrs = encode_tensor_attrs(schema, self._attrs)
            except OpsmithError as error:
                raise self._located(error) from None
            form = self._check(
                [
                    tuple([x.dtype for x in group]) if arg.is_list else group[0].dtype
                    for arg, group in zip(schema.inputs, groups, strict=True)
                ]
            )
            inputs = [self._tensor_for(value) for group in groups for value in group]
            if schema.function_attrs:
                for function in function_refs(self._attrs.values()):
                    env._add_functions(function._definitions())
            return self._add(inputs, form, tensor_attrs)
        except BaseException:
            env._roll_back(mark)
            raise

    def _needs_completion(self) -> bool:
        attrs, schema = self._attrs, self._schema
        for value in map(attrs.get, schema.function_attrs):
            for item in value if isinstance(value, list | tuple) else [value]:
                if callable(item) and type(item) is not FunctionRef:
                    return True
        return any(
            name in attrs and attrs[name] is None for name in schema.element_attrs
        )

    def _check(self, input_dtypes: list[ArgDTypes]) -> OpForm:
        """Uses up `input_dtypes`: with the encoded attrs, they are the form's key."""
        schema, env = self._schema, self._env
        try:
            if schema.removed_in <= env._producer:
                raise self._removal()
            parts: list[Any] = input_dtypes
            count = len(input_dtypes)
            for name, value in self._attrs.items():
                spec = schema.attrs.get(name) or schema.attr(name)
                if spec.kind != "tensor" and (
                    value is not None or spec.kind == "shape"
                ):
                    parts.append(spec.encode(value))
            key = tuple(parts)
            form = schema.forms.get(key)
            if form is None:
                form = settle_form(schema, parts[:count], parts[count:])
                if len(schema.forms) >= CACHE_SIZE:
                    schema.forms.clear()
                schema.forms[key] = form
            if form.placeholders:
                env._check_placeholders(form.placeholders)
            if self._controls:
                self._check_controls()
            return form
        except OpsmithError as error:
            raise self._located(error) from None

    def _check_controls(self) -> None:
        is_init = self._scope is not None and self._scope.is_init
        controls = usable_controls(self._controls, is_init)
        for op in controls:
            self._env._check_control(op)
        self._controls = controls

    def _tensor_for(self, value: TypedInput) -> Output[Any]:
        env, scope = self._env, self._scope
        if isinstance(value, PendingConstant):
            array, array_dtype, dtype, arg_name = value
            name = env._names.claim(self._helper_prefix(), arg_name.lstrip("_") or "x")
            constant = env._add_constant(array, array_dtype, name, scope)
            if dtype is array_dtype:
                return constant
            return operators.cast(constant._home(), constant, dtype)
        home = value.op.env if value._is_lazy else value._output._env
        if home is not env and not env._can_capture(home):
            raise OpsmithValueError(
                f"{self._label}: input {value.name!r} belongs to {home!r}, not to {env!r}"
            )
        output = value._read(self._reader_scope()) if value._is_lazy else value._output
        return output if output._env is env else env._capture(output)

    def _helper_prefix(self) -> str:
        """Constants and reads go under the op's name, but beside one that runs functions.

        TensorFlow inlines a function's nodes under that name, and aborts on a clash.
        """
        if self._env._runs_functions(self._schema):
            return self._name[: self._name.rfind("/") + 1]
        return f"{self._name}/"

    def _reader_scope(self) -> "Scope":
        """Where a variable is read: under the consumer's name, device and controls."""
        from opsmith.core.scope import Scope

        scope = (self._scope or Scope(self._env))._at(
            self._helper_prefix(), self._device
        )
        scope._controls = self._controls
        return scope

    def _add(
        self, inputs: list[Output[Any]], form: OpForm, tensor_attrs: bytes
    ) -> Operation:
        if self._schema.takes_refs and self._env._has_references:
            self._check_refs(inputs, form)
        scope = self._scope
        op = self._env._add_op(
            form,
            self._name,
            tuple(inputs),
            self._controls,
            self._device,
            tensor_attrs,
            scope,
        )
        self._is_spent = True
        if scope is not None:
            scope.on_op_created(op)
        return op

    def _check_refs(self, inputs: list[Output[Any]], form: OpForm) -> None:
        for arg in self._schema.inputs:
            given = inputs[form.span_of(self._schema.inputs, arg.name)]
            if arg.is_ref and not all(map(is_ref, given)):
                raise OpsmithTypeError(
                    f"{self._label}: input {arg.name!r} must be a reference, such as "
                    "the output of VariableV2"
                )

    def _removal(self) -> OpsmithError:
        message = f"the op was removed in GraphDef version {self._schema.removed_in}"
        successor = successor_of(self._schema.op_def, self._env.registry.op_defs)
        return OpsmithValueError(
            f"{message}; use {successor}" if successor else message
        )

    @property
    def _label(self) -> str:
        return op_label(user_location(), self._schema.name, self._name)

    def _located(self, error: OpsmithError) -> OpsmithError:
        return relabelled(error, self._label)

    def __repr__(self) -> str:
        return f"<OperationBuilder {self._name!r} {self._schema.name}>"


def _own_outputs(values: list[Any], env: "Environment") -> list[Output[Any]] | None:
    """The tensors of a list input, if `env` already has them all."""
    outputs = []
    for value in values:
        if not isinstance(value, Operand) or value._is_lazy:
            return None
        outputs.append(value._output)
        if outputs[-1]._env is not env:
            return None
    return outputs


def is_ref(output: Output[Any]) -> bool:
    op = output.op
    return any(
        arg.is_ref and output in op.output_list(arg.name) for arg in op._schema.outputs
    )


def as_operation(value: object) -> Operation:
    op = getattr(value, "op", value)
    if not isinstance(op, Operation):
        raise OpsmithTypeError(f"a control input is an op, not {value!r:.60}")
    return op


def usable_controls(ops: Iterable[Operation], is_init: bool) -> tuple[Operation, ...]:
    """Drops repeats, and init ops that an ordinary op would run a second time."""
    unique = dict.fromkeys(ops)
    if not is_init:
        return tuple(op for op in unique if not op.is_init)
    for op in unique:
        if not op.is_init:
            raise OpsmithValueError(
                f"an init op cannot wait for {op.name!r}, which is not an init op"
            )
    return tuple(unique)
