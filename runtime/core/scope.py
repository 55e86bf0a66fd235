"""The context that ops are built in: name prefix, device, controls, init."""

from collections.abc import Callable, Iterable
from operator import attrgetter, methodcaller
from typing import ClassVar, Protocol, Self, TypeVar

from opsmith.core.builder import OperationBuilder, usable_controls
from opsmith.core.environment import BuildTarget, Environment
from opsmith.core.operands import Operand
from opsmith.core.operation import Operation, as_operation
from opsmith.core.operators import traced_body
from opsmith.errors import OpsmithTypeError
from opsmith.protos.name_table import check_name, is_name
from opsmith.values.devices import DeviceSpec, merge_devices

S = TypeVar("S", bound="Scope")


class HasOperation(Protocol):
    """An op object or an operand."""

    @property
    def op(self) -> Operation: ...


class Scope:
    """Never changes: each `with_*` gives a new scope that inherits the rest."""

    __slots__ = (
        "env",
        "_prefix",
        "_op_name",
        "_device",
        "_controls",
        "_is_init",
        "_is_bare",
    )

    env: Environment
    _prefix: str
    _op_name: str | None
    _device: str
    _controls: tuple[Operation, ...]
    _is_init: bool
    _is_bare: bool
    """Whether it gives an op only a name, and neither it nor `env` overrides a hook.
    Building then need not call the hooks."""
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
        self._is_bare = (
            not (self._device or self._controls or self._is_init)
            and _hooks_of(type(self)) == _PLAIN_HOOKS
            and getattr(self.env.op_builder, "__func__", None) is _PLAIN_OP_BUILDER
        )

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
        name = default if self._op_name is None else self._name_over(default)
        return self.env._names.claim(self._prefix, name)

    def _name_over(self, default: str) -> str:
        """A bad default is refused even if unused, or its op would work only when named."""
        check_name(default)
        return self._op_name or default

    def make_unique(self, id: str) -> str:
        """Reserves `id`, made unique, with no prefix."""
        return self.env._names.claim("", id)

    def with_name(self, name: str) -> Self:
        """Names ops `name`, `name_1` and so on, under the same prefix."""
        return altered(self, name=check_name(name))

    def with_sub_scope(self, name: str) -> Self:
        """Adds `name/` to the prefix, or `name_1/` if that is taken."""
        return altered(self, prefix=f"{self.env._names.claim(self._prefix, name)}/")

    def with_name_as_sub_scope(self, default: str) -> Self:
        """The sub-scope for a composite op: the `with_name` name, or else `default`."""
        return self.with_sub_scope(self._name_over(default))

    def with_device(self, spec: DeviceSpec | str | None) -> Self:
        """Merges `spec` over the outer device. None clears it."""
        device = "" if spec is None else merge_devices(self._device, spec)
        return altered(self, device=device)

    def with_control_dependencies(
        self, ops: Iterable[Operation | HasOperation] | None
    ) -> Self:
        """Makes ops wait for these, besides the outer ones. None clears them."""
        return self.with_control_dependency_ops(
            None if ops is None else _operations(ops)
        )

    def with_control_dependency_ops(self, ops: Iterable[Operation] | None) -> Self:
        """`with_control_dependencies`, for operations."""
        controls = () if ops is None else (*self._controls, *_operations(ops))
        return altered(self, controls=usable_controls(controls, self._is_init))

    def with_init_scope(self) -> Self:
        """Builds init ops, which a session runs once. Drops outer controls."""
        scope = self._copy()
        if not self._is_init:
            scope.env, scope._controls = self.env._target.init_env(), ()
            scope._is_init, scope._is_bare = True, False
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
            builder._controls[:0] = self._controls
        return builder

    def on_op_created(self, op: Operation) -> None:
        """Registers `op` as an init op, if this is an init scope."""
        if self._is_init and not op.is_init:
            op.env._target.mark_init(op)

    def refresh_names(self) -> None:
        """Takes in names added to the graph by other means.

        Imports and builders reserve their names at once, so no program needs this.
        """

    def _copy(self) -> Self:
        scope = object.__new__(type(self))
        Scope.__init__(scope, self)
        return scope

    def _plain(self) -> "Scope":
        """Only this scope's prefix and device."""
        if self._op_name or self._controls or self._is_init:
            return self._moved_to(self.env)
        return self

    def _inside(self, body: BuildTarget) -> Self:
        """Where this scope's ops go while `body` is being traced."""
        is_outer = self.env is not body.env and body.can_use(self.env)
        if self._is_init or self._is_fixed or not is_outer:
            return self
        inner = altered(self, prefix="", name=self._op_name)
        inner.env = body.env
        return inner

    def _moved_to(self, env: Environment) -> "Scope":
        return altered(FixedScope(env), prefix=self._prefix, device=self._device)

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


# `__dictoffset__` differs for a class whose instances could have hooks of their own.
_hooks_of = attrgetter(
    "make_op_name", "op_builder", "apply", "on_op_created", "__dictoffset__"
)
_PLAIN_HOOKS, _PLAIN_OP_BUILDER = _hooks_of(Scope), Environment.op_builder


def _operations(ops: object) -> Iterable[Operation]:
    if isinstance(ops, Operand) or hasattr(ops, "op") or not isinstance(ops, Iterable):
        raise OpsmithTypeError(f"expected a list of ops, not {ops!r:.60}")
    return map(as_operation, ops)


class FixedScope(Scope):
    """Builds in its own environment even while a function is traced inside that."""

    __slots__ = ()
    _is_fixed = True


# The rest of opsmith uses a scope through these, since a member would be public API.
prefix_of: Callable[[Scope], str] = attrgetter("_prefix")
pending_name_of: Callable[[Scope], str | None] = attrgetter("_op_name")
controls_of: Callable[[Scope], tuple[Operation, ...]] = attrgetter("_controls")
plain: Callable[[Scope], Scope] = methodcaller("_plain")


def altered(
    scope: S,
    *,
    prefix: str | None = None,
    name: str | None = None,
    device: str | None = None,
    controls: tuple[Operation, ...] | None = None,
) -> S:
    """A copy with exactly these parts, unchecked. A prefix drops the pending name."""
    copy = scope._copy()
    if prefix is not None or name is not None:
        copy._prefix, copy._op_name = scope._prefix if prefix is None else prefix, name
    if device is not None:
        copy._device = device
    if controls is not None:
        copy._controls = controls
    if device or controls:
        copy._is_bare = False
    return copy


def named(scope: S, name: str | None) -> S:
    """The scope for a function that takes an optional `name`."""
    return scope if name is None else scope.with_name(name)


def innermost(scope: Scope) -> Scope:
    """`scope`, moved into the function that is being traced inside its graph, if any."""
    if not isinstance(scope, Scope):
        scope = Scope(scope)
    body = traced_body.get()
    return scope if body is None else scope._inside(body)


def beside(scope: S) -> S:
    """Where the constants and reads of an op that has taken the pending name go."""
    return altered(scope, prefix=scope._prefix)
