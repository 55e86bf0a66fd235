"""The context that ops are built in: name prefix, device, controls, init."""

from collections.abc import Iterable
from typing import ClassVar, Protocol, Self

from opsmith.core.builder import OperationBuilder, as_operation, usable_controls
from opsmith.core.environment import Environment
from opsmith.core.names import check_name, is_name
from opsmith.core.operands import Operand
from opsmith.core.operation import Operation
from opsmith.errors import OpsmithTypeError
from opsmith.values.devices import DeviceSpec, merge_devices


class HasOperation(Protocol):
    """An op object or an operand."""

    @property
    def op(self) -> Operation: ...


class Scope:
    """Never changes: each `with_*` gives a new scope that inherits the rest."""

    __slots__ = ("env", "_prefix", "_op_name", "_device", "_controls", "_is_init")

    env: Environment
    _prefix: str
    _op_name: str | None
    _device: str
    _controls: tuple[Operation, ...]
    _is_init: bool
    _is_fixed: ClassVar[bool] = False

    def __init__(self, env: "Environment | Scope") -> None:
        """The root scope of a graph or of eager execution, or a copy of a scope."""
        if isinstance(env, Scope):
            self.env, self._prefix, self._op_name = env.env, env._prefix, env._op_name
            self._device, self._controls = env._device, env._controls
            self._is_init = env._is_init
        elif isinstance(env, Environment):
            self.env, self._prefix, self._op_name = env, "", None
            self._device, self._controls, self._is_init = "", (), False
        else:
            raise OpsmithTypeError(f"expected a Graph, Eager or Scope, not {env!r:.60}")

    @property
    def device_string(self) -> str:
        return self._device

    @property
    def is_init(self) -> bool:
        return self._is_init

    @staticmethod
    def is_valid_op_name(name: str) -> bool:
        return isinstance(name, str) and is_name(name) is not None

    def make_op_name(self, default: str) -> str:
        """Reserves the prefix plus the `with_name` name, or else `default`, made unique."""
        return self.env._names.claim(self._prefix, self._op_name or default)

    def make_unique(self, id: str) -> str:
        """Reserves `id`, made unique, with no prefix."""
        return self.env._names.claim("", id)

    def with_name(self, name: str) -> Self:
        """Names ops `name`, `name_1` and so on, under the same prefix."""
        scope = self._copy()
        scope._op_name = check_name(name)
        return scope

    def with_sub_scope(self, name: str) -> Self:
        """Adds `name/` to the prefix, or `name_1/` if that is taken."""
        return self._at(f"{self.env._names.claim(self._prefix, name)}/", self._device)

    def with_name_as_sub_scope(self, default: str) -> Self:
        """The sub-scope for a composite op: the `with_name` name, or else `default`."""
        return self.with_sub_scope(self._op_name or default)

    def with_device(self, spec: DeviceSpec | str | None) -> Self:
        """Merges `spec` over the outer device. None clears it."""
        scope = self._copy()
        scope._device = "" if spec is None else merge_devices(self._device, spec)
        return scope

    def with_control_dependencies(
        self, ops: Iterable[Operation | HasOperation] | None
    ) -> Self:
        """Makes ops wait for these, besides the outer ones. None clears them."""
        return self.with_control_dependency_ops(
            None if ops is None else _operations(ops)
        )

    def with_control_dependency_ops(self, ops: Iterable[Operation] | None) -> Self:
        """`with_control_dependencies`, for operations."""
        scope = self._copy()
        controls = () if ops is None else (*self._controls, *_operations(ops))
        scope._controls = usable_controls(controls, self._is_init)
        return scope

    def with_init_scope(self) -> Self:
        """Builds init ops, which a session runs once. Drops outer controls."""
        scope = self._copy()
        if not self._is_init:
            scope.env, scope._controls, scope._is_init = self.env._init_env(), (), True
        return scope

    def op_builder(self, type: str, name: str) -> OperationBuilder:
        """Starts an op of `type` in this scope. `name` is its default name."""
        return self.env.op_builder(type, self.make_op_name(name), self)

    def apply(self, builder: OperationBuilder) -> OperationBuilder:
        """Gives a builder this scope's device and control inputs."""
        if self._device:
            own = builder._device
            builder._device = merge_devices(self._device, own) if own else self._device
        if self._controls:
            builder._controls = self._controls + builder._controls
        return builder

    def on_op_created(self, op: Operation) -> None:
        """Registers `op` as an init op, if this is an init scope."""
        if self._is_init and not op.is_init:
            op.env._mark_init(op)

    def refresh_names(self) -> None:
        """Takes in names added to the graph by other means.

        Imports and builders reserve their names at once, so no program needs this.
        """
        for op in getattr(self.env, "operations", ()):
            self.env._names.reserve(op.name)

    def _copy(self) -> Self:
        scope = object.__new__(type(self))
        Scope.__init__(scope, self)
        return scope

    def _at(self, prefix: str, device: str) -> Self:
        """This scope with exactly that prefix and device, and no pending name."""
        scope = self._copy()
        scope._prefix, scope._device, scope._op_name = prefix, device, None
        return scope

    def _plain(self) -> "Scope":
        """Only this scope's prefix and device."""
        if self._op_name or self._controls or self._is_init:
            return self._moved_to(self.env)
        return self

    def _moved_to(self, env: Environment) -> "Scope":
        return FixedScope(env)._at(self._prefix, self._device)

    def __repr__(self) -> str:
        details = {
            "prefix": self._prefix,
            "name": self._op_name,
            "device": self._device,
            "controls": [op.name for op in self._controls],
            "init": self._is_init,
        }
        shown = "".join(f" {key}={value!r}" for key, value in details.items() if value)
        return f"<{type(self).__name__} of {self.env!r}{shown}>"


def _operations(ops: object) -> Iterable[Operation]:
    if isinstance(ops, Operand) or hasattr(ops, "op") or not isinstance(ops, Iterable):
        raise OpsmithTypeError(f"expected a list of ops, not {ops!r:.60}")
    return map(as_operation, ops)


class FixedScope(Scope):
    """Builds in its own environment even while a function is traced inside that."""

    __slots__ = ()
    _is_fixed = True
