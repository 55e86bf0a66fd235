"""A scope that builds ops exactly as a model's file has them."""

from collections.abc import Iterable, Mapping, Sequence
from types import ModuleType
from typing import Any, NamedTuple, Self

from opsmith.core.builder import OperationBuilder, draft_of
from opsmith.core.constant import Constant
from opsmith.core.environment import Environment
from opsmith.core.operands import D, Operand, output_of
from opsmith.core.operation import Operation, as_operation
from opsmith.core.registry import Registry, as_registry
from opsmith.core.scope import (
    HasOperation,
    Scope,
    altered,
    beside,
    controls_of,
    pending_name_of,
    prefix_of,
)
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import backend_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.importing import run_at_version
from opsmith.graphs.renaming import SHARING_ATTRS, prefix_state
from opsmith.protos.messages import NodeDef
from opsmith.protos.op_kinds import COLOCATION_ATTR, COLOCATION_PREFIX, SHAPES_ATTR
from opsmith.rebuild.values import filled_tensor
from opsmith.values.attr_specs import Verbatim
from opsmith.values.attrs import attr_to_proto
from opsmith.values.devices import DeviceSpec
from opsmith.values.literals import TensorLike, to_bytes
from opsmith.values.shapes import ShapeLike

_OutputShapes = Mapping[str, Mapping[str, Sequence[ShapeLike | None]]]


class _Model(NamedTuple):
    """What all the scopes of one `build` share."""

    root: str
    """The prefix that the caller builds the model under."""
    output_shapes: _OutputShapes
    registries: tuple[Registry, ...]
    function: str = ""


class ExactScope(Scope):
    """Takes names, devices and control inputs as they are written.

    A file can have an op `W` beside `W/read`, which a `Scope` would rename. Here
    nothing gets a suffix, so a name that an op already has is an error.
    """

    __slots__ = ("_model", "_free_attrs")

    def __init__(
        self,
        scope: Scope,
        *,
        output_shapes: _OutputShapes | None = None,
        packages: Iterable[ModuleType] = (),
        producer: int | None = None,
    ) -> None:
        """`output_shapes` gives the attr `_output_shapes` by function ("" for none)
        and op. `op_builder` looks in `packages` first. `producer` is the GraphDef
        version that a model with removed ops needs.
        """
        super().__init__(beside(Scope(scope)))
        registries = tuple(map(as_registry, packages))
        self._model = _Model(prefix_of(self), output_shapes or {}, registries)
        self._free_attrs: dict[str, Verbatim] = {}
        if producer is not None and producer < backend_of(self.env).producer:
            _lower_version(backend_of(self.env).graph, producer)

    def make_op_name(self, default: str) -> str:
        name = prefix_of(self) + (pending_name_of(self) or default)
        return backend_of(self.env).names.claim_exactly(name)

    def with_name(self, name: str) -> Self:
        return altered(self, name=name)

    def with_sub_scope(self, name: str) -> Self:
        return altered(self, prefix=f"{prefix_of(self)}{name}/")

    def with_device(self, spec: DeviceSpec | str | None) -> Self:
        if self.device_string or not isinstance(spec, str):
            return super().with_device(spec)
        return altered(self, device=spec)

    def with_control_dependency_ops(self, ops: Iterable[Operation] | None) -> Self:
        return altered(self, controls=() if ops is None else (*controls_of(self), *ops))

    def with_attrs(self, attrs: Mapping[str, object]) -> Self:
        """Gives ops these attrs, which their OpDefs do not declare."""
        scope = altered(self)
        scope._free_attrs = self._free_attrs | {n: _verbatim(attrs[n]) for n in attrs}
        return scope

    def with_colocation(self, *names: str) -> Self:
        """Places ops with those of these full names, which may be built later."""
        groups = [COLOCATION_PREFIX + self._model.root + name for name in names]
        return self.with_attrs({COLOCATION_ATTR: groups})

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
        if (graph := backend_of(self.env).graph) is None:
            raise OpsmithValueError("a TensorFlow 1 loop can only be built in a Graph")
        graph.close_loop(as_operation(merge), index, output_of(value))

    def op_builder(self, type: str, name: str) -> OperationBuilder:
        for registry in self._model.registries:
            if type in registry.op_defs:
                name = self.make_op_name(name)
                return self.env.op_builder(registry[type], name, self)
        return super().op_builder(type, name)

    def apply(self, builder: OperationBuilder) -> OperationBuilder:
        draft, (root, output_shapes, _, function) = draft_of(builder), self._model
        if root:  # As with an import, copies under different prefixes share no state.
            node = NodeDef(op=draft.schema.name)
            for name in SHARING_ATTRS:
                if isinstance(value := draft.attrs.get(name), str | bytes):
                    node.attr[name].s = to_bytes(value)
            prefix_state(node, root)
            draft.attrs.update({name: node.attr[name].s for name in node.attr})
        if not backend_of(draft.env).is_eager:
            draft.attrs.update(self._free_attrs)
            shapes = output_shapes.get(function, {}).get(draft.name.removeprefix(root))
            if shapes is not None:
                draft.attrs[SHAPES_ATTR] = _verbatim(shapes, "list(shape)")
        return super().apply(builder)

    def on_op_created(self, op: Operation) -> None:
        """Puts back the control inputs that the builder drops: repeats, and init ops."""
        super().on_op_created(op)
        if (given := controls_of(self)) and (graph := backend_of(op.env).graph):
            known = set(given)
            controls = (*given, *[x for x in op.control_inputs if x not in known])
            if controls != op.control_inputs:
                graph.edit(op, control_inputs=controls)

    def _copy(self) -> Self:
        scope = super()._copy()
        scope._model, scope._free_attrs = self._model, self._free_attrs
        return scope

    def _plain(self) -> Scope:
        # An operator such as `+` needs an ordinary scope, which makes names unique.
        return altered(
            Scope(self.env), prefix=prefix_of(self), device=self.device_string
        )

    def _in_function(self, name: str, body: Environment) -> "ExactScope":
        scope = ExactScope(Scope(body))
        scope._model = self._model._replace(root="", function=name)
        return scope


def _verbatim(value: object, kind: str | None = None) -> Verbatim:
    return Verbatim(attr_to_proto(value, kind).SerializeToString(deterministic=True))


def _lower_version(graph: OpGraph | None, producer: int) -> None:
    if graph is None or graph.ops:
        raise OpsmithValueError(
            f"this model has ops that were removed after GraphDef version {producer}; "
            "build it in an empty Graph, which then takes that version"
        )
    run_at_version(graph, producer)
    graph.header.versions.producer = producer
