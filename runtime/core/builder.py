"""Collects an op's inputs and attrs, checks them against its OpDef, and adds it."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from opsmith.core import operators
from opsmith.core.forms import OpForm, settle_form
from opsmith.core.inputs import (
    InputList,
    PendingConstant,
    TypedInput,
    constant_name,
    dtypes_of_groups,
    encode_tensor_attrs,
    find_typing,
    pack_lists,
    type_inputs,
)
from opsmith.core.op_classes import OperandOp
from opsmith.core.operands import D, Operand, OperandLike, Output
from opsmith.core.operation import Operation, as_operation, is_ref
from opsmith.core.resources import check_held_dtypes
from opsmith.core.schema import OpSchema
from opsmith.errors import OpsmithError, OpsmithTypeError, OpsmithValueError
from opsmith.locations import Location, Subject, user_location
from opsmith.protos.op_defs import successor_of
from opsmith.values.arguments import ArgDTypes
from opsmith.values.attr_specs import CACHE_SIZE
from opsmith.values.attrs import function_refs
from opsmith.values.devices import DeviceSpec, merge_devices
from opsmith.values.dtypes import DType, Resource
from opsmith.values.foreign import adopted
from opsmith.values.literals import simple_kind, to_array
from opsmith.wording import relabelled

if TYPE_CHECKING:
    from opsmith.core.environment import BuildTarget, Environment
    from opsmith.core.scope import HasOperation, Scope

# These can be iterated, but are no list of inputs: a set has no order, and each of the
# others is meant as one value.
_NOT_LISTS = (Operand, str, bytes, bytearray, np.ndarray, set, frozenset, Mapping)
_dtype_of = attrgetter("dtype")


class Draft(NamedTuple):
    """An op that is not built yet. Changing its lists and attrs changes the op."""

    env: "Environment"
    schema: OpSchema
    name: str
    scope: "Scope | None"
    inputs: list[Any]
    attrs: dict[str, Any]
    controls: list[Operation]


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
        self._controls: list[Operation] = []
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
        self._controls.append(as_operation(op))
        return self

    def set_device(self, device: DeviceSpec | str) -> Self:
        """Sets the op's device. Parts that this leaves open come from the scope's."""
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
        if scope is not None and not scope._is_bare:
            scope.apply(self)
        if not self._schema.is_plain:
            return self._build_with_helpers()
        # Most ops take only tensors that their own graph already has, or simple literals.
        inputs: list[Any] = []
        kinds: list[Any] = []
        has_literals = False
        for given in self._inputs:
            if isinstance(given, OperandOp):
                given = given.op.outputs[0]
            elif isinstance(given, Output):
                pass
            elif isinstance(given, Operand) and not given._is_lazy:
                given = given._output
            elif type(given) is InputList and (outputs := _own_outputs(given, env)):
                inputs += outputs
                kinds.append(tuple(map(_dtype_of, outputs)))
                continue
            elif kind := simple_kind(given):
                inputs.append(given)
                kinds.append(kind)
                has_literals = True
                continue
            else:
                return self._build_with_helpers()
            if given.op.env is not env:
                return self._build_with_helpers()
            inputs.append(given)
            kinds.append(given.dtype)
        if has_literals:
            return self._build_with_literals(inputs, tuple(kinds))
        form = None if self._attrs else self._schema.forms.get(tuple(kinds))
        if form is None or form.needs_checks or self._controls:
            form = self._check(kinds)
        return self._add(inputs, form, b"")

    def _build_with_literals(self, inputs: list[Any], kinds: Hashable) -> Operation:
        """Does what `_build_with_helpers` would, from the typing remembered for `kinds`.

        It leaves a literal that does not fit to that method, which words the error.
        """
        target, typings = self._env._target, self._schema.typings
        try:
            if (typing := typings.get(kinds)) is None and kinds not in typings:
                if len(typings) >= CACHE_SIZE:
                    typings.clear()
                typing = typings[kinds] = find_typing(self._schema, self._inputs)
            for place, dtype, _ in typing.literals if typing else ():
                inputs[place] = to_array(inputs[place], dtype)
        except OpsmithError:
            typing = None
        if typing is None or (self._attrs and typing.type_attrs & self._attrs.keys()):
            return self._build_with_helpers()
        form = None if self._attrs else self._schema.forms.get(typing.input_dtypes)
        if form is None or form.needs_checks or self._controls:
            form = self._check(list(typing.input_dtypes))
        location = None if target.is_eager else user_location()
        prefix, mark = self._helper_prefix(), target.mark()
        try:
            for place, dtype, name in typing.literals:
                name = target.names.claim(prefix, name)
                inputs[place] = target.add_constant(
                    inputs[place], dtype, name, self._scope, location
                )
            return self._add(inputs, form, b"", location)
        except BaseException:
            target.roll_back(mark)
            raise

    def _build_constant(self, dtype: type[DType], value: bytes) -> Operation:
        """Builds a `Const` whose value has been checked and encoded."""
        if self._scope is not None:
            self._scope.apply(self)
        self._attrs["dtype"] = dtype
        return self._add([], self._check([]), value)

    def _build_with_helpers(self) -> Operation:
        """Builds an op that needs constants, reads, captures or functions added first."""
        target, schema = self._env._target, self._schema
        mark = target.mark()
        try:
            if not schema.is_plain and self._needs_completion():
                target.complete(draft_of(self))
            groups = self._typed_inputs()
            try:
                tensor_attrs = encode_tensor_attrs(schema, self._attrs)
            except OpsmithError as error:
                raise relabelled(error, self._label) from None
            form = self._check(dtypes_of_groups(schema, groups))
            inputs = [self._tensor_for(value) for group in groups for value in group]
            return self._add(inputs, form, tensor_attrs)
        except BaseException:
            target.roll_back(mark)
            raise

    def _typed_inputs(self) -> list[list[TypedInput]]:
        self._inputs = adopted(self._inputs)
        try:
            return type_inputs(self._schema, self._inputs, self._attrs)
        except OpsmithError as error:
            refusal = relabelled(error, self._label)
        # Lists are searched for operands only now, so that literals cost no more.
        packed = pack_lists(self._schema, self._inputs, self._reader_scope)
        if packed is None:
            raise refusal
        self._inputs = packed
        return self._typed_inputs()

    def _needs_completion(self) -> bool:
        """Whether a function attr has a callable, or a dataset's elements are left out."""
        attrs, schema = self._attrs, self._schema
        if schema.function_attrs and any(map(callable, function_refs(attrs.values()))):
            return True
        return any(x in attrs and attrs[x] is None for x in schema.element_attrs)

    def _check(self, input_dtypes: list[ArgDTypes]) -> OpForm:
        """Finds or makes the form. To save a copy, it appends to `input_dtypes`."""
        schema, target = self._schema, self._env._target
        try:
            if schema.removed_in <= target.producer:
                raise self._removal()
            parts: list[Any] = input_dtypes
            count = len(input_dtypes)
            for name, value in self._attrs.items():
                spec = schema.attrs.get(name) or schema.attr(name, value)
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
                target.check_placeholders(form.placeholders)
            if self._controls:
                is_init = self._scope is not None and self._scope._is_init
                self._controls[:] = checked_controls(target, self._controls, is_init)
            return form
        except OpsmithError as error:
            raise relabelled(error, self._label) from None

    def _tensor_for(self, value: TypedInput) -> Output[Any]:
        env, target = self._env, self._env._target
        if isinstance(value, PendingConstant):
            array, array_dtype, dtype, arg_name = value
            name = env._names.claim(self._helper_prefix(), constant_name(arg_name))
            constant = target.add_constant(array, array_dtype, name, self._scope)
            if dtype is array_dtype:
                return constant
            return operators.cast(operators.home_of(constant.op), constant, dtype)
        return tensor_in(
            env, value, self._reader_scope, lambda: f"{self._label}: input "
        )

    def _helper_prefix(self) -> str:
        """An op's constants and reads go under its name, unless it runs functions.

        TensorFlow inlines a function's nodes under that name, and aborts on a clash.
        """
        if self._env._target.runs_functions(self._schema):
            return self._name[: self._name.rfind("/") + 1]
        return f"{self._name}/"

    def _reader_scope(self) -> "Scope":
        """Where a variable is read: under the consumer's name, device and controls."""
        from opsmith.core.scope import Scope, altered

        scope, controls = self._scope or Scope(self._env), tuple(self._controls)
        prefix = self._helper_prefix()
        return altered(scope, prefix=prefix, device=self._device, controls=controls)

    def _add(
        self,
        inputs: list[Output[Any]],
        form: OpForm,
        tensor_attrs: bytes,
        location: Location | None = None,
    ) -> Operation:
        target, scope = self._env._target, self._scope
        if self._schema.checks_inputs:
            self._check_inputs(form, inputs)
        if target.pending_reads:
            settle_reads(target, inputs)
        op = target.add_op(
            (
                form,
                self._name,
                tuple(inputs),
                tuple(self._controls) if self._controls else (),
                self._device,
                tensor_attrs,
                scope,
                None if target.is_eager else location or user_location(),
            )
        )
        self._is_spent = True
        if scope is not None and not scope._is_bare:
            scope.on_op_created(op)
        return op

    def _check_inputs(self, form: OpForm, inputs: list[Output[Any]]) -> None:
        try:
            if self._schema.takes_refs and self._env._target.has_references:
                check_references(form, inputs)
            if (rule := self._schema.resource_rule) and rule.aborts:
                check_held_dtypes(rule, form, inputs)
        except OpsmithError as error:
            raise relabelled(error, self._label) from None

    def _removal(self) -> OpsmithError:
        message = f"the op was removed in GraphDef version {self._schema.removed_in}"
        successor = successor_of(self._schema.op_def, self._env.registry.op_defs)
        return OpsmithValueError(
            f"{message}; use {successor}" if successor else message
        )

    @property
    def _label(self) -> str:
        return Subject(self._schema.name, self._name).label()

    def __repr__(self) -> str:
        return f"<OperationBuilder {self._name!r} {self._schema.name}>"


