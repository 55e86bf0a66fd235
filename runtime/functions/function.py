"""A TensorFlow function: traced from Python, or read from a FunctionDef."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Generic, overload

from typing_extensions import ParamSpec, TypeVar

from opsmith.core.environment import Environment
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation
from opsmith.core.operators import traced_body
from opsmith.core.scope import Scope, beside, innermost
from opsmith.datasets.elements import spec_of
from opsmith.datasets.packing import is_operand, is_tensor
from opsmith.datasets.specs import Specs, TensorSpec
from opsmith.errors import OpsmithLookupError, OpsmithTypeError, OpsmithValueError
from opsmith.functions import calls, importing
from opsmith.functions.body import UnknownGraph
from opsmith.functions.calls import Instance
from opsmith.functions.results import Nested, Nothing, pack
from opsmith.functions.signatures import (
    argument_specs,
    bind_attrs,
    check_count,
    encode_attrs,
)
from opsmith.functions.specializing import specialize
from opsmith.functions.tracing import Trace, function_name, parameter_names
from opsmith.functions.unrolling import can_unroll, unroll
from opsmith.functions.xla import JIT_ATTRS, compilable
from opsmith.graphs.backend import Backend, HigherLayers, backend_of, transaction
from opsmith.graphs.library import Definition, with_unique_names
from opsmith.graphs.private_state import with_named_state
from opsmith.locations import Subject
from opsmith.protos.attr_kinds import FIELDS, is_kind
from opsmith.protos.messages import FunctionDef
from opsmith.protos.parsing import copy_of
from opsmith.values.attrs import AttrPlaceholder, FunctionRef, function_refs
from opsmith.values.dtypes import DType
from opsmith.values.structures import (
    LEAF,
    Mismatch,
    Record,
    Structure,
    take_apart,
    tuple_of,
)
from opsmith.wording import expect

P = ParamSpec("P", default=...)
R_co = TypeVar("R_co", covariant=True, default=Any)
A = TypeVar("A", bound=DType)
B = TypeVar("B", bound=DType)
C = TypeVar("C", bound=DType)
K = TypeVar("K")
F = TypeVar("F", bound="BaseFunction")


def trace_into(
    function_class: type[F],
    layers: HigherLayers,
    fn: Callable[..., Any],
    specs: Sequence[object],
    name: str | None,
    attrs: Mapping[str, str] | None,
    jit_compile: bool,
    scope: Scope | None,
) -> F:
    """Does the work of `Function.trace`."""
    subject = Subject("Function", name or function_name(fn, "function"))
    with subject.blamed():
        roots = parameter_names(fn, len(specs))
        arguments, parameters, paths = _take_specs(specs, roots)
        kinds = _attr_kinds(arguments, attrs or {})
        _check_name(subject.name)

    def trace_in(outer: Scope) -> F:
        with transaction(outer):
            trace = Trace(
                fn,
                arguments,
                outer,
                subject,
                "it",
                name=subject.name,
                attr_kinds=kinds,
                parameters=parameters,
            )
            results = trace.settle()
            captures = tuple(trace.body.captures)
            definition = trace.finish(captures, attrs=JIT_ATTRS if jit_compile else {})
        if jit_compile:
            definition = compilable(definition)
        function = function_class(definition, trace.structure)
        if not parameters.is_flat:
            function._parameters, function._argument_names = parameters, (roots, paths)
        function.attrs = MappingProxyType(trace.inherited_attrs())
        function._captures = captures
        function._outer_controls = tuple(trace.body.outer_controls)
        function._specs = arguments, results
        return function

    if scope is not None:
        return trace_in(innermost(scope))
    if (enclosing := traced_body.get()) is not None:
        return trace_in(Scope(enclosing.env))
    unknown = UnknownGraph(subject.name, layers)
    function = trace_in(Scope(unknown.env))
    if unknown.ops:
        function._retrace = lambda env: trace_in(Scope(env))
    return function


def _take_specs(
    given: Sequence[object], roots: Sequence[str]
) -> tuple[Specs, Structure, list[str]]:
    """The spec and the path of each tensor, and the tuple that they are packed into."""
    specs, parts, paths = [], [], []
    for root, each in zip(roots, given, strict=True):
        leaves, part = take_apart(each, is_operand)
        parts.append(part)
        for leaf, path in zip(leaves, part.paths(root), strict=True):
            if part is not LEAF and isinstance(leaf, Operand):
                leaf = spec_of(leaf)
            place = "" if part is LEAF else f" or an operand for {path}"
            expect(leaf, TensorSpec, f"expected a TensorSpec{place}")
            specs.append(leaf)
            paths.append(path)
    return tuple(specs), tuple_of(parts), paths


class BaseFunction(FunctionRef, Generic[P, R_co]):
    """All of the public `Function` but the ways to make one."""

    def __init__(
        self, definition: Definition, results: Structure | None = None
    ) -> None:
        """Not for users."""
        super().__init__(definition.name)
        self._definition = definition
        self._results = results
        """None gives a tuple of any length."""
        self._parameters: Structure | None = None
        """The tuple of its arguments, if any of them is a structure."""
        self._argument_names: tuple[Sequence[str], Sequence[str]] = (), ()
        """With `_parameters`, the name of each, and the path of each tensor in them."""
        self._captures: tuple[Output[Any], ...] = ()
        self._outer_controls: tuple[Operation, ...] = ()
        self._specs: tuple[Specs, Specs] | None = None
        """The arguments and results, if it was traced."""
        self._retrace: Callable[[Environment], BaseFunction] | None = None
        """Traces it again for a graph, if it makes init ops and had none to hold them."""
        self._retraced: dict[Environment, tuple[BaseFunction, Operation | None]] = {}
        self._instance: Instance | None = None
        self._variants: dict[object, Definition] = {}

    def to_function_def(self) -> FunctionDef:
        """A copy as a message. Its last arguments are the `captures`."""
        return copy_of(self._definition.proto)

    @property
    def captures(self) -> tuple[Output[Any], ...]:
        """The outer operands that it uses, which each call passes for you."""
        return self._captures

    # A body returns op objects, but a call gives plain outputs of the same dtypes.
    @overload
    def __call__(
        self: "BaseFunction[P, Operand[A]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> Output[A]: ...
    @overload
    def __call__(
        self: "BaseFunction[P, Record]", scope: Scope, /, *args: P.args, **kw: P.kwargs
    ) -> R_co: ...
    @overload
    def __call__(
        self: "BaseFunction[P, tuple[Operand[A], Operand[B]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[A], Output[B]]: ...
    @overload
    def __call__(
        self: "BaseFunction[P, tuple[Operand[A], Operand[B], Operand[C]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[A], Output[B], Output[C]]: ...
    @overload
    def __call__(
        self: "BaseFunction[P, Nothing]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> Operation: ...
    @overload
    def __call__(
        self: "BaseFunction[P, Sequence[Operand[Any]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> tuple[Output[Any], ...]: ...
    @overload
    def __call__(
        self: "BaseFunction[P, Mapping[K, Operand[A]]]",
        scope: Scope,
        /,
        *args: P.args,
        **kw: P.kwargs,
    ) -> dict[K, Output[A]]: ...
    @overload
    def __call__(
        self: "BaseFunction[P, Nested]", scope: Scope, /, *args: P.args, **kw: P.kwargs
    ) -> R_co: ...
    @overload
    def __call__(self, scope: Scope, /, *args: P.args, **kw: P.kwargs) -> Any: ...
    def __call__(self, scope: Scope, /, *args: Any, **kw: Any) -> Any:
        """Gives outputs as the body returned them, or the op if it returned nothing."""
        scope = innermost(scope)
        backend = backend_of(scope.env)
        with backend.transaction():
            function = self._for(backend)
            with Subject("call of", self.name).blamed():
                if kw:
                    raise OpsmithTypeError("its arguments go by position")
                instance = function._instance_in(backend)
                name = scope.make_op_name(instance.op_type)
                inputs = instance.inputs(
                    beside(scope), self._flat(args), self._argument_names[1]
                )
                # In a graph, each call has tables of its own, as each op's kernel does.
                owner = "" if backend.is_eager else f"{name}/"
                instance = function._add_to(backend, instance, owner, inputs)
            if (
                instance.results
                and backend.is_recording()
                and can_unroll(instance.definition)
            ):
                attrs = instance.reference.attrs
                outputs = unroll(scope, instance.definition, attrs, inputs)
                return pack(self._results, outputs, None)
            op = instance.call(scope, name, inputs)
        return pack(self._results, op.outputs, op)

    def _flat(self, args: Sequence[object]) -> Sequence[object]:
        if self._parameters is None:
            return args
        check_count(len(args), len(self._parameters.parts))
        each = zip(self._parameters.parts, args, self._argument_names[0], strict=True)
        try:
            return [
                x
                for part, arg, root in each
                for x in part.leaves_in(arg, is_tensor, root)
            ]
        except Mismatch as error:
            raise OpsmithTypeError(
                f"argument {error.path} is {error.found}, but must be {error.wanted}"
            ) from None

    def _for(self, backend: Backend) -> "BaseFunction":
        """This function, with its init ops in the graph of `backend`."""
        if self._retrace is None:
            return self
        home = backend.init_env()
        graph = backend_of(home).graph
        function, last = self._retraced.get(home, (None, None))
        # The failure of a later call may have taken the init ops out again.
        if function is None or (graph and last and not graph.holds(last)):
            function = self._retrace(home)
            self._retraced[home] = function, (
                graph.ops[-1] if graph and graph.ops else None
            )
        return with_attrs(function, self.attrs) if self.attrs else function

    def _instance_in(self, backend: Backend) -> Instance:
        if self._instance is not None:
            return self._instance
        definition = self._definition
        form = bind_attrs(definition.schema, self.attrs)
        is_stateful = definition.proto.signature.is_stateful
        if self._specs is None:
            _check_needs(definition, backend)
            is_stateful = importing.has_effects(definition, backend.registry)
        if self._specs is None or form.schema.attrs:
            arguments = argument_specs(definition.proto, form)
            results = importing.result_specs(definition, form, backend)
            arguments = arguments[: len(arguments) - len(self._captures)]
        else:
            arguments, results = self._specs
        instance = Instance(
            definition,
            form,
            arguments,
            results,
            self._captures,
            self._outer_controls,
            is_stateful,
        )
        if not form.placeholders:
            self._instance = instance
        return instance

    def _add_to(
        self,
        backend: Backend,
        instance: Instance,
        state_prefix: str | None,
        inputs: Sequence[Output[Any]] = (),
    ) -> Instance:
        """Adds this function to the library, in the variant that suits these inputs.

        `state_prefix` is for `with_named_state`, or None if no state outlasts a run.
        """
        definition, form = self._definition, instance.form
        is_bound = bool(form.schema.attrs) and not form.placeholders
        key: tuple[object, ...] = ()

        def vary(step: object, make: Callable[[Definition], Definition]) -> None:
            nonlocal definition, key
            key += (step,)
            if key not in self._variants:
                self._variants[key] = make(definition)
            definition = self._variants[key]

        if self._specs is None and (
            is_bound or not _may_keep_names(definition, backend)
        ):
            vary("renamed", with_unique_names)
        if self._specs is not None and (groups := calls.alias_groups(inputs)):
            vary(groups, lambda each: calls.with_aliases(each, dict(groups)))
        if is_bound:
            vary(form.encoded, lambda each: specialize(each, form))
        if state_prefix and not backend.is_function:
            definition = with_named_state(definition, state_prefix)
        elif state_prefix is not None and not backend.is_function:
            vary("state", with_named_state)
        add_nested_functions(backend, self.attrs.values())
        backend.library.add(definition)
        return instance._replace(definition=definition)

    def __repr__(self) -> str:
        attrs = f" {dict(self.attrs)!r}" if self.attrs else ""
        return f"<Function {self.name!r}{attrs}>"


def with_attrs(function: F, attrs: Mapping[str, object]) -> F:
    with Subject("Function", function.name).blamed():
        encode_attrs(function._definition.schema, attrs)
    bound = copy.copy(function)
    bound.attrs, bound._instance = MappingProxyType({**function.attrs, **attrs}), None
    return bound


def add_nested_functions(backend: Backend, attr_values: Iterable[object]) -> None:
    """Adds the functions that are the values of other functions' attrs."""
    for function in function_refs(attr_values):
        if isinstance(function, BaseFunction):
            if function._captures:
                raise OpsmithValueError(
                    f"function {function.name!r} uses outer operands, which nothing "
                    "here can pass to it; make them its arguments"
                )
            backend.library.add(function._definition)


