"""Runs Python callables in function bodies, alone or as the branches or loop of an op."""

import inspect
import re
import sys
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, cast

from opsmith.core.bindings import BaseOps, NoOutputOp
from opsmith.core.operands import Operand, Output
from opsmith.core.operation import Operation, as_operation
from opsmith.core.registry import bundled_registry
from opsmith.core.scope import Scope
from opsmith.datasets.elements import spec_of
from opsmith.datasets.packing import is_operand
from opsmith.datasets.specs import Specs, TensorSpec, common_specs, describe, dtypes_of
from opsmith.errors import OpsmithTypeError, OpsmithValueError
from opsmith.functions.body import FunctionBody, tracing
from opsmith.functions.recording import record
from opsmith.functions.results import as_outputs, result_names, unpack
from opsmith.graphs.backend import Backend, backend_of
from opsmith.graphs.library import Definition
from opsmith.graphs.private_state import with_named_state
from opsmith.locations import Subject
from opsmith.ops import Ops
from opsmith.values.attrs import AttrPlaceholder, FunctionRef
from opsmith.values.dtypes import DType
from opsmith.values.literals import natural_dtype
from opsmith.values.structures import LEAF, Mismatch, Structure, tuple_of

_is_arg_name = re.compile(r"[a-z][a-z0-9_]*").fullmatch
_is_nested = ContextVar("inside a callable", default=False)

# With fewer callables than this on a full stack, it is the user's own code that recurses.
_DEEP = 20


def ops_for(scope: Scope, like: Scope) -> Ops:
    """The `Ops` to give a callable. A graph for another release keeps that one's."""
    if isinstance(like, BaseOps) and scope.env.registry is not bundled_registry():
        return cast(Ops, type(like)(scope))
    return Ops(scope)


def call(
    fn: Callable[..., object],
    ops: Ops,
    arguments: Sequence[Output[Any]],
    subject: Subject,
    role: str,
    parameters: Structure | None = None,
) -> object:
    """`parameters` is the tuple that the flat `arguments` are packed into."""
    given = arguments if parameters is None else parameters.pack(arguments)
    is_outermost = not _is_nested.get()
    token = _is_nested.set(True)
    try:
        return fn(ops, *given)
    except RecursionError as error:
        # Only the outermost call has the room on the stack to say what happened.
        frames = traceback.walk_tb(error.__traceback__) if is_outermost else ()
        depth = sum(frame.f_code is call.__code__ for frame, _ in frames)
        if depth < _DEEP:
            raise
        raise OpsmithValueError(
            f"{subject.label()}: branches, loops and functions reach Python's recursion "
            f"limit of {sys.getrecursionlimit()} when nested {depth} deep; put many "
            "branches in one switch_case, or raise the limit with sys.setrecursionlimit"
        ) from None
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
        wanted = f"{len(arguments)} operands {describe(dtypes_of(arguments))}"
        if parameters is not None and not parameters.is_flat:
            wanted = ", ".join(map(str, parameters.parts))
        with subject.blamed():
            raise OpsmithTypeError(
                f"{role} must be a callable that takes `ops` and then {wanted}: {error}"
            ) from None
    finally:
        _is_nested.reset(token)


def function_name(fn: object, default: str) -> str:
    name = re.sub(r"[^A-Za-z0-9_]", "", getattr(fn, "__name__", "")).lstrip("_")
    return name if name[:1].isalpha() and name != "lambda" else default


def parameter_names(fn: object, count: int) -> list[str]:
    code = fn.__code__ if inspect.isfunction(fn) else None
    names = code.co_varnames[1 : code.co_argcount] if code else ()
    return [
        names[i] if i < len(names) and _is_arg_name(names[i]) else f"arg_{i}"
        for i in range(count)
    ]


def _argument_names(fn: object, parameters: Structure) -> list[str]:
    """A name for each tensor, such as `state_cache_2_keys`."""
    roots = zip(
        parameter_names(fn, len(parameters.parts)), parameters.parts, strict=True
    )
    return [
        root if part is LEAF else "_".join(re.findall("[a-z0-9]+", path.lower()))
        for root, part in roots
        for path in part.paths(root)
    ]