def draft_of(builder: OperationBuilder) -> Draft:
    lists = builder._inputs, builder._attrs, builder._controls
    return Draft(builder._env, builder._schema, builder._name, builder._scope, *lists)


def build_op(
    scope: "Scope",
    op_type: str,
    name: str,
    inputs: Sequence[Any] = (),
    attrs: Mapping[str, object] | None = None,
    controls: Iterable[Operation] = (),
) -> Operation:
    """Builds an op by its type. `inputs` has one item for each argument."""
    builder = scope.env.op_builder(op_type, name, scope)
    for arg, given in zip(builder._schema.inputs, inputs, strict=True):
        builder._inputs.append(InputList(given) if arg.is_list else given)
    builder._attrs.update(attrs or {})
    builder._controls += controls
    return builder.build()


def tensor_in(
    env: "Environment",
    operand: Operand[D],
    reader: Callable[[], "Scope"],
    role: Callable[[], str] = str,
) -> Output[D]:
    """The operand as a tensor of `env`. A variable is read in the scope `reader()`."""
    home = operand.op.env
    if home is not env and not env._target.can_use(home):
        raise OpsmithValueError(
            f"{role()}{operand.name!r} belongs to {home!r}, not to {env!r}"
        )
    output = operand._read(reader()) if operand._is_lazy else operand._output
    return output if output.op.env is env else env._target.capture(output)


