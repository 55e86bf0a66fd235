"""A TensorFlow function: traced from Python, or read from a FunctionDef."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, Unpack, overload

from google.protobuf.message import Message
from typing_extensions import ParamSpec, TypedDict, TypeVar

from opsmith.core.bindings import NoOutputOp
from opsmith.core.constant import _static
from opsmith.core.environment import Environment
from opsmith.core.graph import Graph
from opsmith.core.operands import Operand, OperandLike, Output
from opsmith.core.operation import Operation
from opsmith.core.schema import OpSchema
from opsmith.core.scope import Scope
from opsmith.datasets.specs import Specs, TensorSpec, as_specs
from opsmith.errors import OpsmithLookupError, OpsmithTypeError, OpsmithValueError
from opsmith.functions import calls, importing
from opsmith.functions.body import (
    FunctionBody,
    add_definition,
    find_definition,
    innermost,
    library_of,
)
from opsmith.functions.calls import Instance
from opsmith.functions.definitions import Definition, with_unique_names
from opsmith.functions.results import Layout
from opsmith.functions.signatures import bind_attrs, encode_attrs
from opsmith.functions.specializing import specialize
from opsmith.functions.tracing import Subject, Trace, function_name
from opsmith.functions.unrolling import unroll
from opsmith.functions.xla import JIT_ATTRS, without_lowering
from opsmith.ops import Ops
from opsmith.protos.attr_kinds import FIELDS, is_kind
from opsmith.protos.messages import FunctionDef
from opsmith.protos.parsing import copy_of
from opsmith.values.attrs import AttrPlaceholder, FunctionRef, function_refs
from opsmith.values.dtypes import DType

P = ParamSpec("P", default=...)
R_co = TypeVar("R_co", covariant=True, default=Any)
R = TypeVar("R")
A = TypeVar("A", bound=DType)
B = TypeVar("B", bound=DType)
C = TypeVar("C", bound=DType)
D = TypeVar("D", bound=DType)


class _Options(TypedDict, total=False):
    name: str | None
    attrs: Mapping[str, str] | None
    jit_compile: bool
    scope: Scope | None


@overload
def trace_function(
    fn: Callable[[Ops], R], /, **options: Unpack[_Options]
) -> "Function[[], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A]], R],
    a: TensorSpec[A],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A]], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A], Output[B]], R],
    a: TensorSpec[A],
    b: TensorSpec[B],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A], OperandLike[B]], R]": ...
@overload
def trace_function(
    fn: Callable[[Ops, Output[A], Output[B], Output[C]], R],
    a: TensorSpec[A],
    b: TensorSpec[B],
    c: TensorSpec[C],
    /,
    **options: Unpack[_Options],
) -> "Function[[OperandLike[A], OperandLike[B], OperandLike[C]], R]": ...
@overload
def trace_function(
    fn: Callable[..., R],
    a: TensorSpec,
    b: TensorSpec,
    c: TensorSpec,
    d: TensorSpec,
    /,
    *specs: TensorSpec,
    **options: Unpack[_Options],
) -> "Function[..., R]": ...
def trace_function(
    fn: Callable[..., Any],
    /,
    *specs: TensorSpec,
    name: str | None = None,
    attrs: Mapping[str, str] | None = None,
    jit_compile: bool = False,
    scope: Scope | None = None,
) -> "Function[..., Any]":
    """Records the ops that `fn(ops, *operands)` builds, for operands of `specs`.

    `attrs` gives the kind of each attr of the function's own, as `{"n": "int"}`.
    Init ops go to the graph of `scope`. With none, a function that makes init ops
    is traced again for each graph that calls it.
    """
    subject = Subject("Function", name or function_name(fn, "function"))
    with subject.blamed():
        arguments = as_specs(specs)
        kinds = _attr_kinds(arguments, attrs or {})
        _check_name(subject.name)

    def trace_in(outer: Scope) -> Function:
        with outer.env._transaction():
            trace = Trace(
                fn,
                arguments,
                outer,
                subject,
                "it",
                name=subject.name,
                attr_kinds=kinds,
            )
            results = trace.settle()
            captures = tuple(trace.body.captures)
            definition = trace.finish(captures, attrs=JIT_ATTRS if jit_compile else {})
        if jit_compile:
            definition = without_lowering(definition)
        function: Function = Function(definition, trace.layout)
        function.attrs = MappingProxyType(trace.inherited_attrs())
        function._captures = captures
        function._controls = tuple(trace.body.outer_controls)
        function._specs = arguments, results
        return function

    if scope is not None:
        return trace_in(innermost(scope))
    if (enclosing := Environment._traced_body.get()) is not None:
        return trace_in(Scope(enclosing))
    unknown = FunctionBody(subject.name, None)
    function = trace_in(Scope(unknown))
    if unknown._ops:
        function._retrace = lambda env: trace_in(Scope(env))
    return function


class Function(FunctionRef, Generic[P, R_co]):
    """Call it as `function(scope, *args)`, or give it to an op as a function attr.

    Make one with `trace` or `from_function_def`. It never changes.
    """

    # As a static method of a generic class, mypy would mistype a lambda's result.
    trace = _static(trace_function)

    def __init__(self, definition: Definition, layout: Layout) -> None:
        """Not for users."""
        super().__init__(definition.name)
        self._definition = definition
        self._layout = layout
        self._captures: tuple[Output[Any], ...] = ()
        self._controls: tuple[Operation, ...] = ()
        self._specs: tuple[Specs, Specs] | None = None
        """The arguments and results, if it was traced."""
        self._retrace: Callable[[Environment], Function] | None = None
        """Set if it makes init ops, and was traced with no graph to hold them."""
        self._retraced: dict[Environment, tuple[Function, Operation | None]] = {}
        self._instance: Instance | None = None
        self._variants: dict[object, Definition] = {}

    @staticmethod
    def from_function_def(
        function_def: Message | bytes, library: importing.Library = ()
    ) -> "Function[..., tuple[Output[Any], ...]]":
        """`library` has the functions that this one calls: a FunctionDefLibrary, some
        FunctionDefs, or `graph.functions`. A call gives a tuple, even of one result.
        """
        definition = importing.import_definition(function_def, library)
        return Function(definition, Layout("tuple"))

    def to_function_def(self) -> FunctionDef:
        """A copy as a message. Its last arguments are the `captures`."""
        return copy_of(self._definition.proto)

    @property
    def captures(self) -> tuple[Output[Any], ...]:
        """The outer operands that it uses, which each call passes for you."""
        return self._captures

    def instantiate(self, **attrs: object) -> "Function[..., R_co]":
        """The same function, with values for some or all of its own attrs."""
        with Subject("Function", self.name).blamed():
            encode_attrs(OpSchema(self._definition.proto.signature), attrs)
        function = copy.copy(self)
        function.attrs = MappingProxyType({**self.attrs, **attrs})
        function._instance = None
        return function

    # A body returns op objects, but a call gives plain outputs of the same dtypes.
    @overload
    def __call__(
        self: "Function[P, Operand[A]]", scope: Scope, /, *args: P.args, **kw: P.kwargs
    ) -> Output[A]: ...
    @overload
    def __call__(
        self: "Function[P, tuple[Operand[A], Operand[B]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[A], Output[B]]: ...
    @overload
    def __call__(
        self: "Function[P, tuple[Operand[A], Operand[B], Operand[C]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[A], Output[B], Output[C]]: ...
    @overload
    def __call__(
        self: "Function[P, NoOutputOp | Operation | None]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> Operation: ...
    @overload
    def __call__(
        self: "Function[P, Sequence[Operand[Any]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[Any], ...]: ...
    @overload
    def __call__(self, scope: Scope, /, *args: P.args, **kw: P.kwargs) -> Any: ...
    def __call__(self, scope: Scope, /, *args: Any, **kw: Any) -> Any:
        """Gives outputs as the body returned them, or the op if it returned nothing."""
        scope = innermost(scope)
        env = scope.env
        with env._transaction():
            function = self._for(env)
            with Subject("call of", self.name).blamed():
                if kw:
                    raise OpsmithTypeError("its arguments go by position")
                instance = function._instance_in(env)
                name = scope.make_op_name(instance.op_type)
                inputs = instance.inputs(calls.beside(scope), args)
                instance = function._add_to(env, instance, inputs)
            if instance.results and env._is_recording():
                attrs = instance.reference.attrs
                outputs = unroll(scope, instance.definition.proto, attrs, inputs)
                return self._layout.pack(outputs, None)
            op = instance.call(scope, name, inputs)
        return self._layout.pack(op.outputs, op)

    def _for(self, env: Environment) -> "Function":
        """This function, with its init ops in the graph of `env`."""
        if self._retrace is None:
            return self
        home = env._init_env()
        function, last = self._retraced.get(home, (None, None))
        if function is None or (last is not None and not _holds(home, last)):
            function = self._retrace(home)
            last = home._ops[-1] if isinstance(home, Graph) and home._ops else None
            self._retraced[home] = function, last
        return function.instantiate(**self.attrs) if self.attrs else function

    def _instance_in(self, env: Environment) -> Instance:
        if self._instance is not None:
            return self._instance
        definition = self._definition
        form = bind_attrs(definition.proto.signature, self.attrs)
        is_stateful = definition.proto.signature.is_stateful
        if self._specs is None:
            _check_needs(definition, env)
            is_stateful = importing.has_effects(definition, env)
        if self._specs is None or form.schema.attrs:
            arguments = importing.argument_specs(definition.proto, form)
            results = importing.result_specs(definition, form, arguments, env)
            arguments = arguments[: len(arguments) - len(self._captures)]
        else:
            arguments, results = self._specs
        instance = Instance(
            definition,
            form,
            arguments,
            results,
            self._captures,
            self._controls,
            is_stateful,
        )
        if not form.placeholders:
            self._instance = instance
        return instance

    def _add_to(
        self, env: Environment, instance: Instance, inputs: Sequence[Output[Any]] = ()
    ) -> Instance:
        """Adds this function to the library, in the variant that suits these inputs."""
        definition, form = self._definition, instance.form
        is_bound = bool(form.schema.attrs) and not form.placeholders
        key: tuple[object, ...] = ()

        def vary(step: object, make: Callable[[Definition], Definition]) -> None:
            nonlocal definition, key
            key += (step,)
            if key not in self._variants:
                self._variants[key] = make(definition)
            definition = self._variants[key]

        if self._specs is None and (is_bound or not _may_keep_names(definition, env)):
            vary("renamed", with_unique_names)
        if self._specs is not None and (groups := calls.alias_groups(inputs)):
            vary(groups, lambda each: calls.with_aliases(each, dict(groups)))
        if is_bound:
            vary(form.encoded, lambda each: specialize(each, form))
        for reference in function_refs(self.attrs.values()):
            env._add_functions(reference._definitions())
        add_definition(env, definition)
        return instance._replace(definition=definition)

    def _definitions(self) -> Iterable[FunctionDef]:
        if self._captures:
            raise OpsmithValueError(
                f"function {self.name!r} uses outer operands, which nothing here can "
                "pass to it; make them its arguments"
            )
        return [*super()._definitions(), *self._definition.closure({})]

    def __repr__(self) -> str:
        attrs = f" {dict(self.attrs)!r}" if self.attrs else ""
        return f"<Function {self.name!r}{attrs}>"


def _holds(env: Environment, op: Operation) -> bool:
    """False once the failure of a later call has taken the op out again."""
    return isinstance(env, Graph) and env._ops_by_name.get(op.name) is op


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise OpsmithValueError("a function's name has only letters, digits and _")


def _attr_kinds(specs: Specs, attrs: Mapping[str, str]) -> dict[str, str]:
    """A placeholder that types an argument needs no declaring."""
    if not isinstance(attrs, Mapping):
        raise OpsmithTypeError(f"`attrs` maps names to kinds, not {attrs!r:.60}")
    for name, kind in attrs.items():
        AttrPlaceholder(name)
        if not is_kind(kind):
            raise OpsmithValueError(
                f"attr {name!r}: {kind!r:.60} is not one of {', '.join(FIELDS)}, or "
                "list(...) of one"
            )
    return {s.dtype.name: "type" for s in specs if not s.dtype.number} | dict(attrs)


def _check_needs(definition: Definition, env: Environment) -> None:
    for name in sorted(importing.outside_names(definition)):
        if not env.registry.knows(name) and find_definition(env, name) is None:
            raise OpsmithLookupError(
                f"it needs {name!r:.200}, which is neither a known op nor a function; "
                "give from_function_def its library, or load the op's"
            )


def _may_keep_names(definition: Definition, env: Environment) -> bool:
    """Only a graph's library is known in full. A body may end up in any graph."""
    if isinstance(env, FunctionBody) or not isinstance(env, Graph):
        return False
    library = library_of(env)
    return not any(
        library.get(proto.signature.name, proto) != proto
        for proto in definition.closure(library)
    )