def _check_name(name: object) -> None:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()):
        raise OpsmithValueError("a function's name has only letters, digits and _")


def _attr_kinds(specs: Specs, attrs: Mapping[str, str]) -> dict[str, str]:
    """A placeholder that types an argument needs no declaring."""
    expect(attrs, Mapping, "`attrs` maps names to kinds")
    for name, kind in attrs.items():
        AttrPlaceholder(name)
        if not is_kind(kind):
            raise OpsmithValueError(
                f"attr {name!r}: {kind!r:.60} is not one of {', '.join(FIELDS)}, or "
                "list(...) of one"
            )
    return {s.dtype.name: "type" for s in specs if not s.dtype.number} | dict(attrs)


def _check_needs(definition: Definition, backend: Backend) -> None:
    for name in sorted(importing.outside_names(definition)):
        if not backend.registry.knows(name) and backend.library.find(name) is None:
            raise OpsmithLookupError(
                f"it needs {name!r:.200}, which is neither a known op nor a function; "
                "give from_function_def its library, or load the op's"
            )


def _may_keep_names(definition: Definition, backend: Backend) -> bool:
    """Whether an imported function's names are sure not to clash with others.

    That is known only in a graph, since a function's body may end up in any graph.
    """
    is_whole = backend.graph is not None and not backend.is_function
    return is_whole and backend.library.has_room_for(definition)
