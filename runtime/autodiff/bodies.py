"""Differentiates the body of a function.

The backward function needs values from the forward run. Running the body again would
draw new random numbers and repeat its updates, so the body is built again with those
values as more results, and its op is changed to give them.
"""

import re
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeAlias

from opsmith.autodiff.backprop import run_steps
from opsmith.autodiff.paths import steps_between
from opsmith.autodiff.rows import Rows, joined, rows_of, spread
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.autodiff.shared_work import shared
from opsmith.core.environment import Environment
from opsmith.core.operands import Output, output_of
from opsmith.core.operation import Operation, form_of
from opsmith.core.scope import FixedScope
from opsmith.datasets.specs import TensorSpec, value_spec
from opsmith.functions.body import FunctionBody, tracing
from opsmith.functions.calls import with_aliases
from opsmith.functions.inlining import fill_body
from opsmith.functions.recording import record
from opsmith.functions.results import as_output
from opsmith.functions.signatures import bind_attrs
from opsmith.functions.unrolling import MAX_DEPTH
from opsmith.functions.xla import JIT_ATTR
from opsmith.graphs.backend import backend_of
from opsmith.graphs.library import Definition
from opsmith.graphs.private_state import BRANCHES_AND_LOOPS
from opsmith.graphs.walking import before_identities
from opsmith.ops import Ops
from opsmith.protos.op_kinds import SHAPES_ATTR, SWITCHES
from opsmith.values.attrs import FunctionRef
from opsmith.values.dtypes import DType, Resource, Variant, kind_of

AtHand: TypeAlias = dict[Output[Any], Tensor]
"""For tensors of a body, operands outside it that have their values."""

# A rebuilt function drops these attrs. They describe its old signature, or let
# TensorFlow swap in another function that has that signature.
_STALE_ATTRS = frozenset(
    [
        "_input_shapes",
        "_implements",
        "api_implements",
        "api_preferred_device",
        "forward_function_name",
        "backward_function_name",
    ]
)
_DIGESTS = re.compile("(_[0-9a-f]{16})+$")

_enclosing = ContextVar[tuple[str, ...]]("functions being differentiated", default=())


class Backward(NamedTuple):
    """Takes the results' gradients and then `needs`; gives the arguments' gradients."""

    definition: Definition
    dtypes: dict[int, type[DType]]
    """The dtype of each result, by the place of the argument that it is for."""
    needs: list[Output[Any]]
    """The tensors of the forward body whose values it uses."""
    sparse: list[int]
    """The places whose result holds only the values of some rows. The ids and the length
    of each follow all the other results."""

    def missing(self, at_hand: AtHand) -> list[Output[Any]]:
        """The needs that the forward run has to save."""
        sources = dict.fromkeys(map(before_identities, self.needs))
        return [x for x in sources if x not in at_hand and x.op.type != "Const"]

    def supply(self, ops: Ops, at_hand: AtHand) -> Iterator[Tensor]:
        """A value for each need."""
        for tensor in map(before_identities, self.needs):
            yield _copy(ops, tensor) if tensor.op.type == "Const" else at_hand[tensor]


@shared
def _copy(ops: Ops, constant: Output[Any]) -> Tensor:
    return ops.const(constant.op.get_attr("value"), constant.dtype)