class Trace:
    """A callable that has run in a new body, which is still open."""

    def __init__(
        self,
        fn: Callable[..., object],
        specs: Specs,
        scope: Scope,
        subject: Subject,
        role: str,
        *,
        name: str | None = None,
        attr_kinds: Mapping[str, str] | None = None,
        parameters: Structure | None = None,
        read: Callable[[object], tuple[list[Any], Structure]] = unpack,
    ) -> None:
        """`role` is what messages call the callable.

        `parameters` is as for `call`, and `read` takes apart what the callable returns.
        """
        default = re.sub(r"\W+", "_", f"{subject.kind} {role}").strip("_")
        body = FunctionBody(
            name or function_name(fn, default), backend_of(scope.env), attr_kinds
        )
        self.body, self.subject, self.role, self.specs = body, subject, role, specs
        names = _argument_names(fn, parameters or tuple_of([LEAF] * len(specs)))
        self.arguments = list(map(body.add_stand_in, names, specs))
        with tracing(body):
            ops = ops_for(Scope(body.env), scope)
            returned = call(fn, ops, self.arguments, subject, role, parameters)
        with subject.blamed():
            self.values, self.structure = read(returned)
        self._is_positional = read is unpack
        self.results: list[Output[Any]] = []
        if isinstance(returned, Operation | NoOutputOp):
            self._run_on_each_call(as_operation(returned))

    def _run_on_each_call(self, op: Operation) -> None:
        if op.is_init or (op.type == "NoOp" and not op.control_inputs):
            return
        if op.env is not self.body.env:
            raise OpsmithValueError(
                f"{self.subject.label()}: {self.role} returns {op.type} {op.name!r}, "
                "which was built outside it, so it cannot run that op; build the op "
                "inside the callable"
            )
        self.body.must_run.add(op)

    def settle(self, dtypes: Sequence[type[DType] | None] = ()) -> Specs:
        """Makes a tensor of each result. Literals take `dtypes`, as far as they go."""
        scope = Scope(self.body.env)
        with self.subject.blamed():
            self.results = as_outputs(
                scope, self.values, self.structure, self.role, dtypes
            )
        return tuple(map(spec_of, self.results))

    def settle_as(self, dtypes: Sequence[type[DType]], *, more: bool = False) -> Specs:
        """`settle`, where the results must have these dtypes, or start with them."""
        specs = self.settle(dtypes)
        with self.subject.blamed():
            if self._is_positional:
                check_ordered(self.role, self.structure)
            check_results(self.role, specs, dtypes, more=more)
        return specs

    def finish(
        self,
        captures: Sequence[Output[Any]],
        *,
        returns_captures: bool = False,
        attrs: Mapping[str, object] | None = None,
    ) -> Definition:
        """`captures` are the last arguments: this body's own, and maybe others."""
        stand_ins = list(map(self.body.capture, captures))
        self.body.close()
        passed_on = stand_ins if returns_captures else []
        arguments = [*self.arguments, *stand_ins]
        return record(self.body, arguments, self.results, passed_on, attrs or {})

    def inherited_attrs(self) -> dict[str, object]:
        return {name: AttrPlaceholder(name) for name in self.body.inherited_attrs}


def check_ordered(role: str, structure: Structure) -> None:
    if structure.kind == "mapping":
        raise OpsmithTypeError(
            f"{role} returns {structure}, but its results go by position; return a tuple"
        )


def check_results(
    role: str,
    specs: Iterable[TensorSpec | Operand[Any]],
    dtypes: Sequence[type[DType]],
    *,
    more: bool = False,
) -> None:
    found = dtypes_of(specs)
    if (found[: len(dtypes)] if more else found) != list(dtypes):
        raise OpsmithTypeError(
            f"{role} returns {describe(found)}, but must return "
            f"{describe(dtypes)}{' first' * more}"
        )


def settle_branches(traces: Sequence[Trace]) -> Specs:
    """What any branch may give. A literal takes the dtype that another branch has."""
    first = traces[0]
    dtypes: list[type[DType] | None] = []
    with first.subject.blamed():
        for trace in traces[1:]:
            _align(trace, first)
        for index, name in enumerate(result_names(first.structure)):
            values = [trace.values[index] for trace in traces]
            typed = {
                value.dtype: trace.role
                for value, trace in zip(values, traces, strict=True)
                if isinstance(value, Operand)
            }
            if len(typed) > 1:
                found = ", but ".join(
                    f"{d.name} in {role}" for d, role in typed.items()
                )
                raise OpsmithTypeError(f"{name} is {found}; cast one of them")
            dtypes.append(next(iter(typed), None) or natural_dtype(values))
    return common_specs([trace.settle(dtypes) for trace in traces])


def _align(trace: Trace, first: Trace) -> None:
    """Gives a branch the structure of the first, and so its order of results."""
    numbered = trace.structure.pack(range(len(trace.values)))
    if first.structure.is_positional and isinstance(numbered, tuple):
        numbered = tuple(numbered)  # Flat NamedTuples of any class match by position.
    try:
        order = first.structure.leaves_in(numbered, is_operand)
    except Mismatch as error:
        place = f"for result{error.path}, " if error.path else ""
        raise OpsmithTypeError(
            f"{place}{first.role} returns {error.wanted}, but {trace.role} returns "
            f"{error.found}"
        ) from None
    trace.values = [trace.values[index] for index in order]
    trace.structure = first.structure


class Finished(NamedTuple):
    """Functions that one op runs, and what that op must add for them."""

    references: list[FunctionRef]
    captures: list[Output[Any]]
    controls: list[Operation]
    is_stateful: bool


def finish_together(
    traces: Sequence[Trace],
    backend: Backend,
    owner: str | None,
    looping: Trace | None = None,
) -> Finished:
    """Adds functions that all take the same captures. `looping` returns them too.

    `owner` is the name of the op that runs them, if their state lasts from run to run.
    """
    captures = list(dict.fromkeys(x for trace in traces for x in trace.body.captures))
    references, is_stateful = [], False
    for number, trace in enumerate(traces):
        definition = trace.finish(captures, returns_captures=trace is looping)
        if owner is not None and not backend.is_function:
            definition = with_named_state(definition, f"{owner}/{number}/")
        backend.library.add(definition)
        references.append(FunctionRef(definition.name, trace.inherited_attrs()))
        is_stateful |= definition.proto.signature.is_stateful
    controls = [op for trace in traces for op in trace.body.outer_controls]
    return Finished(references, captures, controls, is_stateful)
