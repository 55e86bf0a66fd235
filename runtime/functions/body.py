"""The graph that a traced function's ops are built in."""

import contextlib
import functools
from collections.abc import Iterator, Mapping
from typing import Any

from opsmith.core.builder import build_op
from opsmith.core.environment import Environment, Mark
from opsmith.core.operands import Output
from opsmith.core.operation import Operation, OpFields
from opsmith.core.operators import traced_body
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.datasets.elements import elements_attr, spec_of
from opsmith.datasets.specs import TensorSpec, value_spec
from opsmith.errors import OpsmithValueError
from opsmith.graphs.backend import Backend, HigherLayers, backend_of
from opsmith.graphs.graph import OpGraph
from opsmith.graphs.known_values import known_sizes, stated_shape
from opsmith.graphs.library import Library
from opsmith.graphs.row_marks import is_feedable
from opsmith.protos.messages import NodeDef
from opsmith.values.shapes import Shape


class FunctionBody(OpGraph):
    """A graph that may use the operands of the environments around it.

    Each argument and capture is an op that stands in for it, so that TensorFlow infers
    shapes here as in any graph. Those ops are left out of the FunctionDef.
    """

    is_function = True

    def __init__(
        self, name: str, outer: Backend, attr_kinds: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(outer.registry, outer.layers, Library(outer.library))
        self.name = name
        self.outer: Backend = outer
        self.checks_shapes = outer.checks_shapes
        self.attr_kinds = dict(attr_kinds or {})
        self.inherited_attrs: dict[str, str] = {}
        """The kinds of the attrs of enclosing functions that this one uses."""
        self.stand_ins: dict[Output[Any], TensorSpec] = {}
        self.captures: dict[Output[Any], Output[Any]] = {}
        """The stand-in of each outer operand."""
        self.outer_controls: dict[Operation, None] = {}
        """The ops that the op which calls this function must wait for."""
        self.must_run: set[Operation] = set()
        """Ops to run on every call, besides the stateful ones."""
        self._is_closed = False
        self._outer_env = outer.env  # An eager backend does not keep this alive.
        for attr_name in self.attr_kinds:
            self.names.reserve(attr_name)

    def add_stand_in(self, name: str, spec: TensorSpec) -> Output[Any]:
        value = value_spec(spec)
        op_type = "Placeholder" if value is spec else "VarHandleOp"
        attrs = {"dtype": value.dtype, "shape": value.shape, **elements_attr([spec])}
        scope = Scope(self.env)
        (output,) = build_op(
            scope, op_type, scope.make_op_name(name), (), attrs
        ).outputs
        self.stand_ins[output] = spec
        return output

    def close(self) -> None:
        self._is_closed = True
        self.drop_mirror()

    def init_env(self) -> Environment:
        return self.outer.init_env()

    def can_use(self, env: Environment) -> bool:
        return env is self.env or self.outer.can_use(env)

    def capture(self, output: Output[Any]) -> Output[Any]:
        if output not in self.captures:
            spec, sizes = spec_of(output), known_sizes(output)
            if is_feedable(output):
                spec, sizes = TensorSpec(output.dtype), None
            if sizes is None:
                stand_in = self.add_stand_in("captured", spec)
            else:
                # Shape inference then sees the value, as `Reshape` needs it to.
                name = self.names.claim("", "captured")
                stand_in = self.add_constant(sizes, output.dtype, name, None)
                self.stand_ins[stand_in] = spec
            self.captures[output], self.captured[stand_in] = stand_in, output
        return self.captures[output]

    def captured_by(self, op: Operation) -> Output[Any] | None:
        stand_in = op.outputs[0] if op.outputs else None
        if stand_in in self.stand_ins and stand_in not in self.captured:
            raise OpsmithValueError(
                f"it depends on the argument {op.name!r}, which has no value outside "
                f"function {self.name!r}"
            )
        return None if stand_in is None else self.captured.get(stand_in)

    def check_placeholders(self, attr_names: frozenset[str]) -> None:
        for name in sorted(attr_names - self.attr_kinds.keys()):
            owner = next((x for x in self.enclosing() if name in x.attr_kinds), None)
            if owner is None:
                raise OpsmithValueError(
                    f"the function has no attr {name!r}; declare it in "
                    "Function.trace(attrs=...)"
                )
            self.inherited_attrs[name] = owner.attr_kinds[name]
        # TensorFlow cannot infer shapes until the attrs have values.
        self.can_infer_shapes = self.checks_shapes = False

    def shape_of(self, output: Output[Any]) -> Shape:
        return (
            super().shape_of(output) if self.can_infer_shapes else stated_shape(output)
        )

    def add_op(self, fields: OpFields) -> Operation:
        if self._is_closed:
            raise OpsmithValueError(
                f"cannot add {fields[1]!r} to {self!r}; to use a value outside a "
                "function, return it"
            )
        if own_bytes := fields[5]:
            # An op's form, which the builder has checked, leaves out its tensor attrs.
            values = NodeDef.FromString(own_bytes).attr.values()
            if names := frozenset(x.placeholder for x in values if x.placeholder):
                self.check_placeholders(names)
        if controls := fields[3]:
            for op in controls:
                if op.env is not self.env and not backend_of(op.env).is_eager:
                    self.outer_controls[op] = None
            own = tuple(op for op in controls if op.env is self.env)
            fields = (*fields[:3], own, *fields[4:])
        return super().add_op(fields)

    def roll_back(self, mark: Mark) -> None:
        super().roll_back(mark)
        for outer, stand_in in list(self.captures.items()):
            if not self.holds(stand_in.op):
                del self.captures[outer], self.captured[stand_in]
                del self.stand_ins[stand_in]

    def __repr__(self) -> str:
        return f"<the {'finished ' * self._is_closed}body of function {self.name!r}>"


class UnknownGraph(FunctionBody):
    """Stands for the graph that a function traced with no scope will be called in."""

    def __init__(self, name: str, layers: HigherLayers) -> None:
        super().__init__(name, _empty_graph(layers))

    def init_env(self) -> Environment:
        return self.env

    def can_use(self, env: Environment) -> bool:
        return env is self.env or not backend_of(env).is_function

    def __repr__(self) -> str:
        return (
            f"<the first trace of {self.name!r}, which had no graph for its init ops: "
            "give Function.trace a scope>"
        )


@functools.cache
def _empty_graph(layers: HigherLayers) -> OpGraph:
    return OpGraph(bundled_registry(), layers)


@contextlib.contextmanager
def tracing(body: FunctionBody) -> Iterator[None]:
    """Sends the ops of outer scopes and operands into `body`."""
    token = traced_body.set(body)
    try:
        yield
    finally:
        traced_body.reset(token)
