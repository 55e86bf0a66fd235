"""A scope that can say all that a model's file can."""

from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

from opsmith.core.builder import OperationBuilder, as_operation
from opsmith.core.constant import Constant
from opsmith.core.environment import Environment
from opsmith.core.graph import Graph
from opsmith.core.operands import D, Operand
from opsmith.core.operation import Operation
from opsmith.core.registry import Registry, as_registry
from opsmith.core.renaming import SHARING_ATTRS, _prefix_state
from opsmith.core.scope import HasOperation, Scope
from opsmith.errors import OpsmithValueError
from opsmith.protos import wire
from opsmith.protos.messages import AttrValue, NodeDef
from opsmith.rebuild.values import filled_tensor
from opsmith.values.attrs import attr_to_proto
from opsmith.values.devices import DeviceSpec
from opsmith.values.literals import TensorLike, to_bytes
from opsmith.values.shapes import ShapeLike


class _Model(NamedTuple):
    """What all the scopes of one `build` share."""

    root: str
    """The prefix that the caller builds the model under."""
    output_shapes: Mapping[str, Mapping[str, Sequence[ShapeLike | None]]]
    registries: tuple[Registry, ...]
    function: str = ""


class ExactScope(Scope):
    """Takes names, devices and control inputs as they are written.

    A file can have an op `W` beside `W/read`, which a `Scope` would rename. Here
    nothing gets a suffix, so a name that an op already has is an error.
    """

    __slots__ = ("_model", "_attrs")

    def __init__(
        self,
        scope: Scope,
        *,
        output_shapes: (
            Mapping[str, Mapping[str, Sequence[ShapeLike | None]]] | None
        ) = None,
        packages: Iterable[ModuleType] = (),
        producer: int | None = None,
    ) -> None:
        """`output_shapes` gives the attr `_output_shapes` by function ("" for none)
        and op. `op_builder` looks in `packages` first. `producer` is the GraphDef
        version that a model with removed ops needs.
        """
        super().__init__(scope)
        self._op_name = None
        registries = tuple(map(as_registry, packages))
        self._model = _Model(self._prefix, output_shapes or {}, registries)
        self._attrs: Mapping[str, bytes] = {}
        if producer is not None and producer < self.env._producer:
            _lower_version(self.env, producer)

    def make_op_name(self, default: str) -> str:
        names = self.env._names
        names.latest = name = self._prefix + (self._op_name or default)
        names.reserve(name)
        return name

    def with_name(self, name: str) -> Self:
        scope = self._copy()
        scope._op_name = name
        return scope

    def with_sub_scope(self, name: str) -> Self:
        return self._at(f"{self._prefix}{name}/", self._device)

    def with_device(self, spec: DeviceSpec | str | None) -> Self:
        if self._device or not isinstance(spec, str):
            return super().with_device(spec)
        scope = self._copy()
        scope._device = spec
        return scope

    def with_control_dependency_ops(self, ops: Iterable[Operation] | None) -> Self:
        scope = self._copy()
        scope._controls = () if ops is None else (*self._controls, *ops)
        return scope

    def with_attrs(self, attrs: Mapping[str, object]) -> Self:
        """Gives ops these attrs, which their OpDefs do not declare."""
        scope = self._copy()
        entries = {name: _entry(name, attr_to_proto(v)) for name, v in attrs.items()}
        scope._attrs = {**self._attrs, **entries}
        return scope

    def with_colocation(self, *names: str) -> Self:
        """Places ops with those of these full names, which may be built later."""
        groups = [f"loc:@{self._model.root}{name}" for name in names]
        return self.with_attrs({"_class": groups})

    def filled(
        self,
        shape: Sequence[int],
        value: TensorLike,
        dtype: type[D],
        *,
        name: str = "Const",
    ) -> Constant[D]:
        """A constant of one value throughout, which the graph stores once."""
        builder = self.op_builder("Const", name).set_attr("dtype", dtype)
        builder.set_attr("value", filled_tensor(shape, value, dtype))
        return Constant(builder.build().outputs[0])

    def close_loop(
        self, merge: Operation | HasOperation, index: int, value: Operand[Any]
    ) -> None:
        """Makes `value`, which depends on `merge`, its input at `index`."""
        if not isinstance(self.env, Graph):
            raise OpsmithValueError("a TensorFlow 1 loop can only be built in a Graph")
        self.env._replace_input(as_operation(merge), index, value._output)

    def op_builder(self, type: str, name: str) -> OperationBuilder:
        for registry in self._model.registries:
            if type in registry.op_defs:
                name = self.make_op_name(name)
                return self.env.op_builder(registry[type], name, self)
        return super().op_builder(type, name)

    def apply(self, builder: OperationBuilder) -> OperationBuilder:
        # As with an import, copies under different prefixes share no state.
        if root := self._model.root:
            node = NodeDef(op=builder._schema.name)
            for name in SHARING_ATTRS:
                if isinstance(value := builder._attrs.get(name), str | bytes):
                    node.attr[name].s = to_bytes(value)
            _prefix_state(node, root.encode())
            for name in node.attr:
                builder.set_attr(name, node.attr[name].s)
        return super().apply(builder)

    def on_op_created(self, op: Operation) -> None:
        """Adds what the builder refuses or drops: unknown attrs, repeated controls."""
        super().on_op_created(op)
        root, output_shapes, _, function = self._model
        entries = list(self._attrs.values())
        shapes = output_shapes.get(function, {}).get(op.name.removeprefix(root))
        if shapes is not None:
            value = attr_to_proto(shapes, "list(shape)")
            entries.append(_entry("_output_shapes", value))
        op._tensor_attrs += b"".join(entries)
        if self._controls:
            given = set(self._controls)
            own = [each for each in op.control_inputs if each not in given]
            op.control_inputs = (*self._controls, *own)

    def _copy(self) -> Self:
        scope = super()._copy()
        scope._model, scope._attrs = self._model, self._attrs
        return scope

    def _plain(self) -> Scope:
        # Operators on the model's operands name their ops as anywhere else.
        return Scope(self.env)._at(self._prefix, self._device)

    def _in_function(self, name: str, body: Environment) -> "ExactScope":
        scope = ExactScope(Scope(body))
        scope._model = self._model._replace(root="", function=name)
        return scope


def _entry(name: str, value: AttrValue) -> bytes:
    return wire.attr_entry(name, value.SerializeToString(deterministic=True))


def _lower_version(env: Environment, producer: int) -> None:
    if not isinstance(env, Graph) or env._ops:
        raise OpsmithValueError(
            f"this model has ops that were removed after GraphDef version {producer}; "
            "build it in an empty Graph, which then takes that version"
        )
    env._producer = env._versions.producer = producer
