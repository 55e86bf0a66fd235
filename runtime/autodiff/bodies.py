"""Differentiates the body of a function.

The backward function needs values from the forward run. Running the body again would
draw new random numbers and repeat its updates, so the body is built again with those
values as more results, and its op is changed to give them.
"""

import contextlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from opsmith.autodiff.backprop import backpropagate
from opsmith.autodiff.rules.support import Tensor, refuse
from opsmith.core.attrs import FunctionRef
from opsmith.core.dtypes import DType, Resource
from opsmith.core.environment import Environment
from opsmith.core.graph import Graph
from opsmith.core.operands import Output
from opsmith.core.operation import Operation
from opsmith.core.scope import FixedScope
from opsmith.functions.body import FunctionBody, add_definition, find_definition
from opsmith.functions.calls import JIT_ATTR
from opsmith.functions.definitions import Definition
from opsmith.functions.elements import source_of
from opsmith.functions.importing import argument_specs
from opsmith.functions.inlining import inline
from opsmith.functions.recording import record
from opsmith.functions.results import as_output
from opsmith.functions.signatures import bind_attrs
from opsmith.functions.specs import TensorSpec
from opsmith.ops import Ops


class Backward(NamedTuple):
    """A function from the gradients of results, then `needs`, to those of arguments."""

    definition: Definition
    dtypes: dict[int, type[DType]]
    """The dtype of each result, by the place of the argument that it is for."""
    needs: list[Output[Any]]
    """Tensors of the forward body."""


class Forward:
    """One of an op's functions, as ops in a body that can still grow."""

    def __init__(self, op: Operation, reference: FunctionRef) -> None:
        definition = _definition_for(op, reference.name)
        proto = definition.proto
        self.op = op
        self.body = _new_body(proto.signature.name, op.env)
        self.scope = FixedScope(self.body)
        specs = argument_specs(proto, bind_attrs(proto.signature, reference.attrs))
        self.arguments = [self.body.add_stand_in("arg", spec) for spec in specs]
        self._places = {argument: i for i, argument in enumerate(self.arguments)}
        with _tracing(self.body):
            inlined = inline(self.scope, definition, self.arguments, reference.attrs)
        self.results = list(inlined.outputs)
        self.attrs: dict[str, object] = {
            name: value for name, value in proto.attr.items() if name != "_input_shapes"
        }
        if any(each._schema.function_attrs for each in self.body._ops):
            # XLA takes no saved value whose size depends on a branch or a loop.
            self.attrs.pop(JIT_ATTR, None)

    def place_of(self, tensor: Output[Any]) -> int | None:
        """Which argument `tensor` is, if it is one."""
        return self._places.get(source_of(tensor))

    def differentiate(
        self,
        seeds: Mapping[int, type[DType]],
        wanted: Sequence[int],
        zeros: bool = False,
    ) -> Backward:
        """`seeds` gives the dtype of each result's gradient, by the result's place.

        With `zeros`, every wanted argument but a resource gets a gradient.
        """
        body = _new_body(f"{self.body.name}_grad", self.body)
        incoming = [body.add_stand_in("grad", TensorSpec(d)) for d in seeds.values()]
        targets = [self.results[place] for place in seeds]
        sources = [self.arguments[place] for place in wanted]
        results: dict[int, Output[Any]] = {}
        with _tracing(body):
            ops = Ops(body)
            found = backpropagate(ops, zip(targets, incoming, strict=True), sources)
            for place, source, grad in zip(wanted, sources, found, strict=True):
                if grad is not None:
                    results[place] = as_output(ops, grad)
                elif zeros and source.dtype is not Resource:
                    results[place] = ops.zeros_like(source).y
        body.close()
        arguments = [*incoming, *body.captures.values()]
        attrs = {JIT_ATTR: self.attrs[JIT_ATTR]} if JIT_ATTR in self.attrs else {}
        definition = record(body, arguments, list(results.values()), (), attrs)
        dtypes = {place: grad.dtype for place, grad in results.items()}
        return Backward(definition, dtypes, list(body.captures))

    def to_save(
        self, backward: Backward, given: Mapping[int, Tensor]
    ) -> list[Output[Any]]:
        """What `backward` needs besides constants and the arguments that are `given`."""
        return [
            tensor
            for tensor in backward.needs
            if self.place_of(tensor) not in given and not self._is_constant(tensor)
        ]

    def supply(
        self,
        ops: Ops,
        backward: Backward,
        given: Mapping[int, Tensor],
        saved: Iterable[Tensor],
    ) -> Iterator[Tensor]:
        """A value for each need. `saved` has those of `to_save`, in its order."""
        saved = iter(saved)
        for tensor in backward.needs:
            place = self.place_of(tensor)
            if place is not None and place in given:
                yield given[place]
            elif self._is_constant(tensor):
                yield ops.const(tensor.op.get_attr("value"), tensor.dtype)
            else:
                yield next(saved)

    def finish(self, more_results: Iterable[Tensor]) -> str:
        """Adds the new function to the op's library, and gives its name."""
        results = [*self.results, *(each._output for each in more_results)]
        self.body.close()
        definition = record(self.body, self.arguments, results, (), self.attrs)
        add_definition(self.op.env, definition)
        return definition.name

    def _is_constant(self, tensor: Output[Any]) -> bool:
        return tensor.op.type == "Const" and tensor not in self.body.stand_ins


def _definition_for(op: Operation, name: str) -> Definition:
    if not isinstance(op.env, Graph):
        refuse("once it has run eagerly; call a Function, cond or while_loop instead")
    if op._form.placeholders:
        refuse(f"until the attr {min(op._form.placeholders)!r} is bound")
    definition = find_definition(op.env, name)
    if definition is None:
        refuse(f"through {name!r}, which is not a function of the graph")
    root = op.env._init_env()
    custom = root._header.library.gradient if isinstance(root, Graph) else ()
    if any(entry.function_name == name for entry in custom):
        refuse(f"through {name!r}, to which the file gives a gradient function")
    env: Environment | None = op.env
    while isinstance(env, FunctionBody):
        if env.name == name:
            refuse(f"through {name!r}, which calls itself")
        env = env.outer
    return definition


def _new_body(name: str, outer: Environment) -> FunctionBody:
    body = FunctionBody(name, outer)
    # No rule asks for shapes, so TensorFlow need not see these ops.
    body.is_generic, body._check_shapes = True, False
    return body


@contextlib.contextmanager
def _tracing(body: FunctionBody) -> Iterator[None]:
    token = Environment._traced_body.set(body)
    try:
        yield
    finally:
        Environment._traced_body.reset(token)