class Forward:
    """A function that an op runs, rebuilt as ops so that it can be given more results."""

    def __init__(self, op: Operation, reference: FunctionRef) -> None:
        self._original = definition = definition_for(op, reference.name)
        proto = definition.proto
        name = _DIGESTS.sub("", definition.name)
        self.body = body = FunctionBody(name, backend_of(op.env))
        self.scope = FixedScope(body.env)
        binding = bind_attrs(definition.schema, reference.attrs)
        self.arguments, inlined = fill_body(body, definition, binding, op.type)
        body.must_run.update(inlined.effects)
        self.results = list(inlined.outputs)
        self.attrs: dict[str, object] = {
            name: value
            for name, value in proto.attr.items()
            if name not in _STALE_ATTRS
        }

    def at_hand(self, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> AtHand:
        """Pairs the function's arguments and results with a call's inputs and outputs."""
        tensors = [*map(before_identities, self.results), *self.arguments]
        return dict(zip(tensors, [*outputs, *inputs], strict=True))

    def differentiate(
        self,
        seeds: Mapping[int, type[DType]],
        wanted: Sequence[int],
        zeros: bool = False,
        may_be_sparse: Container[int] = (),
    ) -> Backward:
        """`seeds` gives the dtype of each result's gradient, by the result's place.

        With `zeros`, every wanted argument but a resource gets a gradient.
        """
        body = FunctionBody(f"{self.body.name}_grad", self.body)
        incoming = [body.add_stand_in("grad", TensorSpec(d)) for d in seeds.values()]
        targets = [self.results[place] for place in seeds]
        sources = [self.arguments[place] for place in wanted]
        results: dict[int, Output[Any]] = {}
        sparse: dict[int, list[Output[Any]]] = {}
        token = _enclosing.set((*_enclosing.get(), self._original.name))
        try:
            with tracing(body):
                ops, pairs = Ops(body.env), zip(targets, incoming, strict=True)
                found = run_steps(ops, steps_between(sources, targets), pairs, sources)
                for place, source, grad in zip(wanted, sources, found, strict=True):
                    if place in may_be_sparse and (parts := rows_of(grad)):
                        rows = joined(ops, parts)
                        results[place], *sparse[place] = (
                            as_output(ops, each) for each in rows
                        )
                    elif grad is not None:
                        results[place] = as_output(ops, grad)
                    elif zeros and source.dtype is not Resource:
                        results[place] = ops.zeros_like(source).y
        finally:
            _enclosing.reset(token)
        body.close()
        needs = list(body.captures)
        if JIT_ATTR in self.attrs and not self._can_compile(needs):
            del self.attrs[JIT_ATTR]
        attrs = {JIT_ATTR: self.attrs[JIT_ATTR]} if JIT_ATTR in self.attrs else {}
        arguments = [*incoming, *body.captures.values()]
        outputs = [*results.values(), *(x for each in sparse.values() for x in each)]
        definition = record(body, arguments, outputs, (), attrs)
        dtypes = {place: grad.dtype for place, grad in results.items()}
        return Backward(definition, dtypes, needs, list(sparse))

    def finish(self, more_results: Iterable[Tensor]) -> Definition:
        """The function, with these after its own results."""
        if any(op.type in SWITCHES for op in self.body.ops):
            refuse(
                f"through {self._original.name!r}, which has a TensorFlow 1 "
                "conditional; build it with cond"
            )
        results = [*self.results, *(output_of(each) for each in more_results)]
        self.body.close()
        definition = record(self.body, self.arguments, results, (), self.attrs)
        aliases = self._original.proto.resource_arg_unique_id
        return with_aliases(definition, aliases) if aliases else definition

    def gradients(self, ops: Ops, found: Mapping[int, Tensor]) -> list[Tensor | None]:
        """A gradient or None for each argument, marked with its static shape."""
        return [
            self._shaped(ops, place, found[place]) if place in found else None
            for place in range(len(self.arguments))
        ]

    def call_gradients(
        self, ops: Ops, backward: Backward, results: Sequence[Tensor]
    ) -> list[Tensor | None]:
        """As `gradients`, from all the results of a call of `backward`."""
        rest = iter(results)
        found = {place: next(rest) for place in backward.dtypes}
        values = {place: found.pop(place) for place in backward.sparse}
        grads = self.gradients(ops, found)
        for place in backward.sparse:
            ids, length = next(rest), next(rest)
            shape = value_spec(self.body.stand_ins[self.arguments[place]]).shape
            if shape.rank and shape[0] is not None:  # XLA needs it to be a constant.
                length = ops.constant(shape[0], length.dtype)
            grads[place] = spread(ops, Rows(values[place], ids, length), shape)
        return grads

    def _shaped(self, ops: Ops, place: int, grad: Tensor) -> Tensor:
        described = value_spec(self.body.stand_ins[self.arguments[place]])
        if kind_of(described.dtype) == "handle" or described.shape.rank is None:
            return grad
        builder = ops.op_builder("Identity", "Identity").add_input(grad)
        return builder.set_attr(SHAPES_ATTR, [described.shape]).build().outputs[0]

    def _can_compile(self, needs: Sequence[Output[Any]]) -> bool:
        """XLA cannot return a list, or a value whose size a branch or loop decides."""
        if any(tensor.dtype is Variant for tensor in needs):
            return False
        nodes = (x for each in self._original.closure() for x in each.proto.node_def)
        return not any(node.op in BRANCHES_AND_LOOPS for node in nodes)


def definition_for(op: Operation, name: str) -> Definition:
    """The function that `op` runs, if a gradient can pass through it."""
    backend = backend_of(op.env)
    if backend.graph is None:
        refuse(
            "once it has run eagerly; call a Function, cond or while_loop instead, "
            f"at most {MAX_DEPTH} deep, with no collective op, reference or TensorFlow 1 "
            "control flow in it"
        )
    if form_of(op).placeholders:
        refuse(f"until the attr {min(form_of(op).placeholders)!r} is bound")
    definition = backend.library.find(name)
    if definition is None:
        refuse(f"through {name!r}, which is not a function of the graph")
    root = backend_of(backend.init_env()).graph
    custom = root.header.library.gradient if root else ()
    if any(entry.function_name == name for entry in custom):
        refuse(f"through {name!r}, to which the file gives a gradient function")
    if name in _enclosing.get():
        refuse(f"through {name!r}, which calls itself")
    if len(_enclosing.get()) >= MAX_DEPTH:
        refuse(f"through functions, branches and loops over {MAX_DEPTH} deep")
    return definition


def stored(env: Environment, definition: Definition) -> FunctionRef:
    backend_of(env).library.add(definition)
    return FunctionRef(definition.name)
