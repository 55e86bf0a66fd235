"""The environment that a function's ops are built in."""

import contextlib
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from opsmith.core.environment import Environment, Mark
from opsmith.core.forms import OpForm
from opsmith.core.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope
from opsmith.datasets.elements import elements_attr, spec_of
from opsmith.datasets.specs import TensorSpec
from opsmith.errors import OpsmithValueError
from opsmith.functions.definitions import Definition
from opsmith.functions.statics import known_sizes, stated_shape
from opsmith.protos.messages import FunctionDef
from opsmith.values.dtypes import dtype_of_numpy
from opsmith.values.shapes import Shape


class FunctionBody(Graph):
    """A graph that may use the operands of the environments around it.

    Each argument and capture is an op that stands in for it, so that TensorFlow infers
    shapes here as in any graph. Those ops are left out of the FunctionDef.

    A body with no `outer` stands for a graph that is not known yet.
    """

    def __init__(
        self,
        name: str,
        outer: Environment | None,
        attr_kinds: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(
            registry=None if outer is None else outer.registry,
            check_shapes=isinstance(outer, Graph) and outer._check_shapes,
        )
        self.name = name
        self.outer = outer
        self.attr_kinds = dict(attr_kinds or {})
        self.inherited_attrs: dict[str, str] = {}
        """The kinds of the attrs of enclosing functions that this one uses."""
        self.stand_ins: dict[Output[Any], TensorSpec] = {}
        self.captures: dict[Output[Any], Output[Any]] = {}
        """The stand-in of each outer operand."""
        self.captured: dict[Output[Any], Output[Any]] = {}
        """The reverse."""
        self.outer_controls: dict[Operation, None] = {}
        self.must_run: set[Operation] = set()
        """Ops to run on every call, besides the stateful ones."""
        self.callees: dict[str, Definition] = {}
        self.is_generic = False
        self.is_closed = False
        for attr_name in self.attr_kinds:
            self._names.reserve(attr_name)

    def add_stand_in(self, name: str, spec: TensorSpec) -> Output[Any]:
        described = spec._variable or spec
        op_type = "VarHandleOp" if spec._variable else "Placeholder"
        builder = Scope(self).op_builder(op_type, name)
        builder._attrs = {"dtype": described.dtype, "shape": described.shape}
        builder._attrs.update(elements_attr([spec]))
        output = builder.build().outputs[0]
        self.stand_ins[output] = spec
        return output

    def definitions(self) -> list[Definition]:
        """The functions that this one calls."""
        functions = self._functions.items()
        return [self.callees.get(name) or Definition(f) for name, f in functions]

    def close(self) -> None:
        self.is_closed = True
        self._mirror_instance = None

    def _can_capture(self, env: Environment) -> bool:
        if self.outer is None:
            return not isinstance(env, FunctionBody)
        return env is self.outer or self.outer._can_capture(env)

    def _capture(self, output: Output[Any]) -> Output[Any]:
        if output not in self.captures:
            spec, sizes = spec_of(output), known_sizes(output)
            if sizes is None:
                stand_in = self.add_stand_in("captured", spec)
            else:
                # Shape inference then sees the value, as `Reshape` needs it to.
                name = self._names.claim("", "captured")
                dtype = dtype_of_numpy(sizes.dtype)
                stand_in = self._add_constant(sizes, dtype, name, None)
                self.stand_ins[stand_in] = spec
            self.captures[output], self.captured[stand_in] = stand_in, output
        return self.captures[output]

    def _captured_by(self, op: Operation) -> Output[Any] | None:
        if not op.outputs or op.outputs[0] not in self.stand_ins:
            return None
        if op.outputs[0] in self.captured:
            return self.captured[op.outputs[0]]
        raise OpsmithValueError(
            f"it depends on the argument {op.name!r}, which has no value outside "
            f"function {self.name!r}"
        )

    def _library(self) -> Iterable[FunctionDef]:
        for definition in self.definitions():
            yield from definition.closure({})

    def _adopt(self, scope: Scope) -> Scope:
        if scope._is_init or scope._is_fixed or not self._can_capture(scope.env):
            return scope
        inner = scope._at("", scope._device)
        inner.env, inner._op_name = self, scope._op_name
        return inner

    def _init_env(self) -> Environment:
        return self if self.outer is None else self.outer._init_env()

    def _check_control(self, op: Operation) -> None:
        if not self._can_capture(op.env):
            super()._check_control(op)

    def _check_placeholders(self, attr_names: frozenset[str]) -> None:
        for name in sorted(attr_names - self.attr_kinds.keys()):
            self.inherited_attrs[name] = self._kind_of_attr(name)
        # TensorFlow cannot infer shapes until the attrs have values.
        self.is_generic, self._check_shapes = True, False

    def _kind_of_attr(self, name: str) -> str:
        env: Environment | None = self
        while isinstance(env, FunctionBody):
            if name in env.attr_kinds:
                return env.attr_kinds[name]
            env = env.outer
        raise OpsmithValueError(
            f"the function has no attr {name!r}; declare it in Function.trace(attrs=...)"
        )

    def _schema(self, op_type: str) -> OpSchema:
        if op_type not in self._functions:
            definition = find_definition(self.outer, op_type)
            if definition is not None:
                add_definition(self, definition)
        return super()._schema(op_type)

    def _shape_of(self, output: Output[Any]) -> Shape:
        return stated_shape(output) if self.is_generic else super()._shape_of(output)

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
        if self.is_closed:
            raise OpsmithValueError(
                f"cannot add {name!r} to {self!r}; to use a value outside a function, "
                "return it"
            )
        if controls:
            # The op that calls this function waits for outer ops in its place.
            for op in controls:
                if op.env is not self and isinstance(op.env, Graph):
                    self.outer_controls[op] = None
            controls = tuple(op for op in controls if op.env is self)
        return super()._add_op(
            form, name, inputs, controls, device, tensor_attrs, scope
        )

    def _roll_back(self, mark: Mark) -> None:
        super()._roll_back(mark)
        for outer, stand_in in list(self.captures.items()):
            if stand_in.op._index >= mark[0]:
                del self.captures[outer], self.captured[stand_in]
                del self.stand_ins[stand_in]

    def __repr__(self) -> str:
        if self.outer is None:
            return (
                f"<the first trace of {self.name!r}, which had no graph for its init "
                "ops: give Function.trace a scope>"
            )
        return f"<the {'finished ' * self.is_closed}body of function {self.name!r}>"


def innermost(scope: Scope) -> Scope:
    """`scope`, moved into the function that is being traced inside its graph, if any."""
    if not isinstance(scope, Scope):
        scope = Scope(scope)
    body = Environment._traced_body.get()
    return scope if body is None else body._adopt(scope)


@contextlib.contextmanager
def tracing(body: FunctionBody | None) -> Iterator[None]:
    """Sends the ops of outer scopes and operands into `body`."""
    token = Environment._traced_body.set(body)
    try:
        yield
    finally:
        Environment._traced_body.reset(token)


def library_of(env: Environment | None) -> Mapping[str, FunctionDef]:
    library: Mapping[str, FunctionDef] = getattr(env, "_functions", {})
    return library


def find_definition(env: Environment | None, name: str) -> Definition | None:
    """A function in the library of `env`, or of an environment around it."""
    while isinstance(env, FunctionBody):
        if name in env._functions:
            return env.callees.get(name) or Definition(env._functions[name])
        env = env.outer
    proto = library_of(env).get(name)
    return None if proto is None else Definition(proto)


def add_definition(env: Environment, definition: Definition) -> None:
    """A body holds only its own callees, or a chain of calls would cost its square."""
    if isinstance(env, FunctionBody):
        env._add_functions([definition.proto])
        env.callees[definition.name] = definition
    else:
        env._add_functions(definition.closure(library_of(env)))