def check_references(form: OpForm, inputs: Sequence[Output[Any]]) -> None:
    for arg in form.schema.inputs:
        if arg.is_ref and not all(map(is_ref, inputs[form.input_spans[arg.name]])):
            raise OpsmithTypeError(
                f"input {arg.name!r} must be a reference, such as the output of "
                "VariableV2"
            )


def settle_reads(target: "BuildTarget", inputs: Sequence[Output[Any]]) -> None:
    """Builds the pending comparisons, if an op on these inputs could write a variable."""
    if target.pending_reads and any(x.dtype is Resource for x in inputs):
        waiting = target.pending_reads.copy()
        target.pending_reads -= waiting
        for reference in waiting:
            if (comparison := reference()) is not None:
                comparison._settle()


def placed_by(
    scope: "Scope",
    schema: OpSchema,
    name: str,
    device: str,
    controls: Iterable[Operation],
) -> tuple[str, tuple[Operation, ...]]:
    """The device and controls that a copy of an op gets from `Scope.apply`."""
    builder = OperationBuilder(scope.env, schema, name, scope).set_device(device)
    builder._controls += controls
    scope.apply(builder)
    target = scope.env._target
    return builder._device, checked_controls(target, builder._controls, scope.is_init)


def _own_outputs(values: list[Any], env: "Environment") -> list[Output[Any]] | None:
    """The tensors of a list input, if `env` already has them all."""
    outputs = []
    for value in values:
        if isinstance(value, OperandOp):
            output = value.op.outputs[0]
        elif isinstance(value, Operand) and not value._is_lazy:
            output = value._output
        else:
            return None
        if output.op.env is not env:
            return None
        outputs.append(output)
    return outputs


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


def checked_controls(
    target: "BuildTarget", ops: Iterable[Operation], is_init: bool
) -> tuple[Operation, ...]:
    controls = usable_controls(ops, is_init)
    for op in controls:
        if not target.can_use(op.env):
            place = (
                f"belongs to {op.env!r}" if target.is_eager else "is in another graph"
            )
            raise OpsmithValueError(f"control input {op.name!r} {place}")
    return controls
